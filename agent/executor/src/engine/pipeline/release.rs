//! Lets results go once an inspection has found nothing, and holds tasks to account otherwise.
//!
//! Damage doesn't tell which task did it. So all results since the last inspection are void, and
//! the lane runs the oldest of their tasks again by itself. Only such a run can fail a task.

use std::time::Instant;

use kernq_backends::context::DeviceContext;
use kernq_backends::error::Result;
use kernq_jobs::plan::Task;
use kernq_jobs::results::Record;
use kernq_jobs::task::TaskState;

use super::Pipeline;
use crate::engine::outputs::Collected;

impl<D: DeviceContext> Pipeline<'_, D> {
    /// Ends all tasks, and deals with their results.
    pub fn finish(&mut self) -> Result<()> {
        self.drain()?;
        self.release_if_sound()?;
        if self.damage.is_found() {
            self.job.history.on_damage();
            self.job.history.writes_to_inputs.update(|it| it || self.damage.touches_inputs());
            self.leftover.is_tainted |= self.damage.may_have_spread();
            let void = self.unchecked.take().into_iter().map(|(record, _)| record.index);
            self.leftover.void.extend(void);
        }
        Ok(())
    }

    /// See [`Engine::inspect`](super::Engine::inspect) for when it may be called.
    pub(super) fn inspect(&mut self) -> Result<()> {
        self.engine.inspect(self.open.slot, &mut self.damage)?;
        if self.damage.is_found() {
            self.job.answers.forget_runs();
        }
        Ok(())
    }

    pub(super) fn release_if_sound(&mut self) -> Result<()> {
        let began = Instant::now();
        self.inspect()?;
        if self.damage.is_found() {
            return Ok(());
        }
        let results = self.unchecked.take();
        if !results.is_empty() {
            self.job.history.on_passed(results.len(), began.elapsed());
        }
        results.into_iter().try_for_each(|(record, collected)| self.send(record, collected))
    }

    /// For a task that has run by itself, so that any damage is its own.
    pub(super) fn judge(
        &mut self,
        task: &Task,
        mut record: Record,
        mut collected: Collected,
    ) -> Result<()> {
        self.inspect()?;
        let damage = std::mem::take(&mut self.damage);
        if damage.is_found() {
            record.error = Some(damage.error(&self.job.job, task));
            collected = Collected::default();
            self.leftover.is_tainted |= damage.may_have_spread() || damage.touches_inputs();
        }
        self.send(record, collected)
    }

    pub(super) fn send(&self, mut record: Record, collected: Collected) -> Result<()> {
        let Collected { outputs, payload, files, error, .. } = collected;
        let mut digests = Vec::new();
        for (position, file, digest) in files {
            digests.push((position, digest));
            let path = self.host.output_path(self.job.id, record.index, position);
            file.persist(path).map_err(|failure| failure.error)?;
        }
        (record.outputs, record.error) = (outputs, record.error.or(error));
        record.state = match &record.error {
            None => TaskState::Succeeded,
            Some(error) if self.job.job.skip_on.contains(&error.kind) => TaskState::Skipped,
            Some(_) => TaskState::Failed,
        };
        self.host.outbox.push(record, &payload, digests);
        if self.alone {
            self.host.outbox.flush();
        }
        Ok(())
    }
}
