//! `kernq usage`: who has held what.

use std::io;
use std::time::Duration;

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{Page, Spent};

use crate::show::{self, Format, text};

#[derive(clap::Args)]
pub struct UsageArgs {
    /// How far back to count, such as 7d [default: from the start]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    since: Option<Duration>,
    /// What to sum up by
    #[arg(long, default_value = "user", value_parser = ["user", "queue", "model"])]
    by: String,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn usage(client: &Client, args: &UsageArgs, format: Format) -> Result<()> {
    let since = args.since.map(|since| format!("{}s", since.as_secs()));
    let page: Page<Spent> =
        client.get("/v1/usage", &[("by", Some(args.by.clone())), ("since", since)])?;
    let name = |it: &Spent| {
        [&it.user, &it.queue, &it.model].into_iter().flatten().cloned().collect::<String>()
    };
    if args.csv {
        let mut csv = csv::Writer::from_writer(io::stdout());
        csv.write_record([&args.by, "device_seconds", "cpu_seconds", "tasks"])?;
        for it in &page.items {
            csv.serialize((
                text::spreadsheet(&name(it)),
                it.device_seconds,
                it.cpu_seconds,
                it.tasks,
            ))?;
        }
        return Ok(csv.flush()?);
    }
    let row = |it: &Spent| {
        vec![
            name(it),
            text::seconds(it.device_seconds),
            text::seconds(it.cpu_seconds),
            it.tasks.to_string(),
        ]
    };
    format.report(&page, |page| {
        show::table(
            &[&args.by.to_uppercase(), "DEVICE TIME", "CORE TIME", "TASKS"],
            page.items.iter().map(row),
        )
    })
}
