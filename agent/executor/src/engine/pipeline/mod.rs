//! Keeps some of a job's tasks in flight, and reports each as it ends.
//!
//! A **group** is the tasks that share one of the driver's slots: most often one, but many where they are
//! tiny or leave the device mostly empty. Tasks end in the order in which they start. Before anything
//! that could take long, the pipeline **drains**: it ends all earlier tasks, so that no result waits
//! behind a later task. Results then wait only for their [`release`].

mod attempt;
mod buffers;
mod ending;
mod measure;
mod reference;
mod release;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kernq_backends::context::{DeviceContext, Mode, SLOTS, STAGING_BYTES};
use kernq_backends::error::{Error, Result};
use kernq_jobs::plan::{Plan, Task};
use kernq_jobs::results::Timing;
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex};

use self::attempt::Attempt;
use super::flight::{Clock, Flight};
use super::grouping::Grouping;
use super::inspection::Damage;
use super::outputs::{self, Collected};
use super::programs::Built;
use super::unchecked::Unchecked;
use super::{Defined, Engine, Host};
use crate::engine::programs::Program;
use crate::progress::Phase;
use crate::protocol::Leftover;
use crate::router::Tally;

pub struct Pipeline<'a, D: DeviceContext> {
    engine: &'a mut Engine<D>,
    host: &'a Host<'a>,
    job: &'a Defined,
    alone: bool,
    /// Those that take no more tasks, the oldest first.
    closed: VecDeque<Group<'a, D>>,
    /// That of the driver's current slot.
    open: Group<'a, D>,
    /// The last task to be claimed.
    newest: TaskIndex,
    /// Up to here, time has been counted as some task's.
    last_end: Instant,
    /// The last task's variant and its program.
    built: Option<(u32, Rc<Built<D>>)>,
    tally: Tally,
    unchecked: Unchecked,
    damage: Damage,
    /// The tasks that it has started and that have no result.
    pub leftover: Leftover,
}

struct Group<'a, D: DeviceContext> {
    slot: usize,
    mode: Mode,
    /// Those that are issued and have not ended.
    tasks: Vec<(Task<'a>, Flight<D>)>,
    grouping: Grouping,
    /// How many have begun, and how many more may.
    begun: usize,
    room: usize,
    /// The nanoseconds that the slot's timers have given so far.
    times: Vec<u64>,
    /// How much of the slot's staging memory outstanding transfers may be using.
    staged_bytes: usize,
    /// How long the driver took to take its commands.
    issuing: Duration,
}

impl<D: DeviceContext> Group<'_, D> {
    /// It has no room.
    fn empty(slot: usize) -> Self {
        let (tasks, times, grouping) = (Vec::new(), Vec::new(), Grouping::SINGLE);
        Self {
            slot,
            mode: Mode::PLAIN,
            tasks,
            grouping,
            begun: 0,
            room: 0,
            times,
            staged_bytes: 0,
            issuing: Duration::ZERO,
        }
    }
}

impl<'a, D: DeviceContext> Pipeline<'a, D> {
    pub fn new(engine: &'a mut Engine<D>, host: &'a Host, job: &'a Defined, alone: bool) -> Self {
        engine.programs.serve(&job.job);
        let (closed, built, tally, damage, leftover) = Default::default();
        let (open, last_end, unchecked) = (Group::empty(0), Instant::now(), Unchecked::new());
        Self {
            engine,
            host,
            job,
            alone,
            closed,
            open,
            newest: 0,
            last_end,
            built,
            tally,
            unchecked,
            damage,
            leftover,
        }
    }

    /// Waits for room, and tells the lane that this task is next. False if it must not start.
    pub fn claim(&mut self, index: TaskIndex) -> Result<bool> {
        if self.open.room == 0 {
            while self.closed.len() >= self.grouping().depth {
                self.end_oldest()?;
            }
        }
        let in_flight = self.in_flight();
        if !self.inspects_in_flight() && self.inspection_is_due(in_flight) {
            self.drain()?;
            self.release_if_sound()?;
        }
        let before = std::mem::replace(&mut self.newest, index);
        self.publish();
        self.host.page.set_phase(Phase::Running);
        let stop = self.host.page.must_stop()
            || self.damage.is_found()
            || self.leftover.disk_full
            || self.leftover.is_tainted;
        if stop && self.in_flight() > 0 {
            self.newest = before;
            self.publish();
        }
        Ok(!stop)
    }

    pub fn start(&mut self, plan: &Plan, index: TaskIndex, task: Task<'a>) -> Result<()> {
        let mut flight = self.begin_task(index)?;
        let mut issued = self.issue(plan, &task, &mut flight, false);
        if matches!(&issued, Err(Error::Task(error)) if error.kind == ErrorKind::Memory) {
            // What is kept for other tasks may be all that stands in the way.
            self.drain()?;
            self.finish_run(&mut flight)?;
            flight.samples = Default::default();
            self.inspect()?;
            self.engine.pool.clear();
            self.engine.ballast = None;
            issued = self.issue(plan, &task, &mut flight, true);
        }
        match issued {
            Err(Error::Task(error)) => flight.error = Some(error),
            Err(Error::DiskFull) => {
                self.on_disk_full(index);
                self.drain()?;
                return self.finish_run(&mut flight);
            }
            issued => issued?,
        }
        let is_exclusive = flight.exclusive || flight.staged.is_none();
        let is_wider = flight.groups.saturating_mul(self.open.mode.width as u64)
            > self.engine.driver.limits().units;
        // The next task's outputs are likely to be as large.
        let is_full =
            self.open.staged_bytes / self.open.begun * (self.open.begun + 1) > STAGING_BYTES;
        self.open.tasks.push((task, flight));
        if is_exclusive {
            self.open.room = 0;
            self.drain()
        } else if self.open.room == 0 || is_full || (self.open.mode.width > 1 && is_wider) {
            self.close()
        } else {
            Ok(())
        }
    }

    /// Fails a task that has nothing to issue.
    pub fn refuse(&mut self, index: TaskIndex, error: TaskError) -> Result<()> {
        self.drain()?;
        let mut flight = self.begin_task(index)?;
        flight.error = Some(error);
        let record = self.record(flight, Timing::default(), None);
        self.send(record, Collected::default())
    }

    /// A task that is being issued goes on in its slot.
    pub fn drain(&mut self) -> Result<()> {
        if !self.open.tasks.is_empty() {
            self.end_issuing()?;
        }
        while !self.closed.is_empty() {
            self.end_oldest()?;
        }
        if !self.open.tasks.is_empty() {
            let stand_in = Group::empty(self.open.slot);
            let mut open = std::mem::replace(&mut self.open, stand_in);
            let ended = self.end_group(&mut open);
            self.open = open;
            ended?;
        }
        Ok(())
    }

    /// The tasks that have ended since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    fn close(&mut self) -> Result<()> {
        let (ended, next) = (self.end_issuing(), Group::empty(self.open.slot));
        self.closed.push_back(std::mem::replace(&mut self.open, next));
        ended
    }

    fn end_issuing(&mut self) -> Result<()> {
        let began = Instant::now();
        self.engine.driver.end()?;
        self.open.issuing = began.elapsed();
        Ok(())
    }

    fn end_oldest(&mut self) -> Result<()> {
        self.closed.pop_front().map_or(Ok(()), |mut group| self.end_group(&mut group))
    }

    fn in_flight(&self) -> usize {
        self.closed.iter().chain([&self.open]).map(|group| group.tasks.len()).sum()
    }

    fn on_disk_full(&mut self, index: TaskIndex) {
        self.leftover.disk_full = true;
        self.leftover.unstarted.insert(index);
    }

    /// The host's own memory can be read while the device works.
    fn inspects_in_flight(&self) -> bool {
        self.engine.driver.limits().in_host_memory
    }

    fn inspection_is_due(&self, in_the_way: usize) -> bool {
        self.unchecked.is_due(&self.job.history, in_the_way, self.open.grouping.width)
    }

    /// Times that are to be compared with each other are taken one task at a time.
    fn grouping(&self) -> Grouping {
        let (job, limits) = (&self.job.job, self.engine.driver.limits());
        let Some((habit, plan)) = self.job.habit.get().zip(self.job.plan.as_ref().ok()) else {
            return Grouping::SINGLE;
        };
        let is_timed = job.measure.is_some()
            || job.each.is_some()
            || plan.has_variants()
            || plan.figures_read_the_time();
        match self.alone || is_timed || limits.is_sanitized {
            true => Grouping::in_turn(habit),
            false => Grouping::best(habit, limits, self.engine.share.unwrap_or(limits.memory)),
        }
    }

    fn publish(&self) {
        let oldest = self.closed.iter().chain([&self.open]).find(|group| !group.tasks.is_empty());
        let is_grouped = oldest.is_some_and(|group| group.grouping.tasks > 1)
            && self.in_flight() + usize::from(self.open.room > 0) > 1;
        self.host.page.set_in_flight(
            oldest.map_or(self.newest, |group| group.tasks[0].1.index),
            self.newest,
            is_grouped,
        );
    }

    fn begin_task(&mut self, index: TaskIndex) -> Result<Flight<D>> {
        self.newest = index;
        let is_first = self.open.room == 0;
        if is_first {
            let (grouping, slot) = (self.grouping(), (self.open.slot + 1) % SLOTS);
            let mode = Mode {
                width: grouping.width,
                is_precise: self.job.job.measure.is_some()
                    && !self.engine.driver.limits().is_sanitized,
            };
            self.open = Group { mode, grouping, room: grouping.tasks, ..Group::empty(slot) };
        }
        let (slot, mode) = (self.open.slot, self.open.mode);
        let mut flight = Flight::new(index, slot);
        flight.clock =
            Clock::Timer(if self.open.grouping.shares_a_timer() { 0 } else { self.open.begun });
        (self.open.begun, self.open.room) = (self.open.begun + 1, self.open.room - 1);
        let Engine { driver, is_awake, .. } = &mut *self.engine;
        match (is_first, std::mem::replace(is_awake, true)) {
            (false, _) => driver.next_task()?,
            (true, true) => driver.begin(slot, mode)?,
            // A driver may make its context only now, which is no part of the task's running time.
            (true, false) => flight.while_building(self.host, || driver.begin(slot, mode))?,
        }
        Ok(flight)
    }

    /// Issues all of a task's commands. If `frugal`, it takes no more memory than its buffers.
    fn issue(
        &mut self,
        plan: &Plan,
        task: &Task,
        flight: &mut Flight<D>,
        frugal: bool,
    ) -> Result<()> {
        let built = self.program(plan, flight)?;
        // Warnings go to the first task that meets them, and errors to every task that they fail.
        if built.shown_to.replace(Some(self.job.id)) != Some(self.job.id) || built.program.is_err()
        {
            flight.log.clone_from(&built.log);
        }
        let program = built.program.as_ref().map_err(Clone::clone)?;
        self.make_room(plan, task, flight, program)?;
        flight.answers = self.reference(plan, task, flight, frugal)?;
        if let Some(measure) = self.job.job.measure {
            return self.measure(measure, plan, task, flight, program, frugal);
        }
        Attempt::new(self, flight, plan, task, program, frugal).run()?;
        let (job, bytes) = (&self.job.job, outputs::staged_bytes(&self.job.job, task));
        // A task by itself can use again what its own uploads have used.
        let start = if self.open.grouping.tasks == 1 {
            0
        } else {
            self.open.staged_bytes.next_multiple_of(16)
        };
        if start as u64 + bytes <= STAGING_BYTES as u64 {
            outputs::stage(&mut self.engine.driver, job, task, &flight.buffers, start)?;
            (flight.staged, self.open.staged_bytes) = (Some(start), start + bytes as usize);
        }
        Ok(())
    }

    /// Ends the tasks that this one can't run beside, and frees the memory that it has no use for.
    fn make_room(
        &mut self,
        plan: &Plan,
        task: &Task,
        flight: &mut Flight<D>,
        program: &Program<D>,
    ) -> Result<()> {
        let limits = self.engine.driver.limits();
        flight.prints = program.binary.prints || limits.is_sanitized;
        flight.exclusive = self.alone
            || limits.in_thread
            || flight.prints
            || program.binary.stateful
            || self.job.job.measure.is_some()
            || plan.figures_read_the_device()
            || task.memory() > self.engine.share.unwrap_or(limits.memory) / (2 * SLOTS as u64);
        let in_flight =
            task.memory().saturating_mul(SLOTS.max(2 * self.open.grouping.tasks) as u64);
        if let Some(share) = self.engine.share {
            self.engine.pool.keep_within(share.saturating_sub(task.memory()));
        }
        let bloated = self.engine.pool.is_bloated(in_flight);
        if flight.exclusive || bloated {
            self.drain()?;
        }
        if bloated {
            self.inspect()?;
            self.engine.pool.shrink();
        }
        Ok(())
    }

    fn program(&mut self, plan: &Plan, flight: &mut Flight<D>) -> Result<Rc<Built<D>>> {
        let variant = plan.variant(flight.index);
        if let Some((_, built)) = self.built.as_ref().filter(|(last, _)| *last == variant) {
            return Ok(Rc::clone(built));
        }
        let built = self.build(plan, flight.index, flight)?;
        self.built = Some((variant, Rc::clone(&built)));
        Ok(built)
    }

    /// The time that it takes is the `payer`'s.
    fn build(
        &mut self,
        plan: &Plan,
        index: TaskIndex,
        payer: &mut Flight<D>,
    ) -> Result<Rc<Built<D>>> {
        let build = plan.build(index, D::BACKEND)?;
        if let Some(built) = self.engine.programs.get(build.key) {
            return Ok(built);
        }
        self.drain()?;
        let Engine { driver, programs, .. } = &mut *self.engine;
        payer.while_building(self.host, || programs.build(driver, self.host, &build))
    }
}
