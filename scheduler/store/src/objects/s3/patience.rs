//! Tells a slow S3 server from one that hangs, so that only the second is given up on.
//!
//! A download shows its progress, so silence ends it. An upload shows none: the system's buffers
//! take megabytes at once, and the server says nothing before the last byte. So an upload goes on
//! for as long as the server answers other requests, and TCP notices if its own connection dies.

use std::time::Duration;

use axum::http::{Method, Uri};
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpService, ReqwestConnector,
};
use tokio::time::{sleep, timeout};

/// Putting the parts of a large blob together can take a server this long.
const SILENCE: Duration = Duration::from_secs(60);

const PROBE_PAUSE: Duration = Duration::from_secs(5);
const PROBE_TIMEOUT: Duration = Duration::from_secs(20);

/// Bounds the wait for a server that works, but has forgotten one request.
const SLOWEST_BYTES_PER_SECOND: u64 = 2 << 10;

#[derive(Debug)]
pub struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let endless = options.clone().with_timeout_disabled().with_read_timeout_disabled();
        let uploads = ReqwestConnector::default().connect(&endless)?;
        let others = ReqwestConnector::default().connect(&endless.with_read_timeout(SILENCE))?;
        Ok(HttpClient::new(Service { uploads, others }))
    }
}

#[derive(Debug)]
struct Service {
    uploads: HttpClient,
    others: HttpClient,
}

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let bytes = request.body().content_length() as u64;
        if request.method() != Method::PUT || bytes == 0 {
            return self.others.execute(request).await;
        }
        let target = request.uri().clone();
        let why = tokio::select! {
            answer = self.upload(request) => return answer,
            () = self.hang_of(target) => "the server has stopped answering",
            () = sleep(SILENCE + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)) => {
                "the server never answered an upload"
            }
        };
        Err(HttpError::new(HttpErrorKind::Timeout, std::io::Error::other(why)))
    }
}

impl Service {
    /// Reads the answer too, which is short, so that nothing is left to wait for without a limit.
    async fn upload(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = self.uploads.execute(request).await?.into_parts();
        Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
    }

    /// Returns once the server leaves a request unanswered. A refusal is an answer.
    async fn hang_of(&self, target: Uri) {
        loop {
            sleep(PROBE_PAUSE).await;
            let mut probe = HttpRequest::new(HttpRequestBody::empty());
            (*probe.method_mut(), *probe.uri_mut()) = (Method::HEAD, target.clone());
            if timeout(PROBE_TIMEOUT, self.others.execute(probe)).await.is_err() {
                return;
            }
        }
    }
}
