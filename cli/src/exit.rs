//! Exit statuses, and which error gives which.

use std::io;
use std::process::ExitCode;

use kernq_jobs::api::{JobState, JobStatus};
use kernq_jobs::fault::{self, Fault};

use crate::connection::NoToken;
use crate::show;

#[derive(Clone, Copy)]
pub enum Exit {
    Success = 0,
    JobFailed = 1,
    BadInput = 2,
    NoServer = 3,
}

impl Exit {
    pub fn for_job(job: &JobStatus) -> Self {
        if job.state == JobState::Succeeded { Self::Success } else { Self::JobFailed }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// The faults of a job or policy file, laid out with its lines.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(String);

impl Rejected {
    pub fn new(faults: &[Fault], file: &std::path::Path, text: &[u8]) -> Self {
        Self(fault::render(faults, &file.display().to_string(), text, false))
    }

    /// Turns the scheduler's refusal of a file into its faults, and leaves other errors alone.
    pub fn by_server(error: kernq::Error, file: &std::path::Path, text: &[u8]) -> anyhow::Error {
        match error {
            kernq::Error::Refused(problem) if !problem.errors.is_empty() => {
                Self::new(&problem.errors, file, text).into()
            }
            other => other.into(),
        }
    }
}

pub fn report(error: &anyhow::Error) -> Exit {
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return Exit::Success;
    }
    match error.downcast_ref::<Rejected>() {
        Some(faults) => show::note(&faults.0),
        None => show::note(&format!("error: {error:#}")),
    }
    match error.downcast_ref::<kernq::Error>() {
        Some(kernq::Error::Unreachable { .. }) => Exit::NoServer,
        Some(refusal) if matches!(refusal.status(), Some(401 | 403 | 500..)) => Exit::NoServer,
        _ if error.is::<NoToken>() || error.is::<kernq_agent::Refused>() => Exit::NoServer,
        _ => Exit::BadInput,
    }
}
