//! The HTTP API, as a client that has only HTTP sees it.

mod access;
mod fleet;
mod life;
mod link;
mod observing;
mod outputs;
mod policy;
mod submission;
mod transport;
mod versions;

use kernq_tests::{Cluster, Site};
use reqwest::Method;
use reqwest::blocking::{RequestBuilder, Response};
use serde_json::{Value, json};

/// Task `k` of `tasks` returns `y = [k, k + 1]`.
fn sweep(tasks: u32) -> String {
    format!(
        r#"[sweep]
k = {{ start = 0, end = {tasks} }}

[opencl]
code = "kernel void count(global int *y, int k) {{ y[get_global_id(0)] = k + get_global_id(0); }}"

[buffers]
y = {{ dtype = "i32", shape = [2], output = true }}

[[steps]]
kernel = "count"
global = [2]
args = ["y", {{ i32 = "k" }}]
"#
    )
}

fn scheduler_alone() -> Cluster {
    Cluster::start(Site::new(), &[])
}

/// The holder of one token.
struct Client<'a> {
    cluster: &'a Cluster,
    token: String,
}

impl<'a> Client<'a> {
    fn admin(cluster: &'a Cluster) -> Self {
        Self { cluster, token: cluster.admin_token.clone() }
    }

    fn new(cluster: &'a Cluster, user: &str, role: &str) -> Self {
        let request = Self::admin(cluster).post("/v1/tokens");
        let created = request.json(&json!({ "user": user, "role": role })).gives(201);
        Self { cluster, token: created["token"].as_str().unwrap().into() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.cluster.anonymous(method, path).bearer_auth(&self.token)
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    fn put(&self, path: &str) -> RequestBuilder {
        self.request(Method::PUT, path)
    }

    fn delete(&self, path: &str) -> RequestBuilder {
        self.request(Method::DELETE, path)
    }

    #[track_caller]
    fn submit(&self, job: &str) -> u64 {
        self.post("/v1/jobs").toml(job).gives(201)["id"].as_u64().unwrap()
    }

    #[track_caller]
    fn revoke(&self) {
        let id = &self.get("/v1/whoami").gives(200)["id"];
        Self::admin(self.cluster).delete(&format!("/v1/tokens/{id}")).answers(204);
    }
}

trait Ask: Sized {
    fn toml(self, text: &str) -> Self;

    fn answers(self, status: u16) -> Response;

    #[track_caller]
    fn gives(self, status: u16) -> Value {
        self.answers(status).json().unwrap()
    }

    /// Asserts a problem document that says `words`.
    #[track_caller]
    fn refuses(self, status: u16, words: &str) -> Value {
        let response = self.answers(status);
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        let problem: Value = response.json().unwrap();
        assert_eq!(problem["status"], status);
        assert!(problem.to_string().contains(words), "no {words:?} in {problem}");
        problem
    }
}

impl Ask for RequestBuilder {
    fn toml(self, text: &str) -> Self {
        self.header("content-type", "application/toml").body(text.to_owned())
    }

    #[track_caller]
    fn answers(self, status: u16) -> Response {
        let response = self.send().unwrap();
        let (got, url) = (response.status(), response.url().clone());
        assert!(got == status, "{url} gave {got}, not {status}: {}", response.text().unwrap());
        response
    }
}

/// One field of each item of a list.
fn column(page: &Value, field: &str) -> Value {
    page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}
