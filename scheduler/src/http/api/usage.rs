//! The route that tells who has held what.

use axum::Json;
use jiff::Timestamp;
use kernq_jobs::api::{Page, Role, Spent, UsageQuery};

use super::access::Caller;
use super::extract::Query;
use super::refusal::Result;

/// Sum up the time for which tasks have held devices and cores
#[utoipa::path(
    get, path = "/v1/usage", tag = "fleet",
    security(("token" = ["admin", "user", "viewer"])),
    params(UsageQuery),
    responses((status = 200, description = "A user sees their own", body = Page<Spent>)),
)]
pub async fn get_usage(
    caller: Caller,
    Query(query): Query<UsageQuery>,
) -> Result<Json<Page<Spent>>> {
    if let Some(commit) = caller.cluster.save_usage() {
        commit.await?;
    }
    let since = query.since.and_then(|since| Timestamp::now().checked_sub(since).ok());
    let own = (caller.token.role == Role::User).then_some(caller.token.user.as_str());
    let items =
        caller.cluster.store.usage(since.unwrap_or(Timestamp::UNIX_EPOCH), query.by, own).await?;
    Ok(Json(Page { items, next: None }))
}
