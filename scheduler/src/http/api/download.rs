//! Downloads that go on where an earlier one broke off.
//!
//! The content is made from its start each time, and what the client has is left out. So a blob is
//! still checked against its digest, and a client's part can be checked against the content.

use std::io;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use kernq_jobs::api::RESUME;

use super::refusal::{Refused, Result};
use crate::outputs;

pub const BYTES: &str = "application/octet-stream";

/// Where a client wants a download to start.
#[derive(Clone, Copy)]
pub enum Start {
    Beginning,
    /// `Range: bytes=N-`.
    At(u64),
    /// After so many bytes, provided that they have this CRC-32.
    After(u64, u32),
}

/// Describes the headers that [`Start`] reads.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it exists for the description")]
pub struct StartHeaders {
    /// `bytes=N-`: starts there, with 206. Other ranges, and the tar of all outputs, come whole.
    #[param(rename = "Range", nullable = false)]
    range: Option<String>,
    /// `BYTES,CRC32` of the part that you have: gives the rest, or 412 if the content has changed.
    #[param(rename = "Kernq-Resume", nullable = false, pattern = "^[0-9]{1,19},[0-9]{1,10}$")]
    resume: Option<String>,
}

impl<S: Sync> FromRequestParts<S> for Start {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let Some(value) = parts.headers.get(RESUME) else {
            return Ok(range_start(&parts.headers).map_or(Self::Beginning, Self::At));
        };
        let numbers = value.to_str().ok().and_then(|text| text.split_once(','));
        numbers
            .and_then(|(bytes, crc)| Some(Self::After(bytes.parse().ok()?, crc.parse().ok()?)))
            .ok_or_else(|| Refused::bad_request("Kernq-Resume is BYTES,CRC32, both in decimal"))
    }
}

/// HTTP lets a server ignore a range, and no `If-Range` can hold where no validator was given.
fn range_start(headers: &HeaderMap) -> Option<u64> {
    let range = headers.get(header::RANGE).filter(|_| !headers.contains_key(header::IF_RANGE))?;
    range.to_str().ok()?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
}

/// Answers with `content` from `start` on. `length` is that of the whole, if it is known.
pub async fn respond(
    start: Start,
    content_type: &'static str,
    length: Option<u64>,
    content: impl Stream<Item = outputs::Result<Bytes>> + Send + 'static,
) -> Result<Response> {
    let (mut content, mut status) = (content.boxed(), StatusCode::OK);
    let mut headers = HeaderMap::new();
    let text = |text: String| HeaderValue::try_from(text).expect("these are ASCII");
    let mut skipped = 0;
    match (start, length) {
        (Start::At(at), Some(length)) if at >= length => {
            let detail = format!("the range starts at {at}, and there are {length} bytes");
            let refusal = Refused::new(StatusCode::RANGE_NOT_SATISFIABLE, detail);
            let range = [(header::CONTENT_RANGE, format!("bytes */{length}"))];
            return Ok((range, refusal).into_response());
        }
        (Start::At(at), Some(length)) => {
            (content, skipped) = (skip(content, at, None).await?, at);
            status = StatusCode::PARTIAL_CONTENT;
            let range = format!("bytes {at}-{}/{length}", length - 1);
            headers.insert(header::CONTENT_RANGE, text(range));
        }
        (Start::After(bytes, crc), _) => {
            (content, skipped) = (skip(content, bytes, Some(crc)).await?, bytes);
            headers.insert(RESUME, text(format!("{bytes},{crc}")));
        }
        (Start::Beginning | Start::At(_), _) => {}
    }
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Some(length) = length {
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        headers.insert(header::CONTENT_LENGTH, length.saturating_sub(skipped).into());
    }
    Ok((status, headers, Body::from_stream(content.map_err(io::Error::other))).into_response())
}

type Content = stream::BoxStream<'static, outputs::Result<Bytes>>;

/// Waits for the first byte that is wanted, too. If damage broke the earlier download off there,
/// the client thus gets that error, and not one more cut.
async fn skip(content: Content, bytes: u64, crc: Option<u32>) -> Result<Content> {
    let mut content = content.fuse();
    let (mut left, mut sum, mut first) = (bytes, crc32fast::Hasher::new(), Bytes::new());
    while first.is_empty()
        && let Some(piece) = content.try_next().await?
    {
        first = piece;
        let had = first.split_to(left.min(first.len() as u64) as usize);
        left -= had.len() as u64;
        sum.update(&had);
    }
    if left > 0 || crc.is_some_and(|crc| crc != sum.finalize()) {
        let detail = "the content has changed since its start was read: download it anew";
        return Err(Refused::new(StatusCode::PRECONDITION_FAILED, detail));
    }
    Ok(stream::iter([Ok(first)]).chain(content).boxed())
}
