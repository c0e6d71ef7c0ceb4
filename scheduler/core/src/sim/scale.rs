//! What the core itself costs at scale, with agents that answer at once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kernq_config::policy::Policy;
use kernq_jobs::link::{Assignment, Order, Results};
use kernq_jobs::results::Batch;
use kernq_jobs::task::{JobId, TaskSet};

use super::scenario::{JobPlan, Scenario};
use super::world::{key, moment, new_core};
use crate::replay::success;
use crate::speculation::MOST_COPIES;
use crate::{Core, Effect, Workload};

struct Rig {
    core: Core,
    out: VecDeque<(String, Assignment)>,
    jobs: JobId,
    task: Duration,
}

impl Rig {
    fn new(nodes: usize, devices: usize, task: Duration) -> Self {
        let fleet =
            Scenario { nodes: vec![vec![0; devices]; nodes], ..Scenario::with_seconds(&[1.0]) };
        let mut core = new_core(Policy::built_in().text(), 0.0);
        for node in 0..nodes {
            let devices = (0..devices).map(|device| fleet.device(node, device)).collect();
            core.on_connected(fleet.node(node), devices, None, moment(0.0));
        }
        Self { core, out: VecDeque::new(), jobs: 0, task }
    }

    fn submit(&mut self, plan: &JobPlan) {
        let mut tasks = TaskSet::new();
        tasks.insert_range(0..plan.tasks);
        self.jobs += 1;
        self.core.on_submitted(key(self.jobs), Workload::new(plan.profile(), tasks), moment(0.0));
        self.pass();
    }

    fn pass(&mut self) {
        for effect in self.core.pass(moment(0.0)) {
            if let Effect::Send { node, order: Order::Run(work) } = effect {
                self.out.push_back((node.to_string(), work));
            }
        }
    }

    /// Ends the oldest assignment, and passes.
    fn answer(&mut self) {
        let (node, Assignment { job, lane, tasks }) = self.out.pop_front().unwrap();
        let records = tasks.iter().map(|task| success(task, self.task)).collect();
        let batch = Batch { records, ..Batch::default() };
        let mut results = Results { sequence: 0, job, lane, model: String::new(), batch };
        if self.core.on_results(&node, &mut results, moment(0.0)).last {
            self.core.on_removed(job.id, moment(0.0));
        }
        self.pass();
    }
}

#[test]
fn a_fleet_that_reports_late_gets_few_copies() {
    let mut rig = Rig::new(100, 8, Duration::from_millis(150));
    rig.submit(&JobPlan::new(0, 4000));
    while rig.out.len() > 300 {
        rig.answer();
    }
    let is_copy = |effect: &Effect| matches!(effect, Effect::Send { order: Order::Copy(_), .. });
    assert_eq!(rig.core.pass(moment(10.0)).into_iter().filter(is_copy).count(), MOST_COPIES);
}

fn time(name: &str, times: u32, mut step: impl FnMut()) {
    let start = Instant::now();
    (0..times).for_each(|_| step());
    println!("| {name} | {:.1} |", start.elapsed().as_secs_f64() * 1e6 / f64::from(times));
}

#[test]
#[ignore = "a benchmark: docs/policy.md has its command"]
fn cost_benchmark() {
    println!("\n| the core's work for | µs |\n|---|---|");
    let mut rig = Rig::new(1, 2, Duration::from_micros(20));
    let one_job = |rig: &mut Rig| {
        rig.submit(&JobPlan::new(0, 1));
        rig.answer();
    };
    time("a one-task job, from submission to removal", 5000, || one_job(&mut rig));
    let blocked = |program| JobPlan { require: Some("device.display"), ..JobPlan::new(program, 1) };
    (0..100_000).for_each(|program| rig.submit(&blocked(program)));
    time("the same, beside 100,000 blocked jobs", 5000, || one_job(&mut rig));
    time("taking in a sweep of 10 million", 1, || rig.submit(&JobPlan::new(0, 10_000_000)));

    let mut rig = Rig::new(1000, 8, Duration::from_millis(150));
    time("a one-task job on 8,000 idle lanes", 5000, || one_job(&mut rig));
    rig.submit(&JobPlan::new(0, 10_000_000));
    time("one result and the next task, on 8,000 busy lanes", 20_000, || rig.answer());
}
