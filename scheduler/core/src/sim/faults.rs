//! What becomes of tasks when links drop, nodes die and attempts fail.

use std::time::Duration;

use kernq_jobs::api::Verdict;
use kernq_jobs::job::Target;
use kernq_jobs::link::Order;
use kernq_jobs::task::{ErrorKind, TaskSet};

use super::scenario::{Flaw, Incident, JobPlan, Scenario};
use super::world::{Outcome, key, moment, new_core, simulate};
use crate::{Effect, Workload};

/// Like nodes, on which a task takes `seconds`.
fn world(nodes: usize, seconds: f64, job: JobPlan) -> Scenario {
    Scenario { nodes: vec![vec![0]; nodes], jobs: vec![job], ..Scenario::with_seconds(&[seconds]) }
}

fn flawed(tasks: u32, flaw: fn(usize, u32) -> Option<Flaw>) -> JobPlan {
    JobPlan { flaw, ..JobPlan::new(0, tasks) }
}

fn cut(at: f64, seconds: f64) -> (f64, Incident) {
    (at, Incident::Cut { node: 0, seconds, silently: false })
}

impl Outcome {
    fn runs_on(&self, device: &str) -> usize {
        self.runs.iter().filter(|run| run.lane.device == device).count()
    }

    fn end(&self) -> f64 {
        self.ends[0].unwrap()
    }
}

#[test]
fn no_number_of_link_drops_costs_a_running_task_anything() {
    for (nodes, seconds) in [(1, 4.0), (2, 7.0), (1, 400.0)] {
        let mut scenario = world(nodes, 3000.0, JobPlan::new(0, 1));
        scenario.incidents = (0..5).map(|n| cut(1.0 + f64::from(n) * 500.0, seconds)).collect();
        let outcome = simulate(&scenario);
        assert_eq!((outcome.starts, &outcome.failures), (1, &vec![]));
        assert!(outcome.end() < 3001.0);
    }
}

#[test]
fn a_task_is_waited_for_as_long_as_it_has_run() {
    let restarts_after = |seconds: f64, died_at: f64| {
        let mut scenario = world(2, seconds, JobPlan::new(0, 1));
        // An earlier drop must not make the task look young.
        let death = (died_at, Incident::Crash { node: 0, seconds: 9000.0 });
        scenario.incidents = vec![cut(died_at - 0.5, 0.1), death];
        (simulate(&scenario).runs[0].start - died_at).round()
    };
    assert_eq!([2.0, 60.0, 2000.0].map(|at| restarts_after(3000.0, at)), [10.0, 60.0, 300.0]);

    let mut sweep = world(2, 0.01, JobPlan::new(0, 200));
    sweep.incidents = vec![(0.5, Incident::Crash { node: 0, seconds: 9000.0 })];
    assert!(simulate(&sweep).end() < 4.0);
}

#[test]
fn the_younger_of_two_copies_stops_when_the_agent_returns() {
    let mut scenario = world(2, 100.0, JobPlan::new(0, 1));
    scenario.incidents = vec![cut(1.0, 20.0)];
    for (until, running) in [(20.9, vec!["n0/0", "n1/0"]), (21.002, vec!["n0/0"])] {
        let mut scenario = Scenario { until: Some(until), ..scenario.clone() };
        // A run stops at its first event after `until`.
        scenario.incidents.push((until, Incident::Repeat { node: 1 }));
        let runs = simulate(&scenario).running;
        assert_eq!(runs.iter().map(|run| &run.lane.device).collect::<Vec<_>>(), running);
    }
    assert!(simulate(&scenario).end() < 100.1);
}

#[test]
fn a_task_that_kills_its_node_takes_no_other_with_it() {
    let killer = flawed(300, |_, task| (task == 150).then_some(Flaw::KillsNode));
    let outcome = simulate(&world(1, 0.001, killer));
    assert_eq!(outcome.failures, [(0, 150, ErrorKind::Lost)]);
    assert_eq!(outcome.runs.iter().filter(|run| run.task == 150).count(), 3);
}

#[test]
fn a_bad_node_costs_a_sweep_no_task_and_stops_getting_it() {
    let flaws: [fn(usize, u32) -> Option<Flaw>; 3] = [
        |node, _| (node == 0).then_some(Flaw::NoProgram),
        |node, _| (node == 0).then_some(Flaw::Fails(ErrorKind::Memory)),
        |node, _| (node == 0).then_some(Flaw::Fails(ErrorKind::Exit)),
    ];
    for (flaw, retries) in flaws.into_iter().flat_map(|flaw| [(flaw, 0), (flaw, 1)]) {
        for seconds in [0.01, 5.0, 100.0] {
            let job = JobPlan { retries, ..flawed(100, flaw) };
            let outcome = simulate(&world(2, seconds, job.clone()));
            assert_eq!(outcome.failures, [], "{seconds} s, {retries} retries");
            assert!(outcome.runs_on("n0/0") <= 12, "{}", outcome.runs_on("n0/0"));
            let lane = &outcome.core.explain_ended(0, &job.profile(), moment(0.0)).items[0];
            assert!(lane.verdict == Verdict::Never && lane.reason.contains("failed on this node"));
        }
    }
}

#[test]
fn a_node_that_goes_bad_during_a_sweep_costs_it_no_task() {
    for retries in [0, 2] {
        let job = flawed(100, |node, task| {
            (node == 0 && task >= 20).then_some(Flaw::Fails(ErrorKind::Exit))
        });
        assert_eq!(simulate(&world(2, 5.0, JobPlan { retries, ..job })).failures, []);
    }
}

#[test]
fn a_lone_task_finds_the_one_node_that_has_its_program() {
    let job = flawed(1, |node, _| (node < 5).then_some(Flaw::NoProgram));
    assert_eq!(simulate(&world(6, 1.0, job)).failures, []);
}

#[test]
fn a_job_that_is_bad_everywhere_ends_promptly() {
    for (nodes, tasks) in [(1, 100), (2, 1), (2, 100), (10, 100), (30, 1)] {
        let job = flawed(tasks, |_, _| Some(Flaw::NoProgram));
        let outcome = simulate(&world(nodes, 1.0, job));
        assert_eq!(outcome.failures.len(), tasks as usize);
        assert!(outcome.runs.len() <= tasks as usize + 3 * nodes.min(10), "{}", outcome.runs.len());
        assert!(outcome.end() < 1.0, "{}", outcome.end());
    }
}

#[test]
fn a_task_that_fails_by_its_own_fault_runs_only_as_often_as_retries_says() {
    let flaws: [fn(usize, u32) -> Option<Flaw>; 3] = [
        |_, _| Some(Flaw::Fails(ErrorKind::Exit)),
        |_, task| (task % 10 == 0).then_some(Flaw::Fails(ErrorKind::Exit)),
        |_, task| (task < 9).then_some(Flaw::Fails(ErrorKind::Mismatch)),
    ];
    for (flaw, retries) in flaws.into_iter().flat_map(|flaw| [(flaw, 0), (flaw, 2)]) {
        for tasks in [1, 40] {
            let outcome = simulate(&world(3, 1.0, JobPlan { retries, ..flawed(tasks, flaw) }));
            let failing = (0..tasks).filter(|&task| flaw(0, task).is_some()).count();
            assert_eq!(outcome.failures.len(), failing);
            assert_eq!(outcome.runs.len(), tasks as usize + failing * retries as usize);
        }
    }
}

#[test]
fn failures_wait_only_so_long_for_a_node_that_is_busy_with_other_work() {
    let mut scenario = world(2, 1000.0, flawed(100, |_, _| Some(Flaw::Fails(ErrorKind::Exit))));
    scenario.jobs[0].at = 1.0;
    scenario.jobs.push(JobPlan::new(0, 1));
    assert!(simulate(&scenario).end() < 25.0);
}

#[test]
fn a_barred_node_gets_the_job_again_only_once_its_agent_restarts() {
    let mut scenario = world(2, 1.0, flawed(100, |node, _| (node == 0).then_some(Flaw::NoProgram)));
    scenario.incidents = vec![(10.0, Incident::Drain { node: 1, seconds: 500.0 })];
    let before = simulate(&scenario);
    assert_eq!(before.failures, []);
    scenario.incidents.push((550.0, Incident::Crash { node: 0, seconds: 1.0 }));
    assert!(simulate(&scenario).runs_on("n0/0") > before.runs_on("n0/0"));
}

#[test]
fn an_agent_gets_only_the_jobs_that_it_is_new_enough_for() {
    let job = JobPlan { version: 2, ..JobPlan::new(0, 10) };
    let mut scenario = Scenario { old_nodes: vec![0], ..world(2, 1.0, job.clone()) };
    scenario.jobs.push(JobPlan::new(0, 10));
    let outcome = simulate(&scenario);
    let on_the_old: Vec<_> = outcome.runs.iter().filter(|run| run.lane.device == "n0/0").collect();
    assert!(!on_the_old.is_empty() && on_the_old.iter().all(|run| run.job.id == 1));
    let lane = &outcome.core.explain_profile(&job.profile(), moment(0.0)).items[0];
    assert!(lane.verdict == Verdict::Never && lane.reason.contains("upgrade"), "{lane:?}");
}

#[test]
fn the_end_of_a_restart_is_final() {
    let (scenario, mut core) = (world(1, 1.0, JobPlan::new(0, 1)), new_core("", 0.0));
    core.expect_nodes(["n0".to_owned()]);
    core.on_connected(scenario.node(0), vec![scenario.device(0, 0)], None, moment(1.0));
    core.on_restored(key(0), Workload::new(scenario.jobs[0].profile(), [0].into()), moment(2.0));
    let is_run = |effect: &Effect| matches!(effect, Effect::Send { order: Order::Run(_), .. });
    assert!(core.pass(moment(2.0)).iter().any(is_run));
}

#[test]
fn no_step_of_a_vast_each_job_touches_more_than_a_few_tasks() {
    let (scenario, mut core) = (world(2, 1.0, JobPlan::new(0, 1)), new_core("", 0.0));
    core.on_connected(scenario.node(0), vec![scenario.device(0, 0)], None, moment(0.0));
    let target = |device: kernq_jobs::device::Device| Target {
        model: device.model,
        device: Some(device.id),
        backend: device.backends[0],
    };
    let targets = (0..2).map(|node| target(scenario.device(node, 0))).collect();
    let job = JobPlan { targets, pending_timeout: Some(Duration::ZERO), ..JobPlan::new(0, 1) };
    let mut tasks = TaskSet::new();
    tasks.insert_range(0..1_000_000_000);
    core.on_submitted(key(0), Workload::new(job.profile(), tasks), moment(0.0));
    let firsts = core.pass(moment(0.0)).into_iter().filter_map(|effect| match effect {
        Effect::Fail { tasks, .. } => Some((tasks.min(), tasks.len())),
        Effect::Send { order: Order::Run(work), .. } => Some((work.tasks.min(), work.tasks.len())),
        _ => None,
    });
    assert_eq!(firsts.collect::<Vec<_>>(), [(Some(1), 65_536), (Some(0), 1)]);
}
