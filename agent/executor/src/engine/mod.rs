//! Runs a job's tasks on a driver.
//!
//! An [`Engine`] is what stays warm between requests: the context, loaded programs and device
//! memory. A [`Pipeline`] keeps a few groups of tasks in flight on it. Each task is issued by an `attempt`, which
//! sets up `buffers` and walks the steps, and ends with its `outputs`. A result's `release` waits
//! for an `inspection` of the memory that its task has used.

mod answers;
mod block;
mod built_in;
mod checksum;
mod contents;
mod flight;
mod grouping;
mod inspection;
mod launch;
mod outputs;
mod pipeline;
mod pool;
mod programs;
mod samples;
mod self_test;
mod unchecked;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;
use kernq_jobs::plan::{Plan, plan_of};
use kernq_jobs::task::{JobId, TaskError, TaskIndex, TaskSet};

use self::answers::Answers;
use self::checksum::Summer;
use self::grouping::Habit;
use self::inspection::Used;
pub use self::pipeline::Pipeline;
use self::pool::Pool;
use self::programs::Built;
use self::programs::Programs;
use self::unchecked::History;
use super::builds::Builds;
use super::outbox::Outbox;
use super::printed::Printed;
use super::progress::{Page, Phase};
use super::protocol::{self, Setup};

/// What an engine uses of its process.
pub struct Host<'a> {
    pub outbox: &'a Outbox,
    pub page: Page,
    printed: Printed,
    builds: Builds,
    scratch: PathBuf,
    blobs: PathBuf,
    pub memory: Option<u64>,
}

impl<'a> Host<'a> {
    /// Moves the process into its scratch folder.
    pub fn enter(setup: &Setup, outbox: &'a Outbox) -> Result<Self> {
        std::env::set_current_dir(&setup.scratch)?;
        Ok(Self {
            outbox,
            page: Page::open(&setup.scratch)?,
            printed: Printed::capture(&protocol::log_path(&setup.scratch))?,
            builds: Builds::of(setup),
            scratch: setup.scratch.clone(),
            blobs: setup.blobs.clone(),
            memory: setup.memory,
        })
    }

    fn output_path(&self, job: JobId, task: TaskIndex, position: usize) -> PathBuf {
        protocol::output_path(&self.scratch, job, task, position)
    }
}

/// A job that the lane has defined.
pub struct Defined {
    id: JobId,
    pub job: Arc<Job>,
    /// An error here fails each of its tasks.
    pub plan: std::result::Result<Plan, TaskError>,
    pub program_key: Digest,

    habit: Cell<Option<Habit>>,
    answers: Answers,
    /// For each problem, the fastest task so far and its time.
    leaders: RefCell<HashMap<Vec<u32>, (TaskIndex, u64)>>,
    pub history: History,
}

impl Defined {
    pub fn new(id: JobId, job: Arc<Job>) -> Self {
        let plan = plan_of(&job);
        let program_key = plan.as_ref().map_or(Digest([0; 32]), Plan::program_key);
        let (habit, answers, leaders, history) = Default::default();
        Self { id, job, plan, program_key, habit, answers, leaders, history }
    }
}

pub struct Engine<D: DeviceContext> {
    driver: D,
    programs: Programs<D>,
    pool: Pool<D::Memory>,
    used: Used<D::Memory>,
    summer: Option<Summer<D>>,
    /// The kernel that makes `random` contents.
    drawer: Option<Rc<Built<D>>>,
    /// Filling it empties the device's cache.
    ballast: Option<D::Memory>,
    /// A task has begun on it.
    is_awake: bool,
    /// The most memory that it may use, where that is not all.
    share: Option<u64>,
}

impl<D: DeviceContext> Engine<D> {
    pub fn new(driver: D, share: Option<u64>) -> Self {
        let memory = driver.limits().memory.min(share.unwrap_or(u64::MAX));
        Self {
            pool: Pool::new(memory),
            share,
            programs: Programs::default(),
            used: Used::default(),
            summer: None,
            ballast: None,
            drawer: None,
            driver,
            is_awake: false,
        }
    }

    pub fn memory(&self) -> u64 {
        self.driver.limits().memory
    }

    /// Lets go of what only a finished job is likely to have wanted.
    pub fn tidy(&mut self) {
        self.programs.forget_failures();
        self.pool.shrink();
        self.ballast = None;
    }

    /// A program that doesn't build is reported when its tasks run.
    pub fn compile_ahead(&mut self, host: &Host, job: &Defined, tasks: &TaskSet) -> Result<()> {
        let Ok(plan) = &job.plan else { return Ok(()) };
        let mut variants = HashSet::new();
        for index in tasks.iter().take_while(|_| !host.page.must_stop()) {
            if matches!(plan.task(index), Ok(Some(_)))
                && variants.insert(plan.variant(index))
                && let Ok(build) = plan.build(index, D::BACKEND)
            {
                host.page.set_in_flight(index, index, false);
                host.page.set_phase(Phase::Building);
                if let Err(broken @ Error::Broken(_)) =
                    programs::compile(&mut self.driver, host, &build)
                {
                    return Err(broken);
                }
            }
        }
        Ok(())
    }
}
