//! The programs that are loaded on the device, and those known not to build.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use kernq_backends::compiler::includes::Reads;
use kernq_backends::compiler::{Binary, Compiled, Fingerprint};
use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_jobs::digest::Digest;
use kernq_jobs::job::Job;
use kernq_jobs::plan::{Build, Grid};
use kernq_jobs::results::MAX_LOG_BYTES;
use kernq_jobs::task::{ErrorKind, JobId, TaskError};
use lru::LruCache;

use super::Host;
use crate::printed::cap;

const MOST_PROGRAMS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const BUILD_LOG_BYTES: usize = MAX_LOG_BYTES / 16;
const MESSAGE_BYTES: usize = 1024;

/// What became of a build.
pub struct Built<D: DeviceContext> {
    pub log: String,
    pub program: std::result::Result<Program<D>, TaskError>,
    /// The job that has last been shown the log's warnings.
    pub shown_to: Cell<Option<JobId>>,
}

pub struct Program<D: DeviceContext> {
    pub loaded: D::Program,
    pub binary: Binary,
    /// The shapes of launch that the driver has compiled each kernel for, if it does so.
    pub launched: RefCell<HashSet<(usize, Grid)>>,
}

pub struct Programs<D: DeviceContext> {
    kept: LruCache<Digest, Kept<D>>,
    /// The job whose tasks are running.
    job: Weak<Job>,
}

struct Kept<D: DeviceContext> {
    built: Rc<Built<D>>,

    fingerprint: Fingerprint,
    /// The node's files are looked at once for each job. These are the jobs that have had that.
    checked_for: Vec<Weak<Job>>,
}

impl<D: DeviceContext> Default for Programs<D> {
    fn default() -> Self {
        Self { kept: LruCache::new(MOST_PROGRAMS), job: Weak::new() }
    }
}

impl<D: DeviceContext> Programs<D> {
    /// Says which job the next programs are for.
    pub fn serve(&mut self, job: &Arc<Job>) {
        self.job = Arc::downgrade(job);
    }

    /// A program that is known to be current, without a look at any file.
    pub fn get(&mut self, key: Digest) -> Option<Rc<Built<D>>> {
        let kept = self.kept.get(&key)?;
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
        let kept = Kept { built: Rc::clone(&built), fingerprint, checked_for };
        self.kept.put(build.key, kept);
        Ok(built)
    }

    pub fn forget_failures(&mut self) {
        let failed = self.kept.iter().filter(|(_, kept)| kept.built.program.is_err());
        for key in Vec::from_iter(failed.map(|(key, _)| *key)) {
            self.kept.pop(&key);
        }
    }
}

fn load<D: DeviceContext>(
    driver: &mut D,
    host: &Host,
    build: &Build,
    fingerprint: &mut Fingerprint,
) -> Result<Built<D>> {
    let Compiled { log, binary } = cached_or_compiled(driver, host, build, fingerprint, true)?;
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
pub fn compile<D: DeviceContext>(driver: &mut D, host: &Host, build: &Build) -> Result<()> {
    let mut fingerprint = driver.fingerprint(build)?;
    if fingerprint.reads != Reads::Unknown {
        cached_or_compiled(driver, host, build, &mut fingerprint, true)?;
    }
    Ok(())
}

/// If a file changes while the compiler runs, what the build has read becomes unknown. A backend
/// may answer a failure by choosing another compiler.
fn cached_or_compiled<D: DeviceContext>(
    driver: &mut D,
    host: &Host,
    build: &Build,
    fingerprint: &mut Fingerprint,
    may_change_compiler: bool,
) -> Result<Compiled> {
    if let Some(compiled) = host.builds.entry(build.key, fingerprint).and_then(|it| it.read()) {
        return Ok(compiled);
    }
    let mut compiled = driver.compile(build)?;
    if compiled.binary.is_none() && may_change_compiler {
        let now = driver.fingerprint(build)?;
        if now.compiler != fingerprint.compiler {
            *fingerprint = now;
            return cached_or_compiled(driver, host, build, fingerprint, false);
        }
    }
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
