//! The files that a job names, as the scheduler has them: its blobs, and other jobs' outputs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Cursor, Read, Seek, Write};

use bytes::{Bytes, BytesMut};
use futures_util::TryStreamExt;
use kernq_jobs::digest::Digest;
use kernq_jobs::fault::Fault;
use kernq_jobs::job::{Input, Job};
use kernq_jobs::limits::{MAX_FAULTS, MAX_INPUTS, MAX_PROGRAM_BYTES};
use kernq_jobs::task::{JobId, TaskIndex};
use kernq_jobs::{Files, Plan, array};
use kernq_store::Content;
use kernq_store::blobs::{Batch, Blobs, Hold};
use kernq_store::objects::Spool;

use super::{Reader, recent};
use crate::outputs::{self, Stack};

/// Small outputs are packed into blobs of about this size, so a node fetches few that it won't use.
const PACK_BYTES: u64 = 16 << 20;

/// The small files of a job that names no more than this are worth keeping at hand.
const FEW_CLAIMS: usize = 32;

/// A job's source lists no more files than this.
const LISTED_FILES: usize = 1000;

pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

pub struct JobFiles<'a> {
    reader: &'a Reader,
    blobs: Blobs,
    /// Only blobs that the user has a right to.
    names: BTreeMap<String, Digest>,
    at_hand: HashMap<Digest, Bytes>,
    /// Small files that were decoded, and are not stored yet.
    decoded: Batch,
    /// Files that came with the job, and are only at hand.
    pub unstored: Batch,
    /// The blobs that were made of other jobs' outputs.
    pub holds: Vec<Hold>,
    /// The sources and headers that were read. They stay, so that the job can be submitted again.
    texts: Vec<Digest>,
    /// [`Files`] has only words for errors, and a full disk must not pass for a fault of the job.
    trouble: Option<kernq_store::Error>,
}

impl<'a> JobFiles<'a> {
    pub(super) fn new(
        reader: &'a Reader,
        names: BTreeMap<String, Digest>,
        at_hand: HashMap<Digest, Bytes>,
    ) -> Self {
        Self {
            reader,
            blobs: reader.cluster.store.blobs(),
            names,
            at_hand,
            decoded: Batch::default(),
            unstored: Batch::default(),
            holds: Vec::new(),
            trouble: None,
            texts: Vec::new(),
        }
    }

    /// Adds files that were uploaded before. A file that came with the job goes first.
    pub fn claim(
        &mut self,
        claims: impl Iterator<Item = (String, Digest)>,
    ) -> kernq_store::Result<Vec<Fault>> {
        let claims: Vec<_> = claims.filter(|(name, _)| !self.names.contains_key(name)).collect();
        let digests = claims.iter().map(|(_, digest)| *digest).collect();
        let founded = self.reader.runtime.block_on(self.look_up(digests))?;
        let mut faults = Vec::new();
        for (name, digest) in claims {
            if founded.contains(&digest) {
                self.names.insert(name, digest);
            } else if faults.len() < MAX_FAULTS {
                let message =
                    format!("`{name}` is not uploaded: PUT it at /v1/blobs/{digest} first");
                faults.push(Fault::new("blobs", message));
            }
        }
        Ok(faults)
    }

    /// Those of the blobs that the user has. Where there are few, it takes the small ones to hand.
    async fn look_up(&mut self, digests: Vec<Digest>) -> kernq_store::Result<HashSet<Digest>> {
        let (user, recent) = (&self.reader.user, &self.reader.shared.recent_files.contents);
        let (are_few, mut unknown) = (digests.len() <= FEW_CLAIMS, Vec::new());
        let mut founded = HashSet::new();
        for digest in digests {
            if let Some(contents) = recent.get(&(user.clone(), digest)) {
                self.at_hand.insert(digest, contents);
                founded.insert(digest);
            } else {
                unknown.push(digest);
            }
        }
        for (digest, bytes) in self.blobs.find_all(user, &unknown).await? {
            if are_few && bytes <= recent::FILE_BYTES {
                let contents: BytesMut = self.blobs.read(digest).await?.try_collect().await?;
                let contents = contents.freeze();
                recent.insert((user.clone(), digest), contents.clone());
                self.at_hand.insert(digest, contents);
            }
            founded.insert(digest);
        }
        Ok(founded)
    }

    /// Stores the last of the decoded files, and tells whether the store has failed at any point.
    pub fn check_store(&mut self) -> kernq_store::Result<()> {
        self.trouble.take().map_or(Ok(()), Err)?;
        let decoded = std::mem::take(&mut self.decoded);
        self.reader.runtime.block_on(self.blobs.keep_all(&self.reader.user, decoded))
    }

    /// Moves into the job those of its buffers' first contents that are not stored.
    pub fn enclose_in(&mut self, job: &mut Job) {
        let expected =
            job.buffers.iter().flat_map(|buffer| &buffer.expect).flat_map(|it| it.inputs());
        let needs_a_blob = HashSet::<_>::from_iter(
            expected.map(|input| input.blob).chain(self.texts.iter().copied()),
        );
        for input in job
            .buffers
            .iter()
            .flat_map(|buffer| buffer.contents.inputs())
            .filter(|it| !needs_a_blob.contains(&it.blob))
        {
            job.enclosed
                .extend(self.unstored.take(input.blob).map(|contents| (input.blob, contents)));
        }
    }

    pub fn store_rest(&mut self) -> kernq_store::Result<()> {
        self.reader
            .runtime
            .block_on(self.blobs.keep_all(&self.reader.user, std::mem::take(&mut self.unstored)))
    }

    pub fn few_names(&self) -> BTreeMap<String, Digest> {
        if self.names.len() <= LISTED_FILES { self.names.clone() } else { BTreeMap::new() }
    }

    pub fn take_texts(&mut self) -> Vec<Digest> {
        std::mem::take(&mut self.texts)
    }

    pub fn into_names(self) -> BTreeMap<String, Digest> {
        self.names
    }

    pub fn open(&mut self, digest: Digest) -> Result<Box<dyn ReadSeek>, String> {
        if let Some(bytes) = self.at_hand.get(&digest) {
            return Ok(Box::new(Cursor::new(bytes.clone())));
        }
        let opened = self.reader.runtime.block_on(self.blobs.open(digest));
        Ok(Box::new(opened.map_err(|error| self.blame(error))?))
    }

    fn digest(&self, name: &str) -> Result<Digest, String> {
        let digest = self.names.get(name).or_else(|| self.names.get(name.strip_prefix("./")?));
        digest.copied().ok_or_else(|| {
            format!("`{name}` did not come with the job: send it as a part of that name, or list it in [blobs]")
        })
    }

    async fn keep(&mut self, spool: Spool) -> kernq_store::Result<Digest> {
        let hold = self.blobs.hold(spool).await?;
        self.holds.push(hold.clone());
        Ok(hold.digest())
    }

    fn blame(&mut self, error: impl Into<outputs::Error>) -> String {
        let error = error.into();
        let message = error.to_string();
        match error {
            outputs::Error::Store(kernq_store::Error::NoSuchJob(_)) | outputs::Error::Unfit(_) => {}
            outputs::Error::Missing(_) | outputs::Error::Gone => {}
            outputs::Error::Store(error) => self.trouble = Some(error),
        }
        message
    }

    async fn each_output(
        &mut self,
        job: JobId,
        name: &str,
    ) -> outputs::Result<Vec<(TaskIndex, Input)>> {
        let mut tasks = outputs::succeeded(&self.reader.cluster.store, job).await?;
        if tasks.job().tasks.succeeded > MAX_INPUTS as u64 {
            let why =
                format!("job {job} has more than {MAX_INPUTS} outputs: take them with `gather`");
            return Err(outputs::Error::Unfit(why));
        }
        let mut inputs: Vec<(TaskIndex, Input)> = Vec::new();
        let mut pack = Pack::default();
        while let Some(task) = tasks.next().await? {
            let Some(run) = &task.run else { continue };
            let (output, layout) = outputs::array_named(job, run, name)?;
            let (blob, offset) = match tasks.output(run, output).await? {
                Content::Blob(digest) => (digest, 0),
                Content::Packed(bytes) => {
                    let offset = pack.add(&self.blobs, &bytes, inputs.len())?;
                    (Digest([0; 32]), offset)
                }
            };
            inputs.push((task.index, Input { blob, offset, layout: layout.clone() }));
            if pack.bytes >= PACK_BYTES {
                self.close(std::mem::take(&mut pack), &mut inputs).await?;
            }
        }
        self.close(pack, &mut inputs).await?;
        Ok(inputs)
    }

    /// Stores a pack, and gives its digest to the inputs that lie in it.
    async fn close(
        &mut self,
        pack: Pack,
        inputs: &mut [(TaskIndex, Input)],
    ) -> kernq_store::Result<()> {
        let Some(spool) = pack.spool else { return Ok(()) };
        let digest = self.keep(spool).await?;
        pack.members.into_iter().for_each(|member| inputs[member].1.blob = digest);
        Ok(())
    }

    async fn stacked(&mut self, job: JobId, name: &str) -> outputs::Result<Input> {
        let store = &self.reader.cluster.store;
        let stack = Stack::survey(store, job, Some(name)).await?;
        let layout = stack.layout(name)?;
        let mut spool = self.blobs.spool();
        stack.pour(store, name, &mut spool).await?;
        Ok(Input { blob: self.keep(spool).await?, offset: 0, layout })
    }
}

/// Small outputs on their way into one blob.
#[derive(Default)]
struct Pack {
    spool: Option<Spool>,
    bytes: u64,
    /// Their positions in the list of inputs.
    members: Vec<usize>,
}

impl Pack {
    /// Returns the offset of `bytes`.
    fn add(&mut self, blobs: &Blobs, bytes: &[u8], member: usize) -> kernq_store::Result<u64> {
        self.spool.get_or_insert_with(|| blobs.spool()).write_all(bytes)?;
        self.members.push(member);
        let offset = self.bytes;
        self.bytes += bytes.len() as u64;
        Ok(offset)
    }
}

impl Files for JobFiles<'_> {
    fn list(&mut self, _pattern: &str) -> Result<Vec<String>, String> {
        Ok(self.names.keys().cloned().collect())
    }

    fn has(&mut self, name: &str) -> bool {
        self.digest(name).is_ok()
    }

    fn read(&mut self, name: &str) -> Result<Vec<u8>, String> {
        self.texts.push(self.digest(name)?);
        let mut bytes = Vec::new();
        // One byte past the limit is enough for the caller to refuse it.
        let mut file = self.open(self.digest(name)?)?.take(MAX_PROGRAM_BYTES as u64 + 1);
        file.read_to_end(&mut bytes)
            .map_err(|error| self.blame(kernq_store::Error::from(error)))?;
        Ok(bytes)
    }

    fn array(&mut self, name: &str, options: &array::Options) -> Result<Input, String> {
        let blob = self.digest(name)?;
        let recent = &self.reader.shared.recent_files.arrays;
        let key = (blob, array::Format::of(name), options.clone());
        if let Some(input) = recent.get(&key) {
            return Ok(input);
        }
        let file = self.open(blob)?;
        let decode = || -> outputs::Result<Input> {
            let decoded = array::open(file, name, options)?;
            let layout = decoded.layout.clone();
            if let Some(offset) = decoded.offset {
                let input = Input { blob, offset, layout };
                recent.insert(key, input.clone());
                return Ok(input);
            }
            let mut spool = self.blobs.spool();
            decoded.write_to(&mut spool)?;
            let keeping = self.blobs.keep_with(&mut self.decoded, &self.reader.user, spool);
            let blob = self.reader.runtime.block_on(keeping)?;
            Ok(Input { blob, offset: 0, layout })
        };
        decode().map_err(|error| self.blame(error))
    }

    fn blob(&mut self, name: &str) -> Result<Digest, String> {
        self.digest(name)
    }

    fn outputs(&mut self, job: JobId, output: &str) -> Result<Vec<(TaskIndex, Input)>, String> {
        let inputs = self.reader.runtime.block_on(self.each_output(job, output));
        inputs.map_err(|error| self.blame(error))
    }

    fn plan(&mut self, job: JobId) -> Result<Plan, String> {
        let found = self.reader.runtime.block_on(self.reader.cluster.definition(job));
        let found = found.map_err(|error| self.blame(error))?;
        found.and_then(|it| Plan::new(&it).ok()).ok_or_else(|| format!("job {job} has no tasks"))
    }

    fn gather(&mut self, job: JobId, output: &str) -> Result<Input, String> {
        let input = self.reader.runtime.block_on(self.stacked(job, output));
        input.map_err(|error| self.blame(error))
    }
}
