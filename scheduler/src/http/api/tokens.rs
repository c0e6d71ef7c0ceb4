//! The routes for tokens, and for the record of what admins did.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use jiff::Timestamp;
use kernq_jobs::api::{AdminAction, NewToken, Page, PageQuery, Token};

use super::access::Caller;
use super::body;
use super::extract::{Limit, Path, Query, numeric_cursor};
use super::refusal::{Refused, Result};
use crate::agents::is_plain_name;
use crate::limits;

/// List tokens, without their secrets
#[utoipa::path(
    get, path = "/v1/tokens", tag = "access", security(("token" = ["admin"])),
    params(PageQuery),
    responses((status = 200, description = "The oldest first", body = Page<Token>)),
)]
pub async fn list_tokens(
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<Token>>> {
    let limit = Limit::new(query.limit)?;
    let after = numeric_cursor(query.cursor.as_deref())?;
    let mut tokens = caller.cluster.store.tokens();
    tokens.retain(|token| Some(token.id) > after);
    Ok(Json(limit.page(tokens, |token| token.id)))
}

/// Create a token
#[utoipa::path(
    post, path = "/v1/tokens", tag = "access", security(("token" = ["admin"])),
    request_body = NewToken,
    responses((status = 201, description = "The only sight of its secret", body = Token)),
)]
pub async fn create_token(caller: Caller, body: Body) -> Result<(StatusCode, Json<Token>)> {
    let request: NewToken = body::json(body).await?;
    let unfit = |detail: String| Err(Refused::new(StatusCode::UNPROCESSABLE_ENTITY, detail));
    if !is_plain_name(&request.user) || request.user.trim() != request.user {
        return unfit(format!(
            "a user's name is 1 to {} bytes, with no control character and no space at either end",
            limits::NAME_BYTES
        ));
    }
    if request.expires_in.is_some_and(|lifetime| Timestamp::now().checked_add(lifetime).is_err()) {
        return unfit("`expires_in` is too long; leave it out for a token that lasts".into());
    }
    let token = caller.cluster.store.create_token(&request).await?;
    caller.audit(&format!("created token {} for {} as {}", token.id, token.user, token.role));
    Ok((StatusCode::CREATED, Json(token)))
}

/// Revoke a token
///
/// Links, downloads and event streams that use it end at once.
#[utoipa::path(
    delete, path = "/v1/tokens/{id}", tag = "access", security(("token" = ["admin"])),
    params(("id" = u64, Path)),
    responses((status = 204, description = "It is void")),
)]
pub async fn revoke_token(caller: Caller, Path(id): Path<u64>) -> Result<StatusCode> {
    if !caller.cluster.revoke(id).await? {
        return Err(Refused::not_found(format!("there is no token {id}")));
    }
    caller.audit(&format!("revoked token {id}"));
    Ok(StatusCode::NO_CONTENT)
}

/// Describe the token that is calling
#[utoipa::path(
    get, path = "/v1/whoami", tag = "access",
    security(("token" = ["admin", "user", "viewer", "agent"])),
    responses((status = 200, description = "Its user and role", body = Token)),
)]
pub async fn whoami(caller: Caller) -> Json<Token> {
    Json(Token::clone(&caller.token))
}

/// List what admins did, the latest first
#[utoipa::path(
    get, path = "/v1/audit", tag = "access", security(("token" = ["admin"])),
    params(PageQuery),
    responses((status = 200, description = "The actions", body = Page<AdminAction>)),
)]
pub async fn list_admin_actions(
    caller: Caller,
    Query(query): Query<PageQuery>,
) -> Result<Json<Page<AdminAction>>> {
    let limit = Limit::new(query.limit)?;
    let before = numeric_cursor(query.cursor.as_deref())?;
    let actions = caller.cluster.store.admin_log(before, limit.to_fetch() as u32).await?;
    Ok(Json(limit.page(actions, |action| action.id)))
}
