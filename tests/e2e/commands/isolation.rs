//! What one user's command can't reach of another's, or of the node.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use kernq_tests::{Cluster, Outcome, Site, until};

use super::shell;

fn succeeds(cluster: &Cluster, script: &str) -> bool {
    shell(cluster, script, &[]).0["state"] == "succeeded"
}

/// Starts the agent `a` in new namespaces, after a script has run there.
fn add_agent_after(cluster: &mut Cluster, namespaces: &str, script: &str, args: &[&str]) {
    let agent = cluster.agent_command("a", &[&["--allow-commands"], args].concat());
    let mut command = cluster.program("unshare");
    command.args([namespaces, "sh", "-ec", &format!("{script}; exec \"$@\""), "-"]);
    cluster.spawn_agent("a", command.arg(agent.get_program()).args(agent.get_args()));
    until("it joins", || !cluster.items("/v1/devices").is_empty());
}

#[test]
fn two_users_share_nothing() {
    let site = Site::new();
    site.write("data/readme", "");
    let mut cluster = Cluster::start(site, &[]);
    for name in ["a", "b"] {
        cluster.add_agent(name, &["--allow-commands", "--command-write", "data/{user}"]);
    }
    let data = cluster.path("data").display().to_string();
    cluster.act_as("ada");
    let script = format!(
        "ipcmk -M 4096; for f in /tmp/f /dev/shm/f {data}/ada/f; do echo adas_secret > $f; done; sleep 60"
    );
    cluster.kernq(&["submit", "--", "sh", "-ec", &script]).ok();
    until("she has written", || cluster.path("data/ada/f").exists());
    assert_eq!(fs::metadata(cluster.path("data/ada/f")).unwrap().mode() & 0o777, 0o644);
    cluster.act_as("bob");
    assert!(succeeds(&cluster, &format!("touch {data}/bob/f")));
    for attempt in [
        "test -e /tmp/f -o -e /dev/shm/f".into(),
        "grep -q 'adas_[s]ecret' /proc/[0-9]*/cmdline".into(),
        "ipcs -m | grep 4096".into(),
        format!("test -e {data}/ada"),
        format!("touch {data}/bob/x; chmod u+s {data}/bob/x"),
    ] {
        assert!(!succeeds(&cluster, &attempt), "{attempt}");
    }
}

#[test]
fn a_grant_around_the_agents_files_does_not_open_them() {
    let cluster = Cluster::with_agent(&["--allow-commands", "--command-write", "."]);
    let site = cluster.path("").display().to_string();
    assert!(succeeds(&cluster, &format!("touch {site}/free")));
    for attempt in [
        format!("grep . {site}/agents/a/agent.secret"),
        format!("grep . {site}/scheduler/agent.token"),
        format!("chmod 0 {site}/agents/a/inputs"),
        "cat /etc/shadow".into(),
        "chmod 666 /dev/null".into(),
        "ls /proc/1/root/".into(),
    ] {
        assert!(!succeeds(&cluster, &attempt), "{attempt}");
    }
}

#[test]
fn a_link_takes_no_file_of_the_node_into_a_checkpoint() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let secret = cluster.write("private/key", "secret");
    let script = format!(
        "mkdir c; ln -s {} c/key; ln -s {} c/all; echo 1 > c/own; ln -s $PWD/c/own c/last; exit 1",
        secret.display(),
        cluster.path("private").display()
    );
    let (task, _) = shell(&cluster, &script, &["--checkpoint", "c"]);
    assert_eq!(Vec::from_iter(task["checkpoint"].as_object().unwrap().keys()), ["c/last", "c/own"]);
}

#[test]
fn a_node_without_namespaces_says_so_and_still_confines() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    add_agent_after(&mut cluster, "-Ur", "echo 0 > /proc/sys/user/max_pid_namespaces", &[]);
    cluster.kernq(&["nodes"]).ok().says("partly").says("can't set up namespaces");
    let private = cluster.write("private", "x");
    assert!(succeeds(&cluster, "echo $USER > a; test -s a"));
    assert!(!succeeds(&cluster, &format!("cat {}", private.display())));
    assert!(!succeeds(&cluster, &format!("chmod 0 {}", private.display())));
}

#[test]
#[ignore = "needs root"]
fn as_root_a_command_runs_under_its_submitters_account() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let home = cluster.path("ada");
    cluster.write(
        "passwd",
        format!("root:x:0:0::/:/bin/sh\nada:x:4242:4242::{}:/bin/sh\n", home.display()),
    );
    let other = cluster.write("bobs", "x");
    fs::set_permissions(&other, fs::Permissions::from_mode(0o600)).unwrap();
    Outcome::of(cluster.program("sh").args(["-c", "chmod 755 .; mkdir ada; chown 4242 ada"])).ok();
    add_agent_after(&mut cluster, "-m", "mount --bind passwd /etc/passwd", &["--as-submitter"]);
    cluster.act_as("ada");
    let (task, log) = shell(&cluster, "whoami > /dev/stdout; touch made $HOME/made", &[]);
    assert_eq!((&*log, task["outputs"]["made"].is_object()), ("ada\n", true), "{task}");
    assert!(!succeeds(&cluster, &format!("cat {}", other.display())));
    Outcome::of(cluster.command(&["run", "--here", "--", "touch", "here"]).current_dir(&home)).ok();
    assert_eq!(
        ["made", "here"].map(|name| fs::metadata(home.join(name)).unwrap().uid()),
        [4242; 2]
    );
    for (user, why) in [("root", "is a system account"), ("eve", "has no account")] {
        cluster.act_as(user);
        cluster.kernq(&["run", "--", "true"]).exits(1).says(why);
    }
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn on_nvidia_a_command_on_the_cpu_gains_no_gpu_by_unsetting_a_variable() {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let script = "unset CUDA_VISIBLE_DEVICES; python3 -c \"import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0) == 0)\"";
    assert_eq!(shell(&cluster, script, &[]).1, "False\n");
    cluster
        .kernq(&["run", "--require", "device.vendor == 'nvidia'", "--", "sh", "-c", script])
        .ok()
        .says("True");
}
