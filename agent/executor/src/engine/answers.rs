//! The right values for a job's buffers, and what is known of them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::rc::Rc;

use kernq_backends::context::STAGING_BYTES;
use kernq_backends::error::Result;
use kernq_jobs::array::{Scale, Tolerance};
use kernq_jobs::digest::Digest;
use kernq_jobs::dtype::{Layout, Member};
use kernq_jobs::job::Input;
use lru::LruCache;
use tempfile::TempPath;

/// The reference's results that are kept for later tasks.
const MOST_RUNS: usize = 256;
const MOST_BYTES: u64 = 4 << 30;
const MOST_INPUTS: usize = 1024;

/// An array in a file.
pub struct Answer {
    pub layout: Layout,
    path: PathBuf,
    offset: u64,
    _own_file: Option<TempPath>,
    /// One for each of its [`members`].
    scales: RefCell<Vec<Scale>>,
    /// The checksums of arrays that have passed within a tolerance, with their largest errors.
    pub passed: RefCell<Vec<(u32, Vec<Tolerance>, f64)>>,
}

/// What one run of the reference has left, by the names of buffers.
pub type ReferenceRun = Rc<HashMap<usize, Rc<Answer>>>;

pub struct Answers {
    runs: RefCell<LruCache<Digest, ReferenceRun>>,
    inputs: RefCell<LruCache<Input, Rc<Answer>>>,
}

impl Answer {
    pub fn in_own_file(layout: Layout, file: TempPath) -> Rc<Self> {
        let (scales, passed) = Default::default();
        Rc::new(Self {
            layout,
            path: file.to_path_buf(),
            offset: 0,
            _own_file: Some(file),
            scales,
            passed,
        })
    }

    pub fn open(&self) -> Result<File> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.offset))?;
        Ok(file)
    }

    /// For each of the [`members`] of a buffer of this layout.
    pub fn usual_tolerances(&self, layout: &Layout) -> Result<Vec<Tolerance>> {
        let mut scales = self.scales.borrow_mut();
        if scales.is_empty() {
            *scales = self.read_scales()?;
        }
        let pairs = members(layout).into_iter().zip(members(&self.layout));
        let coarser = |((own, other), scale): ((Member, Member), &Scale)| {
            let [own, other] = [own, other].map(|it| Tolerance::usual(it.dtype, scale));
            if other.rtol > own.rtol && own.rtol > 0.0 { other } else { own }
        };
        Ok(pairs.zip(&*scales).map(coarser).collect())
    }

    fn read_scales(&self) -> Result<Vec<Scale>> {
        let (members, element) = (members(&self.layout), self.layout.element_bytes());
        let (mut scales, mut piece) = (vec![Scale::default(); members.len()], Vec::new());
        let mut rest = self.open()?.take(self.layout.bytes());
        while rest
            .by_ref()
            .take(STAGING_BYTES.next_multiple_of(element) as u64)
            .read_to_end(&mut piece)?
            > 0
        {
            scales
                .iter_mut()
                .zip(&members)
                .for_each(|(scale, it)| scale.feed(*it, element, &piece));
            piece.clear();
        }
        Ok(scales)
    }
}

/// A plain number counts as a struct of one.
fn members(layout: &Layout) -> Vec<Member> {
    let plain = || vec![Member { offset: 0, dtype: layout.dtype }];
    layout.fields.as_ref().map_or_else(plain, |fields| fields.members.clone())
}

impl Default for Answers {
    fn default() -> Self {
        Self { runs: LruCache::unbounded().into(), inputs: LruCache::unbounded().into() }
    }
}

impl Answers {
    pub fn of_input(&self, input: &Input, blobs: &std::path::Path) -> Rc<Answer> {
        let mut inputs = self.inputs.borrow_mut();
        if inputs.len() > MOST_INPUTS {
            inputs.pop_lru();
        }
        Rc::clone(inputs.get_or_insert_ref(input, || {
            let (_own_file, scales, passed) = Default::default();
            Rc::new(Answer {
                layout: input.layout.clone(),
                path: blobs.join(input.blob.hex()),
                offset: input.offset,
                _own_file,
                scales,
                passed,
            })
        }))
    }

    pub fn run(&self, key: Digest) -> Option<ReferenceRun> {
        self.runs.borrow_mut().get(&key).cloned()
    }

    pub fn add_run(&self, key: Digest, run: ReferenceRun) {
        let mut runs = self.runs.borrow_mut();
        let bytes = |runs: &LruCache<_, ReferenceRun>| {
            runs.iter().flat_map(|(_, run)| run.values()).map(|it| it.layout.bytes()).sum::<u64>()
        };
        while runs.len() >= MOST_RUNS || bytes(&runs) > MOST_BYTES {
            runs.pop_lru();
        }
        runs.put(key, run);
    }

    /// After a stray write, which may have reached what the reference worked on.
    pub fn forget_runs(&self) {
        self.runs.borrow_mut().clear();
    }
}
