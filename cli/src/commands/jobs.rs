//! A job's life: `jobs`, `status`, `wait`, `hold`, `update`, `cancel`, `retry` and `delete`.

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{JobState, JobStatus, JobUpdate};
use kernq_jobs::expr::Value;
use kernq_jobs::spec::Period;
use kernq_jobs::task::JobId;
use reqwest::Method;

use super::NO_QUERY;
use super::pages::List;
use crate::exit::Exit;
use crate::show::progress::Progress;
use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct ListArgs {
    /// pending, running, succeeded, failed or cancelled
    #[arg(long)]
    state: Option<JobState>,
    /// Only this user's jobs
    #[arg(long)]
    user: Option<String>,
    /// Only this queue's jobs
    #[arg(long)]
    queue: Option<String>,
    /// The most jobs to list
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    limit: u64,
}

#[derive(clap::Args)]
pub struct Ids {
    #[arg(value_name = "ID", required = true)]
    ids: Vec<JobId>,
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("change").required(true).multiple(true)))]
pub struct UpdateArgs {
    id: JobId,
    /// Among your jobs, the higher goes first
    #[arg(long, allow_negative_numbers = true, group = "change")]
    priority: Option<i32>,
    /// Move the job to this queue
    #[arg(long, group = "change")]
    queue: Option<String>,
    /// The running time allowed to each task, also to those that are running
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| Period::try_from(Value::from(text)), group = "change")]
    timeout: Option<Period>,
    /// For admins: put the job before all others; --first=false takes that back
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", group = "change")]
    first: Option<bool>,
}

impl Ids {
    /// All are held first, so that none starts in the place of one that is cancelled.
    pub fn change_each(&self, client: &Client, action: &str, format: Format) -> Result<()> {
        if action == "cancel" && self.ids.len() > 1 {
            self.ids.iter().for_each(|&id| drop(post(client, id, "hold")));
        }
        self.try_each(|id| change(client, id, action, format))
    }

    pub fn delete_each(&self, client: &Client) -> Result<()> {
        self.try_each(|id| delete(client, id))
    }

    /// One that is refused doesn't keep the others from their turn.
    fn try_each(&self, act: impl Fn(JobId) -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        for &id in &self.ids {
            if let Err(error) = act(id)
                && let Err(earlier) = std::mem::replace(&mut outcome, Err(error))
            {
                show::note(&format!("error: {earlier:#}"));
            }
        }
        outcome
    }
}

pub fn update(client: &Client, args: UpdateArgs, format: Format) -> Result<()> {
    let UpdateArgs { id, priority, queue, timeout, first } = args;
    let update = JobUpdate { priority, queue, timeout, first };
    let job =
        client.json(Method::PATCH, &format!("/v1/jobs/{id}"), |request| request.json(&update))?;
    format.report(&job, show::job::status)
}

pub fn list(client: &Client, args: ListArgs, format: Format) -> Result<()> {
    let state = args.state.map(|state| state.to_string());
    let filters = &[("state", state), ("user", args.user), ("queue", args.queue)];
    let page = List { path: "/v1/jobs", filters, limit: Some(args.limit) }.collect(client)?;
    format.report(&page, |page| show::job::jobs(&page.items))?;
    if page.next.is_some() && !format.json {
        show::note("there are older jobs: raise --limit");
    }
    Ok(())
}

pub fn get(client: &Client, id: JobId) -> Result<JobStatus> {
    Ok(client.get(&format!("/v1/jobs/{id}"), NO_QUERY)?)
}

pub fn status(client: &Client, id: JobId, format: Format) -> Result<()> {
    format.report(&get(client, id)?, show::job::status)
}

pub fn wait(client: &Client, id: JobId, format: Format) -> Result<Exit> {
    let job = follow(client, id, &mut Progress::new(), || false)?;
    format.report(&job, show::job::ending)?;
    if let (Some(error), false) = (&job.error, format.json) {
        show::note(&error.to_string());
    }
    Ok(Exit::for_job(&job))
}

/// Shows a job's progress until it ends, and cancels it once `interrupted`.
pub fn follow(
    client: &Client,
    id: JobId,
    progress: &mut Progress,
    interrupted: impl Fn() -> bool,
) -> Result<JobStatus> {
    loop {
        let job: JobStatus = client.get(&format!("/v1/jobs/{id}"), &[("wait", "200ms")])?;
        if job.state.has_ended() {
            return Ok(job);
        }
        progress.update(&job);
        if interrupted() {
            progress.say("cancelling");
            return post(client, id, "cancel").or_else(|error| match get(client, id) {
                Ok(job) if job.state.has_ended() => Ok(job),
                _ => Err(error),
            });
        }
    }
}

pub fn change(client: &Client, id: JobId, action: &str, format: Format) -> Result<()> {
    format.report(&post(client, id, action)?, show::job::ending)
}

fn delete(client: &Client, id: JobId) -> Result<()> {
    client.send(Method::DELETE, &format!("/v1/jobs/{id}"), |request| request)?;
    show::note(&format!("deleted job {id}"));
    Ok(())
}

fn post(client: &Client, id: JobId, action: &str) -> Result<JobStatus> {
    Ok(client.json(Method::POST, &format!("/v1/jobs/{id}/{action}"), |request| request)?)
}
