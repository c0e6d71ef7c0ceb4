//! A scratch folder that stands for one user's machine.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::wine::Wine;
use crate::{Npy, Outcome, built, built_for_windows, checkout};

/// Where a test's job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cpu,
    Cuda,
    NvidiaOpencl,
}

impl Target {
    /// The `--require` that sends a job there.
    pub fn requirement(self) -> &'static str {
        match self {
            Self::Cpu => "device.host_cpu && backend != 'cuda'",
            Self::Cuda => "device.vendor == 'nvidia' && backend != 'opencl'",
            Self::NvidiaOpencl => "device.vendor == 'nvidia' && backend != 'cuda'",
        }
    }
}

/// Commands run in the folder, with their home inside it.
pub struct Site {
    /// First, so that its processes end before the folder goes.
    pub(crate) wine: Option<Wine>,
    dir: TempDir,
    env: BTreeMap<OsString, OsString>,
}

impl Default for Site {
    fn default() -> Self {
        Self::new()
    }
}

impl Site {
    pub fn new() -> Self {
        Self { wine: None, dir: TempDir::with_prefix("kernq-").unwrap(), env: BTreeMap::new() }
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.insert(name.into(), value.as_ref().into());
    }

    /// Makes Mesa's rusticl, on the CPU, the only OpenCL driver of later commands.
    pub fn use_rusticl(&mut self) {
        self.write("vendors/rusticl.icd", "libRusticlOpenCL.so.1\n");
        self.set_env("OCL_ICD_VENDORS", self.path("vendors"));
        self.set_env("RUSTICL_ENABLE", "llvmpipe");
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    #[track_caller]
    pub fn npy(&self, name: &str) -> Npy {
        Npy::parse(&fs::read(self.path(name)).unwrap())
    }

    /// Copies the files of one of the checkout's examples into the folder.
    pub fn copy_example(&self, name: &str) {
        let source = checkout("examples").join(name).join(".");
        Outcome::of(Command::new("cp").arg("-R").arg(source).arg(self.dir.path())).ok();
    }

    /// `program`, cut off from the settings of whoever runs the tests.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars() {
            if ["KERNQ_", "XDG_", "WINE"].iter().any(|prefix| name.starts_with(prefix)) {
                command.env_remove(name);
            }
        }
        command.current_dir(&self.dir).env("HOME", self.path("home")).envs(&self.env);
        command.stdin(Stdio::null());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = match self.wine {
            None => self.program(built("kernq")),
            Some(_) => self.program("wine"),
        };
        command.args(self.wine.as_ref().map(|_| built_for_windows("kernq.exe"))).args(args);
        command
    }

    pub fn kernq(&self, args: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(args))
    }

    /// Saves `job` as `job.toml` and runs it with `--json`. Its outputs land in `out`.
    pub fn run(&self, target: Target, job: &str) -> Outcome {
        self.write("job.toml", job);
        self.run_file(target, "job.toml")
    }

    pub fn run_file(&self, target: Target, file: &str) -> Outcome {
        self.kernq(&["run", file, "--json", "--require", target.requirement()])
    }
}
