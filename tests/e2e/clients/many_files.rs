//! A job that comes with very many small files.

use kernq_tests::{Cluster, Site, write_npy};
use reqwest::Method;

use super::wire::Wire;

const FILES: i32 = 300;

fn commits(cluster: &Cluster) -> u32 {
    let page = cluster.request(Method::GET, "/metrics").send().unwrap().text().unwrap();
    let count = page.lines().find_map(|line| line.strip_prefix("kernq_commit_seconds_count "));
    count.unwrap().parse().unwrap()
}

#[test]
fn small_files_share_their_requests_and_commits_and_travel_once() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    for k in 0..FILES {
        write_npy(cluster.write(&format!("data/{k:03}.npy"), ""), "<i4", &[1], &[k]);
        // The scheduler decodes these, and stores what comes of that too.
        cluster.write(&format!("data/{k:03}.csv"), format!("{}\n", FILES + k));
    }
    let job = r#"
        opencl.code = "kernel void keep(global int *x) {}"
        buffers.x = { files = ["data/*.npy", "data/*.csv"], dtype = "i32", output = true }
        steps = [{ kernel = "keep", global = [1], args = ["x"] }]
    "#;
    let (wire, before) = (Wire::relay(&cluster.url), commits(&cluster));
    let id = cluster.submit(job, &["--server", &wire.url]);
    assert_eq!(wire.times_heard(" HTTP/1.1\r\n"), 3, "a question, a batch and the job");
    assert!(commits(&cluster) - before < 10, "{}", commits(&cluster) - before);
    cluster.submit(job, &["--server", &wire.url, "--require", "false"]);
    assert_eq!(wire.times_heard(" HTTP/1.1\r\n"), 5, "the batch is not sent again");

    cluster.restart_scheduler();
    cluster.add_agent("a", &[]);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    assert_eq!(cluster.npy("out/x.npy").values::<i32>(), Vec::from_iter(0..2 * FILES));
}

#[test]
fn a_batch_belongs_to_its_sender_and_must_be_whole() {
    let cluster = Cluster::start(Site::new(), &[]);
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(600);
    tar.append_data(&mut header, "any", &[7; 600][..]).unwrap();
    let tar = tar.into_inner().unwrap();
    let put = |body: &[u8]| cluster.request(Method::PUT, "/v1/blobs").body(body.to_vec()).send();
    assert_eq!(put(&tar[..1000]).unwrap().status(), 400);
    let sent: serde_json::Value = put(&tar).unwrap().json().unwrap();
    assert_eq!(sent["digests"][0], kernq_jobs::digest::Digest::of(&[7; 600]).to_string());

    let bob = cluster.kernq(&["token", "create", "--user", "bob", "--role", "user"]).ok().stdout;
    let missing = |token: &str| -> serde_json::Value {
        let request = cluster.anonymous(Method::POST, "/v1/blobs/missing").bearer_auth(token);
        request.json(&sent).send().unwrap().json().unwrap()
    };
    assert_eq!(missing(&cluster.admin_token)["digests"], serde_json::json!([]));
    assert_eq!(missing(bob.trim()), sent);
}
