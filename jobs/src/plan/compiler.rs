//! Compiles the formulas of a job into terms, and gathers the faults on the way.

use std::sync::Arc;

use super::Failure;
use super::scope::Names;
use super::slot::Slot;
use super::sweep::Sweep;
use super::task::Point;
use crate::array::{Element, Scalar};
use crate::dtype::DType;
use crate::expr::{Env, Expr, Type, Value};
use crate::fault::Fault;
use crate::job::Job;
use crate::limits::MAX_FAULTS;
use crate::spec::{Formula, Formulas, JobSpec};
use crate::task::ErrorKind;

pub(super) struct Compiler<'a> {
    pub(super) job: &'a Job,
    pub(super) names: Names<'a>,
    pub(super) faults: Vec<Fault>,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(job: &'a Job, sweep: &'a Sweep, faults: Vec<Fault>) -> Self {
        let (buffers, layouts) = (&job.buffers, vec![None; job.buffers.len()]);
        let (
            counters,
            costly_calls,
            read_axes,
            expanding,
            expression_bytes,
            named_buffers,
            reads_task,
        ) = Default::default();
        let names = Names {
            sweep,
            buffers,
            layouts,
            counters,
            in_steps: false,
            costly_calls,
            read_axes,
            derived: &job.derived,
            named_buffers,
            reads_task,
            metrics: None,
            expanding,
            expression_bytes,
        };
        Self { job, names, faults }
    }

    pub(super) fn fault(&mut self, path: &str, message: impl Into<String>) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(Fault::new(path, message));
        }
    }

    /// A formula at fault gives a stand-in, so that compiling can go on; such a plan never runs.
    pub(super) fn term(&mut self, formula: &Formula, wanted: Type, path: Arc<str>) -> Term {
        // Past the limit on faults, nothing more is worth compiling.
        let compiled = if self.faults.len() < MAX_FAULTS {
            self.names.compile(formula)
        } else {
            Err(String::new())
        };
        let wanted: &[_] = if wanted == Type::Number { &[wanted, Type::Bool] } else { &[wanted] };
        let expr = compiled.and_then(|expr| expr.expect(wanted)).unwrap_or_else(|message| {
            self.fault(&path, message);
            Expr::literal(Value::Int(1))
        });
        Term { expr, path }
    }

    pub(super) fn number(&mut self, formula: &Formula, path: &str, key: &str) -> Term {
        self.term(formula, Type::Number, [path, key].concat().into())
    }

    pub(super) fn optional(
        &mut self,
        formula: &Option<Formula>,
        path: &str,
        key: &str,
    ) -> Option<Term> {
        formula.as_ref().map(|formula| self.number(formula, path, key))
    }

    /// A size, a count or a position. A literal one is checked now.
    pub(super) fn size(&mut self, formula: &Formula, path: &str, key: &str) -> Term {
        let term = self.number(formula, path, key);
        if !matches!(formula, Value::Text(_))
            && let Err(message) = formula.to_size()
        {
            self.fault(&term.path, message);
        }
        term
    }

    pub(super) fn sizes(&mut self, formulas: &[Formula], path: &str, key: &str) -> Vec<Term> {
        let each = formulas.iter().enumerate();
        each.map(|(axis, formula)| self.size(formula, path, &format!("{key}[{axis}]"))).collect()
    }

    /// One element: a number, or `[real, imaginary]`. A literal is checked now if it can be.
    pub(super) fn element(
        &mut self,
        formulas: &Formulas,
        dtype: Option<DType>,
        path: Arc<str>,
    ) -> ElementTerm {
        let (real, imaginary) = match formulas {
            Formulas::One(real) => (real, None),
            Formulas::Many(parts) => match parts.as_slice() {
                [Formulas::One(real), Formulas::One(other)] if dtype.is_none_or(is_complex) => {
                    (real, Some(other))
                }
                _ => {
                    self.fault(
                        &path,
                        "expected one value, or `[real, imaginary]` for a complex dtype",
                    );
                    (&Value::Int(0), None)
                }
            },
        };
        let imaginary = imaginary.map(|part| Box::new(self.term(part, Type::Number, path.clone())));
        let term = ElementTerm { real: self.term(real, Type::Number, path), imaginary };
        if let (Some(dtype), Ok(scalar), None) = (dtype, scalar(real), &term.imaginary)
            && let Err(unfit) = scalar.encode(dtype)
        {
            self.fault(&term.real.path, unfit.to_string());
        }
        term
    }

    /// An unknown name gives a stand-in, as in [`Self::term`].
    pub(super) fn buffer(&mut self, name: &str, path: &str, key: &str) -> usize {
        if let Some(buffer) = self.names.find_buffer(name) {
            return buffer;
        }
        if self.faults.len() < MAX_FAULTS
            && let Err(message) = self.names.buffer(name)
        {
            self.fault(&[path, key].concat(), message);
        }
        0
    }

    /// For terms that read no slot.
    pub(super) fn nowhere(&self) -> Point<'a> {
        Point { sweep: self.names.sweep, index: 0, buffers: &[] }
    }
}

pub(super) fn is_complex(dtype: DType) -> bool {
    matches!(dtype, DType::C64 | DType::C128)
}

/// The value of a formula that may use params, and nothing that varies.
pub(crate) fn constant(formula: &Formula, spec: &JobSpec) -> Result<Value, String> {
    if !matches!(formula, Value::Text(_)) {
        return Ok(formula.clone());
    }
    let job = Job { derived: spec.derived.clone(), ..Job::default() };
    let sweep = Sweep::of_params(spec.params.clone());
    let compiler = Compiler::new(&job, &sweep, Vec::new());
    let expr = compiler.names.compile(formula)?;
    match expr.slots().is_empty() {
        true => expr.eval(&mut compiler.nowhere()),
        false => Err("only params can be used here".into()),
    }
}

/// A compiled formula that knows its place in the job.
#[derive(Debug)]
pub(super) struct Term {
    pub(super) expr: Expr<Slot>,
    path: Arc<str>,
}

impl Term {
    pub(super) fn slots(&self) -> Vec<Slot> {
        self.expr.slots()
    }

    pub(super) fn is_constant(&self) -> bool {
        self.expr.constant().is_some()
    }

    pub(super) fn failure(&self, message: impl Into<String>) -> Failure {
        Failure::new(ErrorKind::Expression, &self.path, message)
    }

    /// Evaluates, then converts; either may fail.
    pub(super) fn to<T>(
        &self,
        env: &mut dyn Env<Slot>,
        convert: impl FnOnce(&Value) -> Result<T, String>,
    ) -> Result<T, Failure> {
        let converted = match self.expr.constant() {
            Some(value) => convert(value),
            None => self.expr.eval(env).and_then(|value| convert(&value)),
        };
        converted.map_err(|message| self.failure(message))
    }

    pub(super) fn size(&self, env: &mut dyn Env<Slot>) -> Result<u64, Failure> {
        self.to(env, Value::to_size)
    }
}

/// Evaluates a term that may be absent.
pub(super) fn maybe<T>(
    term: &Option<Term>,
    env: &mut dyn Env<Slot>,
    convert: impl FnOnce(&Value) -> Result<T, String>,
) -> Result<Option<T>, Failure> {
    term.as_ref().map(|term| term.to(env, convert)).transpose()
}

pub(super) fn scalar(value: &Value) -> Result<Scalar, String> {
    match *value {
        Value::Bool(flag) => Ok(Scalar::Bool(flag)),
        Value::Int(int) => Ok(Scalar::Int(int)),
        _ => value.to_float().map(Scalar::Float),
    }
}

#[derive(Debug)]
pub(super) struct ElementTerm {
    real: Term,
    imaginary: Option<Box<Term>>,
}

impl ElementTerm {
    pub(super) fn is_constant(&self) -> bool {
        self.real.is_constant() && self.imaginary.as_deref().is_none_or(Term::is_constant)
    }

    pub(super) fn encode(&self, env: &mut dyn Env<Slot>, dtype: DType) -> Result<Element, Failure> {
        let scalar = match &self.imaginary {
            None => self.real.to(env, scalar)?,
            Some(imaginary) => Scalar::Complex(
                self.real.to(env, Value::to_float)?,
                imaginary.to(env, Value::to_float)?,
            ),
        };
        scalar.encode(dtype).map_err(|unfit| self.real.failure(unfit.to_string()))
    }
}
