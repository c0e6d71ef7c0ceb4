//! Keeps a child and all its descendants in a Job Object, which none of them can leave.
//!
//! Only the agent holds the job's handle, so Windows ends them all when the agent ends in any way.
//! A child starts outside its job, but does nothing until it is handed its pipe to the agent, and
//! that happens once it is inside. If the agent dies in between, the child's input closes.

use std::io;
use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::Arc;
use std::time::Duration;

use windows_sys::Win32::Foundation::WAIT_TIMEOUT;
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_BASIC_ACCOUNTING_INFORMATION,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectBasicAccountingInformation,
    JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject,
    TerminateJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{
    GetExitCodeProcess, INFINITE, TerminateProcess, WaitForSingleObject,
};

use super::status::KILLED;
use super::{Channel, check, streams};

pub struct Group {
    pub(crate) leader: Child,
    job: OwnedHandle,
}

impl Group {
    pub fn spawn(mut command: Command, patience: Duration) -> io::Result<(Self, Channel)> {
        let job = create_job()?;
        let (their_input, input) = io::pipe()?;
        let leader = command.stdin(their_input).spawn()?;
        // SAFETY: both handles are open.
        check(unsafe { AssignProcessToJobObject(job.as_raw_handle(), leader.as_raw_handle()) })?;
        let channel = streams::connect(&leader, input, patience)?;
        Ok((Self { leader, job }, channel))
    }

    pub fn is_alive(&self) -> bool {
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.leader.as_raw_handle(), 0) == WAIT_TIMEOUT }
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        let mut memory = PROCESS_MEMORY_COUNTERS::default();
        let (process, bytes) = (self.leader.as_raw_handle(), size_of_val(&memory) as u32);
        // SAFETY: the handle is open, and the call writes at most `bytes` bytes.
        check(unsafe { K32GetProcessMemoryInfo(process, &mut memory, bytes) }).ok()?;
        Some(memory.WorkingSetSize as u64)
    }

    /// The Job Object keeps the peak of what all its processes have committed.
    pub fn footprint(&self) -> crate::Footprint {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        let (job, class) = (self.job.as_raw_handle(), JobObjectExtendedLimitInformation);
        let (bytes, into) = (size_of_val(&limits) as u32, (&raw mut limits).cast());
        // SAFETY: the handle is open, and the record is the one for this class.
        unsafe { QueryInformationJobObject(job, class, into, bytes, null_mut()) };
        crate::Footprint {
            processes: vec![self.leader.id()],
            bytes: limits.PeakJobMemoryUsed as u64,
        }
    }

    pub fn kill(&mut self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), KILLED) };
    }

    /// Gives the leader's status once all are gone: until then their folders can't be removed.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let mut account = JOBOBJECT_BASIC_ACCOUNTING_INFORMATION::default();
        let (job, class) = (self.job.as_raw_handle(), JobObjectBasicAccountingInformation);
        let (bytes, into) = (size_of_val(&account) as u32, (&raw mut account).cast());
        // SAFETY: the handle is open, and the record is the one for this class.
        check(unsafe { QueryInformationJobObject(job, class, into, bytes, null_mut()) })?;
        if account.ActiveProcesses == 0 { self.leader.try_wait() } else { Ok(None) }
    }
}

fn create_job() -> io::Result<OwnedHandle> {
    // SAFETY: the call takes no name and no attributes, and gives a new handle or null.
    let job = unsafe { HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())) };
    let job = OwnedHandle::try_from(job).map_err(|_| io::Error::last_os_error())?;
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let class = JobObjectExtendedLimitInformation;
    let (bytes, from) = (size_of_val(&limits) as u32, (&raw const limits).cast());
    // SAFETY: the handle is open, and the record is the one for this class.
    check(unsafe { SetInformationJobObject(job.as_raw_handle(), class, from, bytes) })?;
    Ok(job)
}

/// A supervisor's hold on its command. The descendants are in the supervisor's own [`Group`], which the
/// agent ends as soon as the supervisor has.
#[derive(Clone)]
pub struct Tree {
    root: Arc<OwnedHandle>,
}

impl Tree {
    pub fn grow(spawn: impl FnOnce() -> io::Result<Child>) -> io::Result<Self> {
        Ok(Self { root: Arc::new(spawn()?.into()) })
    }

    pub fn wait(&self) -> io::Result<ExitStatus> {
        let mut code = 0;
        // SAFETY: the handle is open.
        check(unsafe {
            WaitForSingleObject(self.root.as_raw_handle(), INFINITE);
            GetExitCodeProcess(self.root.as_raw_handle(), &mut code)
        })?;
        Ok(ExitStatus::from_raw(code))
    }

    /// A program with no console can't be asked to end.
    pub fn terminate(&self) {
        self.kill();
    }

    /// Makes `wait` return.
    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateProcess(self.root.as_raw_handle(), KILLED) };
    }
}
