//! An output of all succeeded tasks as one array, with a row per task.

use std::collections::BTreeMap;

use bytes::Bytes;
use kernq_jobs::dtype::{DType, Layout};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};
use kernq_store::{Run, Store};

use super::{Error, Result, Sink};

/// The rows are fixed by a first pass over the tasks, because a `.npy` file starts with its shape
/// and a refusal must come before the first byte.
pub struct Stack {
    job: JobId,
    rows: TaskSet,
    /// Of one row of each output.
    layouts: BTreeMap<String, Layout>,
}

impl Stack {
    /// Looks at the output `only`, or else at all.
    pub async fn survey(store: &Store, job: JobId, only: Option<&str>) -> Result<Self> {
        let mut stack = Self { job, rows: TaskSet::new(), layouts: BTreeMap::new() };
        let mut tasks = super::succeeded(store, job).await?;
        while let Some(task) = tasks.next().await? {
            if let Some(run) = &task.run {
                stack.add(task.index, run, only)?;
            }
        }
        if stack.rows.is_empty() {
            return Err(Error::Missing(format!("no task of job {job} has succeeded")));
        }
        Ok(stack)
    }

    fn add(&mut self, index: TaskIndex, run: &Run, only: Option<&str>) -> Result<()> {
        if self.rows.is_empty() {
            let only = only.map(|name| super::named(self.job, run, name)).transpose()?;
            for output in only.map_or(&run.outputs[..], std::slice::from_ref) {
                self.layouts.insert(output.name.clone(), super::layout_of(output)?.clone());
            }
        }
        for (name, first) in &self.layouts {
            let (_, layout) = super::array_named(self.job, run, name)?;
            if layout != first {
                return Err(Error::Unfit(format!(
                    "`{name}` can't be stacked: it is {first} in task {} and {layout} in task \
                     {index}; take the tasks' outputs one by one",
                    self.rows.min().unwrap_or_default()
                )));
            }
        }
        self.rows.insert(index);
        Ok(())
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.layouts.keys()
    }

    pub fn layout(&self, name: &str) -> Result<Layout> {
        let row =
            self.layouts.get(name).ok_or_else(|| super::missing(self.job, name, self.names()))?;
        Ok(row.reshaped([&[self.rows.len()], &row.shape[..]].concat()))
    }

    /// Writes the bare bytes of one output.
    pub async fn pour(&self, store: &Store, name: &str, sink: &mut impl Sink) -> Result<()> {
        let mut tasks = super::succeeded(store, self.job).await?;
        let mut left = self.rows.len();
        while let Some(task) = tasks.next().await? {
            // Tasks that have succeeded since the survey have no row.
            let Some(run) = task.run.filter(|_| self.rows.contains(task.index)) else { continue };
            let output = super::named(self.job, &run, name)?;
            super::pour(store, tasks.output(&run, output).await?, sink).await?;
            left -= 1;
        }
        if left == 0 { Ok(()) } else { Err(kernq_store::Error::NoSuchJob(self.job).into()) }
    }

    /// Of the array that gives each row's task.
    pub fn numbers_layout(&self) -> Layout {
        Layout::new(DType::I64, vec![self.rows.len()])
    }

    pub async fn pour_numbers(&self, sink: &mut impl Sink) -> Result<()> {
        let mut bytes = self.rows.iter().flat_map(|index| i64::from(index).to_le_bytes());
        loop {
            let piece: Bytes = bytes.by_ref().take(1 << 16).collect();
            if piece.is_empty() {
                return Ok(());
            }
            sink.put(piece).await?;
        }
    }
}
