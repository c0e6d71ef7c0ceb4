//! The HTTP API. Each route is declared once, and that gives its entry in `/openapi.json` and
//! the roles that may call it.

mod access;
mod amend;
mod blobs;
mod body;
mod download;
mod events;
mod extract;
mod fleet;
mod form;
mod jobs;
mod logs;
mod outputs;
mod policy;
mod ranking;
mod refusal;
mod service;
mod sorting;
mod submit;
mod summary;
mod task_view;
mod tasks;
mod tokens;
mod usage;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{Method, StatusCode, Uri};
use axum::{Router, middleware};
use parking_lot::RwLock;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::access::Gate;
use self::refusal::Refused;
use crate::agents::ResultBudget;
use crate::cluster::Cluster;
use crate::submit::Submissions;

/// All that lasts for as long as this scheduler leads.
#[derive(Clone)]
pub struct Term {
    pub cluster: Arc<Cluster>,
    pub submissions: Arc<Submissions>,
    pub result_budget: Arc<ResultBudget>,
}

/// The current term. It is empty while this scheduler stands by.
#[derive(Clone, Default)]
pub struct Leader(Arc<RwLock<Option<Term>>>);

impl Leader {
    pub fn get(&self) -> Option<Term> {
        self.0.read().clone()
    }

    pub fn replace(&self, term: Option<Term>) -> Option<Term> {
        std::mem::replace(&mut self.0.write(), term)
    }
}

fn declared_routes() -> OpenApiRouter<Leader> {
    OpenApiRouter::default()
        .routes(routes!(submit::submit_job, jobs::list_jobs))
        .routes(routes!(submit::check_job))
        .routes(routes!(submit::explain_submission))
        .routes(routes!(jobs::get_job, amend::update_job, jobs::delete_job))
        .routes(routes!(amend::hold_job))
        .routes(routes!(amend::release_job))
        .routes(routes!(usage::get_usage))
        .routes(routes!(jobs::cancel_job))
        .routes(routes!(jobs::retry_job))
        .routes(routes!(jobs::explain_job))
        .routes(routes!(tasks::list_tasks))
        .routes(routes!(tasks::get_task))
        .routes(routes!(logs::get_log))
        .routes(routes!(ranking::get_best))
        .routes(routes!(ranking::compare_jobs))
        .routes(routes!(summary::get_summary))
        .routes(routes!(jobs::get_source))
        .routes(routes!(outputs::get_output))
        .routes(routes!(outputs::get_stacked_output))
        .routes(routes!(outputs::get_outputs))
        .routes(routes!(blobs::put_blob, blobs::head_blob, blobs::get_blob))
        .routes(routes!(blobs::put_blobs))
        .routes(routes!(blobs::list_missing_blobs))
        .routes(routes!(fleet::list_devices))
        .routes(routes!(fleet::list_nodes))
        .routes(routes!(fleet::list_spans))
        .routes(routes!(fleet::drain_node))
        .routes(routes!(fleet::resume_node))
        .routes(routes!(fleet::get_node, fleet::forget_node))
        .routes(routes!(fleet::open_link))
        .routes(routes!(policy::get_policy, policy::put_policy))
        .routes(routes!(policy::check_policy))
        .routes(routes!(policy::diff_policy))
        .routes(routes!(tokens::list_tokens, tokens::create_token))
        .routes(routes!(tokens::revoke_token))
        .routes(routes!(tokens::whoami))
        .routes(routes!(tokens::list_admin_actions))
        .routes(routes!(events::follow_events))
        .routes(routes!(service::get_health))
        .routes(routes!(service::get_metrics))
        .routes(routes!(service::get_openapi))
}

pub fn router(leader: Leader) -> Router {
    let (router, declared) = declared_routes().split_for_parts();
    let gate = Arc::new(Gate::new(leader.clone(), &declared));
    router
        .merge(crate::http::dashboard::router())
        .fallback(no_such_route)
        .method_not_allowed_fallback(no_such_method)
        .layer(middleware::from_fn_with_state(gate, access::guard))
        // Each route that reads a body sets its own limit.
        .layer(DefaultBodyLimit::disable())
        .with_state(leader)
}

/// All that a port with TLS says in the clear.
pub fn https_only() -> Router {
    let detail = "this scheduler uses TLS: start its address with https://";
    Router::new().fallback(async move || Refused::bad_request(detail))
}

async fn no_such_route(uri: Uri) -> Refused {
    Refused::not_found(format!("there is no route {}; /openapi.json lists them", uri.path()))
}

async fn no_such_method(method: Method, uri: Uri) -> Refused {
    Refused::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}
