//! Gets a job's files to the scheduler: a few small ones with the job, and the others as blobs,
//! each only once. Small blobs travel in batches.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result};
use futures_util::stream;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kernq::Client;
use kernq_jobs::Syntax;
use kernq_jobs::api::{Digests, IDEMPOTENCY_KEY};
use kernq_jobs::digest::{Digest, Hasher};
use reqwest::blocking::multipart::{Form, Part};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method};

use super::local::LocalFiles;

/// Above this size, asking whether the scheduler has a file costs less than sending it.
const ATTACHED_FILE_BYTES: u64 = 256 << 10;

const ATTACHED_FILES: usize = 32;

/// Together they keep a tar within what the scheduler takes.
const BATCH_FILES: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

/// Large enough that a call to the system for each piece costs next to nothing.
const PIECE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Attachments {
    small: Vec<(String, Vec<u8>)>,
    blobs: BTreeMap<String, Digest>,
}

impl Attachments {
    pub fn prepare(client: &Client, files: &LocalFiles, names: Vec<String>) -> Result<Self> {
        let (mut this, mut batch) = (Self::default(), Batch::default());
        for name in names {
            let path = files.path(&name);
            let added = this.add(client, name, &path, &mut batch);
            added.with_context(|| format!("can't send {}", path.display()))?;
            if batch.contents.len() >= BATCH_FILES || batch.bytes >= BATCH_BYTES {
                std::mem::take(&mut batch).upload(client)?;
            }
        }
        batch.upload(client)?;
        Ok(this)
    }

    fn add(&mut self, client: &Client, name: String, path: &Path, batch: &mut Batch) -> Result<()> {
        let bytes = fs::metadata(path)?.len();
        if bytes > ATTACHED_FILE_BYTES {
            self.blobs.insert(name, upload(client, path, bytes)?);
        } else if self.small.len() < ATTACHED_FILES && names_part(&name) {
            self.small.push((name, fs::read(path)?));
        } else {
            self.blobs.insert(name, batch.add(fs::read(path)?));
        }
        Ok(())
    }

    pub fn form(&self, syntax: Syntax, job: &[u8]) -> Form {
        let file_name = match syntax {
            Syntax::Toml => "job.toml",
            Syntax::Json => "job.json",
        };
        let blobs = serde_json::json!(self.blobs).to_string();
        let form = Form::new().percent_encode_noop();
        let form = form.part("job", Part::bytes(job.to_vec()).file_name(file_name));
        self.small.iter().fold(form.text("blobs", blobs), |form, (name, contents)| {
            form.part(name.clone(), Part::bytes(contents.clone()))
        })
    }
}

#[derive(Default)]
struct Batch {
    contents: BTreeMap<Digest, Vec<u8>>,
    bytes: usize,
}

impl Batch {
    fn add(&mut self, content: Vec<u8>) -> Digest {
        let digest = Digest::of(&content);
        self.bytes += content.len();
        self.contents.insert(digest, content);
        digest
    }

    /// Sends those that the scheduler lacks.
    fn upload(self, client: &Client) -> Result<()> {
        if self.contents.is_empty() {
            return Ok(());
        }
        let all = Digests { digests: self.contents.keys().copied().collect() };
        // A question changes nothing, and the key tells the client that it may be asked again.
        let missing: Digests = client.json(Method::POST, "/v1/blobs/missing", |request| {
            request.header(IDEMPOTENCY_KEY, "question").json(&all)
        })?;
        if missing.digests.is_empty() {
            return Ok(());
        }
        let mut tar = tar::Builder::new(Vec::new());
        for (digest, content) in missing.digests.iter().flat_map(|d| self.contents.get_key_value(d))
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, digest.hex(), &content[..])?;
        }
        let tar = tar.into_inner()?;
        let _: Digests = client.json(Method::PUT, "/v1/blobs", |request| {
            request.header(CONTENT_TYPE, "application/x-tar").body(tar.clone())
        })?;
        Ok(())
    }
}

/// Whether a form can carry the name as it is. A blob can have any name.
fn names_part(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/".contains(c);
    name.chars().all(is_plain) && !["job", "blobs"].contains(&name)
}

fn upload(client: &Client, path: &Path, bytes: u64) -> Result<Digest> {
    let template = "{bar:32.cyan/blue} {bytes}/{total_bytes} {wide_msg}";
    let style = ProgressStyle::with_template(template)?.progress_chars("━╸─");
    let bar = ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear);
    let name = crate::show::text::plain(&path.to_string_lossy());
    let open = |verb: &str| {
        bar.set_position(0);
        bar.set_message(format!("{verb} {name}"));
        File::open(path).map(|file| bar.wrap_read(file))
    };
    let mut hasher = Hasher::default();
    io::copy(&mut BufReader::with_capacity(PIECE_BYTES, open("reading")?), &mut hasher)?;
    let digest = hasher.finish();
    let route = format!("/v1/blobs/{digest}");
    // A file that has shrunk or gone since it was read is made up with zeros, so that the
    // scheduler refuses it for its digest rather than wait for the rest.
    let body = || match open("sending") {
        Ok(file) => streamed(file.chain(io::repeat(0)).take(bytes)),
        Err(_) => streamed(io::repeat(0).take(bytes)),
    };
    match client.send(Method::HEAD, &route, |request| request) {
        Err(error) if error.status() == Some(404) => {
            client.upload(&route, |request| request.header(CONTENT_LENGTH, bytes).body(body()))?;
        }
        answer => drop(answer?),
    }
    Ok(digest)
}

/// Its reads block the client's thread, which has nothing else to do meanwhile.
fn streamed(mut file: impl Read + Send + 'static) -> Body {
    Body::wrap_stream(stream::iter(std::iter::from_fn(move || {
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        match file.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece) {
            Ok(0) => None,
            read => Some(read.map(|_| piece)),
        }
    })))
}
