//! The routes for nodes and devices, and the one that agents dial.

use axum::Json;
use axum::extract::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::http::StatusCode;
use axum::response::Response;
use jiff::Timestamp;
use kernq_jobs::api::{DeviceQuery, DeviceStatus, DrainQuery, NodeStatus, Page, PageQuery, Span};
use kernq_jobs::link::MAX_FRAME_BYTES;

use super::access::Caller;
use super::extract::{Limit, Path, Query, bad_cursor};
use super::refusal::{Refused, Result};
use crate::agents;

/// List devices, by node
#[utoipa::path(
    get, path = "/v1/devices", tag = "fleet", security(("token" = ["admin", "user", "viewer"])),
    params(PageQuery),
    responses((status = 200, description = "Offline ones too", body = Page<DeviceStatus>)),
)]
pub async fn list_devices(
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<DeviceStatus>>> {
    let limit = Limit::new(query.limit)?;
    let devices = caller.cluster.devices(query.cursor.as_deref(), limit.to_fetch());
    Ok(Json(limit.page(devices, |status| status.device.id.clone())))
}

/// List nodes, by name
#[utoipa::path(
    get, path = "/v1/nodes", tag = "fleet", security(("token" = ["admin", "user", "viewer"])),
    params(PageQuery),
    responses((status = 200, description = "Offline ones too", body = Page<NodeStatus>)),
)]
pub async fn list_nodes(
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<NodeStatus>>> {
    let limit = Limit::new(query.limit)?;
    let nodes = caller.cluster.nodes(query.cursor.as_deref(), limit.to_fetch());
    Ok(Json(limit.page(nodes, |status| status.node.name.clone())))
}

/// Get a node
#[utoipa::path(
    get, path = "/v1/nodes/{name}", tag = "fleet",
    security(("token" = ["admin", "user", "viewer"])),
    params(("name" = String, Path)),
    responses((status = 200, description = "The node", body = NodeStatus)),
)]
pub async fn get_node(caller: Caller, Path(name): Path<String>) -> Result<Json<NodeStatus>> {
    node(&caller, &name).map(Json)
}

/// List what ran where in the last hour
#[utoipa::path(
    get, path = "/v1/timeline", tag = "fleet", security(("token" = ["admin", "user", "viewer"])),
    params(PageQuery),
    responses((status = 200, description = "By device, then by time", body = Page<Span>)),
)]
pub async fn list_spans(
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<Span>>> {
    let limit = Limit::new(query.limit)?;
    let after = match query.cursor.as_deref() {
        None => Some(("", Timestamp::MIN)),
        Some(cursor) => cursor.rsplit_once('@').and_then(|(id, at)| Some((id, at.parse().ok()?))),
    };
    let spans =
        caller.cluster.timeline(after.ok_or_else(bad_cursor)?, limit.to_fetch()).into_iter();
    let spans = spans
        .map(|(span, user)| Span { job: span.job.filter(|_| caller.sees_jobs_of(&user)), ..span });
    Ok(Json(limit.page(spans.collect(), |span| format!("{}@{}", span.device, span.finished_at))))
}

/// Give a node or device no more work
///
/// Running tasks finish, unless `now` is set. It stays drained across restarts.
#[utoipa::path(
    post, path = "/v1/nodes/{name}/drain", tag = "fleet", security(("token" = ["admin"])),
    params(("name" = String, Path), DrainQuery),
    responses((status = 200, description = "The node", body = NodeStatus)),
)]
pub async fn drain_node(
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<DrainQuery>,
) -> Result<Json<NodeStatus>> {
    let node = set_drained(&caller, &name, query.device.as_deref(), true).await?;
    if query.now {
        caller.cluster.empty_drained(&name);
    }
    Ok(node)
}

/// Give a drained node or device work again
#[utoipa::path(
    post, path = "/v1/nodes/{name}/resume", tag = "fleet", security(("token" = ["admin"])),
    params(("name" = String, Path), DeviceQuery),
    responses((status = 200, description = "The node", body = NodeStatus)),
)]
pub async fn resume_node(
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<DeviceQuery>,
) -> Result<Json<NodeStatus>> {
    set_drained(&caller, &name, query.device.as_deref(), false).await
}

/// Forget a node that is offline
#[utoipa::path(
    delete, path = "/v1/nodes/{name}", tag = "fleet", security(("token" = ["admin"])),
    params(("name" = String, Path)),
    responses((status = 204, description = "It is gone")),
)]
pub async fn forget_node(caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    node(&caller, &name)?;
    let online = || Refused::conflict(format!("`{name}` is online: stop its agent first"));
    let commit = caller.cluster.forget(&name).ok_or_else(online)?;
    caller.audit(&format!("forgot the node {name}"));
    commit.await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Join as a node
///
/// A WebSocket of MessagePack frames, for kernq's own agent.
#[utoipa::path(
    get, path = "/v1/link", tag = "fleet", security(("token" = ["admin", "agent"])),
    responses((status = 101, description = "The link is open")),
)]
pub async fn open_link(
    caller: Caller,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    Ok(upgrade
        .map_err(|error| Refused::new(error.status(), error.body_text()))?
        .read_buffer_size(agents::read_buffer_bytes(&caller.cluster))
        .write_buffer_size(0)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_message_size(MAX_FRAME_BYTES)
        .on_upgrade(|socket| {
            agents::serve(socket, caller.cluster, caller.result_budget, caller.token)
        }))
}

async fn set_drained(
    caller: &Caller,
    name: &str,
    device: Option<&str>,
    drained: bool,
) -> Result<Json<NodeStatus>> {
    let devices = node(caller, name)?.devices.join(", ");
    let commit = caller.cluster.drain(name, device, drained).ok_or_else(|| {
        let device = device.unwrap_or_default();
        Refused::not_found(format!("`{name}` has no device `{device}`; it has {devices}"))
    })?;
    let verb = if drained { "drained" } else { "resumed" };
    let device = device.map(|device| format!("the device {device} of ")).unwrap_or_default();
    caller.audit(&format!("{verb} {device}the node {name}"));
    commit.await?;
    node(caller, name).map(Json)
}

fn node(caller: &Caller, name: &str) -> Result<NodeStatus> {
    caller
        .cluster
        .node(name)
        .ok_or_else(|| Refused::not_found(format!("there is no node `{name}`")))
}
