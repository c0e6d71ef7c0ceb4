//! `kernq policy`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use kernq::Client;
use kernq_config::policy::Policy;
use kernq_jobs::api::{JobChange, PolicyCheck, PolicyDiff};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;

use crate::exit::Rejected;
use crate::files::read;
use crate::show::{self, Format, text};

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Look for mistakes in a policy file; a scheduler is needed only to check labels
    Check { file: PathBuf },
    /// Print the policy in force
    Show,
    /// Put a policy in force
    Apply { file: PathBuf },
    /// Replay recent jobs under the policy in force and this one, and show what would change
    Diff { file: PathBuf },
}

pub fn run(
    command: PolicyCommand,
    client: impl Fn() -> Result<Client>,
    format: Format,
) -> Result<()> {
    match command {
        PolicyCommand::Check { file } => {
            let text = read(&file)?;
            let policy = Policy::parse(&text).map_err(|f| Rejected::new(&f, &file, &text))?;
            let mut check = policy.summary();
            if policy.names_node_labels() {
                match client().and_then(|it| send(&it, Method::POST, "/v1/policy/check", &file)) {
                    Ok(against_nodes) => check = against_nodes,
                    Err(error) => show::note(&format!("note: labels were not checked: {error:#}")),
                }
            }
            show::warnings(&file, &check.warnings);
            format.report(&check, |check| format!("no faults: {}", contents(check)))
        }
        PolicyCommand::Show => {
            let policy = client()?.send(Method::GET, "/v1/policy", |request| request)?.text()?;
            format.report(&policy, |policy| text::plain_lines(policy))
        }
        PolicyCommand::Apply { file } => {
            let applied: PolicyCheck = send(&client()?, Method::PUT, "/v1/policy", &file)?;
            show::warnings(&file, &applied.warnings);
            format.report(&applied, |check| format!("applied: {}", contents(check)))
        }
        PolicyCommand::Diff { file } => {
            format.report(&send(&client()?, Method::POST, "/v1/policy/diff", &file)?, diff)
        }
    }
}

fn send<T: DeserializeOwned>(
    client: &Client,
    method: Method,
    path: &str,
    file: &Path,
) -> Result<T> {
    let text = read(file)?;
    client
        .json(method, path, |r| r.header(CONTENT_TYPE, "application/toml").body(text.clone()))
        .map_err(|error| Rejected::by_server(error, file, &text))
}

fn contents(check: &PolicyCheck) -> String {
    let rules = text::count(check.rules.len() as u64, "rule");
    let queues = text::count(check.queues.len() as u64, "queue");
    format!("strategy {}, {rules}, {queues}, spare_display {}", check.strategy, check.spare_display)
}

fn diff(diff: &PolicyDiff) -> String {
    let summary = text::plain(&diff.summary);
    if diff.items.is_empty() {
        return summary;
    }
    let wait = |seconds: Option<f64>| text::or_dash(seconds.map(text::seconds));
    let row = |job: &JobChange| {
        let blocked = job.blocked.as_ref().map(|why| format!("nowhere: {why}"));
        vec![
            job.id.to_string(),
            job.name.clone(),
            job.user.clone(),
            text::list(&job.lanes_before, ", "),
            blocked.unwrap_or_else(|| text::list(&job.lanes_after, ", ")),
            wait(job.wait_seconds_before),
            wait(job.wait_seconds_after),
        ]
    };
    let header = ["JOB", "NAME", "USER", "RUNS ON", "WOULD RUN ON", "WAITS", "WOULD WAIT"];
    format!("{summary}\n\n{}", show::table(&header, diff.items.iter().map(row)))
}
