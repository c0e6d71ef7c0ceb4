//! Expressions about a job on a lane: a rule's `when`, and a job's `require` and `prefer`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use super::labels::Label;
use super::{Binding, Env, Expr, Scope, Type, Value};
use crate::device::{Backend, Device, Node};
use crate::resources::{Request, WHOLE};

/// All that such an expression can read.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    pub device: &'a Device,
    pub backend: Backend,
    pub node: &'a Node,
    pub job: JobFacts<'a>,
    pub now: Now,
}

#[derive(Clone, Copy, Debug)]
pub struct JobFacts<'a> {
    pub name: &'a str,
    pub user: &'a str,
    pub queue: &'a str,
    pub priority: i32,
    pub labels: &'a BTreeMap<String, String>,
    /// The bytes of one task's buffers.
    pub memory: u64,
    pub timeout: Duration,
    pub request: Request,
}

/// The time in the policy's time zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub hour: u8,
    /// 0 is Monday.
    pub weekday: u8,
}

/// Which of the facts that change an expression reads, and so how long its value holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reads {
    /// Any field of `job`.
    pub job: bool,
    pub job_memory: bool,
    pub now: bool,
    pub foreign_load: bool,
    /// A field that tells a device from another of its model, or a node from its like.
    pub identity: bool,
}

/// An expression that is true or false.
#[derive(Clone, Debug)]
pub struct Predicate(Arc<Expr<&'static Field>>, Reads);

impl Predicate {
    pub fn compile(text: &str) -> Result<Self, String> {
        compile(text, &[Type::Bool]).map(|(expr, reads)| Self(expr, reads))
    }

    pub fn test(&self, mut facts: &Facts) -> Result<bool, String> {
        self.0.eval(&mut facts)?.to_bool()
    }

    pub fn reads(&self) -> Reads {
        self.1
    }

    /// The labels of nodes that it names, each once.
    pub fn node_labels(&self) -> BTreeSet<Label> {
        super::labels::named(&self.0.node, &|field| field.name == "node.labels")
    }
}

/// An expression that ranks lanes. True counts as 1 and false as 0.
#[derive(Clone, Debug)]
pub struct Score(Arc<Expr<&'static Field>>, Reads);

impl Score {
    pub fn compile(text: &str) -> Result<Self, String> {
        compile(text, &[Type::Number, Type::Bool]).map(|(expr, reads)| Self(expr, reads))
    }

    pub fn eval(&self, mut facts: &Facts) -> Result<f64, String> {
        let score = self.0.eval(&mut facts)?.to_float()?;
        if score.is_nan() { Err("the score is not a number".into()) } else { Ok(score) }
    }

    pub fn reads(&self) -> Reads {
        self.1
    }
}

fn compile(text: &str, wanted: &[Type]) -> Result<(Arc<Expr<&'static Field>>, Reads), String> {
    let expr = Expr::compile(text, &Fields)?.expect(wanted)?;
    let fields = expr.slots();
    let reads = |prefix| fields.iter().any(|field| field.name.starts_with(prefix));
    let reads = Reads {
        job: reads("job."),
        job_memory: reads("job.memory"),
        now: reads("now."),
        foreign_load: reads("device.foreign_load"),
        identity: ["device.id", "device.pci", "device.uuid", "node.name"].into_iter().any(reads),
    };
    Ok((Arc::new(expr), reads))
}

#[derive(Debug)]
struct Field {
    name: &'static str,
    kind: Type,
    read: fn(&Facts) -> Value,
}

const WEEKDAYS: &[&str] = &["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

#[rustfmt::skip]
static FIELDS: &[Field] = {
    use Type::{Bool, Labels, List, Number, Text};

    const fn field(name: &'static str, kind: Type, read: fn(&Facts) -> Value) -> Field {
        Field { name, kind, read }
    }
    &[
        field("backend", Text, |f| text(f.backend)),
        field("device.id", Text, |f| text(&f.device.id)),
        field("device.name", Text, |f| text(&f.device.name)),
        field("device.model", Text, |f| text(&f.device.model)),
        field("device.vendor", Text, |f| text(&f.device.vendor)),
        field("device.kind", Text, |f| text(f.device.kind)),
        field("device.pci", Text, |f| f.device.pci.as_deref().unwrap_or("").into()),
        field("device.uuid", Text, |f| f.device.uuid.as_deref().unwrap_or("").into()),
        field("device.memory", Number, |f| int(f.device.memory.unwrap_or(0))),
        field("device.compute_units", Number, |f| int(f.device.compute_units.unwrap_or(0))),
        field("device.max_group_size", Number, |f| int(f.device.max_group_size.unwrap_or(0))),
        field("device.gflops", Number, |f| float(f.device.gflops)),
        field("device.compute_capability", Number, |f| float(f.device.compute_capability)),
        field("device.host_cpu", Bool, |f| flag(f.device.host_cpu)),
        field("device.integrated", Bool, |f| flag(f.device.integrated)),
        field("device.display", Bool, |f| flag(f.device.display)),
        field("device.display_known", Bool, |f| flag(f.device.display_known)),
        field("device.watchdog", Bool, |f| flag(f.device.watchdog)),
        field("device.fp64", Bool, |f| flag(f.device.fp64)),
        field("device.fp16", Bool, |f| flag(f.device.fp16)),
        field("device.images", Bool, |f| flag(f.device.images)),
        field("device.foreign_load", Bool, |f| flag(f.device.foreign_load)),
        field("device.extensions", List, |f| texts(&f.device.extensions)),
        field("device.backends", List, |f| texts(&f.device.backends)),
        field("node.name", Text, |f| text(&f.node.name)),
        field("node.os", Text, |f| text(&f.node.os)),
        field("node.arch", Text, |f| text(&f.node.arch)),
        field("node.labels", Labels, |f| labels(&f.node.labels)),
        field("node.sandboxed", Bool, |f| flag(f.node.sandboxed)),
        field("node.nvcc", Bool, |f| flag(f.node.nvcc)),
        field("job.name", Text, |f| f.job.name.into()),
        field("job.user", Text, |f| f.job.user.into()),
        field("job.queue", Text, |f| f.job.queue.into()),
        field("job.priority", Number, |f| int(f.job.priority)),
        field("job.labels", Labels, |f| labels(f.job.labels)),
        field("job.memory", Number, |f| int(f.job.memory)),
        field("job.timeout", Number, |f| Value::Float(f.job.timeout.as_secs_f64())),
        field("job.devices", Number, |f| Value::Float(f.job.request.weight() as f64 / WHOLE as f64)),
        field("job.cpus", Number, |f| int(f.job.request.cpus.unwrap_or(0))),
        field("now.hour", Number, |f| int(f.now.hour)),
        field("now.weekday", Text, |f| WEEKDAYS[usize::from(f.now.weekday % 7)].into()),
    ]
};

fn text(value: impl ToString) -> Value {
    Value::Text(value.to_string().into())
}

fn texts(values: &[impl std::fmt::Display]) -> Value {
    Value::List(values.iter().map(text).collect())
}

fn int(value: impl Into<i128>) -> Value {
    Value::Int(value.into())
}

fn float(value: Option<f64>) -> Value {
    Value::Float(value.unwrap_or(0.0))
}

fn flag(value: impl Into<Option<bool>>) -> Value {
    Value::Bool(value.into().unwrap_or(false))
}

fn labels(labels: &BTreeMap<String, String>) -> Value {
    Value::Map(labels.iter().map(|(key, value)| (text(key), text(value))).collect())
}

struct Fields;

impl Scope for Fields {
    type Slot = &'static Field;

    fn look_up(&self, name: &str, field: Option<&str>) -> Option<Binding<Self::Slot>> {
        let found =
            FIELDS.iter().find(|known| known.name.split('.').eq([name].into_iter().chain(field)));
        found.map(|field| Binding::Slot(field, field.kind))
    }

    fn names(&self) -> Vec<String> {
        FIELDS.iter().map(|field| field.name.into()).collect()
    }

    fn choices(&self, field: Self::Slot) -> &'static [&'static str] {
        match field.name {
            "backend" => &["cuda", "opencl", "command"],
            "device.kind" => &["gpu", "cpu", "accelerator"],
            "now.weekday" => WEEKDAYS,
            _ => &[],
        }
    }

    fn is_lower_case(&self, field: Self::Slot) -> bool {
        matches!(field.name, "device.vendor" | "device.pci" | "node.os" | "node.arch")
    }
}

impl Env<&'static Field> for &Facts<'_> {
    fn get(&self, field: &'static Field) -> Value {
        (field.read)(self)
    }
}
