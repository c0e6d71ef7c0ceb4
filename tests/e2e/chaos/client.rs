//! The API as a user meets it on a bad network. Every answer goes into the history.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use bytes::Bytes;
use kernq_jobs::api::{JobStatus, Page, Task};
use kernq_jobs::digest::Digest;
use kernq_jobs::task::{JobId, TaskIndex};
use kernq_tests::{Npy, eventually};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde::de::DeserializeOwned;

use super::history::{Answer, Change, Event, History, Shown};
use super::order::Order;

/// Shorter than many faults, so that requests are given up while they may yet arrive.
const TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Client<'a> {
    http: reqwest::blocking::Client,
    urls: Vec<String>,
    turn: usize,
    token: String,
    history: &'a History,
}

impl<'a> Client<'a> {
    pub fn new(urls: Vec<String>, token: &str, history: &'a History) -> Self {
        let http = reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]);
        Self { http: http.build().unwrap(), urls, turn: 0, token: token.into(), history }
    }

    /// The job's name is its key.
    pub fn submit(&mut self, key: &str, order: Order) -> Option<JobId> {
        let answer = self.insist(Method::POST, "/v1/jobs", None, |request| {
            request.header("idempotency-key", key).multipart(order.form(&format!("name = '{key}'")))
        });
        let job = parse::<JobStatus>(&self.expect(key, answer)?).id;
        self.history.record(Event::Named { key: key.into(), job, order });
        Some(job)
    }

    /// Everybody's.
    pub fn list(&mut self) -> Vec<JobStatus> {
        let answer = self.insist(Method::GET, "/v1/jobs?limit=30", None, |request| request);
        self.expect("the list", answer).map_or(Vec::new(), |body| parse::<Page<_>>(&body).items)
    }

    pub fn change(&mut self, job: JobId, change: Change) {
        let (method, path) = match change {
            Change::Cancel => (Method::POST, format!("/v1/jobs/{job}/cancel")),
            Change::Retry => (Method::POST, format!("/v1/jobs/{job}/retry")),
            Change::Delete => (Method::DELETE, format!("/v1/jobs/{job}")),
        };
        let asked = |answer| Event::Asked { job, change, answer };
        match self.insist(method, &path, Some(asked(Answer::None)), |request| request) {
            (404, _) => self.history.record(Event::Missing { job }),
            (409, _) => self.history.record(asked(Answer::Refused)),
            answer => {
                let Some(body) = self.expect(&path, answer) else { return };
                self.history.record(asked(Answer::Done));
                if change == Change::Cancel {
                    self.saw(&parse(&body));
                }
            }
        }
    }

    pub fn status(&mut self, job: JobId) -> Option<JobStatus> {
        Some(parse(&self.read(job, "")?)).inspect(|status| self.saw(status))
    }

    pub fn tasks(&mut self, job: JobId) {
        let Some(body) = self.read(job, "/tasks?limit=10000") else { return };
        let tasks = parse::<Page<Task>>(&body).items.into_iter().map(shown).collect();
        self.history.record(Event::Tasks { job, tasks });
    }

    pub fn outputs(&mut self, job: JobId) {
        let Some(body) = self.read(job, "/outputs") else { return };
        self.history.record(Event::Outputs { job, outputs: digests(&body) });
    }

    fn saw(&self, job: &JobStatus) {
        self.history.record(Event::Status { job: job.id, state: job.state, counts: job.tasks });
    }

    fn read(&mut self, job: JobId, part: &str) -> Option<Bytes> {
        let path = format!("/v1/jobs/{job}{part}");
        let answer = self.insist(Method::GET, &path, None, |request| request);
        if answer.0 == 404 {
            self.history.record(Event::Missing { job });
            return None;
        }
        self.expect(&path, answer)
    }

    fn expect(&self, what: &str, (status, body): (u16, Bytes)) -> Option<Bytes> {
        if status >= 300 {
            self.history.record(Event::Surprise(format!("{what}: {status} {body:?}")));
        }
        (status < 300).then_some(body)
    }

    /// Asks each scheduler in turn until one answers. Each try in vain records `unanswered`.
    fn insist(
        &mut self,
        method: Method,
        path: &str,
        unanswered: Option<Event>,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> (u16, Bytes) {
        let mut timeout = TIMEOUT;
        eventually(&format!("{method} {path} is answered"), || {
            let url = format!("{}{path}", self.urls[self.turn % self.urls.len()]);
            let request = self.http.request(method.clone(), url).bearer_auth(&self.token);
            let answer = fill(request.timeout(timeout)).send();
            match answer.and_then(|answer| Ok((answer.status().as_u16(), answer.bytes()?))) {
                Ok((status @ (503 | 507), _)) => {
                    self.history.note(&format!("{method} {path}: {status}"));
                }
                Ok(answer) => return Some(answer),
                // On a busy machine the answer may really take longer.
                Err(error) if error.is_timeout() => timeout += TIMEOUT / 3,
                Err(_) => {}
            }
            unanswered.iter().for_each(|event| self.history.record(event.clone()));
            self.turn += 1;
            sleep(Duration::from_millis(75));
            None
        })
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> T {
    serde_json::from_slice(body).unwrap()
}

fn shown(task: Task) -> Shown {
    let mut hasher = DefaultHasher::new();
    format!("{task:?}").hash(&mut hasher);
    Shown { index: task.index, state: task.state, error: task.error, record: hasher.finish() }
}

/// Of the outputs in an archive, where each is `TASK/y.npy` or `TASK/y`. `c` is a checkpoint.
fn digests(archive: &[u8]) -> Vec<(TaskIndex, Digest)> {
    let mut archive = tar::Archive::new(archive);
    let files = archive.entries().unwrap().map(Result::unwrap).filter_map(|mut entry| {
        let path = entry.path().unwrap().to_str().unwrap().to_owned();
        let (task, name) = path.split_once('/').filter(|(_, name)| *name != "c")?;
        let mut file = Vec::new();
        entry.read_to_end(&mut file).unwrap();
        let bare = if name == "y" { file } else { Npy::parse(&file).data };
        Some((task.parse().unwrap(), Digest::of(&bare)))
    });
    files.collect()
}
