//! What the tests of the job format share: files in memory, and a runner that takes notes.

use std::collections::BTreeMap;
use std::io::Cursor;

use crate::array::{self, Options};
use crate::device::Backend;
use crate::digest::Digest;
use crate::dtype::{DType, Layout};
use crate::fault::Fault;
use crate::job::{Input, Job};
use crate::plan::{Arg, Launch, Runner, Span};
use crate::task::{JobId, TaskError, TaskIndex};
use crate::{Files, Overrides, Plan, Syntax, parse, resolve};

/// Keys that make any list of buffers and steps a whole job.
pub const PROGRAMS: &str = "opencl.code = ''\ncuda.code = ''\n";

/// Job `n` has finished `n` tasks, whose outputs are each `f32[4]`.
#[derive(Default)]
pub struct Folder(pub BTreeMap<String, Vec<u8>>);

impl Folder {
    pub fn with(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.0.insert(name.into(), contents.as_ref().into());
        self
    }

    pub fn with_zeros(self, name: &str, dtype: DType, shape: &[u64]) -> Self {
        let layout = Layout::new(dtype, shape.into());
        self.with(name, [array::npy_header(&layout), vec![0; layout.bytes() as usize]].concat())
    }

    pub fn resolve(&mut self, text: &str, overrides: &Overrides) -> Result<Job, Vec<Fault>> {
        resolve(&parse(text.as_bytes(), Syntax::Toml, overrides)?, self).map(|(job, _)| job)
    }

    pub fn job(&mut self, text: &str) -> Job {
        self.resolve(text, &Overrides::default()).unwrap()
    }

    pub fn plan(&mut self, text: &str) -> Plan {
        Plan::new(&self.job(text)).unwrap()
    }

    pub fn faults(&mut self, text: &str) -> Vec<String> {
        let faults = self.resolve(text, &Overrides::default()).expect_err(text);
        faults.iter().map(Fault::to_string).collect()
    }
}

fn floats(seed: &str, shape: &[u64]) -> Input {
    let layout = Layout::new(DType::F32, shape.into());
    Input { blob: Digest::of(seed.as_bytes()), offset: 0, layout }
}

impl Files for Folder {
    fn list(&mut self, _: &str) -> Result<Vec<String>, String> {
        Ok(self.0.keys().rev().cloned().collect())
    }

    fn has(&mut self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    fn read(&mut self, name: &str) -> Result<Vec<u8>, String> {
        Ok(self.0[name].clone())
    }

    fn array(&mut self, name: &str, options: &Options) -> Result<Input, String> {
        let opened = array::open(Cursor::new(&self.0[name]), name, options);
        let layout = opened.map_err(|error| error.to_string())?.layout;
        Ok(Input { blob: Digest::of(name.as_bytes()), offset: 0, layout })
    }

    fn blob(&mut self, name: &str) -> Result<Digest, String> {
        Ok(Digest::of(name.as_bytes()))
    }

    fn outputs(&mut self, job: JobId, _: &str) -> Result<Vec<(TaskIndex, Input)>, String> {
        Ok((0..job as u32).map(|task| (task, floats(&task.to_string(), &[4]))).collect())
    }

    fn plan(&mut self, job: JobId) -> Result<Plan, String> {
        Ok(Folder::plan(self, &format!("command = ['x']\nsweep.n = {{ end = {job} }}")))
    }

    fn gather(&mut self, job: JobId, output: &str) -> Result<Input, String> {
        Ok(floats(output, &[job, 4]))
    }
}

/// Writes down each call. The `n`th read gives an element whose first byte is `n`.
#[derive(Default)]
pub struct Notes {
    pub calls: Vec<String>,
    reads: u8,
}

/// The calls that one task makes, then its error if it has one.
pub fn calls(plan: &Plan, index: TaskIndex, backend: Backend) -> Vec<String> {
    let mut notes = Notes::default();
    let walked = plan.task(index).and_then(|task| task.unwrap().walk(backend, &mut notes));
    notes.calls.extend(walked.err().map(|error| error.to_string()));
    notes.calls
}

impl Runner for Notes {
    type Error = TaskError;

    fn launch(&mut self, launch: &Launch) -> Result<(), TaskError> {
        let args = launch.args.iter().map(|arg| match arg {
            Arg::Buffer { buffer, offset: 0, cast: false } => format!("#{buffer}"),
            Arg::Value { bytes, .. } => hex::encode(&launch.values[bytes.clone()]),
            other => format!("{other:?}"),
        });
        let (global, args) =
            (&launch.grid.global[..launch.grid.dimensions], args.collect::<Vec<_>>());
        let local =
            launch.grid.local.map(|local| format!("{:?}", &local[..launch.grid.dimensions]));
        let local = local.unwrap_or_default();
        self.calls.push(format!("{}{global:?}{local}({})", launch.kernel, args.join(", ")));
        Ok(())
    }

    fn set(
        &mut self,
        buffer: usize,
        _: std::ops::Range<u64>,
        element: &[u8],
    ) -> Result<(), TaskError> {
        self.calls.push(format!("set #{buffer} {}", hex::encode(element)));
        Ok(())
    }

    fn copy(&mut self, from: usize, to: usize, span: Span) -> Result<(), TaskError> {
        let Span { from_offset, to_offset, bytes } = span;
        self.calls.push(format!("copy {bytes} from #{from}+{from_offset} to #{to}+{to_offset}"));
        Ok(())
    }

    fn read(&mut self, buffer: usize, offset: u64, into: &mut [u8]) -> Result<(), TaskError> {
        self.reads += 1;
        into[0] = self.reads;
        self.calls.push(format!("read #{buffer}+{offset}"));
        Ok(())
    }
}

/// Runs a property on the same cases every time. `PROPTEST_CASES` sets how many.
pub fn for_all<S: proptest::strategy::Strategy>(cases: S, property: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    let config =
        Config { rng_seed: RngSeed::Fixed(7410), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&cases, |case| {
        property(case);
        Ok(())
    });
    outcome.unwrap();
}
