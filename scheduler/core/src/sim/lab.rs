//! A lab of four users, whose tasks take shares, whole devices, pairs and fours.

use fastrand::Rng;
use kernq_jobs::resources::{Request, WHOLE};

use super::benchmark::{SEEDS, last, spread};
use super::scenario::{JobPlan, Model, Program, Scenario};
use super::world::simulate;

/// In quarters of a device.
const SIZES: [u32; 5] = [1, 2, 4, 8, 16];

/// Of the four devices of each node.
const SPEEDS: [f64; 4] = [2.0, 2.0, 1.0, 1.0];

/// 120 jobs of 1 to 12 tasks, all there at the start. Each size has two programs, of 10 to 60 s.
fn lab(seed: u64) -> Scenario {
    let random = &mut Rng::with_seed(seed);
    let program = |_| {
        let seconds = 10.0 + 50.0 * random.f64();
        Program::new(&[seconds / 2.0, seconds])
    };
    let programs = Vec::from_iter((0..2 * SIZES.len()).map(program));
    let job = |_| {
        let program = random.usize(..programs.len());
        let quarters = SIZES[program / 2];
        let request = Request {
            devices: quarters.div_ceil(4),
            share: WHOLE * u64::from(quarters.min(4)) / 4,
            ..Request::default()
        };
        JobPlan {
            user: ["ada", "bob", "cy", "di"][random.usize(..4)],
            request,
            ..JobPlan::new(program, random.u32(1..=12))
        }
    };
    Scenario {
        seed,
        models: vec![Model::new(2000.0), Model::new(1000.0)],
        nodes: SPEEDS.iter().map(|&speed| vec![usize::from(speed < 2.0); 4]).collect(),
        jobs: (0..120).map(job).collect(),
        programs,
        noise: 0.2,
        ..Scenario::default()
    }
}

/// Each task's quarters, and its seconds at speed 1, in order of arrival.
fn tasks(scenario: &Scenario) -> Vec<(u32, f64)> {
    let of_job = |(job, plan): (usize, &JobPlan)| {
        let (quarters, seconds) =
            (SIZES[plan.program / 2], scenario.programs[plan.program].seconds[1]);
        (0..plan.tasks).map(move |task| (quarters, seconds * scenario.weight(job as u64, task)))
    };
    scenario.jobs.iter().enumerate().flat_map(of_job).collect()
}

/// Every device is full until the end.
fn lower_bound(scenario: &Scenario) -> f64 {
    let work: f64 =
        tasks(scenario).iter().map(|&(quarters, seconds)| f64::from(quarters) * seconds).sum();
    work / (16.0 * SPEEDS.iter().sum::<f64>())
}

/// When it ends, its node, and the quarters that it has of each device there.
type Running = (f64, usize, [u32; 4]);

/// The first node with room, and there the fullest devices that will do.
fn fit(running: &[Running], after: f64, quarters: u32) -> Option<(usize, [u32; 4])> {
    (0..SPEEDS.len()).find_map(|node| {
        let used = |device: usize| {
            running
                .iter()
                .filter(|it| it.0 > after && it.1 == node)
                .map(|it| it.2[device])
                .sum::<u32>()
        };
        let mut free = Vec::from_iter((0..4).filter(|&device| used(device) + quarters.min(4) <= 4));
        free.sort_by_key(|&device| 4 - used(device));
        let chosen = free.get(..quarters.div_ceil(4) as usize)?;
        Some((
            node,
            std::array::from_fn(
                |device| if chosen.contains(&device) { quarters.min(4) } else { 0 },
            ),
        ))
    })
}

/// The end under first-come placement. Its backfill knows every task's true time, and never delays
/// the first task that waits.
fn first_come(scenario: &Scenario, backfills: bool) -> f64 {
    let (mut waiting, mut running, mut now) = (tasks(scenario), Vec::<Running>::new(), 0.0);
    while !waiting.is_empty() {
        let mut blocked: Option<(u32, f64)> = None;
        waiting.retain(|&(quarters, seconds)| {
            if blocked.is_some() && !backfills {
                return true;
            }
            let Some((node, held)) = fit(&running, now, quarters) else {
                let ends = running
                    .iter()
                    .map(|it| it.0)
                    .filter(|&end| blocked.is_none() && fit(&running, end, quarters).is_some());
                blocked = blocked.or(ends.reduce(f64::min).map(|end| (quarters, end)));
                return true;
            };
            running.push((now + seconds / SPEEDS[node], node, held));
            let delays = blocked.is_some_and(|(first, at)| fit(&running, at, first).is_none());
            running.pop_if(|_| delays).is_some()
        });
        now = running.iter().map(|it| it.0).fold(f64::MAX, f64::min);
        running.retain(|it| it.0 > now);
    }
    running.iter().map(|it| it.0).fold(now, f64::max)
}

fn over_bound(seed: u64) -> f64 {
    let scenario = lab(seed);
    last(&Vec::from_iter(simulate(&scenario).ends.into_iter().map(Option::unwrap)))
        / lower_bound(&scenario)
}

#[test]
fn a_mixed_lab_ends_sooner_than_under_first_come() {
    let (ours, theirs) = (over_bound(1), first_come(&lab(1), false) / lower_bound(&lab(1)));
    assert!(1.0 <= ours && ours < theirs, "{ours} and {theirs} of the bound");
}

#[test]
#[ignore = "a benchmark: docs/policy.md has its command"]
fn placement_benchmark_of_a_lab() {
    println!(
        "\n| placement | end / bound |\n|---|---|\n| kernq | {} |",
        spread(SEEDS.map(over_bound).collect())
    );
    for (name, backfills) in [("first come", false), ("first come, with backfill", true)] {
        let ends = SEEDS.map(lab).map(|lab| first_come(&lab, backfills) / lower_bound(&lab));
        println!("| {name} | {} |", spread(ends.collect()));
    }
}
