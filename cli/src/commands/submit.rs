//! What is done with a job file short of running it: `check`, `submit` and `explain`.

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::Explanation;
use kernq_jobs::task::JobId;

use super::NO_QUERY;
use crate::job_file::{JobArgs, JobFile};
use crate::show::{self, Format, text};

pub fn check(args: &JobArgs, format: Format) -> Result<()> {
    format.report(&JobFile::read(args)?.check()?, |check| {
        let unknown = || "its tasks depend on another job".into();
        let tasks = check.tasks.map_or_else(unknown, |tasks| text::count(tasks, "task"));
        format!("no faults in {}: {tasks}", text::plain(&check.name))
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
