//! Makes a job of a submission: reads it, finds its files, and holds it against the policy.
//!
//! All of it runs on blocking threads, since a file can take long to decode.

mod files;
mod limiter;
mod recent;
mod warnings;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kernq_core::Profile;
use kernq_jobs::api::{JobSource, JobState, Role, Token};
use kernq_jobs::digest::{Digest, Hasher};
use kernq_jobs::fault::Fault;
use kernq_jobs::job::Job;
use kernq_jobs::task::{JobId, TaskSet};
use kernq_jobs::{Overrides, Plan, Submission, Syntax};
use kernq_store::blobs::Batch;
use kernq_store::{About, Body, Contents};
use tokio::runtime::Handle;

use self::files::JobFiles;
use self::limiter::PerUserLimiter;
use self::recent::RecentFiles;
use crate::cluster::Cluster;
use crate::cluster::stored::{Accepted, Refusal, Stage, StoredJob, Waiting};

/// A submission as it came. Most often its files are blobs by now.
pub struct Upload {
    pub document: Bytes,
    pub syntax: Syntax,
    pub overrides: Overrides,
    /// The files that came with it, by name.
    pub files: BTreeMap<String, Digest>,
    /// Files that it names as uploaded before, which may or may not be so.
    pub claimed: BTreeMap<String, Digest>,
    /// The contents of small files, to save reading them back.
    pub at_hand: HashMap<Digest, Bytes>,
    /// Those of them that are no blobs yet.
    pub unstored: Batch,
}

impl Upload {
    /// One with no files.
    pub fn new(document: Bytes, syntax: Syntax, overrides: Overrides) -> Self {
        let (files, claimed, at_hand, unstored) = Default::default();
        Self { document, syntax, overrides, files, claimed, at_hand, unstored }
    }

    /// Equal for two sendings of one submission, whatever the order and boundaries of its parts.
    pub fn fingerprint(&self) -> Digest {
        let mut names = self.claimed.clone();
        names.extend(self.files.clone());
        let whole = (&self.document, self.overrides.to_query(), names);
        let mut hasher = Hasher::default();
        rmp_serde::encode::write(&mut hasher, &whole).expect("a hasher takes any bytes");
        hasher.finish()
    }
}

/// What the submissions of one term share.
#[derive(Default)]
pub struct Submissions {
    /// Also for other requests that take long to read.
    pub limiter: PerUserLimiter,
    recent_files: RecentFiles,
}

impl Submissions {
    pub async fn accept(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        token: &Token,
        upload: Upload,
    ) -> Result<Accepted, Refusal> {
        cluster.fleet_known().await;
        let reader = self.reader(cluster.clone(), &token.user, token.role == Role::Admin);
        self.limiter.run(&token.user, move || reader.accept(upload)).await?
    }

    /// Resolves a job whose dependencies have now succeeded.
    pub async fn resume(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        waiting: Arc<Waiting>,
    ) -> Result<Accepted, Refusal> {
        let reader = self.reader(cluster, &waiting.user, waiting.is_admin);
        let user = waiting.user.clone();
        let work = move || {
            let mut files = JobFiles::new(&reader, waiting.files.clone(), HashMap::new());
            let resolved = kernq_jobs::resolve_accepted(&waiting.submission, &mut files);
            files.check_store()?;
            reader.ready(
                &waiting.submission,
                resolved?,
                waiting.timeout,
                &mut files,
                waiting.source.clone(),
            )
        };
        self.limiter.run(&user, work).await?
    }

    fn reader(self: &Arc<Self>, cluster: Arc<Cluster>, user: &str, is_admin: bool) -> Reader {
        Reader {
            cluster,
            shared: self.clone(),
            runtime: Handle::current(),
            user: user.into(),
            is_admin,
        }
    }
}

/// Reads one user's submission.
struct Reader {
    cluster: Arc<Cluster>,
    shared: Arc<Submissions>,
    runtime: Handle,
    user: String,
    is_admin: bool,
}

impl Reader {
    fn accept(&self, upload: Upload) -> Result<Accepted, Refusal> {
        let submission = kernq_jobs::parse(&upload.document, upload.syntax, &upload.overrides)?;
        let (spec, mut faults) = (&submission.spec, Vec::new());

        let mut files = JobFiles::new(self, upload.files, upload.at_hand);
        files.unstored = upload.unstored;
        faults.extend(files.claim(spec.blobs.clone().into_iter().chain(upload.claimed))?);
        let awaits = self.dependencies(&submission, &mut faults)?;
        // Resolving would only say the same again, less clearly.
        let can_resolve = faults.is_empty();
        let admitted = self.cluster.policy().admit(
            spec.queue(),
            &self.user,
            spec.timeout(),
            spec.command.is_some(),
        );
        let timeout = admitted.map_err(|fault| faults.push(fault)).unwrap_or_default();

        let mut job = None;
        if submission.reads_jobs() && !awaits.is_empty() {
            faults.extend(submission.check_unresolved(&mut files).err().unwrap_or_default());
        } else if can_resolve {
            job = kernq_jobs::resolve(&submission, &mut files).map_err(|f| faults.extend(f)).ok();
        }
        files.check_store()?;
        if !faults.is_empty() {
            return Err(submission.locate(faults).into());
        }
        let overrides = upload
            .overrides
            .to_query()
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        let source =
            Some(JobSource { text: submission.text().into(), overrides, files: files.few_names() });
        if let Some(job) = job {
            return Ok(Accepted {
                awaits,
                ..self.ready(&submission, job, timeout, &mut files, source)?
            });
        }
        files.store_rest()?;
        let about = self.about(&submission.outline(), &submission, Vec::new());
        let (user, is_admin, files) = (self.user.clone(), self.is_admin, files.into_names());
        let blobs = files.values().copied().collect();
        let waiting = Arc::new(Waiting { submission, files, timeout, user, is_admin, source });
        let body = Body::encode(&StoredJob::Waiting(waiting.clone()));
        let contents =
            Contents { body, tasks: None, left_out: TaskSet::new(), blobs, holds: Vec::new() };
        Ok(Accepted { about, contents, stage: Stage::Waiting(waiting), awaits })
    }

    /// The jobs to wait for: none if all have succeeded. Another user's job reads as no job.
    fn dependencies(
        &self,
        submission: &Submission,
        faults: &mut Vec<Fault>,
    ) -> kernq_store::Result<Vec<JobId>> {
        let mut ids = submission.dependencies();
        let mut are_met = true;
        for id in &ids {
            let record = self.runtime.block_on(self.cluster.store.job(*id))?;
            match record.filter(|record| self.is_admin || record.about.user == self.user) {
                Some(record) => are_met &= record.state == JobState::Succeeded,
                None => {
                    let path = if submission.spec.after.contains(id) { "after" } else { "buffers" };
                    faults.push(Fault::new(path, format!("you have no job {id}")));
                }
            }
        }
        if are_met {
            ids.clear();
        }
        Ok(ids)
    }

    fn ready(
        &self,
        submission: &Submission,
        (mut job, mut plan): (Job, Plan),
        timeout: Duration,
        files: &mut JobFiles,
        source: Option<JobSource>,
    ) -> Result<Accepted, Refusal> {
        let located = |faults| Refusal::Faults(submission.locate(faults));
        job.timeout = Some(timeout);
        job.version = job.newest_feature().version;
        if job.each.is_some() || plan.objective_is_a_time() {
            plan = self.fix_targets(&mut job).and_then(|()| Plan::new(&job)).map_err(located)?;
        }
        let profile = Profile::planned(&job, &plan, &self.user, self.is_admin).map_err(located)?;
        self.check_request(&job, &profile).map_err(|fault| located(vec![fault]))?;
        let warnings = submission.locate(warnings::of(&job, &plan, files));
        let about = self.about(&job, submission, warnings);
        if plan.task_count() == 1 {
            files.enclose_in(&mut job);
        }
        files.store_rest()?;
        let blobs = job
            .blobs()
            .into_iter()
            .chain(files.take_texts())
            .filter(|it| !job.enclosed.contains_key(it));
        let blobs = Vec::from_iter(BTreeSet::from_iter(blobs));
        let job = Arc::new(job);
        let contents = Contents {
            body: Body::encode(&StoredJob::Ready {
                job: job.clone(),
                is_admin: self.is_admin,
                source,
            }),
            tasks: Some(plan.task_count().into()),
            left_out: plan.filtered().tasks,
            blobs,
            holds: std::mem::take(&mut files.holds),
        };
        Ok(Accepted {
            about,
            contents,
            stage: Stage::Ready(job, profile.into()),
            awaits: Vec::new(),
        })
    }

    fn check_request(&self, job: &Job, profile: &Profile) -> Result<(), Fault> {
        self.cluster.policy().admit_devices(&job.queue, &job.request)?;
        let asks = job.request.takes_a_slot() || job.request.device_memory.is_some();
        match asks.then(|| self.cluster.lacks_resources(profile)).flatten() {
            Some(why) => {
                Err(Fault::new("resources", format!("no node has what a task needs: {why}")))
            }
            None => Ok(()),
        }
    }

    fn fix_targets(&self, job: &mut Job) -> Result<(), Vec<Fault>> {
        let profile = Profile::new(job, &self.user, self.is_admin)?;
        job.targets = self.cluster.ask(|core, _| match job.each {
            Some(each) => core.targets(&profile, each),
            // A search can't compare the times of different models.
            None => Vec::from_iter(core.best_target(&profile)),
        });
        let (found, wanted) = (job.targets.len(), job.min_targets.max(1) as usize);
        if found >= wanted {
            return Ok(());
        }
        let why = self.cluster.ask(|core, now| core.explain_profile(&profile, now)).summary;
        if job.each.is_none() {
            let message =
                format!("a search for a time runs on one model, and none is online for it ({why})");
            return Err(vec![Fault::new("search", message)]);
        }
        let message = format!(
            "the devices that are online give `each` {found} targets, and `min_targets` asks for \
             {wanted} ({why})"
        );
        Err(vec![Fault::new("each", message)])
    }

    fn about(&self, job: &Job, submission: &Submission, warnings: Vec<Fault>) -> About {
        let arrays = job.buffers.iter().filter(|it| it.output).map(|it| format!("{}.npy", it.name));
        About {
            outputs: arrays.chain(job.command.iter().flat_map(|it| it.output_patterns())).collect(),
            name: job.name.clone(),
            user: self.user.clone(),
            queue: job.queue.clone(),
            priority: job.priority.into(),
            labels: job.labels.clone(),
            warnings,
            after: submission.dependencies(),
            is_search: job.search.is_some(),
            ..About::default()
        }
    }
}
