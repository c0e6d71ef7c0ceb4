//! Command jobs.

mod isolation;
mod long;
mod one_line;
mod ordinary;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use kernq_tests::{Cluster, Daemon, Signal, Site, Target, until};
use tempfile::TempDir;

use crate::faults::{assert_ends, errors, submit_to};

/// A folder that both a test and its commands may write in. Commands know it as `$SHARED`.
pub struct Shared(TempDir);

impl Shared {
    /// The processes of running commands, by the ids that they have outside their namespaces.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("SHARED={}\0", self.0.path().display());
        let pids = std::fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .flat_map(|it| it.file_name().to_string_lossy().parse());
        let has_mark = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/environ"))
                .is_ok_and(|it| it.contains(&mark))
        };
        pids.filter(has_mark).collect()
    }

    pub fn add_agent(&self, cluster: &mut Cluster, name: &str) {
        let folder = self.0.path().to_str().unwrap();
        cluster
            .add_agent(name, &["--allow-commands", "--command-write", folder, "--exclude", "gpu"]);
    }

    pub fn job(&self, script: &str, keys: &str) -> String {
        format!("command = ['sh', '-c', '''{script}''']\nenv.SHARED = {:?}\n{keys}", self.0.path())
    }

    pub fn touch(&self, name: &str) {
        fs::write(self.0.path().join(name), "").unwrap();
    }

    pub fn lines(&self, name: &str) -> Vec<String> {
        let text = fs::read_to_string(self.0.path().join(name)).unwrap_or_default();
        text.lines().map(Into::into).collect()
    }
}

pub fn command_cluster() -> (Cluster, Shared) {
    let (mut cluster, shared) = (Cluster::start(Site::new(), &[]), Shared(TempDir::new().unwrap()));
    shared.add_agent(&mut cluster, "a");
    (cluster, shared)
}

/// Starts a shell, a child, and a daemon that has left both its parent and its process group.
const FAMILY: &str = "sleep 60 & echo $! >> $SHARED/pids; \
                      (setsid sleep 60 & echo $! >> $SHARED/pids); echo $$ >> $SHARED/pids";

fn family(shared: &Shared) -> Vec<u32> {
    until("all have started", || shared.lines("pids").len() == 3);
    let family = shared.processes();
    assert_eq!(family.len(), 3);
    shared.touch("go");
    family
}

#[test]
fn a_command_gets_its_inputs_and_params_and_leaves_its_outputs() {
    let (cluster, _shared) = command_cluster();
    cluster.write("data/greeting.txt", "hello");
    let script = "#!/bin/sh\nmkdir out; echo \"$(cat data/greeting.txt) $1 $MARK\" > out/text
        seq 100000 > numbers.big; echo litter > litter; echo junk >> data/greeting.txt";
    cluster.write("greet.sh", script);
    let job = r#"
        command = ["./greet.sh", "{who}"]
        env = { MARK = "!" }
        inputs = ["greet.sh", "data/*.txt"]
        outputs = ["out", "*.big"]
        where = "who != 'nobody'"
        sweep.who = ["Ada", "nobody", "$(id); *"]"#;
    cluster.write("job.toml", job);
    cluster.kernq(&["run", "job.toml", "--out", "got"]).ok();
    assert_eq!(cluster.read("got/0/out/text"), "hello Ada !\n");
    assert_eq!(cluster.read("got/2/out/text"), "hello $(id); * !\n");
    assert!(cluster.read("got/2/numbers.big").lines().eq((1..=100_000).map(|n| n.to_string())));
    assert!(!cluster.path("got/1").exists() && !cluster.path("got/0/litter").exists());
}

#[test]
fn a_failed_command_says_why() {
    let (cluster, shared) = command_cluster();
    let cases = [
        (shared.job("exit 7", ""), "exit status: 7"),
        (shared.job("kill -SEGV $$", ""), "SIGSEGV"),
        (shared.job("true", "outputs = ['model.pt']"), "left no file `model.pt`"),
        (shared.job("ln -s /etc/passwd leak", "outputs = ['leak']"), "left no file `leak`"),
        ("command = ['no-such-program']".into(), "can't start `no-such-program`"),
    ];
    for (job, reason) in cases {
        let id = cluster.submit(&job, &[]);
        cluster.wait(id);
        let error = &cluster.tasks(id)[0]["error"];
        assert!(error["kind"] == "exit" && error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_command_is_retried_in_a_fresh_folder() {
    let (cluster, shared) = command_cluster();
    let script = "mkdir mine && echo run >> $SHARED/runs && [ $(wc -l < $SHARED/runs) = 3 ]";
    let id = cluster.submit(&shared.job(script, "retries = 5"), &[]);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert_eq!(cluster.tasks(id)[0]["attempts"], 3);
}

#[test]
fn the_log_can_be_followed_while_the_command_runs() {
    let (cluster, shared) = command_cluster();
    let script = "echo early; until [ -e $SHARED/go ]; do sleep 0.02; done; echo late >&2";
    let id = cluster.submit(&shared.job(script, "timeout = '60s'"), &[]).to_string();
    let mut follow = cluster.command(&["logs", &id, "0", "--follow"]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "early");
    shared.touch("go");
    assert_eq!(lines.collect::<Vec<_>>(), ["late"]);
    assert!(follow.wait().unwrap().success());
}

#[test]
fn a_follower_gets_each_line_once_through_a_restart() {
    let (mut cluster, shared) = command_cluster();
    let script = "await() { until [ -e $SHARED/$1 ]; do sleep 0.02; done; }
        echo 1; await down; echo 2; echo > $SHARED/said; await up; echo 3; await end; echo 4";
    let id = cluster.submit(&shared.job(script, "timeout = '60s'"), &[]).to_string();
    let mut follow = cluster.command(&["logs", &id, "0", "--follow"]);
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "1");
    cluster.scheduler.kill();
    shared.touch("down");
    until("it has printed", || !shared.lines("said").is_empty());
    cluster.restart_scheduler();
    assert_eq!(lines.next().unwrap(), "2");
    shared.touch("up");
    assert_eq!(lines.next().unwrap(), "3");
    shared.touch("end");
    assert_eq!(lines.collect::<Vec<_>>(), ["4"]);
    assert!(follow.wait().unwrap().success());
}

const UNFINISHED: &str =
    "echo half > y; echo began {k}; echo >> $SHARED/runs; [ -e $SHARED/go ] || sleep 60";

#[test]
fn a_cancelled_command_keeps_its_log_outputs_and_attempt() {
    let (mut cluster, shared) = command_cluster();
    for tasks in [1, 3] {
        let before = shared.lines("runs").len();
        let keys = format!("outputs = 'y'\nsweep.k = {{ end = {tasks} }}");
        let id = cluster.submit(&shared.job(UNFINISHED, &keys), &[]);
        until("it runs", || shared.lines("runs").len() > before);
        cluster.kernq(&["cancel", &id.to_string()]).ok();
        cluster.restart_scheduler();

        let (job, listed) =
            (cluster.job(id), cluster.items(&format!("/v1/jobs/{id}/tasks?state=cancelled")));
        assert_eq!(
            (&job["state"], &job["tasks"]["cancelled"]),
            (&"cancelled".into(), &tasks.into())
        );
        assert_eq!(
            Vec::from_iter(listed.iter().map(|task| task["attempts"].clone())),
            [1, 0, 0][..tasks]
        );
        assert_eq!(cluster.kernq(&["logs", &id.to_string(), "0"]).ok().stdout, "began 0\n");
        cluster.kernq(&["fetch", &id.to_string()]).ok();
        assert_eq!(cluster.read(if tasks == 1 { "out/y" } else { "out/0/y" }), "half\n");
    }
    shared.touch("go");
    cluster.kernq(&["retry", "1"]).ok();
    let job = cluster.wait(1);
    assert_eq!((&job["state"], &job["tasks"]["cancelled"]), (&"succeeded".into(), &0.into()));
}

#[test]
fn ctrl_c_shows_a_commands_log_and_saves_its_outputs() {
    let (site, shared) = (Site::new(), Shared(TempDir::new().unwrap()));
    site.write("job.toml", shared.job(UNFINISHED, "outputs = 'y'\nparams.k = 0"));
    let mut command = site.command(&["run", "job.toml", "--no-sandbox"]);
    let run = Daemon::spawn(&mut command, site.path("run.log"));
    until("it runs", || !shared.lines("runs").is_empty());
    run.signal(Signal::INT);
    until("it has saved", || run.log().contains("saved out/y"));
    assert!(run.log().contains("began"), "{}", run.log());
    assert_eq!(site.read("out/y"), "half\n");
}

#[test]
fn a_flood_of_output_is_cut_in_the_middle() {
    let (cluster, shared) = command_cluster();
    let id = cluster.submit(&shared.job("seq 1000000", ""), &[]);
    cluster.wait(id);
    let log = cluster.kernq(&["logs", &id.to_string(), "0"]).ok().stdout;
    assert!(log.starts_with("1\n2\n") && log.ends_with("\n1000000\n") && log.len() <= 1 << 20);
}

#[test]
fn nothing_outlives_a_command_that_ends() {
    let (cluster, shared) = command_cluster();
    let script = format!("{FAMILY}; until [ -e $SHARED/go ]; do :; done");
    let id = cluster.submit(&shared.job(&script, "timeout = '30s'"), &[]);
    let family = family(&shared);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    family.into_iter().for_each(assert_ends);
}

#[test]
fn a_timeout_ends_the_whole_tree() {
    let (cluster, shared) = command_cluster();
    let id = cluster.submit(&shared.job(&format!("{FAMILY}; wait"), "timeout = '2s'"), &[]);
    let family = family(&shared);
    cluster.wait(id);
    assert_eq!(errors(&cluster.tasks(id)), [(0, "timeout")]);
    family.into_iter().for_each(assert_ends);
}

#[test]
fn cancel_ends_the_whole_tree() {
    let (cluster, shared) = command_cluster();
    let id = cluster.submit(&shared.job(&format!("{FAMILY}; wait"), ""), &[]);
    let family = family(&shared);
    cluster.kernq(&["cancel", &id.to_string()]);
    family.into_iter().for_each(assert_ends);
}

#[test]
fn the_death_of_the_agent_ends_the_whole_tree() {
    let (mut cluster, shared) = command_cluster();
    cluster.submit(&shared.job(&format!("{FAMILY}; wait"), ""), &[]);
    let family = family(&shared);
    cluster.agent("a").kill();
    family.into_iter().for_each(assert_ends);
}

/// Gives the device that the command ran on, and the GPUs that it could see.
fn visible_devices(target: Target) -> (serde_json::Value, String) {
    let cluster = Cluster::with_agent(&["--allow-commands"]);
    let job = "command = ['printenv', 'CUDA_VISIBLE_DEVICES']\nenv.CUDA_VISIBLE_DEVICES = '0,1'";
    let id = submit_to(&cluster, target, job);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let ran_on = cluster.tasks(id)[0]["device"].clone();
    let device = cluster.items("/v1/devices").into_iter().find(|it| it["id"] == ran_on).unwrap();
    (device, cluster.kernq(&["logs", &id.to_string(), "0"]).ok().stdout.trim().into())
}

#[test]
fn a_command_on_the_cpu_sees_no_gpu_whatever_it_asks_for() {
    let (_, visible) = visible_devices(Target::Cpu);
    assert!(["", "-1"].contains(&visible.as_str()), "{visible}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn a_command_on_an_nvidia_gpu_sees_that_one_alone() {
    let (device, visible) = visible_devices(Target::Cuda);
    assert_eq!(visible, "0", "on {device}");
}

#[test]
fn a_command_that_no_agent_allows_names_the_flag() {
    let cluster = Cluster::with_agent(&[]);
    cluster.write("job.toml", "command = ['true']");
    cluster.kernq(&["explain", "job.toml"]).ok().says("without --allow-commands");
}

/// Runs a shell script on the host CPU, and gives its task and its log.
fn shell(cluster: &Cluster, script: &str, args: &[&str]) -> (serde_json::Value, String) {
    let words =
        [&["submit", "--require", "device.host_cpu"], args, &["--", "sh", "-ec", script]].concat();
    let id = cluster.kernq(&words).ok().stdout.trim().parse().unwrap();
    cluster.wait(id);
    (cluster.tasks(id).remove(0), cluster.kernq(&["logs", &id.to_string()]).ok().stdout)
}
