//! A task's metrics and objective, which follow from its time and from what it leaves on the device.

use super::Plan;
use super::compiler::{Compiler, Term};
use super::slot::Slot;
use super::sweep::name_fault;
use super::task::Task;
use super::walk::{Onlooker, Walker};
use crate::device::Backend;
use crate::expr::{Type, Value};
use crate::results::Findings;
use crate::task::{ErrorKind, TaskError};

#[derive(Debug)]
pub(super) struct Figures {
    metrics: Vec<(String, Term)>,
    objective: Option<Term>,
}

impl Figures {
    pub(super) fn compile(compiler: &mut Compiler) -> Self {
        let job = compiler.job;
        compiler.names.metrics = Some(&job.metrics);
        let metrics = job.metrics.iter().map(|(name, formula)| {
            let path = format!("metrics.{name}");
            let is_taken = name == "seconds"
                || job.derived.contains_key(name)
                || compiler.names.sweep.names().any(|it| it == name);
            if let Some(message) = name_fault(name)
                .or(is_taken.then(|| format!("`{name}` names another value already")))
            {
                compiler.fault(&path, message);
            }
            (name.clone(), compiler.term(formula, Type::Number, path.into()))
        });
        let metrics = metrics.collect();
        let objective = job.search.as_ref().map(|search| {
            let path = if search.maximizes { "search.maximize" } else { "search.minimize" };
            compiler.term(
                &search.objective.as_deref().unwrap_or("seconds").into(),
                Type::Number,
                path.into(),
            )
        });
        Self { metrics, objective }
    }

    fn terms(&self) -> impl Iterator<Item = &Term> {
        self.metrics.iter().map(|(_, term)| term).chain(&self.objective)
    }
}

impl Plan {
    pub fn figures_read_the_device(&self) -> bool {
        self.figures.terms().any(|term| term.expr.reads_device())
    }

    pub fn figures_read_the_time(&self) -> bool {
        self.figures.terms().any(|term| term.slots().contains(&Slot::Seconds))
    }

    pub fn objective_is_a_time(&self) -> bool {
        self.figures.objective.iter().any(|term| term.slots().contains(&Slot::Seconds))
    }
}

impl Task<'_> {
    /// Adds its figures to `findings`, after its steps. `read` is as [`Runner::read`](super::Runner::read).
    pub fn work_out_figures<E: From<TaskError>>(
        &self,
        backend: Backend,
        seconds: f64,
        read: impl FnMut(usize, u64, &mut [u8]) -> Result<(), E>,
        findings: &mut Findings,
    ) -> Result<(), E> {
        let (Figures { metrics, objective }, onlooker) = (&self.plan.figures, &mut Onlooker(read));
        let mut walker = Walker::after_the_steps(self, backend, onlooker);
        walker.seconds = seconds;
        let number = |value: &Value| {
            if let Value::Bool(flag) = value { Ok(f64::from(*flag)) } else { value.to_float() }
        };
        let mut evaluate = |term: &Term| {
            walker.evaluate(|env| term.to(env, number)).map_err(|stop| stop.into_error())
        };
        for (name, term) in metrics {
            findings.metrics.insert(name.clone(), evaluate(term)?);
        }
        findings.objective = objective.as_ref().map(evaluate).transpose()?;
        match findings.objective.take_if(|objective| objective.is_nan()) {
            Some(_) => {
                Err(TaskError::new(ErrorKind::Expression, "the search's objective is NaN").into())
            }
            None => Ok(()),
        }
    }
}
