//! What the core's placement is measured against. Both know the true time of every task, and
//! neither pays for messages.

use std::collections::BTreeSet;

use kernq_jobs::task::JobId;

use super::scenario::Scenario;

/// When each job ends if the next task in order of arrival goes to the device that is free first.
pub fn first_free(scenario: &Scenario) -> Vec<f64> {
    let nodes = scenario.nodes.iter().enumerate();
    let devices: Vec<_> =
        nodes.flat_map(|(node, models)| models.iter().map(move |&m| (node, m))).collect();
    let mut free_at = vec![0.0_f64; devices.len()];
    let mut built = BTreeSet::new();
    let mut ends = Vec::new();
    for (job, plan) in scenario.jobs.iter().enumerate() {
        let (program, mut end) = (&scenario.programs[plan.program], 0.0_f64);
        for task in 0..plan.tasks {
            let first =
                (0..devices.len()).min_by(|&a, &b| free_at[a].total_cmp(&free_at[b])).unwrap();
            let (node, model) = devices[first];
            let is_new = built.insert((node, model, plan.program));
            free_at[first] = free_at[first].max(plan.at)
                + if is_new { program.build_seconds } else { 0.0 }
                + program.seconds[model] * scenario.weight(job as JobId, task);
            end = end.max(free_at[first]);
        }
        ends.push(end);
    }
    ends
}

/// No schedule ends sooner, even one that splits tasks at will and compiles in no time.
pub fn lower_bound(scenario: &Scenario) -> f64 {
    let mut work = vec![0.0; scenario.programs.len()];
    let mut bound = 0.0_f64;
    // The jobs from any one on can't start before it arrives.
    for (job, plan) in scenario.jobs.iter().enumerate().rev() {
        let quickest =
            scenario.programs[plan.program].seconds.iter().copied().fold(f64::MAX, f64::min);
        for weight in (0..plan.tasks).map(|task| scenario.weight(job as JobId, task)) {
            work[plan.program] += weight;
            bound = bound.max(plan.at + weight * quickest);
        }
        if job == 0 || scenario.jobs[job - 1].at < plan.at {
            bound = bound.max(plan.at + fluid_bound(scenario, &work));
        }
    }
    bound
}

/// Put any rent on a second of each model. Every task costs at least its cheapest rent, and the
/// fleet earns at most the sum of its rents each second, so their ratio bounds the time. The
/// search only tightens the bound: it raises the rent of the models in most demand.
fn fluid_bound(scenario: &Scenario, work: &[f64]) -> f64 {
    let models = 0..scenario.models.len();
    let count = |model| scenario.nodes.iter().flatten().filter(|&&m| m == model).count() as f64;
    let counts: Vec<_> = models.clone().map(count).collect();
    let mut rents: Vec<_> =
        scenario.programs[0].seconds.iter().map(|seconds| 1.0 / seconds).collect();
    let mut best = 0.0_f64;
    for round in 0..2000 {
        let (mut demand, mut cost) = (vec![0.0; counts.len()], 0.0);
        for (program, work) in scenario.programs.iter().zip(work) {
            let price = |model: usize| rents[model] * program.seconds[model];
            let cheapest = models.clone().min_by(|&a, &b| price(a).total_cmp(&price(b))).unwrap();
            demand[cheapest] += work * program.seconds[cheapest] / counts[cheapest];
            cost += work * price(cheapest);
        }
        let bound = cost / rents.iter().zip(&counts).map(|(rent, count)| rent * count).sum::<f64>();
        best = best.max(bound);
        let step = 2.0 / f64::from(round + 10);
        for (rent, demand) in rents.iter_mut().zip(demand) {
            *rent *= (step * (demand / bound - 1.0).min(20.0)).exp();
        }
    }
    best
}

#[test]
fn the_references_match_a_case_worked_by_hand() {
    use super::scenario::{JobPlan, Program};

    // Each device is best at one program: 6 tasks of 1 s on each. First-free splits the first job
    // 4 to 2, ending at 4; then the second 2 to 4, ending at 8.
    let mut scenario = Scenario::with_seconds(&[1.0, 2.0]);
    scenario.programs.push(Program::new(&[2.0, 1.0]));
    scenario.jobs = vec![JobPlan::new(0, 6), JobPlan::new(1, 6)];
    assert_eq!(first_free(&scenario), [4.0, 8.0]);
    assert!((lower_bound(&scenario) - 6.0).abs() < 1e-6);
}
