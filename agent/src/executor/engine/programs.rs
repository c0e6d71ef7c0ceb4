//! The programs that are loaded on the device, and those known not to build.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;
use kernq_jobs::plan::Build;
use kernq_jobs::results::MAX_LOG_BYTES;
use kernq_jobs::task::{ErrorKind, JobId, TaskError};

use super::Host;
use crate::executor::builds::Fingerprint;
use crate::executor::driver::{Binary, Compiled, Driver, Error, Grid, Result};
use crate::executor::includes::Reads;
use crate::executor::printed::cap;

const MOST_PROGRAMS: usize = 256;
const BUILD_LOG_BYTES: usize = MAX_LOG_BYTES / 16;
const MESSAGE_BYTES: usize = 1024;

/// What became of a build.
pub struct Built<D: Driver> {
    pub log: String,
    pub program: std::result::Result<Program<D>, TaskError>,
    /// The job that has last been shown the log's warnings.
    pub shown_to: Cell<Option<JobId>>,
}

pub struct Program<D: Driver> {
    pub loaded: D::Program,
    pub binary: Binary,
    /// The shapes of launch that the driver has compiled each kernel for, if it does so.
    pub launched: RefCell<HashSet<(usize, Grid)>>,
}

pub struct Programs<D: Driver> {
    kept: HashMap<Digest, Kept<D>>,
    tick: u64,
    /// The job whose tasks are running.
    job: Weak<Job>,
}

struct Kept<D: Driver> {
    built: Rc<Built<D>>,
    /// The tick of its last use.
    used: u64,
    fingerprint: Fingerprint,
    /// The node's files are looked at once for each job. These are the jobs that have had that.
    checked_for: Vec<Weak<Job>>,
}

impl<D: Driver> Default for Programs<D> {
    fn default() -> Self {
        Self { kept: HashMap::new(), tick: 0, job: Weak::new() }
    }
}

impl<D: Driver> Programs<D> {
    /// Says which job the next programs are for.
    pub fn serve(&mut self, job: &Arc<Job>) {
        self.job = Arc::downgrade(job);
    }

    /// A program that is known to be current, without a look at any file.
    pub fn get(&mut self, key: Digest) -> Option<Rc<Built<D>>> {
        self.tick += 1;
        let kept = self.kept.get_mut(&key)?;
        kept.used = self.tick;
        let is_current = kept.fingerprint.reads == Reads::Nothing
            || kept.checked_for.iter().any(|job| job.ptr_eq(&self.job));
        is_current.then(|| Rc::clone(&kept.built))
    }

    /// No task may be in flight, since this can unload another program.
    pub fn build(&mut self, driver: &mut D, host: &Host, build: &Build) -> Result<Rc<Built<D>>> {
        let mut fingerprint = driver.fingerprint(build)?;
        let kept = self.kept.get(&build.key);
        let mut checked_for = kept.map(|kept| kept.checked_for.clone()).unwrap_or_default();
        checked_for.retain(|job| job.strong_count() > 0);
        checked_for.push(self.job.clone());
        let built = match kept.filter(|kept| kept.fingerprint == fingerprint) {
            Some(kept) if fingerprint.reads != Reads::Unknown => Rc::clone(&kept.built),
            _ => Rc::new(load(driver, host, build, &mut fingerprint)?),
        };
        let kept = Kept { built: Rc::clone(&built), used: self.tick, fingerprint, checked_for };
        self.kept.insert(build.key, kept);
        if self.kept.len() > MOST_PROGRAMS {
            let oldest = self.kept.values().map(|kept| kept.used).min();
            self.kept.retain(|_, kept| Some(kept.used) != oldest);
        }
        Ok(built)
    }

    pub fn forget_failures(&mut self) {
        self.kept.retain(|_, kept| kept.built.program.is_ok());
    }
}

fn load<D: Driver>(
    driver: &mut D,
    host: &Host,
    build: &Build,
    fingerprint: &mut Fingerprint,
) -> Result<Built<D>> {
    let Compiled { log, binary } = cached_or_compiled(driver, host, build, fingerprint)?;
    let program = match binary {
        None => Err(TaskError::new(ErrorKind::Build, first_error(&log))),
        Some(mut binary) => match driver.load(build, &mut binary) {
            Ok(loaded) => Ok(Program { loaded, binary, launched: RefCell::default() }),
            Err(Error::Task(error)) if error.kind == ErrorKind::Build => Err(error),
            Err(error) => return Err(error),
        },
    };
    // Compilers also write to the standard streams, which is no task's output.
    host.printed.take()?;
    Ok(Built { log, program, shown_to: Cell::new(None) })
}

/// Puts a build in the cache on disk, if it can be kept there.
pub fn compile<D: Driver>(driver: &mut D, host: &Host, build: &Build) -> Result<()> {
    let mut fingerprint = driver.fingerprint(build)?;
    if fingerprint.reads != Reads::Unknown {
        cached_or_compiled(driver, host, build, &mut fingerprint)?;
    }
    Ok(())
}

/// If a file changes while the compiler runs, what the build has read becomes unknown.
fn cached_or_compiled<D: Driver>(
    driver: &mut D,
    host: &Host,
    build: &Build,
    fingerprint: &mut Fingerprint,
) -> Result<Compiled> {
    if let Some(compiled) = host.builds.entry(build.key, fingerprint).and_then(|it| it.read()) {
        return Ok(compiled);
    }
    let mut compiled = driver.compile(build)?;
    compiled.log = compiled.log.trim().lines().flat_map(|line| [line, "\n"]).collect();
    cap(&mut compiled.log, BUILD_LOG_BYTES);
    if matches!(fingerprint.reads, Reads::Files(_)) && driver.fingerprint(build)? != *fingerprint {
        fingerprint.reads = Reads::Unknown;
    }
    if let Some(entry) = host.builds.entry(build.key, fingerprint) {
        // Without its entry the build is only slower next time.
        let _ = entry.write(&compiled);
    }
    Ok(compiled)
}

fn first_error(log: &str) -> String {
    let is_error = |line: &&str| line.contains("error") && !line.contains("warning");
    let line = log.lines().find(is_error).or_else(|| log.lines().next());
    let mut message = format!("the program does not compile: {}", line.unwrap_or("no log").trim());
    cap(&mut message, MESSAGE_BYTES);
    if let Some(hint) = log.lines().next_back().and_then(|line| line.strip_prefix("hint: ")) {
        message = format!("{message}. {hint}");
    }
    message
}
