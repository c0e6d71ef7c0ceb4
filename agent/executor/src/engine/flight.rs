//! A task that has started and not ended.

use std::rc::Rc;
use std::time::{Duration, Instant};

use kernq_backends::context::DeviceContext;
use kernq_jobs::task::{TaskError, TaskIndex};

use super::Host;
use super::block::Block;
use super::pool::Resident;
use crate::progress::Phase;

pub struct Flight<D: DeviceContext> {
    pub index: TaskIndex,
    pub slot: usize,
    /// One for each of the job's buffers.
    pub buffers: Vec<Holding<D::Memory>>,
    /// The inputs that it reads or has copied, each with its buffer's position.
    pub residents: Vec<(usize, Rc<Resident<D::Memory>>)>,
    pub launches: u64,
    pub build_time: Duration,
    /// Its outputs are on their way to the slot's staging memory.
    pub staged: bool,
    /// It must end before another task starts.
    pub exclusive: bool,
    pub prints: bool,
    /// With `[measure]`, the times of the runs before the last.
    pub runs_ns: Vec<u64>,
    pub started: Instant,
    pub started_us: i64,
    pub log: String,
    pub error: Option<TaskError>,
}

impl<D: DeviceContext> Flight<D> {
    pub fn new(index: TaskIndex, slot: usize) -> Self {
        Self {
            index,
            slot,
            buffers: Vec::new(),
            residents: Vec::new(),
            launches: 0,
            build_time: Duration::ZERO,
            staged: false,
            exclusive: false,
            prints: false,
            runs_ns: Vec::new(),
            started: Instant::now(),
            started_us: jiff::Timestamp::now().as_microsecond(),
            log: String::new(),
            error: None,
        }
    }

    /// Does something whose time counts as building. No other task may be in flight.
    pub fn while_building<T>(&mut self, host: &Host, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        host.page.set_phase(Phase::Building);
        let outcome = work();
        host.page.set_phase(Phase::Running);
        self.build_time += start.elapsed();
        outcome
    }
}

/// Where a task has one of its buffers.
pub enum Holding<M> {
    Own(Rc<Block<M>>),
    Shared(Rc<Resident<M>>),
}

impl<M> Holding<M> {
    pub fn block(&self) -> &Block<M> {
        match self {
            Self::Own(block) => block,
            Self::Shared(resident) => &resident.block,
        }
    }
}
