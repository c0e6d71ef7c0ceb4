//! The jobs that clients submit, and what each of their tasks has to give.

use fastrand::Rng;
use kernq_jobs::digest::Digest;
use kernq_jobs::task::JobId;
use reqwest::blocking::multipart::{Form, Part};

/// Inputs outlast their jobs, so there are only as many as a small disk holds.
const INPUTS: u32 = 256;
const INPUT_WORDS: u32 = 4096;

/// The status of a command that could not write.
pub const DISK_WAS_FULL: u8 = 28;

/// One work-item for all sizes, so that PoCL compiles it once.
const KERNEL: &str = "
    kernel void work(global uint *y, global const uint *x, uint words, uint mark, uint rounds,
                     uint size) {
        for (volatile uint round = 0; round < rounds; round++) {}
        for (uint i = 0; i < words; i++) y[i] = x[i % size] + mark + i;
    }";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub tasks: u32,
    pub work: Work,
    /// Makes the outputs differ from any other job's.
    pub salt: u32,
    pub parent: Option<Parent>,
}

/// A job that has to succeed first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Parent {
    pub job: JobId,
    /// Its tasks, their words and its salt, if its outputs are the input.
    gathered: Option<(u32, u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Kernel {
        words: u32,
        rounds: u32,
    },
    /// It sleeps, so faults find it running and it costs no CPU. Some take a share, and some give way.
    Command,
}

impl Order {
    /// Outputs that stay in the database, that fill segments, and that are blobs.
    pub fn draw(rng: &mut Rng) -> Self {
        let (tasks, work) = match rng.u8(..5) {
            0 => (rng.u32(2..400), Work::Kernel { words: 1, rounds: 0 }),
            1 => (rng.u32(2..30), Work::Kernel { words: 4, rounds: 4_000_000 }),
            2 => (rng.u32(2..60), Work::Kernel { words: 2048, rounds: 100_000 }),
            3 => (rng.u32(2..5), Work::Kernel { words: 70_000, rounds: 0 }),
            _ => (rng.u32(2..6), Work::Command),
        };
        Self { tasks, work, salt: rng.u32(..1 << 28), parent: None }
    }

    /// Chains this to the job of `order`: by `from` if both are kernels, and else by `after`.
    pub fn chained_to(self, job: JobId, order: Order) -> Self {
        let gathered = match (self.work, order.work, order.parent) {
            (Work::Kernel { .. }, Work::Kernel { words: words @ ..=2048, .. }, None) => {
                Some((order.tasks, words, order.salt))
            }
            _ => None,
        };
        Self { parent: Some(Parent { job, gathered }), ..self }
    }

    /// Such a job has no tasks until its parent has succeeded.
    pub fn reads_its_parent(&self) -> bool {
        self.parent.is_some_and(|parent| parent.gathered.is_some())
    }

    /// Whether a small disk can keep many like it.
    pub fn is_small(&self) -> bool {
        !matches!(self.work, Work::Kernel { words: 5.., .. })
    }

    /// `keys` are further lines for the top of the job.
    pub fn form(&self, keys: &str) -> Form {
        let Self { tasks, salt, .. } = self;
        let file = format!(r#"file = "x.bin", dtype = "u32", shape = [{INPUT_WORDS}]"#);
        let (after, x) = match self.parent {
            None => (String::new(), file),
            Some(Parent { job, gathered: None }) => (format!("after = [{job}]"), file),
            Some(Parent { job, .. }) => {
                (String::new(), format!("from = {{ job = {job}, output = 'y', gather = true }}"))
            }
        };
        let work = match self.work {
            Work::Command => {
                let (queue, devices) =
                    (["default", "spare"][*salt as usize % 2], [1.0, 0.5][*salt as usize / 2 % 2]);
                // The output comes from the checkpoint, so another task's would show.
                format!(
                    "command = ['sh', '-c', '[ -e c ] || (echo {salt} {{k}} > t && mv t c) || exit {DISK_WAS_FULL}; sleep 0.15; cp c t && mv t y || exit {DISK_WAS_FULL}']
                    outputs = 'y'
                    checkpoint = 'c'
                    queue = '{queue}'
                    resources.devices = {devices}"
                )
            }
            Work::Kernel { words, rounds } => format!(
                r#"opencl.code = '''{KERNEL}'''
                buffers.x = {{ {x} }}
                buffers.y = {{ dtype = "u32", shape = [{words}], output = true }}
                [[steps]]
                kernel = "work"
                global = [1]
                args = ["y", "x", {{ u32 = "y.size" }}, {{ u32 = "{salt} + k" }}, {{ u32 = {rounds} }}, {{ u32 = "x.size" }}]"#
            ),
        };
        let job = format!("{keys}\n{after}\nsweep.k = {{ start = 0, end = {tasks} }}\n{work}");
        let input: Vec<_> = (0..INPUT_WORDS).map(|i| file_word(self.salt, i)).collect();
        let input = Part::bytes(bytemuck::cast_slice(&input).to_vec());
        Form::new().text("job", job).part("x.bin", input)
    }

    /// Of the bare bytes of a task's output.
    pub fn right_output(&self, task: u32) -> Digest {
        let Work::Kernel { words, .. } = self.work else {
            return Digest::of(format!("{} {task}\n", self.salt).as_bytes());
        };
        let input = |i| match self.parent.and_then(|parent| parent.gathered) {
            Some((tasks, words, salt)) => {
                let (task, i) = (i / words % tasks, i % words);
                file_word(salt, i) + salt + task + i
            }
            None => file_word(self.salt, i),
        };
        let word = |i| input(i) + self.salt + task + i;
        Digest::of(bytemuck::cast_slice(&(0..words).map(word).collect::<Vec<_>>()))
    }
}

fn file_word(salt: u32, i: u32) -> u32 {
    (salt % INPUTS + 1) * (i % INPUT_WORDS + 1)
}
