//! The programs that are loaded on the device, and those known not to build.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use kernq_jobs::digest::Digest;
use kernq_jobs::plan::Build;
use kernq_jobs::results::MAX_LOG_BYTES;
use kernq_jobs::task::{ErrorKind, JobId, TaskError};

use super::Host;
use crate::executor::driver::{Binary, Compiled, Driver, Error, Grid, Result};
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
    /// With the tick of their last use.
    built: HashMap<Digest, (Rc<Built<D>>, u64)>,
    tick: u64,
}

impl<D: Driver> Default for Programs<D> {
    fn default() -> Self {
        Self { built: HashMap::new(), tick: 0 }
    }
}

impl<D: Driver> Programs<D> {
    pub fn get(&mut self, key: Digest) -> Option<Rc<Built<D>>> {
        self.tick += 1;
        let (built, used) = self.built.get_mut(&key)?;
        *used = self.tick;
        Some(Rc::clone(built))
    }

    /// No task may be in flight, since this can unload another program.
    pub fn build(&mut self, driver: &mut D, host: &Host, build: &Build) -> Result<Rc<Built<D>>> {
        let Compiled { log, binary } = compile(driver, host, build)?;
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
        if self.built.len() >= MOST_PROGRAMS {
            let oldest = self.built.values().map(|(_, used)| *used).min();
            self.built.retain(|_, (_, used)| Some(*used) != oldest);
        }
        let built = Rc::new(Built { log, program, shown_to: Cell::new(None) });
        self.built.insert(build.key, (Rc::clone(&built), self.tick));
        Ok(built)
    }

    pub fn forget_failures(&mut self) {
        self.built.retain(|_, (built, _)| built.program.is_ok());
    }
}

/// Takes a build from the cache on disk, or compiles it and puts it there.
pub fn compile<D: Driver>(driver: &mut D, host: &Host, build: &Build) -> Result<Compiled> {
    let entry = host.builds.entry(build.key, &driver.compiler(build)?);
    if let Some(compiled) = entry.read() {
        return Ok(compiled);
    }
    let mut compiled = driver.compile(build)?;
    compiled.log = compiled.log.trim().lines().flat_map(|line| [line, "\n"]).collect();
    cap(&mut compiled.log, BUILD_LOG_BYTES);
    // Without its entry the build is only slower next time.
    let _ = entry.write(&compiled);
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
