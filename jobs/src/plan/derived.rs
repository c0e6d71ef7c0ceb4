//! Checks a job's derived values, and finds those that a task's point alone settles.

use std::collections::BTreeMap;

use super::compiler::Compiler;
use super::slot::Slot;
use super::sweep::{Sweep, name_fault};
use crate::expr::{Expr, Scope};
use crate::fault::Fault;
use crate::job::Job;

/// Only these can be macros, or stand in a text as `{name}`.
pub(super) fn of_points(
    job: &Job,
    sweep: &Sweep,
    faults: &mut Vec<Fault>,
) -> BTreeMap<String, Expr<Slot>> {
    let mut compiler = Compiler::new(job, sweep, std::mem::take(faults));
    compiler.names.in_steps = true;
    compiler.names.counters =
        job.all_steps().iter().filter_map(|step| step.counter.as_deref()).collect();
    let mut settled = BTreeMap::new();
    for name in job.derived.keys() {
        let is_taken =
            sweep.names().chain(compiler.names.counters.iter().copied()).any(|it| it == name);
        let taken = is_taken.then(|| format!("`{name}` names a param, an axis or a counter too"));
        match name_fault(name).or(taken).map(Err).or_else(|| compiler.names.expand(name)) {
            Some(Err(message)) => compiler.fault(&format!("derived.{name}"), message),
            Some(Ok(expr))
                if !expr.reads_device()
                    && expr.slots().iter().all(|slot| matches!(slot, Slot::Axis(_))) =>
            {
                settled.insert(name.clone(), expr);
            }
            _ => {}
        }
    }
    *faults = compiler.faults;
    settled
}
