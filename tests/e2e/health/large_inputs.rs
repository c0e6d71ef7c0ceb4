//! Inputs that don't fit on a node's disk.

use kernq_tests::{Cluster, Site, Target, built, write_npy};

use crate::faults::{assert_works, errors, submit_to};

const MEBIBYTE: usize = 1 << 20;

fn node_with_32_mebibytes() -> Cluster {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let mut agent = cluster.program("unshare");
    let script = "mkdir small && mount -t tmpfs -o size=32m none small && exec \"$0\" agent \
                  --name a --data small/a --token-file scheduler/agent.token --allow-commands";
    cluster.spawn_agent("a", agent.args(["-rm", "sh", "-c", script]).arg(built("kernq")));
    cluster
}

#[track_caller]
fn assert_stayed_well(cluster: &Cluster) {
    assert_works(cluster, Target::Cpu);
    let log = cluster.agents["a"].log();
    assert!(!log.contains("can't write"), "{log}");
}

#[test]
#[ignore = "needs user namespaces, to mount a small disk"]
fn an_input_larger_than_the_disk_fails_its_own_task_alone() {
    let cluster = node_with_32_mebibytes();
    for (n, mebibytes) in [40, 15, 15, 15].into_iter().enumerate() {
        let (file, bytes) = (cluster.write(&format!("in/{n}.npy"), ""), mebibytes * MEBIBYTE);
        write_npy(file, "|u1", &[bytes as u64], &vec![n as u8; bytes]);
    }
    let job = "opencl.code = 'kernel void f(global const uchar *x) {}'
        buffers.x = { files = 'in/*.npy' }
        steps = [{ kernel = 'f', global = [1], args = ['x'] }]";
    let id = submit_to(&cluster, Target::Cpu, job);
    assert_eq!(cluster.wait(id)["tasks"]["succeeded"], 3);
    let tasks = cluster.tasks(id);
    assert_eq!(errors(&tasks), [(0, "disk")]);
    let message = tasks[0]["error"]["message"].as_str().unwrap();
    assert!(message.contains("40.0 MiB doesn't fit on the disk of the node a"), "{message}");
    assert_stayed_well(&cluster);
}

#[test]
#[ignore = "needs user namespaces, to mount a small disk"]
fn a_command_fails_if_the_copy_of_its_input_does_not_fit() {
    let cluster = node_with_32_mebibytes();
    cluster.write("data", vec![1; 20 * MEBIBYTE]);
    let id = submit_to(&cluster, Target::Cpu, "command = ['true']\ninputs = ['data']");
    cluster.wait(id);
    assert_eq!(errors(&cluster.tasks(id)), [(0, "disk")]);
    assert_stayed_well(&cluster);
}
