//! A supervisor's hold on its command and every descendant, on Unix.
//!
//! A process group is not enough: daemons leave theirs. Where this process can adopt orphans,
//! killing its children until there are none ends the whole tree.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::system;

#[derive(Clone)]
pub struct Tree {
    root: Pid,
}

impl Tree {
    pub fn grow(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Self> {
        system::adopt_orphans()?;
        Ok(Self { root: Pid::from_child(&spawn()?) })
    }

    /// Gives the first process's status once nothing is left.
    pub fn wait(&self) -> io::Result<ExitStatus> {
        let status = self.wait_for_root();
        self.kill_the_rest();
        status
    }

    /// Makes `wait` return.
    pub fn kill(&self) {
        system::kill_branch(self.root);
    }

    /// Meanwhile reaps orphans.
    fn wait_for_root(&self) -> io::Result<ExitStatus> {
        loop {
            match process::wait(WaitOptions::empty()) {
                Ok(Some((pid, status))) if pid == self.root => {
                    return Ok(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(_) | Err(Errno::INTR) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn kill_the_rest(&self) {
        let _ = process::kill_process_group(self.root, Signal::KILL);
        while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
            if reaped.is_none() {
                system::children(process::getpid()).into_iter().for_each(system::kill_branch);
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
