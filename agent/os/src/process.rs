//! The agent's child processes: what they start with, and how they end.

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::footprint::Footprint;
use crate::native;

/// A process that is stuck in a driver outlives any signal, and must not hold up its lane.
const DYING_TIME: Duration = Duration::from_secs(5);

/// A child and whatever it started, which all end when this is dropped.
pub struct Process(Option<native::Group>);

impl Process {
    /// The child reads the channel as its standard input, and answers through [`native::join_parent`].
    /// A read or write that waits longer than `patience` fails with `WouldBlock`.
    pub fn spawn(command: Command, patience: Duration) -> io::Result<(Self, native::Channel)> {
        let (group, channel) = native::Group::spawn(command, patience)?;
        Ok((Self(Some(group)), channel))
    }

    pub fn is_alive(&self) -> bool {
        self.0.as_ref().is_some_and(native::Group::is_alive)
    }

    pub fn id(&self) -> Option<u32> {
        self.0.as_ref().map(|group| group.leader.id())
    }

    pub fn footprint(&self) -> Footprint {
        self.0.as_ref().map(native::Group::footprint).unwrap_or_default()
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        self.0.as_ref().and_then(native::Group::resident_bytes)
    }

    /// Gives the status, which is the process's own if it had ended already.
    pub fn kill(&mut self) -> Option<ExitStatus> {
        let mut group = self.0.take()?;
        group.kill();
        let began = Instant::now();
        while began.elapsed() < DYING_TIME {
            match group.try_wait() {
                Ok(None) => std::thread::sleep(Duration::from_millis(2)),
                ended => return ended.ok().flatten(),
            }
        }
        let id = group.leader.id();
        tracing::warn!("process {id} was killed, but its driver doesn't let it end");
        std::thread::spawn(move || group.leader.wait());
        None
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// This binary in the part that `subcommand` names, for [`Process::spawn`].
pub fn child(subcommand: &str, home: &Path) -> Command {
    let mut command = this_program();
    command.arg(subcommand);
    clean_environment(&mut command, home);
    native::set_apart(&mut command);
    command
}

/// As [`child`], but started by a tool that takes a program after its own `args`.
pub fn child_under(
    tool: &Path,
    args: &[&str],
    subcommand: &str,
    home: &Path,
) -> io::Result<Command> {
    let mut command = Command::new(tool);
    command.args(args).arg(std::env::current_exe()?).arg(subcommand);
    clean_environment(&mut command, home);
    native::set_apart(&mut command);
    Ok(command)
}

/// Leaves a child only what any program needs of the agent's environment, and a home of its own.
pub fn clean_environment(command: &mut Command, home: &Path) {
    let kept =
        native::SYSTEM_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(kept).envs(native::HOME_VARIABLES.iter().map(|name| (name, home)));
}

/// A command that starts the running binary: on Linux, also after an upgrade has replaced its file.
pub fn this_program() -> Command {
    match std::env::current_exe() {
        Ok(file) if file.exists() => Command::new(file),
        #[cfg(target_os = "linux")]
        _ => {
            let mut command = Command::new("/proc/self/exe");
            std::os::unix::process::CommandExt::arg0(&mut command, "kernq");
            command
        }
        #[cfg(not(target_os = "linux"))]
        _ => Command::new("kernq"),
    }
}
