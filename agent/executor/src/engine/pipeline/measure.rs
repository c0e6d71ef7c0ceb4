//! Times a task over many runs, each from its first buffers, and checks every one of them.
//!
//! A device's speed drifts, so a task that comes close to the fastest before it then runs in turns with
//! that one, and is ranked by the ratio.

use std::time::{Duration, Instant};

use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_jobs::plan::{Plan, Task};
use kernq_jobs::spec::Measure;

use super::super::flight::{Clock, Flight};
use super::super::programs::Program;
use super::super::samples::Samples;
use super::Pipeline;
use super::attempt::Attempt;

/// A task within this part of the leader's time is timed again, for so many turns.
const CLOSE: f64 = 0.1;
const TURNS: usize = 9;

/// Tasks whose runs take longer than this are not, since drift evens out within each.
const LONGEST_RETIMED: Duration = Duration::from_millis(100);

/// A task, with all that a run of it takes.
struct Entrant<'e, D: DeviceContext> {
    plan: &'e Plan,
    task: &'e Task<'e>,
    program: &'e Program<D>,
    frugal: bool,
}

impl<D: DeviceContext> Pipeline<'_, D> {
    /// The flight keeps the buffers of its last run, which is the first that was wrong, if any was.
    pub(super) fn measure(
        &mut self,
        measure: Measure,
        plan: &Plan,
        task: &Task,
        flight: &mut Flight<D>,
        program: &Program<D>,
        frugal: bool,
    ) -> Result<()> {
        let entrant = Entrant { plan, task, program, frugal };
        let is_checked = task.buffers().iter().any(|buffer| buffer.expect.is_some());
        let (warmup, mut began) =
            (measure.warmup.unwrap_or(measure.runs.is_none().into()), Instant::now());
        for run in 0.. {
            let times = self.run_once(&entrant, flight)?;
            let is_right = !is_checked || self.check_run(task, flight)?;
            if run >= warmup || !is_right {
                flight.samples.push(times);
            } else {
                began = Instant::now();
            }
            let is_done = match measure.runs {
                Some(runs) => flight.samples.runs() >= runs as usize,
                None => flight.samples.are_enough(began.elapsed()),
            };
            // What a sanitizer has to say is in any one run.
            if is_done || !is_right || self.engine.driver.limits().is_sanitized {
                flight.findings.measured = (flight.samples.runs() > 0)
                    .then(|| flight.samples.summary(plan.launches().len()));
                let each = began.elapsed() / flight.samples.runs().max(1) as u32;
                let has_time =
                    each < LONGEST_RETIMED.min(self.job.job.timeout() / (8 * TURNS as u32));
                return if is_done && is_right && has_time && !flight.prints {
                    self.challenge(&entrant, flight)
                } else {
                    Ok(())
                };
            }
            self.finish_run(flight)?;
            // A second run could undo what the first did to an input.
            if run == 0 {
                self.inspect()?;
            }
        }
        Ok(())
    }

    fn run_once(&mut self, entrant: &Entrant<D>, flight: &mut Flight<D>) -> Result<Vec<u64>> {
        flight.clock = Clock::ByStep;
        Attempt::new(self, flight, entrant.plan, entrant.task, entrant.program, entrant.frugal)
            .run()?;
        self.wait_for_run(flight)
    }

    fn check_run(&mut self, task: &Task, flight: &mut Flight<D>) -> Result<bool> {
        let (engine, host) = (&mut *self.engine, self.host);
        if flight.buffers.iter().any(|holding| engine.lacks_summer_for(holding.block())) {
            flight.while_building(host, || engine.load_summer(host))?;
        }
        let checked = engine.collect(host, self.job, task, flight, false)?;
        let largest = &mut flight.findings.max_error;
        *largest = largest.iter().copied().chain(checked.max_error).reduce(f64::max);
        Ok(checked.error.is_none())
    }

    /// Makes the task its problem's leader if it is the fastest so far.
    fn challenge(&mut self, entrant: &Entrant<D>, flight: &mut Flight<D>) -> Result<()> {
        let (problem, mut own_ns) = (entrant.plan.problem(flight.index), flight.samples.median());
        let leader = self
            .job
            .leaders
            .borrow()
            .get(&problem)
            .copied()
            .filter(|(task, _)| *task != flight.index);
        if let Some((leader, ns)) =
            leader.filter(|(_, ns)| own_ns.abs_diff(*ns) as f64 <= CLOSE * *ns as f64)
        {
            match self.take_turns(entrant, leader, flight) {
                Ok(Some([own, other])) => {
                    own_ns =
                        (ns as f64 * own.median() as f64 / other.median().max(1) as f64) as u64;
                    flight.findings.measured.iter_mut().for_each(|it| {
                        (it.retimed_ns, it.noise_ns) =
                            (Some(own_ns), own.noise().max(other.noise()));
                    });
                }
                // The task has its time without that.
                Ok(None) | Err(Error::Task(_)) => {}
                Err(error) => return Err(error),
            }
        }
        if own_ns > 0 && leader.is_none_or(|(_, ns)| own_ns < ns) {
            self.job.leaders.borrow_mut().insert(problem, (flight.index, own_ns));
        }
        Ok(())
    }

    /// `None` if the leader has other files, which may be gone from the node by now.
    fn take_turns(
        &mut self,
        entrant: &Entrant<D>,
        leader: u32,
        flight: &mut Flight<D>,
    ) -> Result<Option<[Samples; 2]>> {
        let Entrant { plan, frugal, .. } = *entrant;
        let Some(task) =
            plan.task(leader)?.filter(|it| it.blobs().eq(entrant.task.blobs()) && !frugal)
        else {
            return Ok(None);
        };
        let built = self.build(plan, leader, flight)?;
        let Ok(program) = built.program.as_ref() else { return Ok(None) };
        // A task of its own, so that the names of the flight's buffers stay as they are.
        let Some(own) = plan.task(flight.index)? else { return Ok(None) };
        let entrants =
            [Entrant { task: &own, ..*entrant }, Entrant { plan, task: &task, program, frugal }];
        let mut samples = <[Samples; 2]>::default();
        for turn in 0..2 * TURNS {
            // Each goes first in every other round.
            let (which, mut run) = (turn.div_ceil(2) % 2, Flight::new(flight.index, flight.slot));
            run.prints = entrants[which].program.binary.prints;
            let times = self.run_once(&entrants[which], &mut run);
            if !matches!(times, Err(Error::Broken(_))) {
                self.finish_run(&mut run)?;
            }
            samples[which].push(times?);
        }
        Ok(Some(samples))
    }
}
