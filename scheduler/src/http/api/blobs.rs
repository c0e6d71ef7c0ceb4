//! The routes that move blobs. Knowing a digest gives no access: a blob has owners.

use std::io;

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::TryStreamExt;
use kernq_jobs::api::{Blob, BlobQuery, Digests, Role};
use kernq_jobs::digest::Digest;
use kernq_store::blobs::{Batch, Owner};

use super::access::Caller;
use super::body;
use super::download::{self, BYTES, Start, StartHeaders};
use super::extract::{Path, Query};
use super::outputs::blob_content;
use super::refusal::{Refused, Result};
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
    let blobs = caller.cluster.store.blobs();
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
    let Blob { bytes, .. } = find(&caller, &query, digest).await?;
    Ok(([(header::CONTENT_TYPE, BYTES)], [(header::CONTENT_LENGTH, bytes)]).into_response())
}

/// Download a blob
#[utoipa::path(
    get, path = "/v1/blobs/{digest}", tag = "blobs", security(("token" = ["admin", "user", "agent"])),
    params(("digest" = String, Path, pattern = "^sha256:[0-9a-f]{64}$"), BlobQuery, StartHeaders),
    responses((status = 200, description = "Its bytes", content_type = BYTES)),
)]
pub async fn get_blob(
    caller: Caller,
    Path(digest): Path<Digest>,
    Query(query): Query<BlobQuery>,
    start: Start,
) -> Result<Response> {
    let Blob { bytes, .. } = find(&caller, &query, digest).await?;
    let content = blob_content(caller, None, digest).await?;
    download::respond(start, BYTES, Some(bytes), content).await
}

/// Upload many small blobs
///
/// Each file of the tar becomes a blob. Their names don't matter.
#[utoipa::path(
    put, path = "/v1/blobs", tag = "blobs", security(("token" = ["admin", "user"])),
    request_body(content_type = "application/x-tar"),
    responses((status = 201, description = "They are on disk; in the tar's order", body = Digests)),
)]
pub async fn put_blobs(caller: Caller, body: Body) -> Result<(StatusCode, Json<Digests>)> {
    let tar = body::whole(body, "a tar of blobs", limits::BATCH_BYTES).await?;
    let unpacked = tokio::task::spawn_blocking(move || unpack(&tar)).await;
    let (batch, digests) = (unpacked.map_err(kernq_store::Error::from)?)
        .map_err(|error| Refused::bad_request(format!("unreadable tar: {error}")))?;
    caller.cluster.store.blobs().keep_all(&caller.token.user, batch).await?;
    Ok((StatusCode::CREATED, Json(Digests { digests })))
}

fn unpack(tar: &Bytes) -> io::Result<(Batch, Vec<Digest>)> {
    let (mut batch, mut digests) = (Batch::default(), Vec::new());
    for entry in tar::Archive::new(&tar[..]).entries()? {
        let entry = entry?;
        if entry.header().entry_type().is_file() {
            let rest = tar.get(entry.raw_file_position() as usize..).unwrap_or_default();
            let content = rest.get(..entry.size() as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
            digests.push(batch.add(tar.slice_ref(content)));
        }
    }
    Ok((batch, digests))
}

/// Ask which of these blobs you have not uploaded
#[utoipa::path(
    post, path = "/v1/blobs/missing", tag = "blobs", security(("token" = ["admin", "user"])),
    request_body = Digests,
    responses((status = 200, description = "The others are there, and stay for a while", body = Digests)),
)]
pub async fn list_missing_blobs(caller: Caller, body: Body) -> Result<Json<Digests>> {
    let Digests { mut digests } = body::json_within(body, limits::BATCH_BYTES).await?;
    let found = caller.cluster.store.blobs().find_all(&caller.token.user, &digests).await?;
    digests.retain(|digest| !found.contains_key(digest));
    Ok(Json(Digests { digests }))
}

async fn find(caller: &Caller, query: &BlobQuery, digest: Digest) -> Result<Blob> {
    let found = caller.cluster.store.blobs().find(&owner(caller, query).await?, digest).await?;
    found.ok_or_else(|| Refused::not_found(format!("you have no blob {digest}")))
}

async fn owner(caller: &Caller, query: &BlobQuery) -> Result<Owner> {
    let forbidden = |detail: String| Err(Refused::new(StatusCode::FORBIDDEN, detail));
    match (caller.token.role, query.job) {
        (Role::Agent, Some(id)) if caller.cluster.is_assigned(id, caller.token.id).await => {
            Ok(query.task.map_or(Owner::Job(id), |task| Owner::Checkpoint(id, task)))
        }
        (Role::Agent, Some(id)) => forbidden(format!("job {id} is not assigned to this agent")),
        (Role::Agent, None) => forbidden("an agent names its job, with `?job=`".into()),
        (Role::Admin, Some(id)) => Ok(Owner::Job(id)),
        (_, Some(_)) => forbidden("only agents and admins reach blobs by `?job=`".into()),
        (_, None) => Ok(Owner::User(caller.token.user.clone())),
    }
}
