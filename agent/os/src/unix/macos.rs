//! On macOS every orphan goes to launchd and lives on. So a child watches for its parent's end,
//! and a tree is traced before its root is killed.

use std::io;
use std::process::Command;
use std::time::Duration;

use rustix::process::{self, Pid, Signal};

pub const OPEN_FILES: &str = "/dev/fd";

const LOOK_FOR_PARENT: Duration = Duration::from_millis(200);

/// More than one account may have.
const MAX_CHILDREN: usize = 1 << 15;

/// Only the child can see to that, with [`end_when_orphaned`].
pub fn die_with_this_thread(_: &mut Command) {}

/// Kills this process and its group soon after its parent ends.
pub fn end_when_orphaned() -> io::Result<()> {
    let watch = || {
        while process::getppid() != Some(Pid::INIT) {
            std::thread::sleep(LOOK_FOR_PARENT);
        }
        let _ = process::kill_current_process_group(Signal::KILL);
    };
    std::thread::Builder::new().name("parent".into()).spawn(watch).map(drop)
}

/// The limit doesn't reach a driver's threads here, and the main thread has 8 MiB.
pub fn set_stack_size(_: &mut Command, _bytes: u64) {}

pub fn adopt_orphans() -> io::Result<()> {
    Ok(())
}

/// Kills all that can be traced to `root`, and the groups that they lead. Each is stopped before
/// its children are listed, so that it neither adds one nor frees one's id.
pub fn kill_branch(root: Pid) {
    let (mut found, mut next) = (Vec::new(), vec![root]);
    while let Some(pid) = next.pop() {
        if process::kill_process(pid, Signal::STOP).is_ok() {
            next.extend(children(pid));
            found.push(pid);
        }
    }
    for pid in found.into_iter().rev() {
        let _ = process::kill_process_group(pid, Signal::KILL);
        let _ = process::kill_process(pid, Signal::KILL);
    }
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let mut pids: Vec<libc::pid_t> = vec![0; MAX_CHILDREN];
    let (parent, bytes) = (parent.as_raw_nonzero().get(), size_of_val(&*pids) as i32);
    // SAFETY: the call writes at most `bytes` bytes.
    unsafe { libc::proc_listchildpids(parent, pids.as_mut_ptr().cast(), bytes) };
    pids.into_iter().map_while(Pid::from_raw).collect()
}

pub fn resident_bytes(pid: Pid) -> Option<u64> {
    let (pid, bytes) = (pid.as_raw_nonzero().get(), size_of::<libc::proc_taskinfo>() as i32);
    // SAFETY: the record is plain numbers, and the call writes at most its size.
    unsafe {
        let mut task: libc::proc_taskinfo = std::mem::zeroed();
        let into = (&raw mut task).cast();
        let written = libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, into, bytes);
        (written == bytes).then_some(task.pti_resident_size)
    }
}

/// Only NVML's probe asks, and macOS has none.
pub fn processes() -> Vec<(u32, u32)> {
    Vec::new()
}

pub fn program(pid: Pid) -> Option<std::path::PathBuf> {
    let mut path = [0_u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: the buffer has the size that is given.
    let length = unsafe {
        libc::proc_pidpath(pid.as_raw_nonzero().get(), path.as_mut_ptr().cast(), path.len() as u32)
    };
    Some(str::from_utf8(path.get(..usize::try_from(length).ok()?)?).ok()?.into())
}

/// This system can't tell.
pub fn is_being_written(_: &std::fs::File) -> bool {
    false
}

pub(super) fn footprint(root: u32) -> crate::Footprint {
    let (mut found, mut next) =
        (crate::Footprint::default(), Vec::from_iter(Pid::from_raw(root.cast_signed())));
    while let Some(pid) = next.pop() {
        found.processes.push(pid.as_raw_nonzero().get().cast_unsigned());
        found.bytes += resident_bytes(pid).unwrap_or(0);
        next.extend(children(pid));
    }
    found
}
