//! Jobs that wait for other jobs, and read their outputs.

use kernq_tests::{Cluster, Site, Target};
use serde_json::json;

use super::{ADD, column, output, with_code};

/// Adds `amount` to every element of the buffer `y`, whose keys are given.
fn add_job(settings: &str, y: &str, amount: &str) -> String {
    let job = format!(
        "{settings}
         buffers.y = {{ {y}, output = true }}
         steps = [{{ kernel = 'add', global = ['y.size'], args = ['y', {{ i32 = '{amount}' }}] }}]"
    );
    with_code(&job, ADD)
}

const PAIR: &str = "dtype = 'i32', data = [0, 1]";

/// With no agent yet, the whole chain is submitted before any of it has run.
#[test]
fn from_gives_one_buffer_an_axis_or_a_stack() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let from = |job: u64, more: &str| format!("from = {{ job = {job}, output = 'y'{more} }}");
    let first =
        cluster.submit(&add_job("sweep.n = [10, 20, 30]\nwhere = 'n != 20'", PAIR, "n"), &[]);
    let mapped = cluster.submit(&add_job("", &from(first, ""), "100"), &[]);
    let gathered = cluster.submit(&add_job("", &from(mapped, ", gather = true"), "1000"), &[]);
    let redirect = format!("y={gathered}");
    let last = cluster.submit(&add_job("", &from(999, ""), "y.shape[0]"), &["--from", &redirect]);
    cluster.add_agent("a", &[]);

    assert_eq!(cluster.wait(last)["state"], "succeeded");
    assert_eq!(column(&cluster.tasks(mapped), "/params/y"), json!([0, 2]));
    cluster.kernq(&["fetch", &last.to_string(), "--out", "out"]).ok();
    assert_eq!(cluster.npy("out/y.npy").shape, [2, 2]);
    assert_eq!(output::<i32>(&cluster, "y"), [1112, 1113, 1132, 1133]);

    let misnamed = add_job("", &from(first, "").replace("'y'", "'z'"), "1");
    cluster.run(Target::Cpu, &misnamed).exits(2).says("`z`");
}

#[test]
fn after_waits_for_success_and_passes_on_failure() {
    let mut cluster = Cluster::with_agent(&[]);
    let after = |job: u64| add_job(&format!("after = [{job}]"), PAIR, "1");
    let held = cluster.submit(&add_job("require = \"node.name == 'b'\"", PAIR, "1"), &[]);
    let follower = cluster.submit(&after(held), &[]);

    let failing = cluster.submit(&add_job("", PAIR, "1 / y.at(0)"), &[]);
    let child = cluster.submit(&after(failing), &[]);
    let grandchild = cluster.submit(&after(child), &[]);
    for id in [child, grandchild] {
        assert_eq!(cluster.wait(id)["error"]["kind"], "dependency");
    }

    assert_eq!(cluster.job(follower)["state"], "pending");
    cluster.add_agent("b", &[]);
    assert_eq!(cluster.wait(follower)["state"], "succeeded");
    cluster.run(Target::Cpu, &after(999)).exits(2).says("999");
}
