//! The truth of a simulated world: its hardware, its jobs, and what really goes wrong in it.

use std::time::Duration;

use kernq_jobs::device::{Backend, Device, Node};
use kernq_jobs::job::Target;
use kernq_jobs::link;
use kernq_jobs::resources::Request;
use kernq_jobs::task::{ErrorKind, JobId, TaskError, TaskIndex};

use crate::Profile;
use crate::profile::{Needs, Traits};
use crate::times::Kind;

pub const GIB: u64 = 1 << 30;

/// Of every node.
pub const CPUS: u32 = 8;
pub const MEMORY: u64 = 16 * GIB;

#[derive(Clone, Default)]
pub struct Scenario {
    pub seed: u64,
    pub policy: Rules,
    pub models: Vec<Model>,
    /// The model of each device of each node.
    pub nodes: Vec<Vec<usize>>,
    /// Those whose agents are of the first version.
    pub old_nodes: Vec<usize>,
    pub programs: Vec<Program>,
    /// A job's id is its position.
    pub jobs: Vec<JobPlan>,
    /// The standard deviation of a task's time, as a part of its mean.
    pub noise: f64,
    pub incidents: Vec<(f64, Incident)>,
    /// The run stops here, finished or not.
    pub until: Option<f64>,
}

/// A policy, and what it forbids in terms that the checker can read without the core's help.
#[derive(Clone)]
pub struct Rules {
    pub text: String,
    pub denies: fn(&JobPlan, &Site) -> bool,
    pub max_running: Option<(&'static str, usize)>,
    pub max_devices_per_user: Option<u64>,
}

/// Where and when a task is placed.
pub struct Site {
    pub node: usize,
    pub model: usize,
    pub backend: Backend,
    pub hour: u64,
}

#[derive(Clone)]
pub struct Model {
    /// What the device claims. How fast it really is lies in each program.
    pub gflops: Option<f64>,
    pub memory: u64,
    pub fp64: bool,
    pub backends: Vec<Backend>,
}

#[derive(Clone, Default)]
pub struct Program {
    /// The mean time of a task on each model, through OpenCL.
    pub seconds: Vec<f64>,
    /// How many times longer it takes through CUDA, less 1.
    pub cuda_penalty: f64,
    pub build_seconds: f64,
    /// What each of a lane's first few tasks takes beyond the mean.
    pub cold_seconds: f64,
}

#[derive(Clone)]
pub struct JobPlan {
    pub at: f64,
    pub user: &'static str,
    pub queue: &'static str,
    pub priority: i32,
    pub program: usize,
    pub tasks: u32,
    pub fp64: bool,
    /// Every tenth task needs this much memory; the others need none.
    pub big_tasks: u64,
    /// The task that takes a hundred times as long as the others.
    pub straggler: Option<TaskIndex>,
    pub targets: Vec<Target>,
    pub require: Option<&'static str>,
    pub prefer: Option<&'static str>,
    pub pending_timeout: Option<Duration>,
    pub retries: u32,
    pub request: Request,
    pub timeout: Duration,
    /// The least version of an agent that can run it.
    pub version: u32,
    /// What goes wrong on a node, for a task.
    pub flaw: fn(usize, TaskIndex) -> Option<Flaw>,
}

/// Each strikes as soon as the task starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    NoProgram,
    Fails(ErrorKind),
    /// The agent dies with the results that it has not yet sent, and is back in a second.
    KillsNode,
}

impl Flaw {
    pub fn error(self) -> TaskError {
        match self {
            Self::Fails(kind) => TaskError::new(kind, "it failed"),
            _ => TaskError::new(ErrorKind::Exit, "can't start `program`"),
        }
    }
}

#[derive(Clone)]
pub enum Incident {
    /// The link is cut for some seconds, and what is on it is lost. The agent works on. The
    /// scheduler notices at once, or when the silence has lasted.
    Cut {
        node: usize,
        seconds: f64,
        silently: bool,
    },
    /// The agent dies with all that it holds, and starts again after some seconds.
    Crash {
        node: usize,
        seconds: f64,
    },
    /// A device fails under its task, and is unhealthy for some seconds.
    Break {
        node: usize,
        device: usize,
        seconds: f64,
    },
    /// The node sends its last batch of results once more.
    Repeat {
        node: usize,
    },
    Drain {
        node: usize,
        seconds: f64,
    },
    /// The scheduler dies, and starts again from its store after some seconds.
    Restart {
        seconds: f64,
    },
    Cancel(JobId),
    Policy(Rules),
}

impl Rules {
    pub fn new(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            denies: |_, _| false,
            max_running: None,
            max_devices_per_user: None,
        }
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self::new("")
    }
}

impl Model {
    pub fn new(gflops: f64) -> Self {
        Self { gflops: Some(gflops), memory: 8 * GIB, fp64: true, backends: vec![Backend::Opencl] }
    }
}

impl Program {
    pub fn new(seconds: &[f64]) -> Self {
        Self { seconds: seconds.to_vec(), ..Self::default() }
    }

    pub fn mean_seconds(&self, model: usize, backend: Backend) -> f64 {
        let penalty = if backend == Backend::Cuda { self.cuda_penalty } else { 0.0 };
        self.seconds[model] * (1.0 + penalty)
    }
}

impl JobPlan {
    pub fn new(program: usize, tasks: u32) -> Self {
        Self {
            at: 0.0,
            user: "ada",
            queue: "default",
            priority: 0,
            program,
            tasks,
            fp64: false,
            big_tasks: 0,
            straggler: None,
            targets: Vec::new(),
            require: None,
            prefer: None,
            pending_timeout: None,
            retries: 0,
            request: Request::default(),
            timeout: kernq_jobs::job::NO_TIMEOUT,
            version: 1,
            flaw: |_, _| None,
        }
    }

    pub fn memory(&self, task: TaskIndex) -> u64 {
        if task % 10 == 9 { self.big_tasks } else { 0 }
    }

    pub fn target(&self, task: TaskIndex) -> Option<&Target> {
        self.targets.get(task as usize % self.targets.len().max(1))
    }

    pub fn profile(&self) -> Profile {
        let (user, queue) = (self.user.to_owned(), self.queue.to_owned());
        Profile {
            traits: Traits {
                user,
                queue,
                priority: self.priority,
                timeout: self.timeout,
                request: self.request,
                ..Traits::default()
            },
            needs: Needs {
                backends: vec![Backend::Cuda, Backend::Opencl],
                fp64: self.fp64,
                request: self.request,
                require: self.require.map(str::to_owned),
                prefer: self.prefer.map(str::to_owned),
                version: self.version,
                ..Needs::default()
            },
            targets: self.targets.clone(),
            pending_timeout: self.pending_timeout,
            retries: self.retries,
            kind: Kind { program: (self.program as u64) << 32, ..Kind::default() },
            ..Profile::default()
        }
    }
}

impl Scenario {
    /// One node for each of these devices, and one program that takes these times on them.
    pub fn with_seconds(seconds: &[f64]) -> Self {
        Self {
            models: seconds.iter().map(|seconds| Model::new(1000.0 / seconds)).collect(),
            nodes: (0..seconds.len()).map(|model| vec![model]).collect(),
            programs: vec![Program::new(seconds)],
            ..Self::default()
        }
    }

    pub fn node(&self, node: usize) -> Node {
        let link_version = if self.old_nodes.contains(&node) { 1 } else { link::VERSION };
        Node {
            name: format!("n{node}"),
            link_version,
            cpus: CPUS,
            memory: MEMORY,
            ..Node::default()
        }
    }

    pub fn device(&self, node: usize, device: usize) -> Device {
        let index = self.nodes[node][device];
        let model = &self.models[index];
        Device {
            id: format!("n{node}/{device}"),
            node: format!("n{node}"),
            model: format!("m{index}"),
            gflops: model.gflops,
            memory: Some(model.memory),
            fp64: model.fp64,
            backends: model.backends.clone(),
            ..Device::default()
        }
    }

    /// How much work a task is, beside the mean of its program. It is log-normal, and the same
    /// wherever the task runs, so that every way of placing it is given the same work.
    pub fn weight(&self, job: JobId, task: TaskIndex) -> f64 {
        let seed =
            (self.seed << 48 ^ job << 28 ^ u64::from(task)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut random = fastrand::Rng::with_seed(seed);
        let angle = std::f64::consts::TAU * random.f64();
        let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * angle.cos();
        let variance = self.noise.powi(2).ln_1p();
        let straggles = self.jobs[job as usize].straggler == Some(task);
        (variance.sqrt() * normal - variance / 2.0).exp() * if straggles { 100.0 } else { 1.0 }
    }

    pub fn program(&self, job: JobId) -> &Program {
        &self.programs[self.jobs[job as usize].program]
    }
}

/// The node and the device that an id names.
pub fn locate(device: &str) -> (usize, usize) {
    let (node, device) = device[1..].split_once('/').unwrap();
    (node.parse().unwrap(), device.parse().unwrap())
}
