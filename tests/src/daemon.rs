//! A long-running process that a test started.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// Killed when dropped; if the test is failing, its log is printed.
pub struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// Both of the process's streams go to the file `log`.
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for `marker` in the log, and returns the word that follows it.
    #[track_caller]
    pub fn wait_for(&mut self, marker: &str) -> String {
        eventually(marker, || {
            let exited = self.has_exited();
            let log = self.log();
            let line = log.split_once(marker).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(line.is_some() || !exited, "it exited before it said {marker:?}");
            line.map(|(line, _)| line.split_whitespace().next().unwrap_or_default().into())
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process exits", || self.child.try_wait().unwrap())
    }

    /// As `kill -9`.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// The ids of the processes that this one started, such as an agent's executors.
    pub fn children(&self) -> Vec<u32> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).into_iter().flatten();
        let lists = threads.flatten().flat_map(|t| fs::read_to_string(t.path().join("children")));
        lists.collect::<String>().split_whitespace().flat_map(str::parse).collect()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
