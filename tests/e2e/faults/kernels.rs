//! A bad kernel fails alone.

use kernq_tests::{Cluster, Site, Target, on_every_target};

use super::{assert_ends, assert_works, errors, executors, start_hanging, submit_to, unruly_job};

on_every_target!(
    a_crash_and_a_hang_fail_alone_among_good_tasks,
    cancel_kills_the_running_kernel,
    retries_count_only_the_tasks_own_faults,
);

fn a_crash_and_a_hang_fail_alone_among_good_tasks(target: Target) {
    assert_survives_a_crash_and_a_hang(&Cluster::with_agent(&[]), target);
}

pub fn assert_survives_a_crash_and_a_hang(cluster: &Cluster, target: Target) {
    let id = submit_to(cluster, target, &unruly_job(target, 600, 250, 400, "timeout = '1s'"));
    let job = cluster.wait(id);
    let tasks = cluster.tasks(id);
    assert_eq!(errors(&tasks), [(250, "crash"), (400, "timeout")]);
    assert_eq!(job["tasks"]["succeeded"], 598);
    assert!(tasks.iter().all(|task| task["attempts"] == 1));

    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]);
    let good: Vec<i32> = (0..600).filter(|k| ![250, 400].contains(k)).map(|k| 3 * k).collect();
    assert_eq!(cluster.npy("out/y.npy").values::<i32>(), good);
    assert!(!cluster.agents["a"].log().contains("self-test"), "the device was blamed");
}

fn cancel_kills_the_running_kernel(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let (id, executor) = start_hanging(&cluster, target);
    cluster.kernq(&["cancel", &id.to_string()]);
    assert_eq!(cluster.wait(id)["state"], "cancelled");
    assert_ends(executor);
    assert_works(&cluster, target);
}

fn retries_count_only_the_tasks_own_faults(target: Target) {
    let run = Site::new().run(target, &unruly_job(target, 4, 2, -1, "retries = 2")).exits(1);
    let tasks = run.items();
    assert_eq!(errors(&tasks), [(2, "crash")]);
    assert_eq!(tasks.iter().map(|task| &task["attempts"]).collect::<Vec<_>>(), [1, 1, 3, 1]);
}

#[test]
fn tasks_that_wait_behind_a_hang_move_to_another_node() {
    let mut cluster = Cluster::with_agent(&[]);
    let id = submit_to(&cluster, Target::Cpu, &unruly_job(Target::Cpu, 3000, -1, 1500, ""));
    // The last results before the hang wait with it, for their inspection.
    let succeeded = || cluster.job(id)["tasks"]["succeeded"].as_u64().unwrap();
    kernq_tests::until("the hang is near", || succeeded() >= 1300);
    cluster.add_agent("b", &[]);
    // Three may be in flight behind the one that hangs, and stay.
    kernq_tests::until("the rest have run", || {
        cluster.tasks(id)[1504..].iter().all(|task| task["state"] == "succeeded")
    });
    assert_ne!(cluster.tasks(id)[1500]["state"], "succeeded");
    cluster.kernq(&["cancel", &id.to_string()]);
}

#[test]
fn a_task_that_is_too_big_for_the_device_is_handed_back() {
    let job = unruly_job(Target::Cpu, 1000, -1, -1, "");
    let job = job.replace("shape = [1], output = true", "shape = ['k == 617 ? 200 * GiB : 1']");
    let tasks = Site::new().run(Target::Cpu, &job).exits(1).items();
    assert_eq!(errors(&tasks), [(617, "unplaceable")]);
}

#[test]
fn skip_on_covers_crashes_and_timeouts() {
    let keys = "timeout = '300ms'\nretries = 1\nskip_on = ['crash', 'timeout']";
    let tasks = Site::new().run(Target::Cpu, &unruly_job(Target::Cpu, 3, 0, 1, keys)).ok().items();
    let states: Vec<_> = tasks.iter().map(|task| &task["state"]).collect();
    assert_eq!(states, ["skipped", "skipped", "succeeded"]);
}

#[test]
fn a_crashed_tasks_log_holds_what_it_printed() {
    let cluster = Cluster::with_agent(&[]);
    let job = r#"
        opencl.code = """
        kernel void speak() { printf("last words\\n"); }
        kernel void crash(global int *y) { y[1L << 44] = 1; }"""
        buffers.y = { dtype = "i32", shape = [1] }
        steps = [
            { kernel = "speak", global = [1], args = [] },
            { kernel = "crash", global = [1], args = ["y"] },
        ]"#;
    let id = submit_to(&cluster, Target::Cpu, job);
    cluster.wait(id);
    assert!(cluster.tasks(id)[0]["error"]["message"].as_str().unwrap().contains("SIGSEGV"));
    cluster.kernq(&["logs", &id.to_string(), "0"]).says("last words");
}

#[test]
fn each_user_has_one_warm_executor_with_a_clean_environment() {
    let cluster = Cluster::with_agent(&["--allow-unconfined"]);
    assert_works(&cluster, Target::Cpu);
    let first = executors(&cluster.agents["a"]);
    let token = cluster.kernq(&["token", "create", "--user", "ada", "--role", "user"]).ok().stdout;
    cluster.write("ada.token", token);
    let as_ada = ["--token-file", "ada.token", "--require", Target::Cpu.requirement()];
    assert_eq!(cluster.wait(cluster.submit_file("job.toml", &as_ada))["state"], "succeeded");
    assert_works(&cluster, Target::Cpu);

    let both = executors(&cluster.agents["a"]);
    assert!(both.len() == 2 && both.contains(&first[0]), "{first:?}, then {both:?}");
    let environment = std::fs::read_to_string(format!("/proc/{}/environ", first[0])).unwrap();
    assert!(environment.contains("PATH=") && !environment.contains(&cluster.admin_token));
}

#[test]
fn a_tuning_sweep_is_compiled_ahead_and_right() {
    let cluster = Cluster::with_agent(&[]);
    let job = r#"
        defines = ["N"]
        sweep.N = { start = 0, end = 6 }
        opencl.code = "kernel void keep(global int *y) { y[0] = N; }"
        buffers.y = { dtype = "i32", shape = [1], output = true }
        steps = [{ kernel = "keep", global = [1], args = ["y"] }]"#;
    let id = submit_to(&cluster, Target::Cpu, job);
    if std::thread::available_parallelism().unwrap().get() > 1 {
        kernq_tests::until("a compiler works ahead", || executors(&cluster.agents["a"]).len() > 1);
    }
    cluster.wait(id);
    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]).ok();
    assert_eq!(cluster.npy("out/y.npy").values::<i32>(), [0, 1, 2, 3, 4, 5]);
}
