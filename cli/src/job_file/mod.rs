//! A job file on this machine, with the files that it names.

mod local;
mod one_line;
mod upload;

use std::path::{Path, PathBuf};

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{IDEMPOTENCY_KEY, JobCheck, JobStatus};
use kernq_jobs::fault::Fault;
use kernq_jobs::{Overrides, Submission, Syntax};
use reqwest::Method;
use serde::de::DeserializeOwned;

use self::local::LocalFiles;
use self::upload::Attachments;
use crate::exit::Rejected;
use crate::{files, show};

#[derive(clap::Args)]
pub struct JobArgs {
    /// A job, in TOML or JSON. The files that it names are looked for beside it
    #[arg(value_name = "JOB", required_unless_present = "words")]
    pub file: Option<PathBuf>,
    /// Change a param, or narrow an axis to one value or several, as in n=256,512
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Put the job in this queue
    #[arg(long)]
    queue: Option<String>,
    /// Among your jobs, the higher goes first
    #[arg(long, allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Add a label to the job
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Run only where this holds, such as "device.vendor == 'nvidia'"
    #[arg(long, value_name = "EXPRESSION")]
    require: Option<String>,
    /// Fill a buffer from the job with this id
    #[arg(long, value_name = "BUFFER=ID")]
    from: Vec<String>,
    /// The running time allowed to each task, such as 2h
    #[arg(long, value_name = "DURATION")]
    timeout: Option<String>,
    /// The devices of each task: 2 of one model, a share such as 0.25, or 0 for cores alone
    #[arg(long, value_name = "N")]
    devices: Option<String>,
    /// The memory of each task on each of its devices, such as 8GiB
    #[arg(long, value_name = "SIZE")]
    device_memory: Option<String>,
    /// The cores of each task
    #[arg(long, value_name = "N")]
    cpus: Option<String>,
    /// The memory of each task, such as 16GiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// The room for each task's folder, such as 50GiB
    #[arg(long, value_name = "SIZE")]
    disk: Option<String>,
    /// Run the kernels under Oclgrind or compute-sanitizer, and fail those that it finds fault with
    #[arg(long)]
    sanitize: bool,
    #[command(flatten)]
    one_line: one_line::OneLine,
}

pub struct JobFile {
    path: PathBuf,
    text: Vec<u8>,
    overrides: Overrides,
    submission: Submission,
}

impl JobArgs {
    fn resources(&self) -> Vec<(&'static str, String)> {
        let Self { devices, device_memory, cpus, memory, disk, .. } = self;
        let flags = [
            ("devices", devices),
            ("device_memory", device_memory),
            ("cpus", cpus),
            ("memory", memory),
            ("disk", disk),
        ];
        flags.into_iter().filter_map(|(key, value)| Some((key, value.clone()?))).collect()
    }
}

impl JobFile {
    pub fn read(args: &JobArgs) -> Result<Self> {
        let (path, text) = match &args.file {
            Some(path) => (path.clone(), files::read(path)?),
            None => ("command.json".into(), args.one_line.text()?),
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let syntax = Syntax::of_file(&name);
        let overrides = Overrides {
            set: args.set.clone(),
            labels: args.label.clone(),
            from: args.from.clone(),
            queue: args.queue.clone(),
            priority: args.priority,
            require: args.require.clone(),
            timeout: args.timeout.clone(),
            resources: args.resources(),
            sanitize: args.sanitize,
            file: Some(name),
        };
        let submission = kernq_jobs::parse(&text, syntax, &overrides)
            .map_err(|faults| Rejected::new(&faults, &path, &text))?;
        Ok(Self { path, text, overrides, submission })
    }

    pub fn runs_on_each(&self) -> bool {
        self.submission.spec.each.is_some()
    }

    pub fn is_search(&self) -> bool {
        self.submission.spec.search.is_some()
    }

    /// Whether it is run for its times, or to find a winner.
    pub fn is_a_contest(&self) -> bool {
        self.is_search() || self.submission.spec.measure.is_some()
    }

    pub fn is_command(&self) -> bool {
        self.submission.spec.command.is_some()
    }

    pub fn has_outputs(&self) -> bool {
        let spec = &self.submission.spec;
        let keeps_files =
            spec.outputs.as_ref().map_or(spec.directory.is_none(), |it| !it.is_empty());
        (self.is_command() && (keeps_files || !spec.checkpoint.is_empty()))
            || spec.buffers.values().any(|buffer| buffer.output)
    }

    /// Reads the job and its files as the scheduler would. What rests on another job's outputs or
    /// on uploaded blobs is left unchecked.
    pub fn check(&self) -> Result<JobCheck> {
        let mut files = self.files();
        let (mut tasks, mut points, mut warnings) = Default::default();
        if self.submission.reads_jobs() || !self.submission.spec.blobs.is_empty() {
            self.submission.check_unresolved(&mut files).map_err(|faults| self.reject(&faults))?;
        } else {
            let resolved = kernq_jobs::resolve(&self.submission, &mut files);
            let (_, plan) = resolved.map_err(|faults| self.reject(&faults))?;
            (tasks, points) = (Some(plan.task_count().into()), plan.kept_points());
            warnings = self.submission.locate(plan.warnings());
        }
        show::warnings(&self.path, &warnings);
        Ok(JobCheck::new(self.submission.outline().name, tasks, points, warnings))
    }

    pub fn submit(&self, client: &Client) -> Result<JobStatus> {
        let job: JobStatus = self.post(client, "/v1/jobs")?;
        show::warnings(&self.path, &job.warnings);
        Ok(job)
    }

    /// Sends the job as it was typed, so that the scheduler's faults name its own lines.
    pub fn post<T: DeserializeOwned>(&self, client: &Client, route: &str) -> Result<T> {
        let mut files = self.files();
        let names =
            self.submission.file_names(&mut files).map_err(|faults| self.reject(&faults))?;
        let attachments = Attachments::prepare(client, &files, names)?;
        let name = self.overrides.file.as_deref().unwrap_or_default();
        let key = random_key()?;
        client
            .json(Method::POST, route, |request| {
                let form = attachments.form(Syntax::of_file(name), &self.text);
                request
                    .query(&self.overrides.to_query())
                    .header(IDEMPOTENCY_KEY, &key)
                    .multipart(form)
            })
            .map_err(|error| Rejected::by_server(error, &self.path, &self.text))
    }

    /// The files that it reads on this machine, or none if some are missing.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let mut files = self.files();
        let names = self.submission.file_names(&mut files).unwrap_or_default();
        names.iter().map(|name| files.path(name)).collect()
    }

    fn files(&self) -> LocalFiles<'_> {
        LocalFiles { folder: self.path.parent().unwrap_or(Path::new("")) }
    }

    fn reject(&self, faults: &[Fault]) -> Rejected {
        Rejected::new(faults, &self.path, &self.text)
    }
}

fn random_key() -> Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}
