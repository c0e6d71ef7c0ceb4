//! The page of memory through which a lane sees what its executor is doing, even once it is dead.
//!
//! The executor maps the page, so publishing costs it no system call. The lane reads it as a file:
//! a mapping would let an executor that truncates the file take the agent down, and on Windows
//! would keep the file from being removed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use kernq_jobs::task::TaskIndex;
use memmap2::MmapRaw;
use parking_lot::Mutex;

const FILE_NAME: &str = "progress";

// The page's 64-bit words.
const PHASE: usize = 0;
const IN_FLIGHT: usize = 1;
const STOP: usize = 2;
const STEP: usize = 3;
const GROUPED: usize = 4;
const WORDS: usize = 5;

/// Where the numbers of the reference's launches start.
pub const REFERENCE_STEPS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// No task is under way.
    Idle,
    /// The one task in flight waits for a compiler, which doesn't count against its timeout.
    Building,
    Running,
    /// As `Building`, inside a driver that compiles at launch: the kernel may just have started.
    Launching,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub phase: Phase,
    /// The tasks of the current request within this range have started and not ended, and the
    /// first is the one on the device. Earlier ones ended well, though their results may not have
    /// been sent. It means nothing while the phase is `Idle`.
    pub in_flight: RangeInclusive<TaskIndex>,
    /// Of a task that runs alone, the launch that is on the device, by its number in the plan.
    pub step: Option<usize>,
    /// The first shares its turn with others, so it may not be the one that is slow.
    pub is_grouped: bool,
}

/// The lane's side of the page.
#[derive(Debug)]
pub struct Monitor(Mutex<File>);

impl Monitor {
    /// Makes the page, before the executor starts.
    pub fn create(scratch: &Path) -> io::Result<Self> {
        let mut file = File::create_new(scratch.join(FILE_NAME))?;
        file.write_all(&[0; WORDS * 8])?;
        Ok(Self(Mutex::new(file)))
    }

    pub fn read(&self) -> io::Result<Progress> {
        let mut words = [0_u64; WORDS];
        let mut file = self.0.lock();
        file.rewind()?;
        file.read_exact(bytemuck::cast_slice_mut(&mut words))?;
        let phase = match words[PHASE] {
            0 => Phase::Idle,
            1 => Phase::Building,
            3 => Phase::Launching,
            _ => Phase::Running,
        };
        let (first, last) = ((words[IN_FLIGHT] >> 32) as TaskIndex, words[IN_FLIGHT] as TaskIndex);
        Ok(Progress {
            phase,
            in_flight: first..=last,
            step: (words[STEP] as usize).checked_sub(1),
            is_grouped: words[GROUPED] != 0,
        })
    }

    /// While this is raised the executor starts no task and no build. Only the lane lowers it.
    ///
    /// A task is published before the flag is tested. So if a `read` after raising it shows a
    /// phase other than `Idle`, no task past `in_flight` will start.
    pub fn set_stop(&self, stop: bool) -> io::Result<()> {
        let mut file = self.0.lock();
        file.seek(SeekFrom::Start(STOP as u64 * 8))?;
        file.write_all(&u64::from(stop).to_ne_bytes())
    }
}

/// The executor's side of the page.
pub(super) struct Page(MmapRaw);

impl Page {
    pub fn open(scratch: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(scratch.join(FILE_NAME))?;
        file.set_len(WORDS as u64 * 8)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    pub fn set_phase(&self, phase: Phase) {
        self.words()[PHASE].store(phase as u64, Ordering::SeqCst);
    }

    pub fn set_in_flight(&self, first: TaskIndex, last: TaskIndex, is_grouped: bool) {
        self.words()[GROUPED].store(is_grouped.into(), Ordering::Relaxed);
        self.words()[IN_FLIGHT].store(u64::from(first) << 32 | u64::from(last), Ordering::SeqCst);
    }

    pub fn set_step(&self, step: Option<usize>) {
        self.words()[STEP].store(step.map_or(0, |step| step as u64 + 1), Ordering::Relaxed);
    }

    pub fn must_stop(&self) -> bool {
        self.words()[STOP].load(Ordering::SeqCst) != 0
    }

    #[allow(unsafe_code)]
    fn words(&self) -> &[AtomicU64; WORDS] {
        // SAFETY: the mapping is page-aligned, `WORDS` words long, and only used through atomics.
        unsafe { &*self.0.as_mut_ptr().cast() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_side_sees_what_the_other_wrote() {
        let scratch = tempfile::tempdir().unwrap();
        let monitor = Monitor::create(scratch.path()).unwrap();
        let page = Page::open(scratch.path()).unwrap();
        assert_eq!(monitor.read().unwrap().phase, Phase::Idle);
        assert!(!page.must_stop());

        page.set_in_flight(7, TaskIndex::MAX, false);
        page.set_phase(Phase::Building);
        monitor.set_stop(true).unwrap();
        let expected = Progress {
            phase: Phase::Building,
            in_flight: 7..=TaskIndex::MAX,
            step: None,
            is_grouped: false,
        };
        assert_eq!(monitor.read().unwrap(), expected);
        assert!(page.must_stop());
    }
}
