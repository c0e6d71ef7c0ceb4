//! Pools, on the real Slurm that `scripts/with-slurm` starts.

use std::fs;

use kernq_tests::{Cluster, Outcome, Site, eventually, until};
use serde_json::json;

/// A scheduler with no agents. The port is free, since the network is the script's own.
fn scheduler(site: Site, port: u16, pools: &[(&str, &str)]) -> Cluster {
    assert!(std::env::var_os("KERNQ_TEST_SLURM").is_some(), "run this under scripts/with-slurm");
    let address = format!("127.0.0.1:{port}");
    let table = |(name, keys): &(&str, &str)| {
        format!(
            "[[pools]]\nname = '{name}'\nserver = 'http://{address}'\ntime-limit = '5m'\n{keys}\n"
        )
    };
    site.write("scheduler.toml", pools.iter().map(table).collect::<String>());
    Cluster::start(site, &["--config", "scheduler.toml", "--listen", &address])
}

fn slurm(site: &Site, program: &str, args: &[&str]) -> String {
    Outcome::of(site.program(program).args(args)).ok().stdout.clone()
}

/// The id and state of each job that a pool has ever had.
fn allocations(site: &Site, pool: &str) -> Vec<(String, String)> {
    let table = slurm(site, "squeue", &["--states=all", "--noheader", "--format=%A %T %j"]);
    let ours = table.lines().filter(|line| line.contains(&format!(" kernq.{pool}.")));
    let rows = ours.map(|line| line.split(' ').collect::<Vec<_>>());
    rows.map(|row| (row[0].into(), row[1].into())).collect()
}

fn command_line_with(word: &str) -> Option<String> {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut lines = processes.flat_map(|it| fs::read_to_string(it.path().join("cmdline")));
    lines.find(|line| line.contains(word))
}

#[test]
#[ignore = "needs Slurm"]
fn a_sweep_ends_on_agents_that_slurm_started_and_they_leave() {
    let mut site = Site::new();
    site.set_env("PGPASSWORD", "the scheduler's own");
    let fits = "sbatch = ['--hold']\nmax-allocations = 2\nidle-exit = '3s'\n\
        devices = [{ kind = 'cpu' }]\nsetup = 'env >environment'";
    let unfit = "max-allocations = 2\ndevices = [{ kind = 'gpu' }]";
    let mut cluster = scheduler(site, 7411, &[("fits", fits), ("unfit", unfit)]);
    cluster.copy_example("saxpy");
    let sweep = cluster.read("sweep.toml").replace("100000", "500");
    let id = cluster.submit(&sweep, &["--require", "device.host_cpu"]);
    until("two allocations wait", || allocations(&cluster, "fits").len() == 2);

    cluster.restart_scheduler();
    let held: Vec<_> = allocations(&cluster, "fits").into_iter().map(|(id, _)| id).collect();
    slurm(&cluster, "scontrol", &["release", &held.join(",")]);
    let agent = eventually("an agent starts", || command_line_with("--name=fits-"));
    assert!(!agent.contains("kq_"), "{agent}");
    assert!(!cluster.read("environment").contains("PGPASSWORD"));
    assert!(cluster.read("environment").contains("CUDA_DEVICE_ORDER=PCI_BUS_ID\n"));

    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let (tasks, cpu_of) = (cluster.tasks(id), |job| json!(format!("fits-{job}/cpu")));
    let devices: Vec<_> = held.iter().map(cpu_of).collect();
    assert_eq!(tasks.iter().filter(|task| devices.contains(&task["device"])).count(), 500);

    let is_complete = |(_, state): &(String, String)| state == "COMPLETED";
    until("the agents leave", || allocations(&cluster, "fits").iter().all(is_complete));
    until("their nodes are forgotten", || cluster.items("/v1/nodes").is_empty());
    assert!(cluster.items("/v1/tokens").iter().all(|token| token["user"] != "pool:fits"));
    assert_eq!((allocations(&cluster, "fits").len(), allocations(&cluster, "unfit").len()), (2, 0));
}

#[test]
#[ignore = "needs Slurm"]
fn an_agent_has_a_gpu_only_if_slurm_gave_one() {
    let mut site = Site::new();
    site.use_made_up_machine();
    site.set_machine(&json!({ "driver": [{ "platform": "Intel(R) OpenCL", "devices": [
        { "name": "Xeon", "vendor": "intel", "type": ["cpu"] },
        { "name": "Arc", "vendor": "intel", "pci": "0000:03:00.0" },
    ]}]}));
    let keys = "max-allocations = 1\nagent = ['--sysfs', 'sys']\n\
        devices = [{ kind = 'cpu', backends = ['command'] }, { kind = 'gpu' }]\n\
        setup = 'export OCL_ICD_VENDORS=$PWD/vendors'";
    let with_gpu = format!("{keys}\nsbatch = ['--gres=gpu:1']");
    let cluster = scheduler(site, 7412, &[("with", &with_gpu), ("without", keys)]);
    let submit = |pool| {
        let require = format!("node.labels.pool == '{pool}' && device.host_cpu");
        (pool, cluster.submit("command = ['true']", &["--require", &require]))
    };
    for (pool, id) in ["with", "without"].map(submit) {
        assert_eq!(cluster.wait(id)["state"], "succeeded");
        let job = allocations(&cluster, pool).remove(0).0;
        let devices = cluster.items("/v1/devices");
        let gpu = devices.iter().find(|it| it["id"] == format!("{pool}-{job}/0000:03:00.0"));
        assert_eq!(gpu.unwrap()["condition"], if pool == "with" { "ready" } else { "unavailable" });
        slurm(&cluster, "scancel", &[&job]);
    }
}

#[test]
#[ignore = "needs Slurm"]
fn a_pool_backs_off_when_sbatch_or_its_agents_fail() {
    let keys = "max-allocations = 1\ndevices = [{ kind = 'cpu', backends = ['command'] }]";
    let refused = format!("{keys}\nsbatch = ['--partition=none']");
    let broken = format!("{keys}\nsetup = 'false'");
    let cluster = scheduler(Site::new(), 7413, &[("refused", &refused), ("broken", &broken)]);
    cluster.submit("command = ['true']", &[]);
    for words in [
        ["pool refused: sbatch failed", "invalid partition", "again in 2s"],
        ["pool refused: sbatch failed", "invalid partition", "again in 4s"],
        ["pool broken", "ended without taking any", "again in 2s"],
    ] {
        let says_it = |line: &str| words.iter().all(|word| line.contains(word));
        until(words[0], || cluster.scheduler.log().lines().any(says_it));
    }
}
