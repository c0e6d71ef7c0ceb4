//! Who may do what.

use std::collections::BTreeSet;

use kernq_tests::{Cluster, until};
use serde_json::json;

use super::{Ask, Client, column, scheduler_alone, sweep};

/// Every route with the roles that may call it, written down apart from the server's own list.
const ROUTES: [(&str, &str); 49] = [
    ("GET /healthz", "anyone"),
    ("GET /openapi.json", "anyone"),
    ("GET /metrics", "admin viewer"),
    ("GET /v1/whoami", "admin user viewer agent"),
    ("GET /v1/events", "admin user viewer"),
    ("POST /v1/jobs", "admin user"),
    ("POST /v1/jobs/check", "admin user"),
    ("POST /v1/jobs/explain", "admin user"),
    ("GET /v1/jobs", "admin user viewer"),
    ("GET /v1/jobs/{id}", "admin user viewer"),
    ("DELETE /v1/jobs/{id}", "admin user"),
    ("POST /v1/jobs/{id}/cancel", "admin user"),
    ("POST /v1/jobs/{id}/retry", "admin user"),
    ("POST /v1/jobs/{id}/hold", "admin user"),
    ("POST /v1/jobs/{id}/release", "admin user"),
    ("PATCH /v1/jobs/{id}", "admin user"),
    ("GET /v1/usage", "admin user viewer"),
    ("GET /v1/jobs/{id}/explain", "admin user viewer"),
    ("GET /v1/jobs/{id}/best", "admin user viewer"),
    ("GET /v1/jobs/{id}/summary", "admin user viewer"),
    ("GET /v1/jobs/{id}/source", "admin user"),
    ("GET /v1/jobs/{id}/compare/{new}", "admin user viewer"),
    ("GET /v1/jobs/{id}/tasks", "admin user viewer"),
    ("GET /v1/jobs/{id}/tasks/{n}", "admin user viewer"),
    ("GET /v1/jobs/{id}/tasks/{n}/log", "admin user"),
    ("GET /v1/jobs/{id}/tasks/{n}/outputs/{name}", "admin user"),
    ("GET /v1/jobs/{id}/outputs", "admin user"),
    ("GET /v1/jobs/{id}/outputs/{name}", "admin user"),
    ("PUT /v1/blobs/{digest}", "admin user agent"),
    ("HEAD /v1/blobs/{digest}", "admin user agent"),
    ("GET /v1/blobs/{digest}", "admin user agent"),
    ("PUT /v1/blobs", "admin user"),
    ("POST /v1/blobs/missing", "admin user"),
    ("GET /v1/devices", "admin user viewer"),
    ("GET /v1/nodes", "admin user viewer"),
    ("GET /v1/nodes/{name}", "admin user viewer"),
    ("GET /v1/timeline", "admin user viewer"),
    ("POST /v1/nodes/{name}/drain", "admin"),
    ("POST /v1/nodes/{name}/resume", "admin"),
    ("DELETE /v1/nodes/{name}", "admin"),
    ("GET /v1/link", "admin agent"),
    ("GET /v1/policy", "admin user viewer"),
    ("PUT /v1/policy", "admin"),
    ("POST /v1/policy/check", "admin user viewer"),
    ("POST /v1/policy/diff", "admin"),
    ("GET /v1/tokens", "admin"),
    ("POST /v1/tokens", "admin"),
    ("DELETE /v1/tokens/{id}", "admin"),
    ("GET /v1/audit", "admin"),
];

fn call(client: &Client, route: &str, id: u64) -> reqwest::blocking::RequestBuilder {
    let (method, path) = route.split_once(' ').unwrap();
    let path = path
        .replace("{new}", "{id}")
        .replace("{id}", &id.to_string())
        .replace("{n}", "0")
        .replace("{name}", "y");
    client.request(method.parse().unwrap(), &path.replace("{digest}", "none"))
}

#[test]
fn every_route_admits_its_roles_and_no_other() {
    let cluster = scheduler_alone();
    let description = cluster.get("/openapi.json");
    let served = description["paths"].as_object().unwrap().iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(move |it| format!("{} {path}", it.to_uppercase()))
    });
    assert_eq!(BTreeSet::from_iter(served), BTreeSet::from(ROUTES.map(|it| it.0.to_owned())));

    let stranger = Client { cluster: &cluster, token: "not-a-token".into() };
    let holders =
        ["admin", "user", "viewer", "agent"].map(|it| (it, Client::new(&cluster, it, it)));
    for (route, roles) in ROUTES {
        let is_public = roles == "anyone";
        call(&stranger, route, 999).answers(if is_public { 200 } else { 401 });
        for (role, client) in &holders {
            let status = call(client, route, 999).send().unwrap().status().as_u16();
            if is_public || roles.contains(role) {
                assert!(!matches!(status, 401 | 403 | 500..), "{role}: {route} gave {status}");
            } else {
                assert_eq!(status, 403, "{role}: {route}");
            }
        }
    }
}

#[test]
fn another_users_job_is_no_job() {
    let cluster = Cluster::with_agent(&["--allow-unconfined"]);
    let [ada, bob] = ["ada", "bob"].map(|name| Client::new(&cluster, name, "user"));
    let id = ada.submit(&sweep(1));
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    for (route, _) in ROUTES.iter().filter(|(route, _)| route.contains("/jobs/{id}")) {
        call(&bob, route, id).refuses(404, &format!("there is no job {id}"));
        if route.starts_with("GET") {
            call(&ada, route, id).answers(200);
        }
    }
    for list in ["/v1/jobs", "/v1/jobs?user=ada"] {
        assert_eq!(bob.get(list).gives(200)["items"], json!([]));
    }
    assert_eq!(column(&bob.get("/v1/timeline").gives(200), "job"), json!([null]));
    assert_eq!(column(&ada.get("/v1/timeline").gives(200), "job"), json!([id]));
    let reading =
        sweep(1).replace("dtype = \"i32\", shape = [2]", "from = { job = ID, output = 'y' }");
    bob.post("/v1/jobs").toml(&reading.replace("ID", &id.to_string())).refuses(422, "no job");
}

#[test]
fn a_viewer_sees_that_a_build_failed_but_not_its_source() {
    let cluster = Cluster::with_agent(&[]);
    let id = Client::admin(&cluster).submit(&sweep(1).replace("= k +", "= trade_secret +"));
    cluster.wait(id);
    let viewer = Client::new(&cluster, "eve", "viewer");
    for path in ["/v1/jobs".into(), format!("/v1/jobs/{id}"), format!("/v1/jobs/{id}/tasks")] {
        assert!(cluster.get(&path).to_string().contains("trade_secret"));
        let seen = viewer.get(&path).gives(200).to_string();
        assert!(seen.contains(r#""kind":"build""#) && !seen.contains("trade_secret"), "{seen}");
    }
}

#[test]
fn tokens_expire_are_revoked_and_show_up_nowhere() {
    let mut cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let create = |request| admin.post("/v1/tokens").json(&request);
    create(json!({ "user": "a\nb", "role": "user" })).refuses(422, "control");
    let brief = create(json!({ "user": "ada", "role": "user", "expires_in": "1s" })).gives(201);
    let brief = Client { cluster: &cluster, token: brief["token"].as_str().unwrap().into() };
    until("it expires", || brief.get("/v1/jobs").send().unwrap().status() == 401);

    let bob = Client::new(&cluster, "bob", "user");
    let events = bob.get("/v1/events").answers(200);
    bob.revoke();
    events.text().expect("the stream ends");
    bob.get("/v1/jobs").refuses(401, "revoked");

    let audit = admin.get("/v1/audit?limit=2").gives(200);
    assert_eq!(
        column(&audit, "action"),
        json!(["revoked token 4", "created token 4 for bob as user"])
    );
    let seen = format!("{}{}", cluster.scheduler.log(), cluster.get("/v1/tokens"));
    assert!(seen.contains("admin revoked token 4"), "{seen}");
    assert!(!seen.contains(&bob.token) && !seen.contains(&admin.token));

    let token = bob.token;
    cluster.restart_scheduler();
    Client { cluster: &cluster, token }.get("/v1/jobs").answers(401);
}

#[test]
fn the_first_start_says_how_to_join_and_a_lost_token_is_replaced() {
    use std::os::unix::fs::PermissionsExt;

    let mut cluster = scheduler_alone();
    assert_eq!(cluster.scheduler.wait_for("kernq agent --server "), cluster.url);
    let file = cluster.path("scheduler/admin.token");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    Client::admin(&cluster).revoke();
    std::fs::remove_file(file).unwrap();
    cluster.restart_scheduler();
    let token = cluster.read("scheduler/admin.token").trim().into();
    Client { cluster: &cluster, token }.get("/v1/tokens").answers(200);
    assert!(!cluster.scheduler.log().contains("kernq agent"));
}

#[test]
fn a_page_of_another_site_is_refused_even_with_a_token() {
    let cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let from = |name, value| admin.post("/v1/jobs").toml(&sweep(1)).header(name, value);
    from("origin", "http://site.example").refuses(403, "other sites");
    from("origin", "null").refuses(403, "other sites");
    from("sec-fetch-site", "same-site").refuses(403, "other sites");
    from("sec-fetch-site", "same-origin").answers(201);
    let own = from("origin", &cluster.url).answers(201);
    assert!(!own.headers().contains_key("access-control-allow-origin"));
}
