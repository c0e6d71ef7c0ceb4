//! Tells the scheduler now and then that a command still runs, and saves its checkpoint.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernq_jobs::link::{Report, Results};
use kernq_jobs::results::{Extra, Output, Place, Record};
use kernq_jobs::task::{TaskIndex, TaskState};
use kernq_os::folders::JobFolder;
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::outputs::{self, Stamp};
use crate::cache::inputs::digest_of;
use crate::cache::journal::Spooled;
use crate::lane::clock::StartTime;
use crate::lane::services::Services;
use crate::lane::upload;

/// Between these, a pause is as long as the command has run, so a death costs half its work at most.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// A pause is at least this many times as long as the last saving took.
const PAUSE_PER_SAVING: u32 = 10;

/// How long to look for a moment in which no file of the checkpoint is being written.
const PATIENCE: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// The files of a running command's checkpoint.
pub struct Checkpoint {
    pub folder: JobFolder,
    pub entries: Vec<String>,
}

type Saved = BTreeMap<String, (Option<Stamp>, Output)>;

pub struct Reporter {
    pub services: Arc<Services>,
    pub checkpoint: Arc<Checkpoint>,
    /// With no records.
    pub results: Results,
    pub task: TaskIndex,
    pub began: StartTime,
}

impl Checkpoint {
    pub fn is_being_written(&self) -> bool {
        self.stamps().values().any(Option::is_none)
    }

    /// A file that is open for writing has no stamp.
    fn stamps(&self) -> BTreeMap<String, Option<Stamp>> {
        let stamp = |name: &str| {
            let file =
                self.folder.read(name).ok().filter(|file| !kernq_os::is_being_written(file))?;
            Stamp::of(&file).ok()
        };
        let (names, _) = outputs::named(&self.folder, &self.entries);
        let names = names.into_iter().filter(|name| outputs::check_name(name).is_ok());
        names.map(|name| (name.clone(), stamp(&name))).collect()
    }
}

impl Reporter {
    /// `restored` is the checkpoint that the attempt started from.
    pub async fn run(self, restored: Vec<Output>) {
        let mut saved =
            Saved::from_iter(restored.into_iter().map(|it| (it.name.clone(), (None, it))));
        let (this, mut took) = (Arc::new(self), Duration::ZERO);
        loop {
            sleep(
                this.began.elapsed().clamp(FIRST_PAUSE, LONGEST_PAUSE).max(took * PAUSE_PER_SAVING),
            )
            .await;
            match this.save(&saved).await {
                Ok(newer) => (saved, took) = newer,
                Err(error) => tracing::debug!(
                    "a checkpoint of job {} must wait: {error}",
                    this.results.job.id
                ),
            }
            let checkpoint = saved.values().map(|(_, file)| file.clone()).collect();
            let extra = Some(Box::new(Extra { checkpoint, ..Extra::default() }));
            let record = this.began.record(this.task, None, String::new());
            let mut results = this.results.clone();
            results.batch.records.push(Record { state: TaskState::Running, extra, ..record });
            this.services.state.lock().say(Report::Progress(results));
        }
    }

    /// Gives the checkpoint as the scheduler now has it, and the time that the work took.
    async fn save(self: &Arc<Self>, saved: &Saved) -> io::Result<(Saved, Duration)> {
        let asked = Instant::now();
        loop {
            let (this, old, began) = (self.clone(), saved.clone(), Instant::now());
            let must_be_whole = asked.elapsed() < PATIENCE;
            if let Some((new, files)) =
                spawn_blocking(move || this.copy(&old, must_be_whole)).await??
            {
                for file in files {
                    upload::send(&self.services, self.results.job.id, file)
                        .await
                        .map_err(io::Error::other)?;
                }
                return Ok((new, began.elapsed()));
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Copies the files that have changed. If the checkpoint need not be whole, a file that is being
    /// written keeps its earlier contents.
    fn copy(&self, old: &Saved, must_be_whole: bool) -> io::Result<Option<(Saved, Vec<Spooled>)>> {
        let (stamps, mut new, mut files) = (self.checkpoint.stamps(), Saved::new(), Vec::new());
        if must_be_whole && stamps.values().any(Option::is_none) {
            return Ok(None);
        }
        for (name, &stamp) in &stamps {
            let known = old.get(name);
            let has_changed = stamp.filter(|_| known.is_none_or(|(then, _)| *then != stamp));
            match has_changed.map(|stamp| self.copy_file(name, stamp)).transpose()?.flatten() {
                Some(file) => {
                    let output = Output {
                        name: name.clone(),
                        layout: None,
                        bytes: file.bytes,
                        place: Place::Blob(file.digest),
                    };
                    new.insert(name.clone(), (stamp, output));
                    files.push(file);
                }
                None => new.extend(known.map(|known| (name.clone(), known.clone()))),
            }
        }
        Ok((!must_be_whole || stamps == self.checkpoint.stamps()).then_some((new, files)))
    }

    /// `None` if the file changed meanwhile.
    fn copy_file(&self, name: &str, stamp: Stamp) -> io::Result<Option<Spooled>> {
        let Ok(mut original) = self.checkpoint.folder.read(name) else { return Ok(None) };
        self.services.cache.make_room(stamp.bytes)?;
        let mut copy = NamedTempFile::new_in(&self.services.cache.folders.work)?;
        let bytes = io::copy(&mut original, copy.as_file_mut())?;
        if Stamp::of(&original)? != stamp {
            return Ok(None);
        }
        let file = copy.into_temp_path();
        Ok(Some(Spooled {
            task: self.task,
            digest: digest_of(&file)?,
            bytes,
            is_checkpoint: true,
            file,
        }))
    }
}
