//! What is done with a job file short of running it: `check`, `submit` and `explain`.

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::Explanation;
use kernq_jobs::task::JobId;

use super::NO_QUERY;
use crate::job_file::{JobArgs, JobFile};
use crate::show::{self, Format, text};

pub fn check(args: &JobArgs, format: Format) -> Result<()> {
    let file = JobFile::read(args)?;
    format.report(&file.check()?, |check| {
        let about = if check.is_estimate { "about " } else { "" };
        let size = match (check.tasks, check.points) {
            (None, _) => "its tasks depend on another job".into(),
            (Some(tasks), Some(points)) if file.is_search() => format!(
                "up to {} among {about}{}",
                text::count(tasks, "trial"),
                text::count(points, "valid point")
            ),
            (Some(tasks), None) if file.is_search() => {
                format!("up to {} among points too rare to count", text::count(tasks, "trial"))
            }
            (Some(tasks), Some(points)) if points < tasks.into() => format!(
                "{}, of which `where` keeps {about}{}",
                text::count(tasks, "task"),
                text::digits(points)
            ),
            (Some(tasks), _) => text::count(tasks, "task"),
        };
        format!("no faults in {}: {size}", text::plain(&check.name))
    })
}

pub fn submit(args: &JobArgs, client: impl Fn() -> Result<Client>, format: Format) -> Result<()> {
    let file = JobFile::read(args)?;
    format.report(&file.submit(&client()?)?, |job| job.id.to_string())
}

pub fn explain(args: &JobArgs, client: impl Fn() -> Result<Client>, format: Format) -> Result<()> {
    let explanation: Explanation =
        match args.file.as_ref().and_then(|it| it.to_str()?.parse::<JobId>().ok()) {
            Some(id) => client()?.get(&format!("/v1/jobs/{id}/explain"), NO_QUERY)?,
            None => JobFile::read(args)?.post(&client()?, "/v1/jobs/explain")?,
        };
    format.report(&explanation, show::job::explanation)
}
