//! Holds on to every descendant of this process, on Unix.
//!
//! A process group is not enough: daemons leave theirs. On Linux, orphans are handed to this
//! process instead of to init, so killing its children until there are none ends the whole tree.

use std::fs;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

#[derive(Clone, Copy)]
pub struct Tree {
    root: Pid,
}

impl Tree {
    pub fn grow(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        process::set_child_subreaper(Some(process::getpid()))?;
        Ok(Self { root: Pid::from_child(&spawn()?) })
    }

    /// Waits for the first process, and meanwhile reaps orphans.
    pub fn wait_for_root(self) -> io::Result<ExitStatus> {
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

    pub fn kill_root(self) {
        let _ = process::kill_process(self.root, Signal::KILL);
    }

    /// Returns once nothing is left.
    pub fn kill_the_rest(self) {
        let _ = process::kill_process_group(self.root, Signal::KILL);
        while let Ok(reaped) = process::wait(WaitOptions::NOHANG) {
            if reaped.is_none() {
                for child in children() {
                    let _ = process::kill_process(child, Signal::KILL);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let me = std::process::id().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The parent follows the name, which may hold anything, and the state.
        let stat = String::from_utf8_lossy(&stat);
        (stat.rsplit_once(')')?.1.split_whitespace().nth(1)? == me).then_some(pid)
    })
}
