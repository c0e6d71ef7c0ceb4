//! How well `fastest` places work, in simulated time. `docs/policy.md` has the figures.

use fastrand::Rng;

use super::reference::{first_free, lower_bound};
use super::scenario::{JobPlan, Model, Program, Rules, Scenario};
use super::world::simulate;

/// None of them is among those that placement was tuned on, which are 1 to 10.
pub const SEEDS: std::ops::Range<u64> = 101..201;

/// The speed of each model, and how many devices there are of it.
const FLEET: [(f64, usize); 5] = [(50.0, 2), (25.0, 2), (10.0, 4), (4.0, 4), (1.0, 4)];

/// How many times faster a program runs on the model that it favours than its speed suggests.
const FAVOUR: f64 = 4.0;

type Recipe = fn(u64) -> Scenario;

/// The scenarios that a test holds to figures.
const MIXED: [(&str, Recipe); 2] = [("sweeps", sweeps), ("one-task jobs", one_task_jobs)];

const OTHERS: [(&str, Recipe); 9] = [
    ("short tasks", short_tasks),
    ("no peak speeds", no_peak_speeds),
    ("steady arrivals", steady_arrivals),
    ("four users", four_users),
    ("random affinities", random_affinities),
    ("no affinities", no_affinities),
    ("one sweep", one_sweep),
    ("equal devices", equal_devices),
    ("tiny batch", tiny_batch),
];

/// 60 jobs of 10 to 200 tasks, all there at the start. Each program favours one of the four
/// faster models, and takes 5 to 20 s on a device of speed 1.
fn sweeps(seed: u64) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    let mut devices: Vec<_> =
        (0..FLEET.len()).flat_map(|model| vec![model; FLEET[model].1]).collect();
    random.shuffle(&mut devices);
    let program = |favoured| {
        let work = 5.0 + 15.0 * random.f64();
        let speed = |model: usize| FLEET[model].0 * if model == favoured { FAVOUR } else { 1.0 };
        let seconds = (0..FLEET.len()).map(|model| work / speed(model)).collect();
        Program { seconds, build_seconds: 0.3, ..Program::default() }
    };
    let programs = (0..4).map(program).collect();
    Scenario {
        seed,
        models: FLEET.iter().map(|(speed, _)| Model::new(1000.0 * speed)).collect(),
        nodes: devices.chunks(2).map(<[usize]>::to_vec).collect(),
        programs,
        jobs: (0..60).map(|_| JobPlan::new(random.usize(..4), random.u32(10..=200))).collect(),
        noise: 0.2,
        ..Scenario::default()
    }
}

fn one_task_jobs(seed: u64) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    Scenario {
        jobs: (0..5000).map(|_| JobPlan::new(random.usize(..4), 1)).collect(),
        ..sweeps(seed)
    }
}

/// Each program is up to 4 times faster or slower on each model than its speed suggests.
fn random_affinities(seed: u64) -> Scenario {
    let (mut scenario, mut random) = (no_affinities(seed), Rng::with_seed(!seed));
    for seconds in scenario.programs.iter_mut().flat_map(|program| &mut program.seconds) {
        *seconds *= FAVOUR.powf(2.0 * random.f64() - 1.0);
    }
    scenario
}

fn short_tasks(seed: u64) -> Scenario {
    let mut scenario = sweeps(seed);
    scenario.programs.iter_mut().flat_map(|p| &mut p.seconds).for_each(|seconds| *seconds /= 50.0);
    scenario.jobs.iter_mut().for_each(|job| job.tasks *= 25);
    scenario
}

fn no_peak_speeds(seed: u64) -> Scenario {
    let mut scenario = sweeps(seed);
    scenario.models.iter_mut().for_each(|model| model.gflops = None);
    scenario
}

/// The jobs come at random, at 80% of the rate that first-free can keep up with.
fn steady_arrivals(seed: u64) -> Scenario {
    let (mut scenario, mut random) = (sweeps(seed), Rng::with_seed(!seed));
    let span = last(&first_free(&scenario)) / 0.8;
    let mut times: Vec<_> = scenario.jobs.iter().map(|_| span * random.f64()).collect();
    times.sort_by(f64::total_cmp);
    scenario.jobs.iter_mut().zip(times).for_each(|(job, at)| job.at = at);
    scenario
}

/// Each user runs one program, so fair shares pull against affinity.
fn four_users(seed: u64) -> Scenario {
    let mut scenario = sweeps(seed);
    scenario.jobs.iter_mut().for_each(|job| job.user = ["ada", "bob", "cy", "di"][job.program]);
    scenario
}

fn no_affinities(seed: u64) -> Scenario {
    let mut scenario = sweeps(seed);
    for (favoured, program) in scenario.programs.iter_mut().enumerate() {
        program.seconds[favoured] *= FAVOUR;
    }
    scenario
}

fn one_sweep(seed: u64) -> Scenario {
    Scenario { jobs: vec![JobPlan::new(0, 3000)], ..sweeps(seed) }
}

fn equal_devices(seed: u64) -> Scenario {
    let mut scenario = sweeps(seed);
    scenario.models.truncate(1);
    scenario.nodes.iter_mut().for_each(|node| node.fill(0));
    scenario.programs.iter_mut().for_each(|program| program.seconds = vec![program.seconds[2]]);
    scenario
}

/// Too few tasks to learn from.
fn tiny_batch(seed: u64) -> Scenario {
    Scenario { jobs: (0..4).map(|program| JobPlan::new(program, 10)).collect(), ..sweeps(seed) }
}

pub fn spread(values: Vec<f64>) -> String {
    let mean = values.iter().sum::<f64>() / values.len() as f64;
    let least = values.iter().copied().fold(f64::MAX, f64::min);
    format!("{mean:.2} ({least:.2} to {:.2})", last(&values))
}

pub fn last(ends: &[f64]) -> f64 {
    ends.iter().copied().fold(0.0, f64::max)
}

struct Figures {
    /// The batch's end over the lower bound.
    over_bound: f64,
    first_free_over_bound: f64,
    /// First-free's mean time from a job's arrival to its end, over ours.
    gain: f64,
}

fn measure(scenario: &Scenario) -> Figures {
    let ours: Vec<_> = simulate(scenario).ends.into_iter().map(Option::unwrap).collect();
    let (theirs, bound) = (first_free(scenario), lower_bound(scenario));
    let total =
        |ends: &[f64]| ends.iter().zip(&scenario.jobs).map(|(end, job)| end - job.at).sum::<f64>();
    assert!(last(&ours) >= bound && last(&theirs) >= bound, "the bound is no bound");
    Figures {
        over_bound: last(&ours) / bound,
        first_free_over_bound: last(&theirs) / bound,
        gain: total(&theirs) / total(&ours),
    }
}

/// The device time of a queue with share 3 over that of one with share 1, while both have work.
/// The first one's program is scaled by `skew`.
fn share_ratio(seed: u64, skew: f64, seconds: f64) -> f64 {
    let mut scenario = sweeps(seed);
    scenario.policy = Rules::new("[queues.big]\nshare = 3");
    scenario.programs[1].seconds.iter_mut().for_each(|seconds| *seconds *= skew);
    let sweep = |program| JobPlan::new(program, 10_000_000);
    scenario.jobs = vec![sweep(0), JobPlan { queue: "big", ..sweep(1) }];
    scenario.until = Some(seconds);
    let (outcome, mut used) = (simulate(&scenario), [0.0; 2]);
    for run in outcome.runs.iter().chain(&outcome.running) {
        used[run.job.id as usize] += run.end.min(seconds) - run.start;
    }
    used[1] / used[0]
}

#[test]
fn a_mixed_batch_ends_near_the_bound_and_well_before_first_free() {
    for (name, recipe) in MIXED {
        let Figures { over_bound, gain, .. } = measure(&recipe(1));
        assert!(over_bound <= 1.1 && gain >= 1.5, "{name}: {over_bound} of the bound, gain {gain}");
    }
}

#[test]
fn saturated_queues_get_their_shares() {
    let ratio = share_ratio(1, 1.0, 100.0);
    assert!((ratio / 3.0 - 1.0).abs() <= 0.05, "shares of 3 and 1 got {ratio} to 1");
}

#[test]
#[ignore = "a benchmark: docs/policy.md has its command"]
fn placement_benchmark() {
    println!(
        "\n| scenario | end / bound | first-free's end / bound | gain in mean completion time |"
    );
    println!("|---|---|---|---|");
    for (name, recipe) in MIXED.into_iter().chain(OTHERS) {
        let figures: Vec<_> = SEEDS.map(|seed| measure(&recipe(seed))).collect();
        let column = |read: fn(&Figures) -> f64| spread(figures.iter().map(read).collect());
        let (ours, theirs) = (column(|f| f.over_bound), column(|f| f.first_free_over_bound));
        println!("| {name} | {ours} | {theirs} | {} |", column(|f| f.gain));
    }
    println!("\n| the first queue's program, scaled | its device time / the other's |\n|---|---|");
    for skew in [0.1, 1.0, 10.0] {
        let ratios = SEEDS.map(|seed| share_ratio(seed, skew, 200.0));
        println!("| by {skew} | {} |", spread(ratios.collect()));
    }
}
