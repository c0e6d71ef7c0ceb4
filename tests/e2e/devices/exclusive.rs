//! A GPU in `EXCLUSIVE_PROCESS` mode, which one process at a time may use.

use kernq_tests::{Cluster, Target};
use serde_json::json;

use super::made_up;
use crate::faults::{executors, unruly_job};
use crate::health::users::{add_user, run_as};

#[test]
fn users_and_commands_take_turns_on_an_exclusive_gpu() {
    let (name, uuid) = ("NVIDIA T4", "1".repeat(32));
    let site = made_up(&json!({
        "nvidia": { "gpus": [{ "name": name, "pci": "0000:01:00.0", "uuid": uuid, "compute_mode": 3 }] },
        "driver": [{
            "platform": "NVIDIA CUDA",
            "devices": [{ "name": name, "vendor": "nvidia", "uuid": uuid }],
            "on_pocl": true,
            "exclusive": true,
        }],
    }));
    let mut cluster = Cluster::start(site, &[]);
    cluster.add_agent("a", &["--sysfs", "sys", "--allow-commands"]);
    let on_gpu = "require = \"device.kind == 'gpu' && backend != 'cuda'\"";
    let kernel = unruly_job(Target::Cpu, 1, -1, -1, on_gpu);
    let context = cluster.path("drivers/lib0.so.json");
    let command = format!("{on_gpu}\ncommand = ['flock', '--nonblock', {context:?}, 'true']");

    let users = ["ada", "bob"].map(|user| add_user(&cluster, user));
    for token in &users {
        run_as(&cluster, token, &kernel);
        assert!(executors(&cluster.agents["a"]).len() <= 1);
    }
    run_as(&cluster, &users[0], &command);
    run_as(&cluster, &users[0], &kernel);
}
