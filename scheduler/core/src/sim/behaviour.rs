//! One promise of the policy at a time, each in the smallest world that shows it.

use std::collections::BTreeSet;
use std::time::Duration;

use kernq_jobs::device::Backend;
use kernq_jobs::task::{ErrorKind, JobId};

use super::agent::Run;
use super::scenario::{GIB, Incident, JobPlan, Program, Rules, Scenario};
use super::world::{Outcome, simulate};

fn rule(when: &str, action: &str) -> String {
    format!("[[rules]]\nwhen = \"{when}\"\naction = \"{action}\"\n")
}

fn world(seconds: &[f64], policy: &str, jobs: &[JobPlan]) -> Scenario {
    Scenario { policy: Rules::new(policy), jobs: jobs.to_vec(), ..Scenario::with_seconds(seconds) }
}

fn tasks(count: u32) -> JobPlan {
    JobPlan::new(0, count)
}

impl Outcome {
    fn of(&self, job: JobId) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(move |run| run.job.id == job)
    }

    fn devices(&self, job: JobId) -> Vec<&str> {
        let devices: BTreeSet<_> = self.of(job).map(|run| run.lane.device.as_str()).collect();
        devices.into_iter().collect()
    }

    fn start(&self, job: JobId) -> f64 {
        self.of(job).map(|run| run.start).fold(f64::MAX, f64::min)
    }

    #[track_caller]
    fn ends_between(&self, job: JobId, earliest: f64, latest: f64) {
        let end = self.ends[job as usize].unwrap();
        assert!((earliest..latest).contains(&end), "job {job} ended at {end}");
    }
}

#[test]
fn an_avoided_lane_serves_only_what_no_other_could() {
    let only_there = JobPlan { require: Some("node.name == 'n1'"), ..tasks(1) };
    let policy = rule("node.name == 'n1'", "avoid");
    let outcome = simulate(&world(&[1.0, 1.0], &policy, &[tasks(20), only_there]));
    assert_eq!((outcome.devices(0), outcome.devices(1)), (vec!["n0/0"], vec!["n1/0"]));
}

#[test]
fn an_overflow_lane_serves_only_while_the_others_are_busy() {
    let policy = rule("node.name == 'n0'", "overflow");
    let jobs = [tasks(1), JobPlan { at: 10.0, ..tasks(2) }];
    let outcome = simulate(&world(&[1.0, 2.0], &policy, &jobs));
    assert_eq!((outcome.devices(0), outcome.devices(1)), (vec!["n1/0"], vec!["n0/0", "n1/0"]));
}

#[test]
fn weights_go_before_the_jobs_preference_and_that_before_speed() {
    let picky = JobPlan { prefer: Some("-device.gflops"), ..tasks(1) };
    let choice = |policy: &str, job: &JobPlan| {
        simulate(&world(&[1.0, 5.0, 9.0], policy, std::slice::from_ref(job))).devices(0).join(",")
    };
    assert_eq!(choice("", &tasks(1)), "n0/0");
    assert_eq!(choice("", &picky), "n2/0");
    assert_eq!(choice(&rule("node.name == 'n1'", "prefer"), &picky), "n1/0");
    assert_eq!(choice(&(rule("node.name == 'n2'", "prefer") + "weight = -1"), &picky), "n1/0");
}

#[test]
fn spread_uses_many_nodes_and_pack_few() {
    let nodes_used = |strategy: &str| {
        let mut scenario = world(&[1.0], &format!("strategy = '{strategy}'"), &vec![tasks(1); 3]);
        scenario.nodes = vec![vec![0; 3]; 3];
        let runs = simulate(&scenario).runs;
        runs.iter().map(|run| run.lane.device[..2].to_owned()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((nodes_used("spread"), nodes_used("pack")), (3, 1));
}

#[test]
fn a_time_window_makes_a_job_wait_without_failing_it() {
    let patient = JobPlan { pending_timeout: Some(Duration::from_secs(5)), ..tasks(1) };
    let mut scenario = world(&[1.0], &rule("now.hour < 2", "deny"), &[patient]);
    scenario.policy.denies = |_, site| site.hour < 2;
    simulate(&scenario).ends_between(0, 7201.0, 7202.0);
    scenario.policy =
        Rules::new(&format!("timezone = 'Asia/Kolkata'\n{}", rule("now.hour < 6", "deny")));
    simulate(&scenario).ends_between(0, 1801.0, 1802.0);
}

#[test]
fn a_job_that_nothing_can_run_blocks_none_and_fails_in_its_time() {
    let pending_timeout = Some(Duration::from_secs(30));
    let stuck = JobPlan { require: Some("false"), priority: 9, pending_timeout, ..tasks(1) };
    let outcome = simulate(&world(&[1.0], "", &[stuck, tasks(1)]));
    outcome.ends_between(1, 1.0, 1.1);
    outcome.ends_between(0, 30.0, 30.1);
    assert_eq!(outcome.failures, [(0, 0, ErrorKind::Unplaceable)]);
}

#[test]
fn a_task_that_proves_too_big_moves_to_a_bigger_device() {
    let mut scenario = world(&[1.0, 20.0], "", &[JobPlan { big_tasks: 12 * GIB, ..tasks(20) }]);
    scenario.models[1].memory = 16 * GIB;
    let outcome = simulate(&scenario);
    let big = outcome.runs.iter().filter(|run| run.task % 10 == 9);
    assert_eq!(big.map(|run| &run.lane.device).collect::<Vec<_>>(), ["n1/0", "n1/0"]);
}

#[test]
fn one_user_goes_by_priority_then_age() {
    let job = |priority| JobPlan { priority, ..tasks(1) };
    let outcome = simulate(&world(&[2.0], "", &[job(0), job(5), job(0), job(-1), job(5)]));
    assert_eq!(outcome.runs.iter().map(|run| run.job.id).collect::<Vec<_>>(), [1, 4, 0, 2, 3]);
}

#[test]
fn the_users_of_a_queue_share_it_equally_whatever_their_priorities() {
    let greedy = JobPlan { user: "bob", priority: 100, ..tasks(100_000) };
    let mut scenario = world(&[0.05; 3], "", &[greedy.clone(), greedy, tasks(100_000)]);
    scenario.until = Some(30.0);
    let outcome = simulate(&scenario);
    let part = outcome.of(2).count() as f64 / outcome.runs.len() as f64;
    assert!((0.48..0.52).contains(&part), "{part}");
}

#[test]
fn shares_hold_for_tasks_that_outlast_the_memory_of_past_use() {
    let jobs = [tasks(1000), JobPlan { queue: "big", ..tasks(1000) }];
    let mut scenario = world(&[1000.0; 8], "[queues.big]\nshare = 3", &jobs);
    (scenario.noise, scenario.until) = (0.2, Some(45_000.0));
    let outcome = simulate(&scenario);
    let ratio = outcome.of(1).count() as f64 / outcome.of(0).count() as f64;
    assert!((2.85..3.15).contains(&ratio), "{ratio}");
}

#[test]
fn an_urgent_job_waits_only_for_the_running_task() {
    let by_priority = JobPlan { at: 2.0, priority: 1, ..tasks(1) };
    let by_share = JobPlan { at: 2.0, user: "bob", ..tasks(1) };
    for urgent in [by_priority, by_share] {
        for seconds in [0.001, 0.03, 0.7] {
            let mut scenario = world(&[seconds], "", &[tasks(1_000_000), urgent.clone()]);
            scenario.until = Some(4.0);
            let waited = simulate(&scenario).start(1) - 2.0;
            assert!(waited < seconds + 0.01, "{waited} s behind tasks of {seconds} s");
        }
    }
}

#[test]
fn a_device_never_waits_for_its_next_task() {
    for jobs in [vec![tasks(3000)], vec![tasks(1); 3000]] {
        simulate(&world(&[0.0005], "", &jobs)).ends_between(jobs.len() as u64 - 1, 1.5, 1.52);
    }
}

#[test]
fn a_slow_device_helps_a_long_sweep_and_stays_out_of_a_short_one() {
    let outcome = simulate(&world(&[1.0, 20.0], "", &[tasks(10)]));
    assert_eq!(outcome.devices(0), ["n0/0"]);
    simulate(&world(&[1.0, 20.0], "", &[tasks(210)])).ends_between(0, 200.0, 201.5);
}

#[test]
fn a_slow_device_is_used_when_the_fast_one_is_taken() {
    let hog = JobPlan { priority: 1, require: Some("node.name == 'n0'"), ..tasks(500) };
    simulate(&world(&[1.0, 10.0], "", &[hog, tasks(1)])).ends_between(1, 10.0, 21.0);
}

#[test]
fn measurements_overrule_peak_speeds_and_the_order_of_backends() {
    let mut scenario = world(&[0.1, 0.02], "", &[tasks(1000), JobPlan { at: 100.0, ..tasks(1) }]);
    scenario.models[1].gflops = Some(1000.0);
    scenario.models[1].backends = vec![Backend::Cuda, Backend::Opencl];
    scenario.programs[0].cuda_penalty = 1.0;
    for incidents in [vec![], vec![(50.0, Incident::Restart { seconds: 1.0 })]] {
        let outcome = simulate(&Scenario { incidents, ..scenario.clone() });
        let lane = &outcome.of(1).next().unwrap().lane;
        assert_eq!((lane.device.as_str(), lane.backend), ("n1/0", Backend::Opencl));
    }
}

#[test]
fn a_backend_is_not_judged_by_its_first_cold_tasks() {
    for (cuda_penalty, faster) in [(-0.65, Backend::Cuda), (2.0, Backend::Opencl)] {
        let mut scenario = world(&[70e-6], "", &[tasks(50_000)]);
        scenario.models[0].backends = vec![Backend::Cuda, Backend::Opencl];
        let program = &mut scenario.programs[0];
        (program.cuda_penalty, program.cold_seconds) = (cuda_penalty, 400e-6);
        let runs = simulate(&scenario).runs;
        let there = runs.iter().filter(|run| run.lane.backend == faster).count();
        assert!(there > 45_000, "{faster} ran {there}");
    }
}

#[test]
fn backends_decides_until_there_are_measurements() {
    for (order, first) in [("'cuda', 'opencl'", Backend::Cuda), ("'opencl'", Backend::Opencl)] {
        let mut scenario = world(&[0.001], &format!("backends = [{order}]"), &[tasks(100)]);
        scenario.models[0].backends = vec![Backend::Cuda, Backend::Opencl];
        assert!(simulate(&scenario).runs.iter().all(|run| run.lane.backend == first));
    }
}

#[test]
fn a_node_that_has_the_build_is_chosen() {
    let pinned = JobPlan { require: Some("node.name == 'n2'"), ..tasks(1) };
    let mut scenario = world(&[0.1; 4], "", &[pinned, JobPlan { at: 10.0, ..tasks(1) }]);
    scenario.nodes = vec![vec![0]; 4];
    scenario.programs[0].build_seconds = 2.0;
    assert_eq!(simulate(&scenario).devices(1), ["n2/0"]);
}

#[test]
fn each_program_goes_where_it_is_relatively_best() {
    let mut scenario = world(&[1.0, 2.0], "", &[tasks(100), JobPlan::new(1, 100)]);
    scenario.programs.push(Program::new(&[1.0, 1.0]));
    let outcome = simulate(&scenario);
    // In order of age on both devices, it would take 117 s.
    (0..2).for_each(|job| outcome.ends_between(job, 90.0, 106.0));
}

#[test]
fn work_does_not_wait_behind_a_straggler() {
    let outcome = simulate(&world(&[0.05; 2], "", &[JobPlan { straggler: Some(30), ..tasks(60) }]));
    let others = outcome.runs.iter().filter(|run| run.task != 30);
    assert!(others.map(|run| run.end).fold(0.0, f64::max) < 2.5);
}

#[test]
fn a_new_policy_moves_what_has_not_started() {
    let mut scenario = world(&[0.01, 0.01], "", &[tasks(600)]);
    scenario.incidents =
        vec![(1.0, Incident::Policy(Rules::new(&rule("node.name == 'n0'", "deny"))))];
    let runs = simulate(&scenario).runs;
    assert!(runs.iter().all(|run| run.lane.device == "n1/0" || run.start < 1.001));
    assert_eq!(runs.len(), 600);
}

#[test]
fn nothing_runs_twice_across_a_restart_or_a_short_cut() {
    let cut = Incident::Cut { node: 0, seconds: 2.0, silently: false };
    for incident in [Incident::Restart { seconds: 5.0 }, cut] {
        let mut scenario = world(&[0.01, 3.0], "strategy = 'spread'", &[tasks(1000)]);
        scenario.incidents = vec![(1.0, incident)];
        assert_eq!(simulate(&scenario).runs.len(), 1000);
    }
}

#[test]
fn a_silent_agents_task_moves_within_fifteen_seconds() {
    let mut scenario = world(&[20.0, 21.0], "", &[tasks(1)]);
    scenario.incidents = vec![(1.0, Incident::Cut { node: 0, seconds: 100.0, silently: true })];
    simulate(&scenario).ends_between(0, 22.0, 1.0 + 15.0 + 21.0);
}

#[test]
fn a_task_that_is_running_at_three_losses_fails_alone() {
    let crash = Incident::Crash { node: 0, seconds: 1.0 };
    let fault = Incident::Break { node: 0, device: 0, seconds: 1.0 };
    let mut scenario = world(&[10.0], "", &[tasks(2)]);
    scenario.incidents = vec![(2.0, crash.clone()), (6.0, fault)];
    assert_eq!(simulate(&scenario).failures, []);
    scenario.incidents.push((10.0, crash));
    let outcome = simulate(&scenario);
    assert_eq!((outcome.failures, outcome.runs.len()), (vec![(0, 0, ErrorKind::Lost)], 1));
}
