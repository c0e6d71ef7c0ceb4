//! Ends tasks: waits for them, takes their outputs and figures, and counts their time.

use std::time::{Duration, Instant};

use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_backends::sanitizer;
use kernq_jobs::plan::Task;
use kernq_jobs::results::{Extra, Findings, MAX_LOG_BYTES, Record, Timing};
use kernq_jobs::task::TaskState;

use super::super::Engine;
use super::super::flight::{Clock, Flight, Holding};
use super::super::grouping::Habit;
use super::super::outputs::Collected;
use super::{Group, Pipeline};
use crate::printed::cap;

/// Where tasks have ended together, how many of them are yet to be counted. They share their time.
type Sharers = Option<usize>;

impl<'a, D: DeviceContext> Pipeline<'a, D> {
    /// Waits for a run that has the device to itself, and gives the times on its slot's timers.
    pub(super) fn wait_for_run(&mut self, flight: &Flight<D>) -> Result<Vec<u64>> {
        self.engine.driver.end()?;
        self.open.staged_bytes = 0;
        self.engine.driver.wait(flight.slot)
    }

    /// Ends a run that another one will replace.
    pub(super) fn finish_run(&mut self, flight: &mut Flight<D>) -> Result<()> {
        self.wait_for_run(flight)?;
        self.printed(flight)?;
        self.give_back_memory(flight);
        Ok(())
    }

    pub(super) fn printed(&mut self, flight: &Flight<D>) -> Result<String> {
        if !flight.prints {
            return Ok(String::new());
        }
        self.engine.driver.sync()?;
        Ok(self.host.printed.take()?)
    }

    pub(super) fn give_back_memory(&mut self, flight: &mut Flight<D>) {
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

    pub(super) fn end_group(&mut self, group: &mut Group<'a, D>) -> Result<()> {
        let (times, count) = (self.engine.driver.wait(group.slot)?, group.tasks.len());
        group.times.resize(group.times.len().max(times.len()), 0);
        group.times.iter_mut().zip(times).for_each(|(sum, ns)| *sum += ns);
        let shared =
            group.times.first_mut().filter(|_| group.grouping.shares_a_timer()).map(std::mem::take);
        let began = group.tasks.first().map(|(_, flight)| flight.started);
        for (done, (task, mut flight)) in group.tasks.drain(..).enumerate() {
            let kernel_ns = match (flight.clock, shared) {
                (_, Some(ns)) => ns / count as u64,
                (Clock::Timer(timer), _) => group.times.get(timer).copied().unwrap_or(0),
                _ => 0,
            };
            flight.started = began.unwrap_or(flight.started);
            self.end_task(
                task,
                flight,
                Timing { kernel_ns, ..Timing::default() },
                (count > 1).then_some(count - done),
                Duration::from_nanos(shared.unwrap_or(kernel_ns)) < group.issuing,
            )?;
        }
        if self.inspects_in_flight() && self.inspection_is_due(0) {
            self.release_if_sound()?;
        }
        self.publish();
        Ok(())
    }

    fn end_task(
        &mut self,
        task: Task,
        mut flight: Flight<D>,
        mut timing: Timing,
        sharers: Sharers,
        is_doubtful: bool,
    ) -> Result<()> {
        let printed = self.printed(&flight)?;
        if self.engine.driver.limits().is_sanitized {
            flight.error = sanitizer::finding(&printed).or(flight.error.take());
        }
        flight.log += &printed;
        if flight.samples.runs() > 0 && flight.error.is_none() {
            (timing.kernel_ns, timing.kernel_range_ns) =
                (flight.samples.median(), Some(flight.samples.range()));
        }
        let collected = self.take_results(&task, &mut flight, timing.kernel_ns);
        self.give_back_memory(&mut flight);
        let collected = match collected {
            Err(Error::Task(error)) => Collected { error: Some(error), ..Collected::default() },
            Err(Error::DiskFull) => {
                self.on_disk_full(flight.index);
                return Ok(());
            }
            collected => collected?,
        };
        let (groups, launches) = (flight.groups, flight.launches);
        let mut record = self.record(flight, timing, sharers);
        let Timing { total_ns, build_ns, kernel_ns, .. } = record.timing;
        let (pace, kernels) =
            (Duration::from_nanos(total_ns - build_ns), Duration::from_nanos(kernel_ns));
        let habit = Habit { pace, kernels, groups, memory: task.memory(), doubtful: 0 };
        let last = self.job.habit.get().filter(|_| is_doubtful);
        self.job.habit.set(Some(last.map_or(habit, |last| habit.doubted(last, sharers.is_some()))));
        record.timing.width =
            Some(self.grouping().width as u16).filter(|width| *width > 1).unwrap_or(0);
        self.tally.tasks += 1;
        self.tally.launches += launches;
        self.tally.kernel_ns += kernel_ns;
        if self.alone {
            return self.judge(&task, record, collected);
        }
        self.unchecked.push(record, collected);
        Ok(())
    }

    fn take_results(
        &mut self,
        task: &Task,
        flight: &mut Flight<D>,
        kernel_ns: u64,
    ) -> Result<Collected> {
        if flight.error.is_some() {
            return Ok(Collected::default());
        }
        let collected = self.engine.collect(self.host, self.job, task, flight, true)?;
        let Flight { findings, buffers, slot, .. } = flight;
        findings.max_error =
            findings.max_error.into_iter().chain(collected.max_error).reduce(f64::max);
        if collected.error.is_none()
            && (!self.job.job.metrics.is_empty() || self.job.job.search.is_some())
        {
            let driver = &mut self.engine.driver;
            let read = |buffer: usize, offset, into: &mut [u8]| -> Result<()> {
                driver.download(buffers[buffer].block().at(offset), 0..into.len())?;
                driver.sync()?;
                into.copy_from_slice(&driver.staging(*slot)[..into.len()]);
                Ok(())
            };
            task.work_out_figures(D::BACKEND, kernel_ns as f64 / 1e9, read, findings)?;
        }
        Ok(collected)
    }

    /// Counts a task's time. Its outputs and its state are left to its release.
    pub(super) fn record(
        &mut self,
        flight: Flight<D>,
        mut timing: Timing,
        sharers: Sharers,
    ) -> Record {
        // Its kernels may have run while the task before it was being counted. Later tasks then get
        // that much less, so that the totals still add up to the time that has passed.
        let began = flight.started.max(self.last_end);
        let total = match sharers {
            None => began.elapsed().max(flight.build_time + Duration::from_nanos(timing.kernel_ns)),
            Some(left) => (Instant::now().saturating_duration_since(began) / left as u32)
                .max(flight.build_time),
        };
        self.last_end = began + total;
        timing.total_ns = total.as_nanos() as u64;
        timing.build_ns = flight.build_time.as_nanos() as u64;

        let Flight { index, started_us, mut log, error, findings, .. } = flight;
        cap(&mut log, MAX_LOG_BYTES);
        let extra = (findings != Findings::default())
            .then(|| Box::new(Extra { findings: Some(findings), ..Extra::default() }));
        Record {
            index,
            state: TaskState::Running,
            attempts: 1,
            started_us,
            timing,
            outputs: Vec::new(),
            error,
            log,
            extra,
        }
    }
}
