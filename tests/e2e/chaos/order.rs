//! The jobs that clients submit, and what each of their tasks has to give.

use fastrand::Rng;
use kernq_jobs::digest::Digest;
use reqwest::blocking::multipart::{Form, Part};

/// Inputs outlast their jobs, so there are only as many as a small disk holds.
const INPUTS: u32 = 256;
const INPUT_WORDS: u32 = 4096;

/// One work-item for all sizes, so that PoCL compiles it once.
const KERNEL: &str = "
    kernel void work(global uint *y, global const uint *x, uint words, uint mark, uint rounds) {
        for (volatile uint round = 0; round < rounds; round++) {}
        for (uint i = 0; i < words; i++) y[i] = x[i % 4096] + mark + i;
    }";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub tasks: u32,
    pub work: Work,
    /// Makes the outputs differ from any other job's.
    pub salt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Kernel {
        words: u32,
        rounds: u32,
    },
    /// It sleeps, so faults find it running and it costs no CPU.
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
        Self { tasks, work, salt: rng.u32(..1 << 30) }
    }

    /// Whether a small disk can keep many like it.
    pub fn is_small(&self) -> bool {
        !matches!(self.work, Work::Kernel { words: 5.., .. })
    }

    /// `keys` are further lines for the top of the job.
    pub fn form(&self, keys: &str) -> Form {
        let Self { tasks, salt, .. } = self;
        let work = match self.work {
            Work::Command => {
                format!(
                    "command = ['sh', '-c', 'sleep 0.15; echo {salt} {{k}} > y']\noutputs = 'y'"
                )
            }
            Work::Kernel { words, rounds } => format!(
                r#"opencl.code = '''{KERNEL}'''
                buffers.x = {{ file = "x.bin", dtype = "u32", shape = [{INPUT_WORDS}] }}
                buffers.y = {{ dtype = "u32", shape = [{words}], output = true }}
                [[steps]]
                kernel = "work"
                global = [1]
                args = ["y", "x", {{ u32 = "y.size" }}, {{ u32 = "{salt} + k" }}, {{ u32 = {rounds} }}]"#
            ),
        };
        let job = format!("{keys}\nsweep.k = {{ start = 0, end = {tasks} }}\n{work}");
        let input: Vec<_> = (0..INPUT_WORDS).map(|i| self.input(i)).collect();
        let input = Part::bytes(bytemuck::cast_slice(&input).to_vec());
        Form::new().text("job", job).part("x.bin", input)
    }

    /// Of the bare bytes of a task's output.
    pub fn right_output(&self, task: u32) -> Digest {
        let Work::Kernel { words, .. } = self.work else {
            return Digest::of(format!("{} {task}\n", self.salt).as_bytes());
        };
        let word = |i| self.input(i % INPUT_WORDS) + self.salt + task + i;
        Digest::of(bytemuck::cast_slice(&(0..words).map(word).collect::<Vec<_>>()))
    }

    fn input(&self, i: u32) -> u32 {
        (self.salt % INPUTS + 1) * (i + 1)
    }
}
