//! A supervisor's hold on its command and every descendant, on Unix.
//!
//! A process group is not enough: daemons leave theirs. Where this process can adopt orphans,
//! killing its children until there are none ends the whole tree.

use std::collections::HashSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

use super::system;

const LOOK_AGAIN: Duration = Duration::from_millis(20);

/// A shell passes no signal on to the program that it waits for.
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "busybox"];

#[derive(Clone)]
pub struct Tree {
    root: Pid,
    /// It has been asked to end, and is waited for as a whole.
    is_ending: Arc<AtomicBool>,
}

impl Tree {
    pub fn grow(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Self> {
        system::adopt_orphans()?;
        Ok(Self { root: Pid::from_child(&spawn()?), is_ending: Arc::default() })
    }

    /// Gives the first process's status once nothing is left.
    pub fn wait(&self) -> io::Result<ExitStatus> {
        let status = self.wait_for_root();
        while self.is_ending.load(Ordering::SeqCst) && process::wait(WaitOptions::NOHANG).is_ok() {
            std::thread::sleep(LOOK_AGAIN);
        }
        self.kill_the_rest();
        status
    }

    /// Sends SIGTERM to the first process, and to each other one when its parent has ended. A program
    /// thus stops its own workers, and doesn't lose them while it saves its state.
    pub fn terminate(&self) {
        self.is_ending.store(true, Ordering::SeqCst);
        std::thread::spawn(|| {
            let mut told = HashSet::new();
            loop {
                terminate(system::children(process::getpid()), &mut told);
                std::thread::sleep(LOOK_AGAIN);
            }
        });
    }

    /// Makes `wait` return.
    pub fn kill(&self) {
        self.is_ending.store(false, Ordering::SeqCst);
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

fn terminate(processes: Vec<Pid>, told: &mut HashSet<Pid>) {
    for child in processes {
        if told.insert(child) {
            let is_shell = system::program(child)
                .is_some_and(|it| SHELLS.iter().any(|name| it.ends_with(name)));
            // A shell may start another program from its trap, and that one is not to be stopped.
            let below = if is_shell { system::children(child) } else { Vec::new() };
            let _ = process::kill_process(child, Signal::TERM);
            terminate(below, told);
        }
    }
}
