//! The forms in which a job is sent, and how it is refused.

use std::fs;

use kernq_jobs::digest::Digest;
use kernq_tests::Cluster;
use reqwest::blocking::multipart::{Form, Part};
use serde_json::{Value, json};

use super::{Ask, Client, column, scheduler_alone, sweep};

const SAXPY_FILES: [&str; 4] = ["saxpy.cl", "saxpy.cu", "x.npy", "want.npy"];

fn saxpy_form(cluster: &Cluster, files: &[&str]) -> Form {
    let form = Form::new().file("job", cluster.path("job.toml")).unwrap();
    files.iter().fold(form, |form, name| form.file(name.to_string(), cluster.path(name)).unwrap())
}

fn lines(problem: &Value) -> Vec<Option<u64>> {
    problem["errors"].as_array().unwrap().iter().map(|fault| fault["line"].as_u64()).collect()
}

#[test]
fn toml_json_and_forms_all_run() {
    let mut cluster = Cluster::with_agent(&[]);
    cluster.add_agent("b", &[]);
    cluster.copy_example("saxpy");
    let admin = Client::admin(&cluster);
    let as_json: Value = toml::from_str(&sweep(3)).unwrap();
    let submit = || admin.post("/v1/jobs?wait=80s");
    for request in [
        submit().toml(&sweep(3)),
        submit().json(&as_json),
        submit().multipart(saxpy_form(&cluster, &SAXPY_FILES)),
    ] {
        let job = request.gives(201);
        assert_eq!(job["state"], "succeeded", "{job}");
    }
}

#[test]
fn every_fault_comes_with_its_line_and_nothing_is_stored() {
    let cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let job = format!("nmae = 'x'\npriority = 'high'\n{}", sweep(1));
    let problem = admin.post("/v1/jobs").toml(&job).refuses(422, "`name`");
    assert_eq!(lines(&problem), [Some(1), Some(2)]);

    let job = format!("queue = 'none'\nafter = [77]\n{}", sweep(1));
    let problem = admin.post("/v1/jobs").toml(&job).refuses(422, "no job 77");
    assert_eq!(lines(&problem), [Some(1), Some(2)]);

    cluster.copy_example("saxpy");
    let form = saxpy_form(&cluster, &["saxpy.cl", "saxpy.cu", "want.npy"]);
    admin.post("/v1/jobs").multipart(form).refuses(422, "x.npy");
    assert_eq!(admin.get("/v1/jobs").gives(200), json!({ "items": [], "next": null }));
}

#[test]
fn malformed_requests_get_problem_documents() {
    let cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let jobs = || admin.post("/v1/jobs");
    jobs().body(sweep(1)).refuses(415, "application/toml");
    jobs().toml(&" ".repeat(5 << 20)).refuses(413, "4.0 MiB");
    assert_eq!(jobs().body(sweep(1)).send().unwrap().headers()["connection"], "close");
    jobs().multipart(Form::new().text("other", "")).refuses(400, "`job`");
    jobs().multipart(Form::new().text("job", "").text("job", "")).refuses(400, "two parts");
    let lost = jobs().header("content-type", "multipart/form-data; boundary=x");
    lost.body(vec![b'a'; 18 << 20]).refuses(400, "boundary");
    admin.post("/v1/jobs?wait=soon").toml(&sweep(1)).refuses(400, "30s");
    admin.post("/v1/jobs?prio=1").toml(&sweep(1)).refuses(400, "priority");
    admin.get("/v1/jobs?limit=10001").refuses(400, "10000");
    admin.get("/v1/jobs?state=done").refuses(400, "succeeded");
    admin.get("/v1/jobs?cursor=x").refuses(400, "cursor");
    admin.get("/v1/jobs/x").refuses(400, "`x`");
    admin.get("/v1/jobs/18446744073709551615").refuses(404, "no job");
    admin.get("/v1/job").refuses(404, "/openapi.json");
    admin.put("/v1/jobs").refuses(405, "PUT");
}

#[test]
fn overrides_apply_and_a_check_submits_nothing() {
    let cluster = scheduler_alone();
    let admin = Client::admin(&cluster);
    let query = "set=k=4&priority=7&label=a=1&label=b=2&file=dir/mine.toml";
    let check = admin.post(&format!("/v1/jobs/check?{query}")).toml(&sweep(9)).gives(200);
    assert_eq!(
        check,
        json!({ "name": "mine", "tasks": 1, "points": 1, "is_estimate": false, "warnings": [] })
    );
    let explained = admin.post("/v1/jobs/explain").toml(&sweep(9)).gives(200);
    assert_eq!(explained["items"], json!([]));

    let job = admin.post(&format!("/v1/jobs?{query}")).toml(&sweep(9)).gives(201);
    assert_eq!((&job["priority"], &job["labels"]), (&json!(7), &json!({ "a": "1", "b": "2" })));
    assert_eq!(column(&admin.get("/v1/jobs").gives(200), "id"), json!([job["id"]]));
    assert_eq!(cluster.tasks(job["id"].as_u64().unwrap())[0]["params"], json!({ "k": 4 }));
}

#[test]
fn an_idempotency_key_gives_the_first_job_even_after_a_crash() {
    let mut cluster = scheduler_alone();
    cluster.copy_example("saxpy");
    let send = |client: &Client, files: &[&str]| {
        let form = saxpy_form(client.cluster, files);
        client.post("/v1/jobs").header("idempotency-key", "one").multipart(form)
    };
    let first = send(&Client::admin(&cluster), &SAXPY_FILES).gives(201)["id"].clone();
    cluster.restart_scheduler();

    let admin = Client::admin(&cluster);
    let mut reordered = SAXPY_FILES;
    reordered.reverse();
    assert_eq!(send(&admin, &reordered).gives(201)["id"], first);
    let other = admin.post("/v1/jobs").header("idempotency-key", "one").toml(&sweep(1));
    other.refuses(422, "idempotency key");
    assert_eq!(column(&admin.get("/v1/jobs").gives(200), "id"), json!([first]));

    let ada = Client::new(&cluster, "ada", "user");
    assert_ne!(send(&ada, &SAXPY_FILES).gives(201)["id"], first);
}

#[test]
fn a_blob_is_verified_and_serves_only_who_uploaded_it() {
    let cluster = scheduler_alone();
    cluster.copy_example("saxpy");
    let [ada, bob] = ["ada", "bob"].map(|name| Client::new(&cluster, name, "user"));
    let bytes = fs::read(cluster.path("x.npy")).unwrap();
    let digest = Digest::of(&bytes);
    let path = format!("/v1/blobs/{digest}");
    ada.put(&path).body("something else").refuses(422, "digest");
    ada.put(&path).body(bytes.clone()).gives(201);
    let head = ada.request(reqwest::Method::HEAD, &path).answers(200);
    assert_eq!(head.headers()["content-length"], bytes.len().to_string());
    assert_eq!(ada.get(&path).answers(200).bytes().unwrap(), bytes);
    bob.get(&path).refuses(404, "no blob");

    let form = || {
        let form = saxpy_form(&cluster, &["saxpy.cl", "saxpy.cu", "want.npy"]);
        form.text("blobs", json!({ "x.npy": digest }).to_string())
    };
    let id = &ada.post("/v1/jobs").multipart(form()).gives(201)["id"];
    bob.post("/v1/jobs").multipart(form()).refuses(422, "not uploaded");
    bob.get(&format!("{path}?job={id}")).refuses(403, "agents");
}

#[test]
fn a_large_part_in_a_folder_arrives_whole_and_an_idle_check_is_warned_of() {
    let cluster = Cluster::with_agent(&[]);
    let job = r#"
        opencl.code = "kernel void nothing(global uchar *x) {}"
        buffers.x = { file = "data/x.bin", dtype = "u8", output = true }
        buffers.z = { dtype = "f64", shape = [2], expect = "zeros.csv" }
        steps = [{ kernel = "nothing", global = [1], args = ["x"] }]
    "#;
    let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(20 << 20).collect();
    let form = Form::new().percent_encode_noop().part("data/x.bin", Part::bytes(bytes.clone()));
    let form = form.text("zeros.csv", "0\n0\n").text("job", job);
    let admin = Client::admin(&cluster);
    let job = admin.post("/v1/jobs?wait=80s").multipart(form).gives(201);
    assert_eq!(job["state"], "succeeded", "{job}");
    assert_eq!((&job["warnings"][0]["line"], &job["warnings"][1]), (&json!(4), &Value::Null));
    let output = admin.get(&format!("/v1/jobs/{}/tasks/0/outputs/x", job["id"])).answers(200);
    assert!(kernq_tests::Npy::parse(&output.bytes().unwrap()).data == bytes);
}
