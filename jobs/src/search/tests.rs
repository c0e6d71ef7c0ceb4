use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::*;
use crate::plan::Count;
use crate::testing::Folder;

fn job(keys: &str) -> String {
    format!("opencl.code = ''\nsteps = [{{ kernel = 'k', global = 1 }}]\n{keys}")
}

/// Each proposal knows the results of all but the `in_flight - 1` before it.
fn replay(
    space: &impl Space,
    seed: u64,
    budget: usize,
    in_flight: usize,
    cost: impl Fn(&[u32]) -> Outcome,
) -> Vec<(Vec<u32>, Outcome)> {
    let mut history: Vec<(Vec<u32>, _)> = Vec::new();
    while history.len() < budget
        && let Some(point) = propose(space, seed, &history)
    {
        history.push((point, Outcome::Pending));
        if let Some(ended) = history.len().checked_sub(in_flight) {
            history[ended].1 = cost(&history[ended].0);
        }
    }
    history.into_iter().map(|(point, _)| (point.clone(), cost(&point))).collect()
}

fn least(history: &[(Vec<u32>, Outcome)]) -> f64 {
    history
        .iter()
        .filter_map(|(_, it)| if let Outcome::Cost(cost) = it { Some(*cost) } else { None })
        .fold(f64::INFINITY, f64::min)
}

#[test]
fn a_search_closes_in_on_the_least_cost_and_can_be_replayed() {
    let keys = "search.budget = 1\nsweep = { a = { end = 100000 }, b = { end = 12 }, c = { end = 12 }, d = [0, 1] }";
    let space = Arc::new(Folder::default().plan(&job(keys))).searches().remove(0);
    let cost = |at: &[u32]| match at[1] {
        0 => Outcome::Failed,
        _ => Outcome::Cost(
            f64::from(at[0].abs_diff(31_000)) / 1e4
                + f64::from(at[1].abs_diff(7) + at[2].abs_diff(at[1]) + at[3]),
        ),
    };
    let history = replay(&space, 1, 70, 1, cost);
    assert!(least(&history) < 0.5, "{}", least(&history));
    assert_eq!(replay(&space, 1, 20, 1, cost), history[..20]);
    assert_ne!(replay(&space, 2, 20, 1, cost), history[..20]);
}

#[test]
fn a_small_space_is_tried_once_through() {
    let keys = "search.budget = 1\nwhere = 'a + b < 6'\nzip = [['b', 'c']]\nsweep = { a = { end = 9 }, b = { end = 9 }, c = { end = 9 } }";
    let space = Arc::new(Folder::default().plan(&job(keys))).searches().remove(0);
    let points = Vec::from_iter(
        replay(&space, 0, 100, 4, |at| Outcome::Cost(at[0].into())).into_iter().map(|it| it.0),
    );
    assert_eq!((points.len(), BTreeSet::from_iter(&points).len()), (21, 21));
    assert!(points.iter().all(|at| at[0] + at[1] < 6 && at[1] == at[2]));
}

#[test]
fn rare_points_of_a_vast_space_are_found_with_little_effort() {
    let axes =
        Vec::from_iter(('a'..='n').map(|name| format!("{name} = {{ end = 10 }}"))).join(", ");
    let rule =
        "a == b && (c + d) % 10 == 3 && e * 10 + f == 42 && g + n == 9 && (h * 7 + m) % 10 == 0";
    let plan = Arc::new(
        Folder::default()
            .plan(&job(&format!("search.budget = 1\nwhere = '{rule}'\nsweep = {{ {axes} }}"))),
    );
    let point = plan.searches()[0].draw(&mut Rng::with_seed(0), &|_| true, &mut 20_000).unwrap();
    assert!(point[0] == point[1] && point[4..6] == [4, 2] && point[6] + point[13] == 9);
    assert_eq!(plan.kept_points(), Some(Count::Exactly(100_000_000)));
}

/// There are 42 choose 7 such points, which is 27 million.
#[test]
fn points_that_take_long_to_count_are_estimated() {
    let axes = Vec::from_iter(('a'..='g').map(|name| format!("{name} = {{ end = 100 }}")));
    let rule = "a + b + c + d + e + f + g <= 35";
    let keys = format!("search.budget = 1\nwhere = '{rule}'\nsweep = {{ {} }}", axes.join(", "));
    let points = Folder::default().plan(&job(&keys)).kept_points();
    assert!(matches!(points, Some(Count::About(20_000_000..=40_000_000))), "{points:?}");
}

#[test]
fn regions_are_sorted_out_as_their_points_would_be() {
    for rule in [
        "a % 7 == 3",
        "b * c > 40 || a < 2",
        "c / (b - 3) == 1",
        "a - c == b",
        "min(a, c) >= 5 && mode == 'x'",
        "!(b in [2, 4]) ? a > 9 : c != 8",
        "a * 0.5 < b",
        "c % b == 0 && b != 0",
        "a / b > c",
        "c == 1",
    ] {
        let keys = format!(
            "where = \"{rule}\"\nskip_on = 'expression'\nsweep = {{ a = {{ start = 20, end = -4, step = -1 }}, b = {{ end = 6 }}, c = [8, 1, 32, 4], mode = ['x', 'y'] }}"
        );
        let plan = Folder::default().plan(&job(&keys));
        let left_out = crate::task::TaskSet::from_iter(
            (0..plan.task_count()).filter(|task| matches!(plan.task(*task), Ok(None))),
        );
        let filtered = plan.filtered();
        assert!(filtered.are_all && filtered.tasks == left_out, "{rule}");
        assert_eq!(
            plan.kept_points(),
            Some(Count::Exactly((u64::from(plan.task_count()) - left_out.len()).into())),
            "{rule}"
        );
    }
}

/// A file with a column for each parameter and then the time, which is empty where the point failed.
struct Table {
    counts: Vec<u32>,
    points: Vec<Vec<u32>>,
    outcomes: HashMap<Vec<u32>, Outcome>,
}

impl Table {
    fn read(text: &str) -> Self {
        let rows = Vec::from_iter(
            text.lines()
                .skip(1)
                .map(|line| Vec::from_iter(line.split(',').map(|it| it.parse::<f64>().ok()))),
        );
        let column = |at: usize| {
            Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|row| row[at].unwrap() as i64)))
        };
        let values = Vec::from_iter((0..rows[0].len() - 1).map(column));
        let point = |row: &Vec<Option<f64>>| {
            values
                .iter()
                .zip(row)
                .map(|(all, it)| all.binary_search(&(it.unwrap() as i64)).unwrap() as u32)
                .collect()
        };
        let points = Vec::from_iter(rows.iter().map(point));
        let outcomes =
            rows.iter().map(|row| row[values.len()].map_or(Outcome::Failed, Outcome::Cost));
        Self {
            counts: values.iter().map(|it| it.len() as u32).collect(),
            outcomes: points.iter().cloned().zip(outcomes).collect(),
            points,
        }
    }
}

impl Space for Table {
    fn choices(&self) -> Vec<(usize, u32)> {
        self.counts.iter().copied().enumerate().filter(|(_, count)| *count > 1).collect()
    }

    fn settle(&self, point: &mut [u32]) -> bool {
        self.outcomes.contains_key(&*point)
    }

    fn draw(
        &self,
        rng: &mut Rng,
        is_wanted: &dyn Fn(&[u32]) -> bool,
        _: &mut u64,
    ) -> Option<Vec<u32>> {
        (0..self.points.len())
            .map(|_| &self.points[rng.usize(..self.points.len())])
            .find(|it| is_wanted(it))
            .cloned()
    }
}

#[test]
#[ignore = "a benchmark, of the .csv files in the folder KERNQ_SPACES"]
fn search_benchmark() {
    const BUDGETS: [usize; 3] = [50, 100, 200];
    let files = glob::glob(&format!("{}/*.csv", std::env::var("KERNQ_SPACES").unwrap())).unwrap();
    let tables = Vec::from_iter(
        files.map(|file| Table::read(&std::fs::read_to_string(file.unwrap()).unwrap())),
    );
    assert!(!tables.is_empty());
    for in_flight in [1, 16] {
        let mut scores = [0.0; 3];
        for (table, seed) in tables.iter().flat_map(|table| (0..20).map(move |seed| (table, seed)))
        {
            let optimum = least(&Vec::from_iter(table.outcomes.clone()));
            let history = replay(table, seed, BUDGETS[2], in_flight, |point| table.outcomes[point]);
            for (score, budget) in scores.iter_mut().zip(BUDGETS) {
                *score += optimum
                    / least(&history[..budget.min(history.len())])
                    / (20 * tables.len()) as f64;
            }
        }
        println!("{in_flight} in flight, after {BUDGETS:?} points: {scores:.3?}");
    }
}
