//! Who is calling, and whether they may.
//!
//! The roles in a route's `security` are the ones that are enforced, so the published description
//! can't differ from the truth. Tokens travel only in a header, never in a cookie, and no reply
//! allows another origin: a web page has nothing to borrow from its visitor.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::HttpBody;
use axum::extract::{FromRequestParts, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use kernq_jobs::api::{Role, Token};
use kernq_jobs::task::{ErrorKind, JobId, TaskError};
use kernq_store::JobRecord;
use utoipa::openapi::OpenApi;
use utoipa::openapi::path::Operation;

use super::refusal::{Refused, Result};
use super::{Leader, Term};
use crate::agents::ResultBudget;
use crate::cluster::Cluster;
use crate::http::listener::Peer;
use crate::limits;
use crate::submit::Submissions;

/// The security scheme that routes name.
pub const SCHEME: &str = "token";

/// The holder of a valid token, whose role the route allows.
#[derive(Clone)]
pub struct Caller {
    pub cluster: Arc<Cluster>,
    pub submissions: Arc<Submissions>,
    pub result_budget: Arc<ResultBudget>,
    pub token: Arc<Token>,
}

impl Caller {
    pub fn sees(&self, job: &JobRecord) -> bool {
        self.sees_jobs_of(&job.about.user)
    }

    pub fn sees_jobs_of(&self, user: &str) -> bool {
        matches!(self.token.role, Role::Admin | Role::Viewer) || user == self.token.user
    }

    /// Another user's job reads as no job.
    pub async fn job(&self, id: JobId) -> Result<Arc<JobRecord>> {
        let job = self.cluster.record(id).await?;
        if self.sees(&job) { Ok(job) } else { Err(kernq_store::Error::NoSuchJob(id).into()) }
    }

    /// Most errors quote a job's source, log or values, which a viewer may not read.
    pub fn readable(&self, error: Option<TaskError>) -> Option<TaskError> {
        use ErrorKind::{Lost, Timeout, Unplaceable};
        error.map(|error| match (self.token.role, error.kind) {
            (Role::Viewer, Lost | Timeout | Unplaceable) | (Role::Admin | Role::User, _) => error,
            (_, kind) => {
                TaskError::new(kind, "only the job's user and admins can read the details")
            }
        })
    }

    pub fn audit(&self, action: &str) {
        self.cluster.audit(&self.token.user, action);
    }

    /// Records what an admin did to a job, unless it is their own.
    pub fn audit_job(&self, verb: &str, job: &JobRecord) {
        if job.about.user != self.token.user {
            self.audit(&format!("{verb} job {} of {}", job.id, job.about.user));
        }
    }

    /// Returns when the token stops being valid, or the scheduler stops leading.
    pub async fn lapse(&self) {
        self.cluster.lapse(&self.token).await;
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.remove().ok_or_else(no_token)
    }
}

pub struct Gate {
    leader: Leader,
    /// By path, then by method.
    roles: HashMap<String, HashMap<Method, Vec<Role>>>,
}

impl Gate {
    pub fn new(leader: Leader, declared: &OpenApi) -> Self {
        let roles = declared.paths.paths.iter().map(|(path, item)| {
            let operations = [
                (Method::GET, item.get.as_ref()),
                (Method::HEAD, item.head.as_ref().or(item.get.as_ref())),
                (Method::POST, item.post.as_ref()),
                (Method::PUT, item.put.as_ref()),
                (Method::PATCH, item.patch.as_ref()),
                (Method::DELETE, item.delete.as_ref()),
            ];
            let declared = operations.into_iter().filter_map(|(m, it)| Some((m, roles_of(it?))));
            (path.clone(), declared.collect())
        });
        Self { leader, roles: roles.collect() }
    }

    fn admit(&self, request: &mut Request) -> Result<()> {
        let path = request.uri().path();
        if path != "/metrics" && !path.starts_with("/v1/") {
            return Ok(());
        }
        if is_cross_origin(request.headers()) {
            let detail = "requests from the pages of other sites are refused";
            return Err(Refused::new(StatusCode::FORBIDDEN, detail));
        }
        let Term { cluster, submissions, result_budget } =
            self.leader.get().ok_or_else(standing_by)?;
        let token = authenticate(&cluster, request.headers())?;
        count_connection(request, &token)?;
        let route = request.extensions().get::<MatchedPath>();
        // With no entry there is no `Caller` either, and so no handler can run.
        let methods = route.and_then(|route| self.roles.get(route.as_str()));
        if let Some(roles) = methods.and_then(|methods| methods.get(request.method())) {
            if !roles.contains(&token.role) {
                return Err(wrong_role(token.role, roles));
            }
            request.extensions_mut().insert(Caller { cluster, submissions, result_budget, token });
        }
        Ok(())
    }
}

pub async fn guard(State(gate): State<Arc<Gate>>, mut request: Request, next: Next) -> Response {
    let has_body = !request.body().is_end_stream();
    let mut response = match gate.admit(&mut request) {
        Ok(()) => next.run(request).await,
        Err(refused) => refused.into_response(),
    };
    // A body that is left unread ends the connection, so the client must not send on it again.
    if has_body && !response.status().is_success() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    // Logs and outputs are users' bytes: a browser must never take them for a page.
    let nosniff = HeaderValue::from_static("nosniff");
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, nosniff);
    response
}

fn roles_of(operation: &Operation) -> Vec<Role> {
    // A requirement shows its contents only by serialising.
    let security = serde_json::json!(operation.security);
    serde_json::from_value(security[0][SCHEME].clone()).unwrap_or_default()
}

/// Browsers set these headers, and a page can't change them. Other clients send neither.
fn is_cross_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) != text("host"),
        (None, None) => false,
    }
}

fn authenticate(cluster: &Cluster, headers: &HeaderMap) -> Result<Arc<Token>> {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    let (_, secret) = value
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(no_token)?;
    cluster.store.authenticate(secret.trim()).ok_or_else(|| {
        let detail = "the token is unknown, expired or revoked; an admin can create another";
        Refused::new(StatusCode::UNAUTHORIZED, detail)
    })
}

fn count_connection(request: &Request, token: &Token) -> Result<()> {
    let limit = match token.role {
        Role::Agent => limits::CONNECTIONS_PER_AGENT_USER,
        _ => limits::CONNECTIONS_PER_USER,
    };
    let peer = request.extensions().get::<Arc<Peer>>();
    if peer.is_none_or(|peer| peer.identify(&token.user, limit)) {
        return Ok(());
    }
    let detail = format!("a user may have {limit} connections at once: close some");
    Err(Refused::new(StatusCode::TOO_MANY_REQUESTS, detail))
}

fn no_token() -> Refused {
    Refused::new(StatusCode::UNAUTHORIZED, "send a token, as `Authorization: Bearer TOKEN`")
}

fn wrong_role(role: Role, allowed: &[Role]) -> Refused {
    let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
    let detail = format!("this needs the role {}; the token's is {role}", allowed.join(" or "));
    Refused::new(StatusCode::FORBIDDEN, detail)
}

pub fn standing_by() -> Refused {
    Refused::new(StatusCode::SERVICE_UNAVAILABLE, "this scheduler is not the leader: try another")
}
