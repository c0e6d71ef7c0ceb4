//! Requests that find the leading scheduler and ride out its restart.

mod bulk;
mod download;
mod error;

use std::convert::identity;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kernq_config::Schedulers;
pub use kernq_config::Trust;
use reqwest::blocking::{Request, RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{ClientBuilder, Method, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use self::bulk::Bulk;
pub use self::download::Download;
pub use self::error::Error;

/// How long to keep trying a server that has never answered, since its address may be wrong.
const FIRST_CONTACT: Duration = Duration::from_secs(4);

/// How long a restart or a change of leader may take.
const OUTAGE: Duration = Duration::from_secs(60);

/// How long the answer to a small request may take.
const ANSWER: Duration = Duration::from_secs(30);

/// How long a server may take to say that it leads, where there are several.
const HEALTH_CHECK: Duration = Duration::from_secs(2);

pub struct Client {
    http: reqwest::blocking::Client,
    /// Set up on first use, since most commands upload nothing.
    bulk: OnceLock<Bulk>,
    servers: Schedulers,
    authorization: HeaderValue,
    current: AtomicUsize,
    has_answered: AtomicBool,
}

impl Client {
    /// `servers` are the schedulers of one cluster; `ca` is a certificate to trust, in PEM.
    pub fn new(servers: Vec<Url>, token: &str, ca: Option<&[u8]>) -> Result<Self, Error> {
        Self::trusting(servers, token, ca.map_or(Trust::System, |ca| Trust::Authorities(ca.into())))
    }

    /// As [`Self::new`], with any way of knowing the scheduler.
    pub fn trusting(servers: Vec<Url>, token: &str, trust: Trust) -> Result<Self, Error> {
        let servers = Schedulers::new(servers, trust).map_err(Error::Setup)?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Error::Setup("the token holds characters that no token has".into()))?;
        authorization.set_sensitive(true);
        let settings = reqwest::blocking::ClientBuilder::from(http_settings(&servers)?);
        Ok(Self {
            http: settings.timeout(None).build().map_err(Error::http_setup)?,
            bulk: OnceLock::new(),
            servers,
            authorization,
            current: 0.into(),
            has_answered: false.into(),
        })
    }

    /// Reads a JSON object.
    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &impl Serialize) -> Result<T, Error> {
        self.json(Method::GET, path, |request| request.query(query).timeout(ANSWER))
    }

    /// As [`Self::send`], for an answer in JSON.
    pub fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Error> {
        self.persist(method, path, fill, |request| self.http.execute(request), Response::json)
    }

    /// Sends the request that `fill` completes, and returns once a good answer begins.
    ///
    /// While no scheduler answers, the request is made again, unless it is a `POST` that may have
    /// arrived and has no idempotency key.
    pub fn send(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Response, Error> {
        self.persist(method, path, fill, |request| self.http.execute(request), Ok)
    }

    /// As [`Self::send`], for a `PUT` of a big stream, which `fill` starts anew for each try.
    pub fn upload(
        &self,
        path: &str,
        fill: impl Fn(reqwest::RequestBuilder) -> reqwest::RequestBuilder,
    ) -> Result<(), Error> {
        let bulk = self.bulk()?;
        let execute = |head| bulk.execute(&head, &fill);
        self.persist(Method::PUT, path, identity, execute, |_| Ok(()))
    }

    fn bulk(&self) -> Result<&Bulk, Error> {
        if let Some(bulk) = self.bulk.get() {
            return Ok(bulk);
        }
        let settings = http_settings(&self.servers)?;
        let bulk = Bulk::new(settings).map_err(Error::http_setup)?;
        Ok(self.bulk.get_or_init(|| bulk))
    }

    fn persist<T>(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
        execute: impl Fn(Request) -> reqwest::Result<Response>,
        read: impl Fn(Response) -> reqwest::Result<T>,
    ) -> Result<T, Error> {
        let mut failing_since = None;
        loop {
            let turn = self.current.load(Relaxed);
            let request = self.http.request(method.clone(), self.servers.url(turn, path));
            let request = fill(request.header(AUTHORIZATION, &self.authorization));
            let error = match self.attempt(turn, request, &execute, &read) {
                Attempt::Over(result) => return result,
                Attempt::Again(error) => error,
            };
            let since = failing_since.get_or_insert_with(|| {
                if self.has_answered.load(Relaxed) && self.servers.count() == 1 {
                    tracing::warn!("{error}; trying again");
                }
                Instant::now()
            });
            if since.elapsed() > self.patience() {
                return Err(error);
            }
            self.current.fetch_add(1, Relaxed);
            std::thread::sleep(Duration::from_millis(fastrand::u64(50..250)));
        }
    }

    fn attempt<T>(
        &self,
        turn: usize,
        request: RequestBuilder,
        execute: impl Fn(Request) -> reqwest::Result<Response>,
        read: impl Fn(Response) -> reqwest::Result<T>,
    ) -> Attempt<T> {
        let request = match request.build() {
            Ok(request) => request,
            Err(error) => return Attempt::Over(Err(Error::Setup(error.to_string()))),
        };
        if let Err(error) = self.check_leads(turn) {
            return Attempt::Again(self.unreachable(turn, &error));
        }
        let repeatable = request.method() != Method::POST
            || request.headers().contains_key(kernq_jobs::api::IDEMPOTENCY_KEY);
        let answer = execute(request);
        self.has_answered.fetch_or(!answer.as_ref().is_err_and(|e| e.is_connect()), Relaxed);
        let error = match answer {
            Ok(answer) if is_passing(answer.status()) => {
                return Attempt::Again(Error::refused(answer));
            }
            Ok(answer) if !answer.status().is_success() => {
                return Attempt::Over(Err(Error::refused(answer)));
            }
            answer => match answer.and_then(read) {
                Ok(value) => return Attempt::Over(Ok(value)),
                Err(error) => error,
            },
        };
        if error.is_connect() || (repeatable && !is_foreign(&error)) {
            Attempt::Again(self.unreachable(turn, &error))
        } else {
            Attempt::Over(Err(self.unreachable(turn, &error)))
        }
    }

    /// A frozen leader accepts connections and never answers, so ask something quick first.
    fn check_leads(&self, turn: usize) -> reqwest::Result<()> {
        if self.servers.count() > 1 {
            let answer =
                self.http.get(self.servers.url(turn, "/healthz")).timeout(HEALTH_CHECK).send()?;
            self.has_answered.store(true, Relaxed);
            answer.error_for_status()?;
        }
        Ok(())
    }

    fn unreachable(&self, turn: usize, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::unreachable(self.servers.address(turn), error, self.servers.advice(error))
    }

    /// For an answer that broke off, and that is not worth another try.
    pub fn cut(&self, error: &std::io::Error) -> Error {
        self.unreachable(self.current.load(Relaxed), error)
    }

    fn patience(&self) -> Duration {
        if self.has_answered.load(Relaxed) { OUTAGE } else { FIRST_CONTACT }
    }
}

enum Attempt<T> {
    Over(Result<T, Error>),
    Again(Error),
}

/// A standby says 503, and a proxy with no scheduler behind it 502.
fn is_passing(status: StatusCode) -> bool {
    matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::BAD_GATEWAY)
}

/// The answer came whole and is not what a scheduler sends, so asking again is no use.
fn is_foreign(error: &reqwest::Error) -> bool {
    std::error::Error::source(error).is_some_and(|cause| cause.is::<serde_json::Error>())
}

fn http_settings(servers: &Schedulers) -> Result<ClientBuilder, Error> {
    Ok(servers.http().map_err(Error::http_setup)?.connect_timeout(FIRST_CONTACT))
}
