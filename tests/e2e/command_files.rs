//! The files that a command starts with, and those that it leaves.

use std::fs;

use kernq_tests::{Cluster, Outcome, Site, Target, built};

use crate::faults::assert_works;

#[test]
fn a_command_gets_no_file_that_kernq_was_started_with() {
    let site = Site::new();
    site.write("notes", "the wrapper's notes\n");
    let script = "cat <&7; echo from the job >&8; echo finished";
    site.write("job.toml", format!("command = ['sh', '-c', '{script}']"));
    let mut run = site.program("sh");
    run.args(["-c", "exec \"$0\" run job.toml 7<notes 8>log"]).arg(built("kernq"));
    let said = Outcome::of(&mut run).ok().says("finished").stderr;
    assert!(!said.contains("the wrapper's notes"), "{said}");
    assert_eq!(site.read("log"), "");
}

#[test]
fn an_agent_keeps_such_files_open_but_its_probes_and_executors_have_none() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    let lock = cluster.write("lock", "").canonicalize().unwrap();
    let script = "exec \"$0\" agent --data a --token-file scheduler/agent.token 9<lock";
    let mut agent = cluster.program("sh");
    cluster.spawn_agent("a", agent.args(["-c", script]).arg(built("kernq")));
    assert_works(&cluster, Target::Cpu);
    let has_it = |pid: u32| {
        let mut open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.any(|entry| fs::read_link(entry.path()).is_ok_and(|file| file == lock))
    };
    let agent = &cluster.agents["a"];
    assert!(has_it(agent.pid()) && !agent.children().is_empty());
    assert!(!agent.children().into_iter().any(has_it));
}

#[test]
fn a_flood_of_files_costs_no_other_output() {
    let site = Site::new();
    let script = "mkdir frames; echo weights >model.pt; echo 1 >z.csv; \
                  cd frames; seq 10050 | xargs touch";
    let outputs = "outputs = ['frames', 'model.pt', '*.csv']";
    let job = format!("command = ['sh', '-c', '{script}']\n{outputs}");
    let error = &site.run(Target::Cpu, &job).exits(1).json()["error"];
    assert!(
        error["kind"] == "limit" && error.to_string().contains("10050 that `frames`"),
        "{error}"
    );
    assert_eq!([site.read("out/model.pt"), site.read("out/z.csv")], ["weights\n", "1\n"]);
    assert_eq!(fs::read_dir(site.path("out/frames")).unwrap().count(), 9998);
}

#[test]
fn a_file_that_cannot_be_kept_costs_no_other_output() {
    let site = Site::new();
    let job = r#"command = ['sh', '-c', 'echo kept >good; touch "bad\\"']
        outputs = ['*']"#;
    site.run(Target::Cpu, job).exits(1).says("can't keep `bad");
    assert_eq!(site.read("out/good"), "kept\n");
}
