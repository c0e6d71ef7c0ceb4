//! Serves a lane's requests, one at a time.

use std::collections::HashMap;
use std::io::{ErrorKind as IoErrorKind, Read};

use kernq_backends::context::DeviceContext;
use kernq_backends::error::{Error, Result};
use kernq_jobs::plan::{Plan, Task};
use kernq_jobs::task::{JobId, TaskIndex, TaskSet};
use kernq_os::frames;

use super::engine::{Defined, Engine, Host, Pipeline};
use super::progress::Phase;
use super::protocol::{Leftover, Reply, Request};
use super::router::{Likeness, Router};

pub struct Session<'h, D: DeviceContext> {
    host: &'h Host<'h>,
    jobs: HashMap<JobId, Defined>,
    engine: Engine<D>,
    /// See [`Router`].
    twin: Option<Engine<D>>,
    router: Router,
}

impl<'h, D: DeviceContext> Session<'h, D> {
    pub fn new(host: &'h Host, driver: D) -> Self {
        let twin = driver.in_thread_twin().map(|twin| Engine::new(twin, host.memory));
        Self {
            host,
            jobs: HashMap::new(),
            engine: Engine::new(driver, host.memory),
            twin,
            router: Router::default(),
        }
    }

    /// Returns once the lane has hung up, or on a fault that only a new process gets over.
    pub fn serve(self, requests: &mut impl Read) -> Result<()> {
        // The process is about to end, and releasing a ruined context can hang or panic.
        let mut session = std::mem::ManuallyDrop::new(self);
        session.host.outbox.reply(Reply::Ready);
        loop {
            let request = match frames::receive(requests) {
                Err(error) if error.kind() == IoErrorKind::UnexpectedEof => return Ok(()),
                request => request?,
            };
            if let Some(reply) = session.answer(request)? {
                session.host.page.set_phase(Phase::Idle);
                session.host.outbox.reply(reply);
            }
        }
    }

    fn answer(&mut self, request: Request) -> Result<Option<Reply>> {
        Ok(match request {
            Request::Start(_) => {
                return Err(Error::Broken("the executor was started twice".into()));
            }
            Request::Define { id, job } => {
                self.jobs.insert(id, Defined::new(id, job));
                None
            }
            Request::Trials { job, trials } => {
                defined(&self.jobs, job)?.job.trials().inspect(|known| known.add(trials));
                None
            }
            Request::Run { job, tasks, alone, copy_inputs } => {
                defined(&self.jobs, job)?.history.writes_to_inputs.update(|it| it || copy_inputs);
                Some(Reply::Finished(self.run(job, &tasks, alone)?))
            }
            Request::Compile { job, tasks } => {
                self.engine.compile_ahead(self.host, defined(&self.jobs, job)?, &tasks)?;
                Some(Reply::Ready)
            }
            Request::Forget { job } => {
                self.jobs.remove(&job);
                [&mut self.engine].into_iter().chain(&mut self.twin).for_each(Engine::tidy);
                None
            }
            Request::SelfTest => {
                self.engine.self_test(self.host)?;
                Some(Reply::Ready)
            }
        })
    }

    fn run(&mut self, job: JobId, tasks: &TaskSet, alone: bool) -> Result<Leftover> {
        let (host, job) = (self.host, defined(&self.jobs, job)?);
        if tasks.len() == 1 {
            host.outbox.hold_for_reply();
        }
        let twin = self.twin.as_mut().filter(|_| Router::may_move(&job.job));
        let mut run = Run {
            host,
            job,
            memory: self.engine.memory(),
            active: Pipeline::new(&mut self.engine, host, job, alone),
            other: twin.map(|twin| Pipeline::new(twin, host, job, alone)),
            in_thread: false,
            router: &mut self.router,
        };
        let mut unstarted = TaskSet::new();
        for index in tasks {
            if !run.start(index)? {
                unstarted = tasks.clone();
                unstarted.remove_range(..index);
                break;
            }
        }
        run.active.finish()?;
        if run.other.is_some() {
            run.router.observe(run.active.take_tally());
        }
        unstarted |= run.active.leftover.unstarted;
        Ok(Leftover { unstarted, ..run.active.leftover })
    }
}

fn defined(jobs: &HashMap<JobId, Defined>, id: JobId) -> Result<&Defined> {
    jobs.get(&id).ok_or_else(|| Error::Broken(format!("the executor was never given job {id}")))
}

/// One `Run` request under way.
struct Run<'a, D: DeviceContext> {
    host: &'a Host<'a>,
    job: &'a Defined,
    memory: u64,
    active: Pipeline<'a, D>,
    /// That of the driver not in use, which has nothing in flight.
    other: Option<Pipeline<'a, D>>,
    in_thread: bool,
    router: &'a mut Router,
}

impl<'a, D: DeviceContext> Run<'a, D> {
    /// False if no more tasks are to start.
    fn start(&mut self, index: TaskIndex) -> Result<bool> {
        if !self.active.claim(index)? {
            return Ok(false);
        }
        let plan = self.job.plan.as_ref().map_err(Clone::clone);
        match plan.and_then(|plan| Ok((plan, plan.task(index)?))) {
            Err(error) => self.active.refuse(index, error)?,
            Ok((_, None)) => self.host.outbox.push_filtered(index),
            Ok((_, Some(task)))
                if let Some(limit) = self.host.memory.filter(|&it| task.memory() > it) =>
            {
                let error = self.job.job.request.past_device_memory(task.memory(), limit);
                self.active.refuse(index, error)?;
            }
            Ok((_, Some(task))) if task.memory() > self.memory => {
                let leftover = &mut self.active.leftover;
                leftover.too_big.insert(index);
                leftover.too_big_bytes = leftover.too_big_bytes.max(task.memory());
            }
            Ok((plan, Some(task))) => {
                if !self.route(plan, index, &task)? {
                    return Ok(false);
                }
                self.active.start(plan, index, task)?;
            }
        }
        Ok(true)
    }

    /// False if no more tasks are to start.
    fn route(&mut self, plan: &Plan, index: TaskIndex, task: &Task) -> Result<bool> {
        let Some(other) = &mut self.other else { return Ok(true) };
        let (program, variant) = (self.job.program_key, plan.variant(index));
        let likeness = Likeness { program, variant, memory: task.memory() };
        self.router.observe(self.active.take_tally());
        if self.router.route(likeness, plan.task_count()) != self.in_thread {
            self.active.finish()?;
            if !self.active.claim(index)? {
                return Ok(false);
            }
            self.active.take_tally();
            other.leftover = std::mem::take(&mut self.active.leftover);
            std::mem::swap(&mut self.active, other);
            self.in_thread = !self.in_thread;
        }
        Ok(true)
    }
}
