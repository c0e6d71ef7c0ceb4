//! Nodes with a time limit, and the work that calls for more nodes.

use std::time::Duration;

use kernq_jobs::device::{Backend, Device, Node};
use kernq_jobs::link::Order;
use kernq_jobs::task::JobId;

use super::scenario::{JobPlan, Scenario};
use super::world::{key, moment, new_core, simulate};
use crate::{Core, Effect, Workload};

const HOUR: Duration = Duration::from_secs(3600);

fn device() -> Device {
    Device { id: "n0/0".into(), backends: vec![Backend::Opencl], ..Device::default() }
}

fn submit(core: &mut Core, id: JobId, plan: &JobPlan, at: f64) {
    let workload = Workload::new(plan.profile(), (0..plan.tasks).collect());
    core.on_submitted(key(id), workload, moment(at));
}

/// A core whose one node, `n0`, has taken 100 s for a task of program 0.
fn experienced() -> (Core, Node) {
    let jobs = vec![JobPlan::new(0, 2)];
    let scenario = Scenario { jobs, ..Scenario::with_seconds(&[100.0]) };
    (simulate(&scenario).core, scenario.node(0))
}

#[test]
fn a_node_takes_no_task_that_would_outlast_it() {
    for (seconds_left, program, is_taken) in [(150, 0, true), (50, 0, false), (50, 1, true)] {
        let (mut core, _) = experienced();
        core.on_time_limit("n0", Duration::from_secs(seconds_left), moment(1000.0));
        submit(&mut core, 1, &JobPlan::new(program, 1), 1000.0);
        let is_run = |effect: &Effect| matches!(effect, Effect::Send { order: Order::Run(_), .. });
        assert_eq!(core.pass(moment(1000.0)).iter().any(is_run), is_taken);
        let summary = core.explain(1, moment(1000.0)).unwrap().summary;
        assert_eq!(summary.contains("time limit"), !is_taken, "{summary}");
    }
}

#[test]
fn only_work_that_a_node_may_run_waits_for_it() {
    let mut core = new_core("[[rules]]\nwhen = \"job.user == 'eve'\"\naction = \"deny\"", 0.0);
    let plans = [
        JobPlan::new(0, 1),
        JobPlan { fp64: true, ..JobPlan::new(0, 10) },
        JobPlan { require: Some("node.name == 'big'"), ..JobPlan::new(0, 100) },
        JobPlan { user: "eve", ..JobPlan::new(0, 1000) },
    ];
    (0..).zip(&plans).for_each(|(id, plan)| submit(&mut core, id, plan, 0.0));
    let waiting = |name: &str, fp64| {
        let node = Node { name: name.into(), link_version: 1, ..Node::default() };
        core.waiting_for(&node, &[Device { fp64, ..device() }], HOUR, moment(0.0))
    };
    assert_eq!([waiting("a", false), waiting("a", true), waiting("big", true)], [1, 11, 111]);
}

#[test]
fn nothing_waits_for_a_node_that_is_known_to_leave_too_soon() {
    let (mut core, node) = experienced();
    submit(&mut core, 1, &JobPlan::new(0, 5), 1000.0);
    let waiting = |lifetime| core.waiting_for(&node, &[device()], lifetime, moment(1000.0));
    assert_eq!([waiting(HOUR), waiting(HOUR / 60)], [5, 0]);
}
