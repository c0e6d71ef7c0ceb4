//! The routes that speak of the scheduler itself.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use kernq_jobs::api::Problem;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};

use super::Leader;
use super::access::{self, Caller};
use super::refusal::{self, Result};
use crate::http::metrics;

/// Ask whether this scheduler serves
#[utoipa::path(
    get, path = "/healthz", tag = "service",
    responses((status = 200, description = "It leads; a standby answers 503", body = String)),
)]
pub async fn get_health(State(leader): State<Leader>) -> Result<&'static str> {
    leader.get().map(|_| "ok\n").ok_or_else(access::standing_by)
}

/// Get the metrics, for Prometheus
#[utoipa::path(
    get, path = "/metrics", tag = "service", security(("token" = ["admin", "viewer"])),
    responses((status = 200, description = "The metrics", body = String, content_type = "application/openmetrics-text")),
)]
pub async fn get_metrics(caller: Caller) -> Result<impl IntoResponse> {
    let page = metrics::render(&caller.cluster)
        .map_err(|e| kernq_store::Error::Internal(e.to_string()))?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], page))
}

/// Get this description
#[utoipa::path(
    get, path = "/openapi.json", tag = "service",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)),
)]
pub async fn get_openapi() -> Json<OpenApi> {
    Json(description())
}

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "kernq", description = "A batch scheduler for OpenCL and CUDA kernel jobs."),
    components(schemas(Problem, kernq_jobs::api::JobState, kernq_jobs::task::TaskState))
)]
struct Preamble;

/// Made on demand: it is seldom asked for, and would else sit in memory.
fn description() -> OpenApi {
    let mut api = <Preamble as utoipa::OpenApi>::openapi()
        .merge_from(super::declared_routes().into_openapi());
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    api.components.get_or_insert_default().add_security_scheme(access::SCHEME, bearer);

    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal = ResponseBuilder::new().description("Refused");
    let refusal = refusal.content(refusal::CONTENT_TYPE, problem).build();
    for (path, mut item) in std::mem::take(&mut api.paths.paths) {
        let operations =
            [&mut item.get, &mut item.head, &mut item.post, &mut item.put, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
        // The star, which lets a parameter hold slashes, is axum's own.
        api.paths.paths.insert(path.replace("{*", "{"), item);
    }
    api
}
