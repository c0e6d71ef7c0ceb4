//! The agent's child processes: what they start with, and how they end.

pub mod os;

use std::io;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

/// A process that is stuck in a driver outlives any signal, and must not hold up its lane.
const DYING_TIME: Duration = Duration::from_secs(5);

/// A child and whatever it started, which all end when this is dropped.
pub struct Process(Option<Child>);

impl Process {
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        os::lead_group(&mut command);
        command.spawn().map(|child| Self(Some(child)))
    }

    pub fn is_alive(&self) -> bool {
        self.0.as_ref().is_some_and(os::is_alive)
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        self.0.as_ref().and_then(os::resident_bytes)
    }

    /// Gives the status, which is the process's own if it had ended already.
    pub fn kill(&mut self) -> Option<ExitStatus> {
        let mut child = self.0.take()?;
        os::kill_group(&mut child);
        let began = Instant::now();
        while began.elapsed() < DYING_TIME {
            match child.try_wait() {
                Ok(None) => std::thread::sleep(Duration::from_millis(2)),
                ended => return ended.ok().flatten(),
            }
        }
        tracing::warn!("process {} was killed, but its driver doesn't let it end", child.id());
        std::thread::spawn(move || child.wait());
        None
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Leaves a child nothing of the agent's environment but the search path, and a home of its own.
pub fn clean_environment(command: &mut Command, home: &Path) {
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs(os::HOME_VARIABLES.map(|name| (name, home)));
}
