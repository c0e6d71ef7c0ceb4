//! What tasks hold.

use kernq_tests::{Cluster, Target, on_every_target};
use serde_json::json;

use super::{lab, let_go, occupy, running, submit, until_running};

#[test]
fn shares_pack_and_survive_a_restart_and_a_pair_waits_for_both_devices() {
    let mut cluster = lab(2, &[]);
    let shares = occupy(&cluster, &["--devices", "0.25", "--sweep", "k=1,2,3,4"]);
    until_running(&cluster, shares, 4);
    let pair = submit(&cluster, &["--devices", "2"], "echo $KERNQ_DEVICES $CUDA_VISIBLE_DEVICES");
    cluster.restart_scheduler();
    until_running(&cluster, shares, 4);
    let held =
        Vec::from_iter(cluster.items("/v1/devices").into_iter().map(|it| it["held"].clone()));
    assert_eq!(held, [1.0, 0.0, 0.0]);
    cluster.kernq(&["explain", &pair.to_string()]).ok().says("room is being kept");
    let_go(&cluster);
    assert_eq!(cluster.wait(pair)["state"], "succeeded");
    assert!(
        cluster.wait(shares)["state"] == "succeeded"
            && cluster.tasks(shares).iter().all(|it| it["attempts"] == 1)
    );
    assert_eq!(cluster.tasks(pair)[0]["devices"], json!(["a/0000:01:00.0", "a/0000:02:00.0"]));
    cluster.kernq(&["logs", &pair.to_string()]).says("a/0000:01:00.0,a/0000:02:00.0 0,1");
    assert_eq!(
        cluster.items("/v1/timeline").iter().filter(|span| span["share"] == 0.25).count(),
        4
    );
}

#[test]
fn cores_are_pinned_and_keep_kernels_off_the_host_cpu() {
    let cluster = Cluster::with_agent(&["--allow-commands", "--cpus", "2", "--command-read", "."]);
    let go = cluster.path("flags/go").display().to_string();
    let script = format!(
        "echo began $KERNQ_CPUS $OMP_NUM_THREADS; grep Cpus_allowed_list /proc/self/status; until [ -e {go} ]; do sleep 0.05; done"
    );
    let id = submit(&cluster, &["--devices", "0", "--sweep", "k=1,2,3"], &script);
    until_running(&cluster, id, 2);
    cluster.copy_example("saxpy");
    let kernel = cluster.submit_file("job.toml", &["--require", "device.host_cpu"]);
    assert_eq!(cluster.get(&format!("/v1/jobs/{kernel}?wait=300ms"))["state"], "pending");
    assert_eq!(running(&cluster, id).len(), 2);
    let_go(&cluster);
    assert_eq!([id, kernel].map(|it| cluster.wait(it)["state"].clone()), ["succeeded"; 2]);
    let logs = ["0", "1"].map(|task| cluster.kernq(&["logs", "1", task]).says("began 1 1").stdout);
    assert!(logs[0] != logs[1] && !logs[0].contains(['-', ',']), "{logs:?}");
    assert_eq!(cluster.tasks(id)[0]["devices"], json!([]));
}

fn a_sweep_of_kernels_runs_in_shares_and_stays_within_them(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let job = r#"
        resources = { devices = 0.5, device_memory = "1MiB" }
        sweep = { n = [1000, 1000000], k = { end = 50 } }
        buffers.y = { dtype = "i32", shape = ["n"], fill = "k", output = true }
        steps = [{ kernel = "up", global = [1], args = ["y"] }]
        opencl.code = "kernel void up(global int *y) { y[0] += 1; }"
        cuda.code = "__global__ void up(int *y) { y[0] += 1; }" "#;
    let id = cluster.submit(job, &["--require", target.requirement()]);
    assert_eq!(cluster.wait(id)["tasks"]["succeeded"], 50);
    let failed = cluster.items("/v1/jobs/1/tasks?state=failed");
    assert_eq!(
        failed[0]["error"],
        json!({ "kind": "memory", "message": "it took 3.8 MiB of `device_memory`, past the 1.0 MiB that it asked for" })
    );
    cluster.kernq(&["fetch", "1", "--stack"]).ok();
    assert!(cluster.npy("out/y.npy").values::<i32>().chunks(1000).map(|y| y[0]).eq(1..=50));
}

on_every_target!(a_sweep_of_kernels_runs_in_shares_and_stays_within_them);

#[test]
fn a_request_that_cannot_be_met_is_refused_with_its_figures() {
    let cluster = lab(2, &[]);
    for (flag, value, why) in [
        ("--devices", "3", "3 devices of one model, and there are 2"),
        ("--cpus", "5", "5 cpus, and there are 4"),
        ("--memory", "100TiB", "100.0 TiB of memory"),
        ("--memory", "16", "not a size with a unit"),
        ("--devices", "1.5", "a whole number up to 64, or a share"),
    ] {
        cluster.kernq(&["submit", flag, value, "--", "true"]).exits(2).says(why);
    }
    for keys in ["gpus = 2", "resources.gpus = 2"] {
        cluster.write("job.toml", format!("command = ['true']\n{keys}"));
        cluster.kernq(&["check", "job.toml"]).exits(2).says("`resources.devices`");
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_alone_serial_tasks_find_the_idle_cpu() {
    let cluster = Cluster::with_agent(&[]);
    // One work-item does all the work. The others keep the GPU from running tasks side by side.
    let body = "{ unsigned x = y[0]; for (int i = 0; i < 20000000; i++) x = (x ^ x >> 7) * 5 + i; y[0] = x; }";
    let job = format!(
        r#"
        sweep.k = {{ end = 40 }}
        buffers.y = {{ dtype = "u32", shape = [1], fill = "k", output = true }}
        steps = [{{ kernel = "walk", global = [1024], local = [1], args = ["y"] }}]
        opencl.code = "kernel void walk(global uint *y) {{ if (!get_group_id(0)) {body} }}"
        cuda.code = "__global__ void walk(unsigned *y) {{ if (!blockIdx.x) {body} }}" "#
    );
    let id = cluster.submit(&job, &[]);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let on_cpu = cluster.tasks(id).iter().filter(|task| task["device"] == "a/cpu").count();
    assert!(on_cpu >= 10, "{on_cpu}");
}
