//! When the drivers' own caches are emptied.

use std::fs::{self, File};
use std::path::PathBuf;

use kernq_tests::{Cluster, Signal, Site, Target, until};
use rustix::process::{Pid, kill_process};

use crate::faults::{assert_works, errors, executors, start_hanging, submit_to, unruly_job};

/// Adds an entry to PoCL's cache, for the one user that has run a kernel.
fn add_entry(cluster: &Cluster, cache: &str) -> PathBuf {
    let user = fs::read_dir(cluster.path(cache).join("builds")).unwrap().next().unwrap().unwrap();
    let entry = user.path().join("pocl/entry");
    File::create(&entry).unwrap();
    entry
}

/// LLVM's handler swallows the first signal, which is why `abort` raises it twice too.
fn abort(executor: u32) {
    let pid = Pid::from_raw(executor as i32).unwrap();
    until("it is gone", || kill_process(pid, Signal::ABORT).is_err());
}

fn is_computing(executor: &u32) -> bool {
    let page = fs::read(format!("/proc/{executor}/cwd/progress"));
    page.is_ok_and(|page| page.starts_with(&2_u64.to_ne_bytes()))
}

#[test]
fn a_task_that_aborts_every_time_leaves_the_caches_alone() {
    let cluster = Cluster::with_agent(&[]);
    let (id, first) = start_hanging(&cluster, Target::Cpu);
    let entry = add_entry(&cluster, "agents/a/cache");
    abort(first);
    until("it runs again", || {
        let again = executors(&cluster.agents["a"]).into_iter().filter(|pid| *pid != first);
        again.filter(is_computing).map(abort).count() > 0
    });
    cluster.wait(id);
    assert_eq!(errors(&cluster.tasks(id)), [(0, "crash")]);
    assert_works(&cluster, Target::Cpu);
    assert!(entry.exists());
}

#[test]
fn damaged_caches_are_emptied_only_once_no_executor_uses_them() {
    let mut cluster = Cluster::start(Site::new(), &[]);
    cluster.add_agent("a", &["--cache", "shared"]);
    assert_works(&cluster, Target::Cpu);
    cluster.kernq(&["drain", "a"]).ok();
    let entry = add_entry(&cluster, "shared");

    // The task aborts once, as over a damaged entry, and then runs to its end.
    cluster.add_agent("b", &["--cache", "shared"]);
    let job = unruly_job(Target::Cpu, 1, -1, 0, "").replace("40000000000", "1000000000");
    let id = submit_to(&cluster, Target::Cpu, &job);
    until("it runs", || {
        executors(&cluster.agents["b"]).into_iter().filter(is_computing).map(abort).count() > 0
    });
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert_works(&cluster, Target::Cpu);
    assert!(entry.exists(), "it was removed under the executor of the other agent");

    for name in ["a", "b"] {
        cluster.agent(name).signal(Signal::TERM);
        cluster.agent(name).wait();
    }
    cluster.add_agent("c", &["--cache", "shared"]);
    assert_works(&cluster, Target::Cpu);
    assert!(!entry.exists());
}
