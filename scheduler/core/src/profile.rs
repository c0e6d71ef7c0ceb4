//! All that placement needs to know of a job.

use std::collections::BTreeMap;
use std::time::Duration;

use kernq_jobs::Plan;
use kernq_jobs::device::Backend;
use kernq_jobs::digest::{Digest, Hasher};
use kernq_jobs::expr::Value;
use kernq_jobs::expr::placement::{JobFacts, Predicate, Score};
use kernq_jobs::fault::Fault;
use kernq_jobs::job::{Job, Target};
use kernq_jobs::resources::{Request, WHOLE};

use super::times::Kind;

/// Smaller inputs arrive too quickly to sway a choice.
const NOTABLE_INPUT_BYTES: u64 = 1 << 20;

const MAX_NOTABLE_INPUTS: usize = 8;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    pub(super) traits: Traits,
    pub(super) needs: Needs,
    /// Its `require` or `prefer` reads `job`.
    pub(super) reads_itself: bool,
    /// A device with less can run no task. One that has this much hands back those too big for it.
    pub(super) least_memory: u64,
    pub(super) targets: Vec<Target>,
    pub(super) pending_timeout: Option<Duration>,
    pub(super) retries: u32,
    pub(super) is_held: bool,
    pub(super) goes_first: bool,
    pub(super) kind: Kind,
    /// The largest of the inputs that all tasks read.
    pub(super) inputs: Vec<SharedInput>,
}

/// What expressions see as `job`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Traits {
    pub(super) name: String,
    pub(super) user: String,
    pub(super) queue: String,
    pub(super) priority: i32,
    pub(super) labels: BTreeMap<String, String>,
    /// Of the largest task.
    pub(super) memory: u64,
    pub(super) timeout: Duration,
    pub(super) request: Request,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Needs {
    pub(super) backends: Vec<Backend>,
    pub(super) request: Request,
    pub(super) fp64: bool,
    pub(super) fp16: bool,
    pub(super) images: bool,
    pub(super) nvcc: bool,
    pub(super) sanitizer: bool,
    /// It starts in a `directory`.
    pub(super) own_account: bool,
    /// The least version of an agent that runs it in full, and the feature that calls for that.
    pub(super) version: u32,
    pub(super) feature: String,
    /// An admin submitted it.
    pub(super) admin: bool,
    pub(super) require: Option<String>,
    pub(super) prefer: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SharedInput {
    pub(super) bytes: u64,
    /// The start of its digest.
    pub(super) id: u64,
}

impl Profile {
    pub fn new(job: &Job, user: &str, admin: bool) -> Result<Self, Vec<Fault>> {
        Self::planned(job, &Plan::new(job)?, user, admin)
    }

    pub(super) fn is_command(&self) -> bool {
        self.needs.backends == [Backend::Command]
    }

    /// For a caller that has the job's plan already.
    pub fn planned(job: &Job, plan: &Plan, user: &str, admin: bool) -> Result<Self, Vec<Fault>> {
        let (memory, needs) = (plan.memory(), plan.needs());
        let many_builds = plan.has_variants();
        let (program, size) = (
            short(plan.program_key()) ^ mark_of(&job.request) ^ (u64::from(job.sanitize) << 32),
            problem_size(job, memory.most),
        );
        let feature = job.newest_feature();
        Ok(Self {
            traits: Traits {
                name: job.name.clone(),
                user: user.to_owned(),
                queue: job.queue.clone(),
                priority: job.priority,
                labels: job.labels.clone(),
                memory: memory.most,
                timeout: job.timeout(),
                request: job.request,
            },
            needs: Needs {
                backends: job.backends(),
                request: job.request,
                fp64: needs.fp64,
                fp16: needs.fp16,
                images: needs.images,
                nvcc: needs.nvcc,
                sanitizer: job.sanitize,
                own_account: job.command.as_ref().is_some_and(|it| it.directory.is_some()),
                version: feature.version,
                feature: feature.name.to_owned(),
                admin,
                require: job.require.clone(),
                prefer: job.prefer.clone(),
            },
            reads_itself: reads_itself(job)?,
            least_memory: memory.least,
            targets: job.targets.clone(),
            pending_timeout: job.pending_timeout,
            retries: job.retries,
            is_held: false,
            goes_first: false,
            kind: Kind { program, size, many_builds },
            inputs: shared_inputs(job),
        })
    }
}

impl Traits {
    pub(super) fn facts(&self) -> JobFacts<'_> {
        let Self { name, user, queue, priority, labels, memory, timeout, request } = self;
        JobFacts {
            name,
            user,
            queue,
            priority: *priority,
            labels,
            memory: *memory,
            timeout: *timeout,
            request: *request,
        }
    }
}

fn reads_itself(job: &Job) -> Result<bool, Vec<Fault>> {
    let at = |key| move |message| vec![Fault::new(key, message)];
    let require =
        job.require.as_deref().map(Predicate::compile).transpose().map_err(at("require"))?;
    let prefer = job.prefer.as_deref().map(Score::compile).transpose().map_err(at("prefer"))?;
    Ok(require.is_some_and(|e| e.reads().job) || prefer.is_some_and(|e| e.reads().job))
}

/// What sets a task's running time, short of running it: its memory, its repeats, and its whole
/// numbers, which are what counts of rounds and items are. Each counts to within a factor of 1.4,
/// so jobs that differ in a seed or a coefficient are of one size.
fn problem_size(job: &Job, memory: u64) -> u64 {
    let mut hasher = Hasher::default();
    let mut add =
        |amount: f64| hasher.update(&((2.0 * amount.log2()).round() as i16).to_le_bytes());
    add(memory as f64);
    add(f64::from(1 + u8::from(job.filter.is_some())));
    add(job.measure.as_ref().map_or(1.0, |measure| {
        f64::from(measure.runs.unwrap_or(0)) + f64::from(measure.warmup.unwrap_or(0))
    }));
    for value in job.params.values() {
        if let Value::Int(number) = value {
            add(number.unsigned_abs() as f64);
        }
    }
    short(hasher.finish())
}

fn shared_inputs(job: &Job) -> Vec<SharedInput> {
    let shared = job.buffers.iter().filter_map(|buffer| match buffer.contents.inputs() {
        [input] => Some(SharedInput { bytes: input.layout.bytes(), id: short(input.blob) }),
        _ => None,
    });
    let mut inputs: Vec<_> = shared.filter(|input| input.bytes >= NOTABLE_INPUT_BYTES).collect();
    inputs.sort_unstable_by(|a, b| b.cmp(a));
    inputs.dedup();
    inputs.truncate(MAX_NOTABLE_INPUTS);
    inputs
}

fn short(digest: Digest) -> u64 {
    digest.0[..8].iter().fold(0, |short, &byte| short << 8 | u64::from(byte))
}

/// Sets apart the times of tasks that hold more or less than one device.
fn mark_of(request: &Request) -> u64 {
    let held = (request.devices, request.share, request.cpus);
    if held == (1, WHOLE, None) { 0 } else { short(Digest::of(format!("{held:?}").as_bytes())) }
}
