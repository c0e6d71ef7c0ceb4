//! A store on throw-away storage, and made-up jobs and results for it.

use std::ops::Deref;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::{TryStreamExt as _, stream};
use kernq_config::SchedulerSettings;
use kernq_jobs::device::{Backend, Lane};
use kernq_jobs::digest::Digest;
use kernq_jobs::link::Results;
use kernq_jobs::results::{Batch, Output, Place, Record, Timing};
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskError, TaskIndex, TaskSet, TaskState};
use tempfile::TempDir;

use crate::blobs::Owner;
use crate::database::{Database, random_hex, run};
use crate::{
    About, Body, Commit, Content, Contents, NewJob, Outcome, Result, Store, StoredTask, TaskFilter,
};

/// Outputs of this size go to a segment, even one at a time.
pub const BULKY: usize = 40 << 10;

pub fn from_script(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("no {name}: run under scripts/with-servers"))
}

/// One scheduler's folder and settings.
pub struct Site {
    pub settings: SchedulerSettings,
    _folder: TempDir,
}

impl Site {
    pub fn local() -> Self {
        Self::inside(&std::env::temp_dir())
    }

    pub fn inside(parent: &Path) -> Self {
        let folder = TempDir::new_in(parent).unwrap();
        // The name has what a URL would trip over.
        let data = Some(folder.path().join("data 100%?#é"));
        Self { settings: SchedulerSettings { data, ..Default::default() }, _folder: folder }
    }

    /// With a new database and a new prefix in the bucket.
    pub async fn on_servers() -> Self {
        let (server, name) = (from_script("KERNQ_TEST_POSTGRES"), random_hex::<8>().unwrap());
        let mut connection = Database::postgres(&server).unwrap().connect().await.unwrap();
        run(&mut connection, format!("CREATE DATABASE test_{name}")).await.unwrap();
        let mut site = Self::local();
        site.settings.database =
            Some(format!("{}test_{name}", server.trim_end_matches("postgres")));
        site.settings.blobs = Some(format!("{}/{name}", from_script("KERNQ_TEST_S3")));
        site
    }

    /// Another scheduler's, on the same database and blobs.
    pub fn neighbour(&self) -> Self {
        let mut site = Self::local();
        site.settings = SchedulerSettings { data: site.settings.data, ..self.settings.clone() };
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.settings.data_folder().join(name)
    }

    /// Why no store opens here.
    pub async fn refusal(&self) -> String {
        Store::open(&self.settings).await.err().expect("the store opened").to_string()
    }
}

pub struct Rig {
    pub store: Store,
    pub site: Site,
}

impl Deref for Rig {
    type Target = Store;

    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Rig {
    pub async fn open(site: Site) -> Self {
        let settings = site.settings.clone();
        let opening = tokio::spawn(async move { Store::open(&settings).await });
        Self { store: opening.await.unwrap().unwrap(), site }
    }

    pub async fn restart(&mut self) {
        self.store.close().await;
        self.store = Store::open(&self.site.settings).await.unwrap();
    }

    pub async fn new_job(&self, tasks: u64) -> NewJob {
        let id = self.new_id().await.unwrap();
        let about = About { user: "ada".into(), queue: "default".into(), ..About::default() };
        NewJob { id, about, key: None, contents: contents(id, Some(tasks)) }
    }

    pub async fn add(&self, job: NewJob) -> JobKey {
        let id = job.id;
        self.submit(job).await.unwrap();
        JobKey { id, generation: 0 }
    }

    pub async fn job_of(&self, tasks: u64) -> JobKey {
        self.add(self.new_job(tasks).await).await
    }

    /// A job whose tasks have all succeeded.
    pub async fn finished(&self, tasks: TaskIndex, output_bytes: usize) -> JobId {
        let job = self.job_of(tasks.into()).await;
        let outcome = self.report(succeeded(job, 0..tasks, output_bytes)).await.unwrap();
        assert!(matches!(outcome, Outcome::Ended(_)));
        job.id
    }

    pub fn report(&self, results: Results) -> Commit<Outcome> {
        let counted = results.batch.tasks();
        self.record(results, counted, "node".into())
    }

    pub async fn list(&self, id: JobId, filter: TaskFilter) -> Vec<StoredTask> {
        let (mut reader, mut tasks) = (self.tasks(id, filter).await.unwrap(), Vec::new());
        while let Some(task) = reader.next().await.unwrap() {
            tasks.push(task);
        }
        tasks
    }

    pub async fn states(&self, id: JobId) -> Vec<TaskState> {
        self.list(id, TaskFilter::default()).await.iter().map(|task| task.state).collect()
    }

    /// Reads every output and log, compares them with what [`succeeded`] makes, and counts them.
    pub async fn check_outputs(&self, id: JobId) -> Result<usize> {
        let filter = TaskFilter { state: Some(TaskState::Succeeded), ..TaskFilter::default() };
        let (mut reader, mut count) = (self.tasks(id, filter).await?, 0);
        while let Some(task) = reader.next().await? {
            let run = task.run.unwrap();
            let expected = output_of(task.index, run.outputs[0].bytes as usize);
            assert!(
                reader.output(&run, &run.outputs[0]).await? == Content::Packed(expected.into())
            );
            assert_eq!(reader.log(&run).await?, log_of(task.index));
            count += 1;
        }
        Ok(count)
    }

    pub async fn upload(&self, owner: &Owner, content: &[u8]) -> Result<Digest> {
        let pieces = content.chunks(100_000).map(|piece| Ok(Bytes::copy_from_slice(piece)));
        let blobs = self.blobs();
        Ok(blobs.put(owner, None, u64::MAX, stream::iter(pieces)).await?.digest)
    }

    pub async fn download(&self, digest: Digest) -> Result<Vec<u8>> {
        self.blobs().read(digest).await?.map_ok(Vec::from).try_concat().await
    }
}

pub fn user(name: &str) -> Owner {
    Owner::User(name.into())
}

pub fn contents(id: JobId, tasks: Option<u64>) -> Contents {
    Contents {
        holds: Vec::new(),
        body: Body::encode(&(id, tasks)),
        tasks,
        left_out: TaskSet::new(),
        blobs: Vec::new(),
    }
}

pub fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; 4096];
    fastrand::fill(&mut noise);
    noise.repeat(bytes.div_ceil(4096))[..bytes].to_vec()
}

pub fn crash() -> TaskError {
    TaskError::new(ErrorKind::Crash, "signal 11")
}

fn output_of(task: TaskIndex, bytes: usize) -> Vec<u8> {
    task.to_le_bytes().repeat(bytes / 4)
}

fn log_of(task: TaskIndex) -> String {
    if task.is_multiple_of(3) { String::new() } else { format!("printed by {}", task / 3) }
}

pub fn succeeded(job: JobKey, tasks: impl IntoIterator<Item = TaskIndex>, bytes: usize) -> Results {
    ended(job, tasks.into_iter().map(|task| (task, TaskState::Succeeded)), bytes)
}

pub fn ended(
    job: JobKey,
    tasks: impl IntoIterator<Item = (TaskIndex, TaskState)>,
    output_bytes: usize,
) -> Results {
    let (mut records, mut payload) = (Vec::new(), Vec::new());
    for (index, state) in tasks {
        let place = Place::Packed(payload.len() as u64);
        payload.extend(output_of(index, output_bytes));
        records.push(Record {
            index,
            state,
            attempts: job.generation + 1,
            started_us: index.into(),
            timing: Timing {
                width: 0,
                build_ns: 1,
                kernel_ns: 2,
                kernel_range_ns: None,
                total_ns: 10,
            },
            outputs: vec![Output {
                name: "y".into(),
                layout: None,
                bytes: output_bytes as u64,
                place,
            }],
            error: (state == TaskState::Failed).then(crash),
            log: log_of(index),
            extra: None,
        });
    }
    let lane = Lane::whole("node/cpu", Backend::Opencl);
    let batch = Batch { records, payload: payload.into(), ..Batch::default() };
    Results { sequence: 0, job, lane, model: "model".into(), batch }
}

/// Every file below `folder`.
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().map(|it| it.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    panic!("gave up waiting");
}
