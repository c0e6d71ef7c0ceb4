//! Executors and commands on Windows: what they print, and that none outlives its task or agent.

use std::fs;

use kernq_tests::{Cluster, Site, Target, eventually};
use serde_json::Value;

use super::{assert_ends, submit_to, unruly_job};

/// Starts a grandchild whose parent ends at once, and which waits for a key that nobody presses.
/// Then it ends or waits too, as its argument says. It leaves a read-only file behind.
const FAMILY: &str = "@echo off
goto %1
:parent
start /b cmd /c family.bat orphan
exit
:orphan
echo the orphan waits
echo.> started
pause < con
exit
:end
:wait
attrib +r family.bat
cmd /c family.bat parent
:look
if not exist started goto look
if %1 == wait pause < con
";

fn windows_cluster() -> Cluster {
    let mut cluster = Cluster::start(Site::windows(), &[]);
    cluster.add_agent("a", &["--allow-commands"]);
    cluster.write("family.bat", FAMILY.replace('\n', "\r\n"));
    cluster
}

fn family_job(role: &str, keys: &str) -> String {
    format!("command = ['./family.bat', '{role}']\ninputs = ['family.bat']\n{keys}")
}

/// The only task of a job, once it has ended, and its log.
fn run(cluster: &Cluster, job: &str) -> (Value, String) {
    let id = cluster.submit(job, &[]);
    cluster.wait(id);
    (cluster.tasks(id).remove(0), log(cluster, id, 0))
}

fn log(cluster: &Cluster, job: u64, task: u32) -> String {
    let path = format!("/v1/jobs/{job}/tasks/{task}/log");
    cluster.request(reqwest::Method::GET, &path).send().unwrap().text().unwrap()
}

/// The processes in the agent's scratch folders, among which is one that holds `file`.
/// Wine's are no children of those that start them.
fn workers_beside(cluster: &Cluster, file: &str, is_right: impl Fn(&[u8]) -> bool) -> Vec<u32> {
    eventually(file, || {
        let found = workers(cluster);
        let holds = |pid| fs::read(format!("/proc/{pid}/cwd/{file}")).is_ok_and(|it| is_right(&it));
        found.iter().any(holds).then(|| workers(cluster))
    })
}

fn workers(cluster: &Cluster) -> Vec<u32> {
    let work = cluster.path("agents/a/work");
    let worker = |entry: fs::DirEntry| {
        let folder = fs::read_link(entry.path().join("cwd")).ok()?;
        entry.file_name().to_str()?.parse().ok().filter(|_| folder.starts_with(&work))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(worker).collect()
}

#[test]
#[ignore = "needs Wine"]
fn nothing_outlives_a_command_or_its_agent_under_wine() {
    let mut cluster = windows_cluster();
    for (role, timeout, error) in [("end", "60s", None), ("wait", "4s", Some("timeout"))] {
        let (task, log) = run(&cluster, &family_job(role, &format!("timeout = '{timeout}'")));
        assert_eq!(task["error"]["kind"].as_str(), error, "{task}\n{log}");
        assert!(log.contains("the orphan waits"), "{log}");
        workers(&cluster).into_iter().for_each(assert_ends);
    }
    let work = cluster.path("agents/a/work");
    kernq_tests::until("their folders go", || fs::read_dir(&work).unwrap().count() == 0);

    cluster.submit(&family_job("wait", ""), &[]);
    let family = workers_beside(&cluster, "started", |_| true);
    assert!(family.len() >= 3, "no supervisor, command and orphan: {family:?}");
    cluster.agent("a").kill();
    family.into_iter().for_each(assert_ends);
}

#[test]
#[ignore = "needs Wine"]
fn a_command_under_wine_has_its_files_and_variables_and_says_why_it_failed() {
    let cluster = windows_cluster();
    cluster.write("data/in.txt", "hello");
    cluster
        .write("go.bat", "@echo %1 %SystemRoot% [%KERNQ_TOKEN%] %TEMP%\r\n@copy data\\in.txt out");
    let job = "command = ['./go.bat', 'a&b']\ninputs = ['go.bat', 'data/*']\noutputs = ['out']";
    let (task, log) = run(&cluster, job);
    assert!(
        log.starts_with(r#""a&b" C:\windows [] "#) && log.contains(r"\agents\a\work\"),
        "{log}"
    );
    cluster.kernq(&["fetch", "1", "--out", "got"]).ok();
    assert_eq!(cluster.read("got/out"), "hello", "{task}");

    for name in ["aux.txt", "x.txt", "X.txt"] {
        cluster.write(name, name);
    }
    let cases = [
        ("command = ['cmd', '/c', 'exit', '-1073741819']", "0xc0000005, access violation"),
        ("command = ['cmd']\ninputs = ['aux.txt']", "`aux.txt` can't be a file on this node"),
        ("command = ['cmd']\ninputs = ['x.txt', 'X.txt']", "perhaps in another case"),
    ];
    for (job, reason) in cases {
        // The Linux client can send files that no Windows could hold.
        cluster.write("job.toml", job);
        let mut submit = cluster.program(kernq_tests::built("kernq"));
        let id = kernq_tests::Outcome::of(submit.args(["submit", "job.toml"])).ok().stdout;
        let id = id.trim().parse().unwrap();
        cluster.wait(id);
        let error = &cluster.tasks(id)[0]["error"];
        assert!(error["message"].as_str().unwrap().contains(reason), "{error}");
    }
}

#[test]
#[ignore = "needs Wine"]
fn an_executor_under_wine_logs_each_tasks_printf_and_dies_with_its_agent() {
    let mut cluster = windows_cluster();
    let job = r#"
        sweep.k = [100, 20, 3]
        opencl.code = '''kernel void say(int k) { printf("task of %d\n", k); }'''
        steps = [{ kernel = "say", global = [1], args = [{ i32 = "k" }] }]"#;
    let id = submit_to(&cluster, Target::Cpu, job);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    let logs = [0, 1, 2].map(|task| log(&cluster, id, task));
    assert_eq!(logs, ["task of 100\n", "task of 20\n", "task of 3\n"]);

    submit_to(&cluster, Target::Cpu, &unruly_job(Target::Cpu, 1, -1, 0, ""));
    let is_running = |page: &[u8]| page.starts_with(&2_u64.to_ne_bytes());
    let executors = workers_beside(&cluster, "progress", is_running);
    cluster.agent("a").kill();
    executors.into_iter().for_each(assert_ends);
}
