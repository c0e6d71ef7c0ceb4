//! Bodies in both directions: bounded and timed on the way in, streamed on the way out.

use std::io;

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::access::Caller;
use super::refusal::{Refused, Result};
use crate::limits;
use crate::outputs::{self, Sink};

/// Smaller pieces of a reply are joined up to this size.
const PIECE_BYTES: usize = 256 << 10;

/// The pieces of a request's body. One that says that it is too large is refused unread.
pub fn pieces(
    body: Body,
    what: &'static str,
    limit: u64,
) -> Result<impl Stream<Item = Result<Bytes>> + Send + use<>> {
    if body.size_hint().lower() > limit {
        return Err(Refused::too_large(what, limit));
    }
    Ok(stream::try_unfold((body.into_data_stream(), limit), move |(mut body, budget)| async move {
        let piece = timeout(limits::STALL_TIME, body.next()).await.map_err(|_| stalled())?;
        let broken = |error| Refused::bad_request(format!("the body broke off: {error}"));
        let Some(piece) = piece.transpose().map_err(broken)? else { return Ok(None) };
        let budget = budget.checked_sub(piece.len() as u64);
        let budget = budget.ok_or_else(|| Refused::too_large(what, limit))?;
        Ok(Some((piece, (body, budget))))
    }))
}

fn stalled() -> Refused {
    let seconds = limits::STALL_TIME.as_secs();
    Refused::new(StatusCode::REQUEST_TIMEOUT, format!("nothing of the body came for {seconds} s"))
}

pub async fn whole(body: Body, what: &'static str, limit: u64) -> Result<Bytes> {
    Ok(pieces(body, what, limit)?.try_collect::<BytesMut>().await?.freeze())
}

pub async fn json<T: DeserializeOwned>(body: Body) -> Result<T> {
    json_within(body, limits::REQUEST_BYTES).await
}

pub async fn json_within<T: DeserializeOwned>(body: Body, limit: u64) -> Result<T> {
    let bytes = whole(body, "this request", limit).await?;
    serde_json::from_slice(&bytes)
        .map_err(|error| Refused::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string()))
}

/// The writing end of a streamed reply.
pub struct Reply {
    joined: BytesMut,
    pieces: mpsc::Sender<Bytes>,
}

impl Reply {
    pub async fn flush(&mut self) -> outputs::Result<()> {
        let joined = self.joined.split().freeze();
        self.send(joined).await
    }

    async fn send(&self, piece: Bytes) -> outputs::Result<()> {
        if piece.is_empty() {
            return Ok(());
        }
        self.pieces.send(piece).await.map_err(|_| outputs::Error::Gone)
    }
}

impl Sink for Reply {
    async fn put(&mut self, bytes: Bytes) -> outputs::Result<()> {
        if self.joined.len() + bytes.len() > PIECE_BYTES {
            self.flush().await?;
        }
        if bytes.len() >= PIECE_BYTES / 4 {
            self.flush().await?;
            return self.send(bytes).await;
        }
        self.joined.extend_from_slice(&bytes);
        Ok(())
    }
}

/// A body that `write` produces, as fast as the client reads it.
///
/// If `write` fails or the caller's token lapses, the connection is broken off, so that a part
/// can't pass for the whole.
pub fn streamed<F>(caller: Caller, write: impl FnOnce(Reply) -> F) -> Body
where
    F: Future<Output = outputs::Result<Reply>> + Send + 'static,
{
    Body::from_stream(produced(caller, write).map_err(io::Error::other))
}

/// The pieces of a [`streamed`] body.
pub fn produced<F>(
    caller: Caller,
    write: impl FnOnce(Reply) -> F,
) -> BoxStream<'static, outputs::Result<Bytes>>
where
    F: Future<Output = outputs::Result<Reply>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(2);
    let writing = write(Reply { joined: BytesMut::new(), pieces: sender.clone() });
    let writer = tokio::spawn(async move {
        let written = tokio::select! {
            written = async { writing.await?.flush().await } => written,
            () = sender.closed() => Err(outputs::Error::Gone),
            () = caller.lapse() => Err(outputs::Error::Gone),
        };
        if let Err(outputs::Error::Store(error)) = &written {
            tracing::warn!(%error, "a download was broken off");
        }
        written
    });
    let pieces = stream::poll_fn(move |cx| receiver.poll_recv(cx)).map(Ok);
    let end = stream::once(async {
        writer.await.map_err(kernq_store::Error::from)?.map(|()| Bytes::new())
    });
    pieces.chain(end).boxed()
}
