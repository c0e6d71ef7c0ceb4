//! Shares, several devices, reservations, preemption and copies, each in a case worked by hand.

use std::collections::BTreeSet;
use std::time::Duration;

use kernq_jobs::resources::{Request, WHOLE};

use super::agent::Run;
use super::scenario::{JobPlan, Model, Program, Rules, Scenario};
use super::world::{Outcome, simulate};

const SPARE: &str = "[queues.spare]\npreemptible = true";

/// One node of like devices, and a program for each of these times.
fn node(devices: usize, seconds: &[f64], jobs: Vec<JobPlan>) -> Scenario {
    Scenario {
        models: vec![Model::new(1000.0)],
        nodes: vec![vec![0; devices]],
        programs: seconds.iter().map(|&seconds| Program::new(&[seconds])).collect(),
        jobs,
        ..Scenario::default()
    }
}

fn asking(devices: f64, program: usize, tasks: u32) -> JobPlan {
    let request = Request {
        devices: devices.ceil() as u32,
        share: (devices.min(1.0) * WHOLE as f64) as u64,
        ..Request::default()
    };
    JobPlan { request, ..JobPlan::new(program, tasks) }
}

fn runs(outcome: &Outcome, job: u64) -> impl Iterator<Item = &Run> {
    outcome.runs.iter().filter(move |run| run.job.id == job)
}

fn start(outcome: &Outcome, job: u64) -> f64 {
    runs(outcome, job).next().unwrap().start.round()
}

#[test]
fn shares_pack_onto_as_few_devices_as_will_do() {
    let outcome = simulate(&node(4, &[10.0], vec![asking(0.25, 0, 6), asking(2.0, 0, 1)]));
    assert_eq!(BTreeSet::from_iter(runs(&outcome, 0).map(|run| &run.lane.device)).len(), 2);
    assert!(outcome.runs.iter().all(|run| run.start < 1.0));
}

#[test]
fn a_large_request_is_not_starved_by_small_ones() {
    for (small, large) in [(0.25, 1.0), (0.25, 4.0), (1.0, 4.0)] {
        let late = JobPlan { at: 5.0, user: "bob", ..asking(large, 0, 1) };
        let outcome = simulate(&Scenario {
            noise: 0.3,
            ..node(4, &[10.0], vec![asking(small, 0, 400), late])
        });
        assert!(start(&outcome, 1) < 25.0, "{large} behind {small}: {}", start(&outcome, 1));
    }
}

#[test]
fn only_a_task_that_will_be_done_fills_the_gap() {
    let limited = |seconds, plan| JobPlan { timeout: Duration::from_secs(seconds), ..plan };
    let later = |at, plan| JobPlan { at, ..plan };
    let jobs = vec![
        limited(100, asking(1.0, 0, 1)),
        later(1.0, asking(2.0, 1, 1)),
        later(2.0, limited(200, asking(1.0, 2, 1))),
        later(3.0, limited(20, asking(1.0, 3, 1))),
    ];
    let outcome = simulate(&node(2, &[90.0, 10.0, 10.0, 10.0], jobs));
    assert_eq!([1, 2, 3].map(|job| start(&outcome, job)), [90.0, 100.0, 3.0]);
}

#[test]
fn the_fewest_and_youngest_tasks_give_way_once() {
    let spare = |at, devices, tasks| JobPlan { at, queue: "spare", ..asking(devices, 0, tasks) };
    let urgent = JobPlan { at: 20.0, ..asking(1.0, 1, 1) };
    let jobs = vec![spare(0.0, 1.0, 1), spare(5.0, 1.0, 1), spare(10.0, 0.25, 4), urgent];
    let outcome =
        simulate(&Scenario { policy: Rules::new(SPARE), ..node(3, &[100.0, 10.0], jobs) });
    assert_eq!([0, 1, 2, 3].map(|job| start(&outcome, job)), [0.0, 30.0, 10.0, 20.0]);
    assert_eq!(outcome.starts, 8);
}

#[test]
fn a_sweep_takes_back_all_the_devices_that_it_can_use() {
    let jobs = vec![
        JobPlan { queue: "spare", ..asking(1.0, 0, 4) },
        JobPlan { at: 5.0, ..asking(1.0, 1, 3) },
    ];
    let outcome =
        simulate(&Scenario { policy: Rules::new(SPARE), ..node(4, &[100.0, 10.0], jobs) });
    assert!(runs(&outcome, 1).all(|run| run.start < 6.0));
    assert_eq!(outcome.starts, 10);
}

#[test]
fn a_rule_that_evicts_stops_a_task_when_its_hour_comes() {
    let rule = "[[rules]]\nwhen = 'now.hour == 1'\naction = 'deny'\nevict = true";
    let outcome = simulate(&Scenario {
        policy: Rules::new(rule),
        ..node(1, &[5000.0], vec![asking(1.0, 0, 1)])
    });
    assert_eq!((outcome.starts, start(&outcome, 0)), (2, 7200.0));
}

#[test]
fn a_lane_that_looks_slow_is_tried_by_a_copy() {
    let mut scenario = Scenario::with_seconds(&[0.16, 0.056]);
    scenario.models = vec![Model::new(60_000.0), Model::new(100.0)];
    scenario.programs[0].build_seconds = 0.5;
    scenario.jobs =
        (0..40).map(|job| JobPlan { at: 0.2 * f64::from(job), ..JobPlan::new(0, 1) }).collect();
    let on_the_second = |scenario: &Scenario| {
        simulate(scenario).runs.iter().filter(|run| run.lane.device == "n1/0").count()
    };
    assert!(on_the_second(&scenario) >= 25, "{}", on_the_second(&scenario));
    scenario.policy = Rules::new("[[rules]]\nwhen = \"node.name == 'n1'\"\naction = 'avoid'");
    assert_eq!(on_the_second(&scenario), 0);
}
