//! The rules of `[search]`.

use std::sync::Arc;

use crate::fault::Fault;
use crate::job::{Job, Search};
use crate::limits::MAX_BUDGET;
use crate::plan::Plan;
use crate::search::propose;
use crate::spec::{JobSpec, SearchSpec};
use crate::trials::Trials;

/// Finding no point can take seconds.
const SEARCHES_TRIED: usize = 2;

pub(super) fn outline(spec: &JobSpec, search: &SearchSpec, faults: &mut Vec<Fault>) -> Search {
    let rules = [
        (
            "search",
            search.budget.is_none() && search.time.is_none(),
            "a search needs a `budget`, a `time`, or both".into(),
        ),
        (
            "search.budget",
            search.budget.is_some_and(|it| !(1..=MAX_BUDGET).contains(&it)),
            format!("a budget is from 1 to {MAX_BUDGET} trials"),
        ),
        (
            "search.maximize",
            search.minimize.is_some() && search.maximize.is_some(),
            "keep one of `minimize` and `maximize`".into(),
        ),
        ("search", spec.sweep.is_empty(), "a search needs axes in `[sweep]`".into()),
    ];
    faults.extend(
        rules
            .into_iter()
            .filter(|(_, is_broken, _)| *is_broken)
            .map(|(path, _, message)| Fault::new(path, message)),
    );
    let objective = search.minimize.clone().or(search.maximize.clone());
    Search {
        budget: search.budget.unwrap_or(MAX_BUDGET).clamp(1, MAX_BUDGET),
        time: search.time.map(|period| period.0),
        seed: search.seed,
        by: search.by.as_ref().map(|by| by.to_vec()),
        objective: objective.filter(|text| text.trim() != "seconds" || search.maximize.is_some()),
        maximizes: search.maximize.is_some(),
        trials: Trials::default(),
    }
}

/// Settles `by`, and makes sure that there is something to try.
pub(super) fn complete(job: &mut Job) -> Result<(), Vec<Fault>> {
    if job.search.is_none() {
        return Ok(());
    }
    let by = Vec::from_iter(Plan::new(job)?.problem_axes().into_iter().map(String::from));
    job.search.iter_mut().for_each(|search| search.by = Some(by.clone()));
    let spaces = Arc::new(Plan::new(job)?).searches();
    match spaces.iter().take(SEARCHES_TRIED).any(|space| propose(space, 0, &[]).is_some())
        || spaces.len() > SEARCHES_TRIED
    {
        true => Ok(()),
        false => Err(vec![Fault::new("where", "no point was found for which this is true")]),
    }
}
