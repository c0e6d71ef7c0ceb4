//! A task that has started and not ended.

use std::rc::Rc;
use std::time::{Duration, Instant};

use kernq_backends::context::DeviceContext;
use kernq_jobs::plan::{Grid, Launch};
use kernq_jobs::results::Findings;
use kernq_jobs::task::{TaskError, TaskIndex};

use super::Host;
use super::answers::ReferenceRun;
use super::block::Block;
use super::launch::PICKED_GROUP;
use super::pool::Resident;
use super::samples::Samples;
use crate::progress::Phase;

pub struct Flight<D: DeviceContext> {
    pub index: TaskIndex,
    pub slot: usize,
    /// One for each of the job's buffers.
    pub buffers: Vec<Holding<D::Memory>>,
    /// The inputs that it reads or has copied, each with its buffer's position.
    pub residents: Vec<(usize, Rc<Resident<D::Memory>>)>,
    pub launches: u64,
    /// Those of its widest launch.
    pub groups: u64,
    pub clock: Clock,
    /// What the reference has left, if its job has one.
    pub answers: Option<ReferenceRun>,
    pub build_time: Duration,
    /// Its outputs are on their way to the slot's staging memory, from this place on.
    pub staged: Option<usize>,
    /// It must end before another task starts.
    pub exclusive: bool,
    pub prints: bool,
    /// With `[measure]`.
    pub samples: Samples,
    pub findings: Findings,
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
            staged: None,
            groups: 0,
            clock: Clock::None,
            answers: None,
            exclusive: false,
            prints: false,
            samples: Samples::default(),
            findings: Findings::default(),
            started: Instant::now(),
            started_us: jiff::Timestamp::now().as_microsecond(),
            log: String::new(),
            error: None,
        }
    }

    pub fn timer_for(&self, launch: &Launch) -> Option<usize> {
        match self.clock {
            Clock::None => None,
            Clock::Timer(timer) => Some(timer),
            Clock::ByStep => Some(launch.number),
        }
    }

    pub fn count_launch(&mut self, grid: Grid) {
        let group: u64 = grid.local.map_or(PICKED_GROUP, |local| local.iter().product());
        let groups = grid.global.iter().product::<u64>().div_ceil(group);
        // A cooperative launch needs all its groups on the device at once.
        self.groups = self.groups.max(if grid.cooperative { u64::MAX } else { groups });
        self.launches += 1;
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

/// Which of its slot's timers a task's launches count on.
#[derive(Clone, Copy)]
pub enum Clock {
    None,
    Timer(usize),
    /// That of the step's number.
    ByStep,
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
