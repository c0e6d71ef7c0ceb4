//! Keeps a few of a job's tasks in flight, and reports each as it ends.
//!
//! Tasks end in the order in which they start. Before anything that could take long, the pipeline
//! **settles**: it ends all earlier tasks, so that no result waits behind a later task.
//! Results then wait only for their [`release`](super::release).

mod attempt;
mod buffers;
mod release;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kernq_backends::context::{DeviceContext, SLOTS};
use kernq_backends::error::{Error, Result};
use kernq_jobs::plan::{Plan, Task};
use kernq_jobs::results::{MAX_LOG_BYTES, Record, Timing};
use kernq_jobs::task::{ErrorKind, TaskError, TaskIndex, TaskState};

use self::attempt::Attempt;
use super::flight::{Flight, Holding};
use super::inspection::Damage;
use super::outputs::{self, Collected};
use super::programs::Built;
use super::unchecked::Unchecked;
use super::{Defined, Engine, Host};
use crate::printed::cap;
use crate::progress::Phase;
use crate::protocol::Leftover;
use crate::router::Tally;

/// Tasks in flight can't be taken back, so together they are expected to take no longer than this.
const AHEAD: Duration = Duration::from_millis(40);

pub struct Pipeline<'a, D: DeviceContext> {
    engine: &'a mut Engine<D>,
    host: &'a Host<'a>,
    job: &'a Defined,
    alone: bool,
    flights: VecDeque<(Task<'a>, Flight<D>)>,
    /// The last task to be claimed.
    newest: TaskIndex,
    /// The driver's current one.
    slot: usize,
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

impl<'a, D: DeviceContext> Pipeline<'a, D> {
    pub fn new(engine: &'a mut Engine<D>, host: &'a Host, job: &'a Defined, alone: bool) -> Self {
        engine.programs.serve(&job.job);
        let (flights, last_end, tally) = (VecDeque::new(), Instant::now(), Tally::default());
        Self {
            engine,
            host,
            job,
            alone,
            flights,
            newest: 0,
            slot: 0,
            last_end,
            built: None,
            tally,
            unchecked: Unchecked::new(),
            damage: Damage::default(),
            leftover: Leftover::default(),
        }
    }

    /// Waits for room, and tells the lane that this task is next. False if it must not start.
    pub fn claim(&mut self, index: TaskIndex) -> Result<bool> {
        while self.flights.len() >= self.depth() {
            self.end_oldest()?;
        }
        if !self.inspects_in_flight()
            && self.unchecked.is_due(&self.job.history, self.flights.len())
        {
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
        if stop && !self.flights.is_empty() {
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
            flight.runs_ns.clear();
            self.inspect()?;
            self.engine.pool.clear();
            issued = self.issue(plan, &task, &mut flight, true);
        }
        match issued {
            Err(Error::Task(error)) => flight.error = Some(error),
            Err(Error::DiskFull) => {
                self.on_disk_full(index);
                self.drain()?;
                return self.finish_run(&mut flight).map(drop);
            }
            issued => issued?,
        }
        self.engine.driver.end()?;
        let exclusive = flight.exclusive || !flight.staged;
        self.flights.push_back((task, flight));
        if exclusive { self.drain() } else { Ok(()) }
    }

    /// Fails a task that has nothing to issue.
    pub fn refuse(&mut self, index: TaskIndex, error: TaskError) -> Result<()> {
        self.drain()?;
        let mut flight = self.begin_task(index)?;
        flight.error = Some(error);
        let record = self.record(flight, Timing::default());
        self.send(record, Collected::default())
    }

    pub fn drain(&mut self) -> Result<()> {
        while !self.flights.is_empty() {
            self.end_oldest()?;
        }
        Ok(())
    }

    /// The tasks that have ended since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    fn on_disk_full(&mut self, index: TaskIndex) {
        self.leftover.disk_full = true;
        self.leftover.unstarted.insert(index);
    }

    /// The host's own memory can be read while the device works.
    fn inspects_in_flight(&self) -> bool {
        self.engine.driver.limits().in_host_memory
    }

    fn depth(&self) -> usize {
        let fitting = |pace: Duration| AHEAD.as_nanos() / pace.as_nanos().max(1);
        self.job.pace.get().map_or(1, fitting).clamp(1, SLOTS as u128) as usize
    }

    fn publish(&self) {
        let oldest = self.flights.front().map_or(self.newest, |(_, flight)| flight.index);
        self.host.page.set_in_flight(oldest, self.newest);
    }

    fn begin_task(&mut self, index: TaskIndex) -> Result<Flight<D>> {
        let slot = (self.slot + 1) % SLOTS;
        (self.slot, self.newest) = (slot, index);
        let mut flight = Flight::new(index, slot);
        let Engine { driver, is_awake, .. } = &mut *self.engine;
        if std::mem::replace(is_awake, true) {
            driver.begin(slot)?;
        } else {
            // A driver may make its context only now, which is no part of the task's running time.
            flight.while_building(self.host, || driver.begin(slot))?;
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
        let (measure, limits) = (self.job.job.measure.as_ref(), self.engine.driver.limits());
        flight.prints = program.binary.prints;
        flight.exclusive = self.alone
            || limits.in_thread
            || program.binary.prints
            || program.binary.stateful
            || measure.is_some()
            || task.memory() > self.engine.share.unwrap_or(limits.memory) / (2 * SLOTS as u64);
        if let Some(share) = self.engine.share {
            self.engine.pool.keep_within(share.saturating_sub(task.memory()));
        }
        let bloated = self.engine.pool.is_bloated(task.memory());
        if flight.exclusive || bloated {
            self.drain()?;
        }
        if bloated {
            self.inspect()?;
            self.engine.pool.shrink();
        }
        let (warmup, runs) = measure.map_or((0, 1), |measure| (measure.warmup, measure.runs));
        for run in 1..u64::from(warmup) + u64::from(runs) {
            Attempt::new(self, flight, plan, task, program, frugal).run()?;
            let kernel_ns = self.finish_run(flight)?;
            flight.runs_ns.extend((run > warmup.into()).then_some(kernel_ns));
            // A second run could undo what the first did to an input.
            if run == 1 {
                self.inspect()?;
            }
        }
        Attempt::new(self, flight, plan, task, program, frugal).run()?;
        flight.staged =
            outputs::stage(&mut self.engine.driver, &self.job.job, task, &flight.buffers)?;
        Ok(())
    }

    fn program(&mut self, plan: &Plan, flight: &mut Flight<D>) -> Result<Rc<Built<D>>> {
        let variant = plan.variant(flight.index);
        if let Some((_, built)) = self.built.as_ref().filter(|(last, _)| *last == variant) {
            return Ok(Rc::clone(built));
        }
        let build = plan.build(flight.index, D::BACKEND)?;
        let built = match self.engine.programs.get(build.key) {
            Some(built) => built,
            None => {
                self.drain()?;
                let Engine { driver, programs, .. } = &mut *self.engine;
                flight.while_building(self.host, || programs.build(driver, self.host, &build))?
            }
        };
        self.built = Some((variant, Rc::clone(&built)));
        Ok(built)
    }

    /// Ends a run that another one will replace, and gives its time.
    fn finish_run(&mut self, flight: &mut Flight<D>) -> Result<u64> {
        self.engine.driver.end()?;
        let (kernel_ns, _) = self.wait(flight)?;
        self.give_back_memory(flight);
        Ok(kernel_ns)
    }

    /// The kernels' time, and what they printed.
    fn wait(&mut self, flight: &Flight<D>) -> Result<(u64, String)> {
        let kernel_ns = self.engine.driver.wait(flight.slot)?;
        if !flight.prints {
            return Ok((kernel_ns, String::new()));
        }
        self.engine.driver.sync()?;
        Ok((kernel_ns, self.host.printed.take()?))
    }

    fn give_back_memory(&mut self, flight: &mut Flight<D>) {
        let Engine { pool, used, .. } = &mut *self.engine;
        // Backwards, so that the next run finds each block as the same buffer.
        for (buffer, holding) in flight.buffers.drain(..).enumerate().rev() {
            if let Holding::Own(block) = holding {
                used.add_block(buffer, &block);
                pool.give(block);
            }
        }
        for (buffer, resident) in flight.residents.drain(..) {
            used.add_resident(buffer, resident);
        }
    }

    fn end_oldest(&mut self) -> Result<()> {
        let Some((task, mut flight)) = self.flights.pop_front() else { return Ok(()) };
        let (kernel_ns, printed) = self.wait(&flight)?;
        flight.log += &printed;
        let collected = match flight.error {
            Some(_) => Ok(Collected::default()),
            None => outputs::collect(&mut self.engine.driver, self.host, self.job, &task, &flight),
        };
        self.give_back_memory(&mut flight);
        let collected = match collected {
            Err(Error::Task(error)) => Collected { error: Some(error), ..Collected::default() },
            Err(Error::DiskFull) => {
                self.on_disk_full(flight.index);
                self.publish();
                return Ok(());
            }
            collected => collected?,
        };
        let mut timing = Timing { kernel_ns, ..Timing::default() };
        if self.job.job.measure.is_some() && flight.error.is_none() {
            flight.runs_ns.push(kernel_ns);
            let (least, median, most) = spread(&mut flight.runs_ns);
            (timing.kernel_ns, timing.kernel_range_ns) = (median, Some((least, most)));
        }
        let record = self.record(flight, timing);
        if self.alone {
            self.judge(&task, record, collected)?;
        } else {
            self.unchecked.push(record, collected);
        }
        if self.inspects_in_flight() && self.unchecked.is_due(&self.job.history, 0) {
            self.release_if_sound()?;
        }
        self.publish();
        Ok(())
    }

    /// Counts a task's time. Its outputs and its state are left to its release.
    fn record(&mut self, flight: Flight<D>, mut timing: Timing) -> Record {
        // Its kernels may have run while the task before it was being counted. Later tasks then get
        // that much less, so that the totals still add up to the time that has passed.
        let began = flight.started.max(self.last_end);
        let least = flight.build_time + Duration::from_nanos(timing.kernel_ns);
        let total = began.elapsed().max(least);
        self.last_end = began + total;
        self.job.pace.set(Some(total - flight.build_time));
        timing.total_ns = total.as_nanos() as u64;
        timing.build_ns = flight.build_time.as_nanos() as u64;
        self.tally.tasks += 1;
        self.tally.launches += flight.launches;
        self.tally.kernel_ns += timing.kernel_ns;

        let Flight { index, started_us, mut log, error, .. } = flight;
        cap(&mut log, MAX_LOG_BYTES);
        let (state, outputs) = (TaskState::Running, Vec::new());
        Record { index, state, attempts: 1, started_us, timing, outputs, error, log, extra: None }
    }
}

/// The least, the median and the most of at least one time.
fn spread(times: &mut [u64]) -> (u64, u64, u64) {
    times.sort_unstable();
    let last = times.len() - 1;
    (times[0], times[last / 2].midpoint(times[times.len() / 2]), times[last])
}
