//! An executor process as its lane sees it: started clean and confined, and never waited for
//! without a watch.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use kernq_backends::drivers::locator::Locator;
use kernq_executor::progress::{Monitor, Phase, Progress};
use kernq_executor::protocol::{self, Reply, Request, Setup};
use kernq_jobs::device::Backend;
use kernq_jobs::task::{JobId, TaskError, TaskIndex};
use kernq_os::folders::Scratch;
use kernq_os::log::Log;
use kernq_os::sandbox::{Grants, Role};
use kernq_os::{Process, frames, process};

use super::capacity::Allotment;
use super::clock::TICK;
use super::services::Services;
use crate::cache::builds::Builds;
use crate::cache::drivers::Lease;
use crate::state::Gate;
use crate::state::job::LoadedJob;

/// For opening a device, and for a self-test. A GPU that the driver must wake takes seconds.
const ANSWER_TIME: Duration = Duration::from_secs(60);

const LARGE_INPUT_BYTES: u64 = 64 << 20;

/// No more than this is read of what a dead executor printed.
const LOG_BYTES: u64 = 64 << 20;

/// Why an executor is of no more use.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("the executor could not be started: {0}")]
    NotStarted(#[from] io::Error),
    #[error("the executor died ({})", .0.map_or("it is stuck in the driver".into(), kernq_os::describe))]
    Died(Option<ExitStatus>),
    /// In the executor's own words.
    #[error("{0}")]
    Broken(String),
    #[error("the executor's answer makes no sense ({0}), so its memory was probably overwritten")]
    Garbled(String),
    #[error("the device did not answer in time")]
    Timeout,
    #[error("{0}")]
    Overreach(TaskError),
    #[error("the work was called off")]
    Aborted,
}

pub struct Executor {
    // First, so that it is dead before its folder goes.
    pub process: Process,
    pub stop: Arc<Stop>,
    pub owner: String,
    pub locator: Arc<Locator>,
    pub builds: Builds,
    pub allotment: Allotment,
    /// It may be keeping much of the device's memory for inputs.
    pub has_large_inputs: bool,
    /// Whether a task has run in it, and so may have left it corrupted.
    pub used: bool,
    channel: BufReader<kernq_os::Channel>,
    next_look: Instant,
    /// Each with the number of its trials that the executor knows.
    defined: Vec<(JobId, Weak<LoadedJob>, usize)>,
    scratch: Scratch,
    _lease: Option<Lease>,
}

/// The executor's progress page, and whether its stop flag is up.
pub struct Stop {
    monitor: Monitor,
    raised: AtomicBool,
}

/// What an executor is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Tasks(&'a LoadedJob),
    /// For tasks that crashed. Its drivers start with empty caches of their own.
    Retrial(&'a LoadedJob),
    CompileAhead(&'a LoadedJob),
    /// It shares no folder with any user, so nothing that a job did can sway it.
    SelfTest,
}

/// Called every [`TICK`] while the lane waits for an executor.
pub type Look<'a> = dyn FnMut(&Process, &Stop) -> Result<(), Fault> + 'a;

impl Executor {
    pub fn start(
        services: &Services,
        locator: &Arc<Locator>,
        purpose: Purpose,
        allotment: Allotment,
    ) -> Result<Self, Fault> {
        let scratch = services.cache.folders.scratch()?;
        let (owner, blobs, builds) = match purpose {
            Purpose::Tasks(job) | Purpose::Retrial(job) | Purpose::CompileAhead(job) => (
                job.owner.clone(),
                services.cache.inputs.folder(&job.owner),
                services.cache.builds.of(&job.owner)?,
            ),
            Purpose::SelfTest => {
                (String::new(), scratch.path().into(), Builds::at(scratch.path().join("builds"))?)
            }
        };
        std::fs::create_dir_all(&blobs)?;
        let lease =
            if matches!(purpose, Purpose::Retrial(_)) { None } else { builds.lease_drivers() };
        let own = lease.is_none().then(|| Builds::at(scratch.path().join("builds"))).transpose()?;
        let stop = Stop { monitor: Monitor::create(scratch.path())?, raised: false.into() };
        let setup = Setup {
            locator: services
                .oclgrind
                .as_ref()
                .filter(|_| allotment.is_sanitized && locator.backend() == Backend::Opencl)
                .unwrap_or(locator)
                .clone(),
            is_sanitized: allotment.is_sanitized,
            toolkit: services.toolkit.clone(),
            scratch: scratch.path().into(),
            builds: builds.programs(),
            blobs,
            memory: allotment.memory,
        };
        let (process, channel) =
            spawn(services, &setup, own.as_ref().unwrap_or(&builds), purpose, allotment)?;
        process.id().inspect(|&pid| kernq_os::resources::offer_to_oom_killer(pid, 500));
        let mut executor = Self {
            process,
            stop: Arc::new(stop),
            owner,
            locator: locator.clone(),
            builds,
            allotment,
            has_large_inputs: false,
            used: false,
            channel: BufReader::new(channel),
            next_look: Instant::now(),
            defined: Vec::new(),
            scratch,
            _lease: lease,
        };
        executor.ask(services, Request::Start(Box::new(setup)))?;
        Ok(executor)
    }

    pub fn self_test(&mut self, services: &Services) -> Result<(), Fault> {
        self.ask(services, Request::SelfTest)
    }

    /// The requests that make the executor know this job, and forget those that have ended.
    pub fn introduce(&mut self, job: &Arc<LoadedJob>) -> Vec<Request> {
        let mut requests = self.farewells();
        if !self.defined.iter().any(|(_, known, _)| std::ptr::eq(known.as_ptr(), &**job)) {
            let inputs = job.job.buffers.iter().flat_map(|buffer| buffer.contents.inputs());
            self.has_large_inputs |=
                inputs.map(|input| input.layout.bytes()).sum::<u64>() > LARGE_INPUT_BYTES;
            self.defined.retain(|(id, ..)| *id != job.id);
            self.defined.push((job.id, Arc::downgrade(job), 0));
            requests.push(Request::Define { id: job.id, job: job.job.clone() });
        }
        let known = self.defined.iter_mut().find(|(id, ..)| *id == job.id).map(|(.., known)| known);
        let trials = job.job.trials().zip(known).map(|(trials, known)| trials.news(known));
        requests.extend(
            trials
                .filter(|it| !it.is_empty())
                .map(|trials| Request::Trials { job: job.id, trials }),
        );
        requests
    }

    /// Lets an idle executor free the device memory that ended jobs were using.
    pub fn tidy(&mut self) -> Result<(), Fault> {
        let requests = self.farewells();
        self.send(&requests, &mut |_, _| Err(Fault::Timeout))
    }

    fn farewells(&mut self) -> Vec<Request> {
        let ended = self.defined.extract_if(.., |(_, job, _)| job.strong_count() == 0);
        ended.map(|(job, ..)| Request::Forget { job }).collect()
    }

    /// In one write, so that the executor wakes once.
    pub fn send(&mut self, requests: &[Request], look: &mut Look) -> Result<(), Fault> {
        let mut frames = Vec::new();
        requests.iter().try_for_each(|request| frames::send(&mut frames, request))?;
        self.next_look = Instant::now() + TICK;
        self.watched(look, |channel| channel.write_all(&frames))
    }

    pub fn receive(&mut self, look: &mut Look) -> Result<Reply, Fault> {
        match self.watched(look, |channel| Reply::receive(channel))? {
            Reply::Broken(message) => Err(Fault::Broken(super::validate::shorten(message))),
            reply => Ok(reply),
        }
    }

    pub fn receive_ready(&mut self, look: &mut Look) -> Result<(), Fault> {
        match self.receive(look)? {
            Reply::Ready => Ok(()),
            _ => Err(Fault::Garbled("results that nobody asked for".into())),
        }
    }

    pub fn output_path(&self, job: JobId, task: TaskIndex, position: usize) -> PathBuf {
        protocol::output_path(self.scratch.path(), job, task, position)
    }

    /// What the task that it died in had printed.
    pub fn last_words(&self) -> String {
        let mut log = Log::default();
        let _ = read_log(&protocol::log_path(self.scratch.path()), &mut log);
        log.finish()
    }

    fn ask(&mut self, services: &Services, request: Request) -> Result<(), Fault> {
        let began = Instant::now();
        let mut look = |_: &Process, _: &Stop| match () {
            () if began.elapsed() > ANSWER_TIME => Err(Fault::Timeout),
            () if services.state.lock().is_closed() => Err(Fault::Aborted),
            () => Ok(()),
        };
        self.send(&[request], &mut look)?;
        self.receive_ready(&mut look)
    }

    fn watched<T>(
        &mut self,
        look: &mut Look,
        exchange: impl FnOnce(&mut Watched) -> io::Result<T>,
    ) -> Result<T, Fault> {
        let outcome = exchange(&mut Watched { executor: self, look });
        outcome.map_err(|error| match error.downcast::<Fault>() {
            Ok(fault) => fault,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                Fault::Garbled(error.to_string())
            }
            Err(_) => Fault::Died(self.process.kill()),
        })
    }
}

const SANITIZER_OPTIONS: [&str; 3] =
    ["--report-api-errors=no", "--show-backtrace=device", "--padding=256"];

/// PoCL keeps the private arrays of a whole group on one thread's stack. In the largest group that
/// an executor picks, this gives each work-item the 512 KiB that a CUDA thread may have.
const STACK_BYTES: u64 = 136 << 20;

fn spawn(
    services: &Services,
    setup: &Setup,
    caches: &Builds,
    purpose: Purpose,
    allotment: Allotment,
) -> io::Result<(Process, kernq_os::Channel)> {
    let log = kernq_os::create_log(&protocol::log_path(&setup.scratch))?;
    let sanitizer = services
        .toolkit
        .compute_sanitizer
        .as_ref()
        .filter(|_| setup.is_sanitized && setup.locator.backend() == Backend::Cuda);
    let mut command = match sanitizer {
        Some(tool) => {
            process::child_under(tool, &SANITIZER_OPTIONS, protocol::SUBCOMMAND, &setup.scratch)?
        }
        None => process::child(protocol::SUBCOMMAND, &setup.scratch),
    };
    command
        .envs(setup.locator.environment(&setup.scratch)?)
        .envs(caches.variables())
        .envs(allotment.variables());
    // The sanitizer tracks its processes through named pipes, which the agent must never meet.
    let sanitizer_pipes = sanitizer.map(|_| setup.scratch.join("pipes"));
    if let Some(folder) = &sanitizer_pipes {
        std::fs::create_dir(folder)?;
        command
            .env("TMPDIR", folder)
            .env("NV_COMPUTE_SANITIZER_LOCAL_CONNECTION_OVERRIDE", "named-pipes");
    }
    command.current_dir(&setup.scratch).stdout(log.try_clone()?).stderr(log);
    kernq_os::die_with_this_thread(&mut command);
    kernq_os::set_stack_size(&mut command, STACK_BYTES);
    if matches!(purpose, Purpose::CompileAhead(_)) {
        kernq_os::run_in_background(&mut command);
    }
    let mut read = setup.locator.libraries();
    read.extend(services.toolkit.folders().into_iter().chain([setup.blobs.clone()]));
    read.extend(sanitizer.and(std::env::current_exe().ok()));
    let write = caches.folders().chain([setup.builds.clone(), setup.scratch.clone()]).collect();
    services.sandbox.confine(
        &mut command,
        &Grants { role: Role::Executor, read, write, sanitizer_pipes, ..Grants::default() },
    )?;
    Process::spawn(command, TICK)
}

fn read_log(path: &Path, log: &mut Log) -> io::Result<()> {
    let mut file = kernq_os::open_plain_file(path)?.take(LOG_BYTES);
    let mut buffer = vec![0; 64 << 10];
    while let bytes @ 1.. = file.read(&mut buffer)? {
        log.push(&buffer[..bytes]);
    }
    Ok(())
}

/// The channel, with a look at the executor every tick however fast or slowly bytes pass.
struct Watched<'a, 'b> {
    executor: &'a mut Executor,
    look: &'a mut Look<'b>,
}

impl Watched<'_, '_> {
    fn persist(
        &mut self,
        mut step: impl FnMut(&mut BufReader<kernq_os::Channel>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let executor = &mut *self.executor;
        loop {
            if Instant::now() >= executor.next_look {
                executor.next_look = Instant::now() + TICK;
                (self.look)(&executor.process, &executor.stop).map_err(io::Error::other)?;
            }
            match step(&mut executor.channel) {
                // A compiler that it started may hold the channel open after its death.
                Err(error)
                    if error.kind() == ErrorKind::WouldBlock && executor.process.is_alive() => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Watched<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.persist(|channel| channel.read(buffer))
    }
}

impl Write for Watched<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.persist(|channel| channel.get_mut().write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stop {
    /// A page that the executor has destroyed reads as idle.
    pub fn progress(&self) -> Progress {
        self.monitor.read().unwrap_or(Progress {
            phase: Phase::Idle,
            in_flight: 0..=0,
            step: None,
            is_grouped: false,
        })
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::Relaxed)
    }

    pub fn lower(&self) {
        if self.raised.swap(false, Ordering::Relaxed) {
            let _ = self.monitor.set_stop(false);
        }
    }
}

impl Gate for Stop {
    fn close(&self) -> Option<TaskIndex> {
        self.raised.store(true, Ordering::Relaxed);
        self.monitor.set_stop(true).ok()?;
        let progress = self.progress();
        (progress.phase != Phase::Idle).then_some(*progress.in_flight.end())
    }
}
