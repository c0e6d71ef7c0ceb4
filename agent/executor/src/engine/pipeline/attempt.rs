//! Issues one run of a task: its buffers, then its steps.

use std::borrow::Cow;
use std::ops::Range;

use kernq_backends::compiler::signature::Kind;
use kernq_backends::context::{Argument, DeviceContext, STAGING_BYTES};
use kernq_backends::error::{Error, Result};
use kernq_jobs::plan::{Arg, Grid, Launch, Plan, Pointer, Runner, Span, Task};
use kernq_jobs::spec::Cache;
use kernq_jobs::task::ErrorKind;

use super::super::Engine;
use super::super::flight::Clock;
use super::Pipeline;
use crate::engine::flight::Flight;
use crate::engine::launch;
use crate::engine::programs::Program;
use crate::progress::{Phase, REFERENCE_STEPS};

/// Issuing blocks once a driver's queue is full, so a task with more steps than this settles.
const UNBLOCKED_STEPS: u64 = 64;

/// Launches bound a driver's queue. A loop that has none waits after this many steps.
const QUEUED_STEPS: u64 = 1024;

/// A launch of a new shape is watched for a compile until a program has had this many shapes.
const MOST_SHAPES: usize = 256;

/// PoCL compiles one form of a kernel for grids below this side, and one for the rest.
const SMALL_GRID: u64 = 65_535;

pub struct Attempt<'r, 'a, D: DeviceContext> {
    pub(super) pipeline: &'r mut Pipeline<'a, D>,
    pub(super) flight: &'r mut Flight<D>,
    pub(super) plan: &'r Plan,
    pub(super) task: &'r Task<'r>,
    pub(super) program: &'r Program<D>,
    /// No input is made resident.
    pub(super) frugal: bool,

    steps: u64,
    steps_since_launch: u64,
    last_step: Option<usize>,
    has_launched: bool,
}

impl<'r, 'a, D: DeviceContext> Attempt<'r, 'a, D> {
    pub fn new(
        pipeline: &'r mut Pipeline<'a, D>,
        flight: &'r mut Flight<D>,
        plan: &'r Plan,
        task: &'r Task<'r>,
        program: &'r Program<D>,
        frugal: bool,
    ) -> Self {
        Self {
            pipeline,
            flight,
            plan,
            task,
            program,
            frugal,

            steps: 0,
            steps_since_launch: 0,
            last_step: None,
            has_launched: false,
        }
    }

    pub fn run(mut self) -> Result<()> {
        let task = self.task;
        self.pipeline.host.page.set_step(None);
        self.set_up_buffers()?;
        task.walk(D::BACKEND, &mut self)
    }

    /// Where there is no room for the ballast, the task is measured without.
    fn empty_cache(&mut self) -> Result<()> {
        let is_cold =
            self.pipeline.job.job.measure.is_some_and(|measure| measure.cache == Cache::Cold);
        let Engine { driver, ballast, .. } = &mut *self.pipeline.engine;
        let bytes = driver.limits().cache_bytes;
        if is_cold && bytes > 0 && matches!(self.flight.clock, Clock::ByStep) {
            *ballast = ballast.take().or_else(|| driver.allocate(bytes).ok());
            // The driver may reorder moves that have nothing to do with each other.
            driver.end()?;
            ballast.iter().try_for_each(|memory| driver.fill((memory, 0), &[0], bytes))?;
        }
        Ok(())
    }

    pub(super) fn driver(&mut self) -> &mut D {
        &mut self.pipeline.engine.driver
    }

    /// Waits for all that has been issued.
    pub(super) fn sync(&mut self) -> Result<()> {
        self.pipeline.drain()?;
        self.pipeline.open.staged_bytes = 0;
        self.driver().sync()
    }

    /// A part of the slot's staging memory that no transfer is using.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<Range<usize>> {
        if self.pipeline.open.staged_bytes + bytes > STAGING_BYTES {
            self.sync()?;
        }
        self.pipeline.open.staged_bytes += bytes;
        Ok(self.pipeline.open.staged_bytes - bytes..self.pipeline.open.staged_bytes)
    }

    fn count_step(&mut self) -> Result<()> {
        self.steps += 1;
        self.steps_since_launch += 1;
        if self.steps_since_launch.is_multiple_of(QUEUED_STEPS) {
            self.sync()?;
        }
        if self.steps == UNBLOCKED_STEPS && self.pipeline.open.mode.width == 1 {
            self.pipeline.drain()
        } else {
            Ok(())
        }
    }

    fn launch_checked(&mut self, launch: &Launch) -> Result<()> {
        let (program, task, job) = (self.program, self.task, &*self.pipeline.job.job);
        let (position, kernel) = launch::find_kernel(&program.binary, launch.kernel)?;
        launch::check_arguments(D::BACKEND, kernel, launch, job, task)?;
        let grid = launch::grid(D::BACKEND, self.driver().limits(), kernel, launch)?;
        let args = || launch::with_params(D::BACKEND, kernel, launch);
        for (arg, param) in args() {
            match arg {
                Arg::Buffer { buffer, .. } if launch::may_write(param) => self.make_own(*buffer)?,
                Arg::TensorMap { buffer, .. } => self.make_own(*buffer)?,
                _ => {}
            }
        }
        let values = self.with_addresses(launch)?;
        if !std::mem::replace(&mut self.has_launched, true) {
            self.empty_cache()?;
        }
        self.announce(launch)?;
        let compiles =
            self.driver().limits().compiles_at_launch && self.is_new_shape(position, grid);
        if compiles {
            self.sync()?;
        }
        let buffers = &self.flight.buffers;
        let arguments = args().map(|(arg, param)| match *arg {
            Arg::Buffer { buffer, offset, .. } => Argument::Buffer {
                array: buffers[buffer].block().at(0),
                offset,
                layout: &task.buffers()[buffer].layout,
                image: launch::image(D::BACKEND, &job.buffers[buffer], param),
                written: launch::may_write(param),
            },
            Arg::Value { ref bytes, .. } => Argument::Value(&values[bytes.clone()]),
            Arg::Local(bytes) => Argument::Local(bytes),
            Arg::Null => Argument::Null,
            Arg::Sampler(sampler) => Argument::Sampler(sampler),
            Arg::TensorMap { buffer, ref sides, swizzle } => Argument::TensorMap {
                array: buffers[buffer].block().at(0),
                layout: &task.buffers()[buffer].layout,
                sides,
                swizzle,
                by_pointer: param.is_some_and(|param| matches!(param.kind, Kind::Pointer(_))),
            },
        });
        let timer = self.flight.timer_for(launch);
        let driver = &mut self.pipeline.engine.driver;
        driver.launch(&program.loaded, position, grid, timer, arguments)?;
        self.flight.count_launch(grid);
        self.steps_since_launch = 0;
        if compiles {
            let host = self.pipeline.host;
            self.flight.while_building(host, || {
                host.page.set_phase(Phase::Launching);
                driver.wait_for_start()
            })?;
        }
        Ok(())
    }

    /// The launch's values, with the addresses of the buffers that its structs point to.
    fn with_addresses<'l>(&mut self, launch: &Launch<'l>) -> Result<Cow<'l, [u8]>> {
        let mut values = Cow::Borrowed(launch.values);
        for &Pointer { at, buffer, offset } in launch.pointers {
            self.make_own(buffer)?;
            let address = D::address(self.flight.buffers[buffer].block().at(offset));
            let address = address.ok_or_else(|| {
                Error::task(ErrorKind::Argument, "a struct cannot hold a buffer here")
            })?;
            values.to_mut()[at..][..size_of::<u64>()].copy_from_slice(&address.to_le_bytes());
        }
        Ok(values)
    }

    /// A task that runs alone lets each step end before the next, so that a crash can name its step.
    fn announce(&mut self, launch: &Launch) -> Result<()> {
        if self.pipeline.alone && self.last_step.replace(launch.number) != Some(launch.number) {
            self.sync()?;
            // The reference's steps have numbers of their own.
            let is_own = !matches!(self.flight.clock, Clock::None);
            self.pipeline.host.page.set_step(Some(if is_own {
                launch.number
            } else {
                REFERENCE_STEPS + launch.number
            }));
        }
        Ok(())
    }

    fn is_new_shape(&self, kernel: usize, mut grid: Grid) -> bool {
        if grid.local.is_some() {
            grid.global = [grid.global.iter().any(|side| *side >= SMALL_GRID).into(); 3];
        }
        let mut launched = self.program.launched.borrow_mut();
        launched.len() < MOST_SHAPES && launched.insert((kernel, grid))
    }
}

impl<D: DeviceContext> Runner for Attempt<'_, '_, D> {
    type Error = Error;

    fn launch(&mut self, launch: &Launch) -> Result<()> {
        self.count_step()?;
        self.launch_checked(launch).map_err(|error| match error {
            Error::Task(error) => {
                let message =
                    format!("{}, kernel `{}`: {}", launch.step, launch.kernel, error.message);
                Error::task(error.kind, message)
            }
            _ => error,
        })
    }

    fn set(&mut self, buffer: usize, bytes: Range<u64>, element: &[u8]) -> Result<()> {
        self.count_step()?;
        self.make_own(buffer)?;
        let to = self.flight.buffers[buffer].block().at(bytes.start);
        self.pipeline.engine.driver.fill(to, element, bytes.end - bytes.start)
    }

    fn copy(&mut self, from: usize, to: usize, span: Span) -> Result<()> {
        self.count_step()?;
        self.make_own(to)?;
        let [from, to] = [from, to].map(|buffer| self.flight.buffers[buffer].block());
        self.pipeline.engine.driver.copy(
            from.at(span.from_offset),
            to.at(span.to_offset),
            span.bytes,
        )
    }

    fn read(&mut self, buffer: usize, offset: u64, into: &mut [u8]) -> Result<()> {
        let (range, slot) = (self.reserve(into.len())?, self.flight.slot);
        let from = self.flight.buffers[buffer].block().at(offset);
        self.pipeline.engine.driver.download(from, range.clone())?;
        self.sync()?;
        into.copy_from_slice(&self.driver().staging(slot)[range]);
        Ok(())
    }
}
