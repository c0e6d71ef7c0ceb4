//! Why a request came to nothing.

use kernq_jobs::api::Problem;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No scheduler answered. Check the address, and that the scheduler runs.
    #[error("can't reach the scheduler at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    /// The scheduler answered, and said no.
    #[error("{}", .0.detail)]
    Refused(Problem),
    /// A download was cut, and what it had brought no longer fits the rest. Start it again.
    #[error("the download broke off, and its content has changed since")]
    Changed,
    /// The client can't be set up as it was asked to be.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    pub(super) fn http_setup(error: impl Into<anyhow::Error>) -> Self {
        Self::Setup(format!("can't set up HTTP: {:#}", error.into()))
    }

    pub(super) fn unreachable(
        server: &url::Url,
        error: &(dyn std::error::Error + 'static),
        advice: Option<&str>,
    ) -> Self {
        // The outer layers only repeat the address; the innermost says what happened.
        let root = std::iter::successors(Some(error), |error| error.source()).last();
        let server = server.as_str().trim_end_matches('/').into();
        let advice = advice.map(|advice| format!("; {advice}"));
        let cause = format!("{}{}", root.unwrap_or(error), advice.unwrap_or_default());
        Self::Unreachable { server, cause }
    }

    pub(super) fn refused(response: reqwest::blocking::Response) -> Self {
        let status = response.status();
        let foreign = format!("{} answered {status}; is it a kernq scheduler?", response.url());
        Self::Refused(response.json().unwrap_or_else(|_| Problem {
            title: status.to_string(),
            status: status.as_u16(),
            detail: foreign,
            errors: Vec::new(),
        }))
    }

    /// The HTTP status, if the scheduler answered.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused(problem) => Some(problem.status),
            _ => None,
        }
    }
}
