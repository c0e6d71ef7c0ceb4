//! Runs the job's reference for a task, unless it has run on the same inputs before.

use std::collections::HashMap;
use std::io::Write;
use std::rc::Rc;

use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_jobs::plan::{Plan, Source, Task};
use tempfile::NamedTempFile;

use super::super::answers::{Answer, ReferenceRun};
use super::super::flight::Flight;
use super::Pipeline;
use super::attempt::Attempt;

impl<D: DeviceContext> Pipeline<'_, D> {
    pub(super) fn reference(
        &mut self,
        plan: &Plan,
        task: &Task,
        flight: &mut Flight<D>,
        frugal: bool,
    ) -> Result<Option<ReferenceRun>> {
        let Some((plan, key)) = plan.reference().zip(task.reference_key(D::BACKEND)) else {
            return Ok(None);
        };
        if let Some(known) = self.job.answers.run(key) {
            return Ok(Some(known));
        }
        self.drain()?;
        let mut own = Flight::new(flight.index, flight.slot);
        let run = self.run_reference(plan, task, &mut own, frugal);
        if !matches!(run, Err(Error::Broken(_))) {
            self.finish_run(&mut own)?;
            if self.alone {
                self.inspect()?;
                self.damage.is_of_reference = self.damage.is_found();
            }
        }
        flight.build_time += own.build_time;
        flight.log += &own.log;
        let run = run.map_err(|error| match error {
            Error::Task(error) => {
                Error::task(error.kind, format!("in the reference, {}", error.message))
            }
            error => error,
        })?;
        if !self.damage.is_found() {
            self.job.answers.add_run(key, Rc::clone(&run));
        }
        Ok(Some(run))
    }

    fn run_reference(
        &mut self,
        plan: &Plan,
        judged: &Task,
        flight: &mut Flight<D>,
        frugal: bool,
    ) -> Result<ReferenceRun> {
        let (built, mut answers) = (self.build(plan, flight.index, flight)?, HashMap::new());
        let program = built
            .program
            .as_ref()
            .inspect_err(|_| flight.log.clone_from(&built.log))
            .map_err(Clone::clone)?;
        let Some(task) = plan.task(flight.index)? else { return Ok(answers.into()) };
        flight.prints = program.binary.prints;
        Attempt::new(self, flight, plan, &task, program, frugal).run()?;
        self.wait_for_run(flight)?;
        let printed = self.printed(flight)?;
        flight.log += &printed;
        for expected in judged.buffers().iter().filter_map(|buffer| buffer.expect) {
            let Source::Reference(name) = expected.source else { continue };
            let (holder, mut file) =
                (task.holder(name), NamedTempFile::new_in(&self.host.scratch)?);
            let (block, layout) = (flight.buffers[holder].block(), &task.buffers()[holder].layout);
            let mut only_zeros = true;
            self.engine.each_piece(flight.slot, block, layout, None, |piece| {
                only_zeros = only_zeros && piece.iter().all(|byte| *byte == 0);
                Ok(file.write_all(piece)?)
            })?;
            if only_zeros {
                flight.log += "warning: the reference left only zeros in a buffer, so a kernel that does nothing may pass\n";
            }
            answers.insert(
                name,
                Answer::in_own_file(layout.clone().into_owned(), file.into_temp_path()),
            );
        }
        Ok(answers.into())
    }
}
