//! The routes that move blobs. Knowing a digest gives no access: a blob has owners.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use bytes::Bytes;
use futures_util::TryStreamExt;
use kernq_jobs::api::{Blob, BlobQuery, Role};
use kernq_jobs::digest::Digest;

use super::access::Caller;
use super::body;
use super::extract::{Path, Query};
use super::outputs::{BYTES, blob_body, file};
use super::refusal::{Refused, Result};
use crate::blobs::Owner;
use crate::limits;

/// Upload a blob
#[utoipa::path(
    put, path = "/v1/blobs/{digest}", tag = "blobs", security(("token" = ["admin", "user", "agent"])),
    params(("digest" = String, Path, pattern = "^sha256:[0-9a-f]{64}$"), BlobQuery),
    request_body(content_type = "application/octet-stream"),
    responses((status = 201, description = "It is on disk, and has that digest", body = Blob)),
)]
pub async fn put_blob(
    caller: Caller,
    Path(digest): Path<Digest>,
    Query(query): Query<BlobQuery>,
    body: Body,
) -> Result<(StatusCode, Json<Blob>)> {
    let owner = owner(&caller, &query).await?;
    let pieces = body::pieces(body, "a blob", limits::BLOB_BYTES)?.map_err(io::Error::other);
    let blobs = caller.hub.store.blobs();
    let blob = blobs.put(&owner, Some(digest), limits::BLOB_BYTES, pieces).await?;
    Ok((StatusCode::CREATED, Json(blob)))
}

/// Ask whether you have uploaded a blob
#[utoipa::path(
    head, path = "/v1/blobs/{digest}", tag = "blobs", security(("token" = ["admin", "user", "agent"])),
    params(("digest" = String, Path, pattern = "^sha256:[0-9a-f]{64}$"), BlobQuery),
    responses((status = 200, description = "It is there, and stays for a while")),
)]
pub async fn head_blob(
    caller: Caller,
    Path(digest): Path<Digest>,
    Query(query): Query<BlobQuery>,
) -> Result<Response> {
    Ok(file(find(&caller, &query, digest).await?.bytes, Body::empty()))
}

/// Download a blob
#[utoipa::path(
    get, path = "/v1/blobs/{digest}", tag = "blobs", security(("token" = ["admin", "user", "agent"])),
    params(("digest" = String, Path, pattern = "^sha256:[0-9a-f]{64}$"), BlobQuery),
    responses((status = 200, description = "Its bytes", content_type = BYTES)),
)]
pub async fn get_blob(
    caller: Caller,
    Path(digest): Path<Digest>,
    Query(query): Query<BlobQuery>,
) -> Result<Response> {
    let Blob { bytes, .. } = find(&caller, &query, digest).await?;
    Ok(file(bytes, blob_body(caller, Bytes::new(), digest).await?))
}

async fn find(caller: &Caller, query: &BlobQuery, digest: Digest) -> Result<Blob> {
    let found = caller.hub.store.blobs().find(&owner(caller, query).await?, digest).await?;
    found.ok_or_else(|| Refused::not_found(format!("you have no blob {digest}")))
}

async fn owner(caller: &Caller, query: &BlobQuery) -> Result<Owner> {
    let forbidden = |detail: String| Err(Refused::new(StatusCode::FORBIDDEN, detail));
    match (caller.token.role, query.job) {
        (Role::Agent, Some(id)) if caller.hub.is_assigned(id, caller.token.id).await => {
            Ok(Owner::Job(id))
        }
        (Role::Agent, Some(id)) => forbidden(format!("job {id} is not assigned to this agent")),
        (Role::Agent, None) => forbidden("an agent names its job, with `?job=`".into()),
        (Role::Admin, Some(id)) => Ok(Owner::Job(id)),
        (_, Some(_)) => forbidden("only agents and admins reach blobs by `?job=`".into()),
        (_, None) => Ok(Owner::User(caller.token.user.clone())),
    }
}
