//! Random fleets, jobs, policies and faults. The checker does the judging.
//!
//! `KERNQ_SEEDS=0..5000` chooses other seeds.

use std::time::Duration;

use fastrand::Rng;
use kernq_jobs::device::Backend;
use kernq_jobs::job::Target;
use kernq_jobs::resources::{Request, WHOLE};
use kernq_jobs::task::ErrorKind;

use super::scenario::{Flaw, GIB, Incident, JobPlan, Model, Program, Rules, Scenario};
use super::world::simulate;

const QUICK_SEEDS: &str = "0..60";

/// Jobs and faults come within this many seconds; then the world heals.
const STORM: f64 = 60.0;

const RULES: &str = r#"
[[rules]]
when = "node.name == 'n0' && job.user == 'bob'"
action = "deny"

[[rules]]
when = "device.model == 'm1' && backend == 'opencl'"
action = "deny"

[[rules]]
when = "device.model == 'm2'"
action = "overflow"

[[rules]]
when = "node.name == 'n1'"
action = "avoid"

[[rules]]
when = "job.priority > 0 && device.fp64"
action = "prefer"

[queues.ci]
share = 3
max_running = 2

    [queues.spare]
    preemptible = true
"#;

fn rules(random: &mut Rng) -> Rules {
    let strategy = ["fastest", "fastest", "spread", "pack"][random.usize(..4)];
    let plain = format!("strategy = '{strategy}'\n");
    if random.bool() {
        return Rules::new(&plain);
    }
    Rules {
        text: plain + "max_devices_per_user = 3\n" + RULES,
        max_devices_per_user: Some(3),
        denies: |job, site| {
            (site.node == 0 && job.user == "bob")
                || (site.model == 1 && site.backend == Backend::Opencl)
        },
        max_running: Some(("ci", 2)),
    }
}

fn model(random: &mut Rng) -> Model {
    let both = vec![Backend::Cuda, Backend::Opencl];
    Model {
        gflops: (random.u8(..4) > 0).then(|| 100.0 * random.f64().exp2().powi(6)),
        memory: GIB << random.u8(..4),
        fp64: random.bool(),
        backends: if random.bool() { both } else { vec![Backend::Opencl] },
    }
}

fn program(random: &mut Rng, models: usize) -> Program {
    let scale = [0.002, 0.05, 0.5, 3.0][random.usize(..4)];
    Program {
        seconds: (0..models).map(|_| scale * (3.0 * random.f64()).exp2()).collect(),
        cuda_penalty: random.f64() - 0.5,
        build_seconds: random.f64(),
        ..Program::default()
    }
}

fn job(random: &mut Rng, scenario: &Scenario) -> JobPlan {
    let program = random.usize(..scenario.programs.len());
    let is_short = scenario.programs[program].seconds[0] < 0.02;
    let tasks = if random.bool() { 1 } else { random.u32(2..if is_short { 600 } else { 30 }) };
    let targets = (0..scenario.nodes.len()).map(|node| scenario.device(node, 0)).map(|device| {
        Target { model: device.model, device: Some(device.id), backend: device.backends[0] }
    });
    let plan = JobPlan {
        at: STORM * random.f64(),
        user: ["ada", "bob", "cy"][random.usize(..3)],
        queue: ["default", "ci", "spare"][random.usize(..3)],
        priority: random.i32(-1..=1),
        fp64: random.u8(..5) == 0,
        big_tasks: if random.u8(..5) == 0 { GIB << random.u8(1..5) } else { 0 },
        targets: if random.u8(..8) == 0 { targets.collect() } else { Vec::new() },
        pending_timeout: (random.u8(..4) == 0).then(|| Duration::from_secs(random.u64(..40))),
        retries: random.u32(..6).saturating_sub(3),
        version: random.u32(1..=2),
        flaw: flaw(random),
        ..JobPlan::new(program, tasks)
    };
    match scenario.seed % 2 == 1 && plan.targets.is_empty() && random.bool() {
        true => JobPlan { request: request(random), version: 2, ..plan },
        false => plan,
    }
}

fn request(random: &mut Rng) -> Request {
    let (devices, share) =
        [(1, WHOLE / 4), (1, WHOLE / 2), (1, WHOLE), (2, WHOLE), (3, WHOLE)][random.usize(..5)];
    let (cpus, memory) =
        (random.bool().then(|| random.u32(1..=8)), random.bool().then(|| GIB << random.u8(..5)));
    Request { devices, share, cpus, memory, ..Request::default() }
}

fn flaw(random: &mut Rng) -> fn(usize, u32) -> Option<Flaw> {
    match random.u8(..16) {
        0 => |node, _| (node == 0).then_some(Flaw::NoProgram),
        1 => |node, _| (node % 2 == 1).then_some(Flaw::Fails(ErrorKind::Exit)),
        2 => |node, task| (node < 2 && task % 3 == 0).then_some(Flaw::Fails(ErrorKind::Memory)),
        3 => |_, _| Some(Flaw::NoProgram),
        4 => |_, task| (task % 7 < 4).then_some(Flaw::Fails(ErrorKind::Crash)),
        5 => |_, task| (task % 2 == 0).then_some(Flaw::Fails(ErrorKind::Mismatch)),
        _ => |_, _| None,
    }
}

fn incident(random: &mut Rng, scenario: &Scenario) -> Incident {
    let node = random.usize(..scenario.nodes.len());
    let seconds = 20.0 * random.f64().powi(2);
    match random.u8(..10) {
        0..=2 => Incident::Cut { node, seconds, silently: random.bool() },
        3 => Incident::Crash { node, seconds },
        4 => Incident::Break { node, device: random.usize(..scenario.nodes[node].len()), seconds },
        5 => Incident::Repeat { node },
        6 => Incident::Drain { node, seconds },
        7 => Incident::Restart { seconds: seconds / 4.0 },
        8 => Incident::Cancel(random.u64(..scenario.jobs.len() as u64)),
        _ => Incident::Policy(rules(random)),
    }
}

fn scenario(seed: u64) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    let models: Vec<_> = (0..random.usize(1..5)).map(|_| model(random)).collect();
    let node =
        |random: &mut Rng| (0..random.usize(1..4)).map(|_| random.usize(..models.len())).collect();
    let mut scenario = Scenario {
        seed,
        policy: rules(random),
        nodes: (0..random.usize(1..6)).map(|_| node(random)).collect(),
        programs: (0..4).map(|_| program(random, models.len())).collect(),
        models,
        old_nodes: vec![random.usize(..10)],
        noise: 0.2,
        ..Scenario::default()
    };
    scenario.jobs = (0..random.usize(5..50)).map(|_| job(random, &scenario)).collect();
    let incidents =
        (0..random.usize(..40)).map(|_| (STORM * random.f64(), incident(random, &scenario)));
    scenario.incidents = incidents.collect();
    scenario
}

#[test]
fn promises_hold_under_faults() {
    let seeds = std::env::var("KERNQ_SEEDS").unwrap_or(QUICK_SEEDS.to_owned());
    let (first, end) = seeds.split_once("..").expect("KERNQ_SEEDS is a range, such as 0..5000");
    let (mut runs, mut incidents) = (0, 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let scenario = scenario(seed);
        let outcome = std::panic::catch_unwind(|| simulate(&scenario));
        let outcome = outcome.unwrap_or_else(|_| panic!("KERNQ_SEEDS={seed}..{} fails", seed + 1));
        let holding = outcome.core.devices.iter().filter(|(_, slot)| !slot.assignments.is_empty());
        assert_eq!(holding.count(), 0, "seed {seed}: the core takes idle devices to be busy");
        runs += outcome.runs.len();
        incidents += scenario.incidents.len();
    }
    println!("{runs} tasks ran through {incidents} incidents");
}

#[test]
fn a_seed_gives_one_history() {
    let scenario = scenario(7);
    assert_eq!(simulate(&scenario).runs, simulate(&scenario).runs);
}
