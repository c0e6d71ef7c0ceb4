//! The work of one physical device: what waits, and the one assignment that is active.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use kernq_jobs::device::{Backend, Lane};
use kernq_jobs::link::{Assignment, Underway};
use kernq_jobs::task::{JobId, JobKey, TaskIndex, TaskSet};

use super::job::LoadedJob;

/// Stops an executor from starting more of the tasks that it was sent.
pub trait Gate: Send + Sync {
    /// Gives the last task that may have started, or `None` if only the end of the run will tell.
    fn close(&self) -> Option<TaskIndex>;
}

/// Tasks of one job that wait for one lane.
pub struct Work {
    pub key: JobKey,
    pub job: Arc<LoadedJob>,
    pub lane: Lane,
    pub waiting: TaskSet,
    /// See [`Order::Copy`](kernq_jobs::link::Order::Copy).
    pub is_copy: bool,
}

/// A lane's hold on its device.
pub struct ActiveAssignment {
    pub work: Work,
    /// Tasks in the lane's hands that have no result yet.
    pub taken: TaskSet,
    /// The lane must kill what it runs, and results no longer count.
    pub aborted: bool,
    /// The lane must stop the command that it runs, and report what that has left.
    pub stop: Option<Stop>,
    /// When it began, or a task last left it.
    since: Instant,
    /// The tasks that an executor is working through.
    gate: Option<(Arc<dyn Gate>, TaskSet)>,
}

#[derive(Clone)]
pub enum Stop {
    Cancel,
    /// For this reason, and it will run again.
    GiveWay(String),
}

#[derive(Default)]
pub struct Queue {
    pub active: Option<ActiveAssignment>,
    works: VecDeque<Work>,
    /// Recalls that wait for the executor to show what it has started.
    recalls: Vec<Assignment>,
}

impl Work {
    pub fn assignment(&self, tasks: TaskSet) -> Assignment {
        Assignment { job: self.key, lane: self.lane.clone(), tasks }
    }

    fn is(&self, key: JobKey, backend: Backend) -> bool {
        self.key == key && self.lane.backend == backend
    }
}

impl ActiveAssignment {
    /// Takes those of `tasks` that still wait. Behind a gate, they can be recalled until they start.
    pub fn take(&mut self, tasks: &TaskSet, gate: Option<Arc<dyn Gate>>) -> TaskSet {
        let tasks = tasks & &self.work.waiting;
        self.work.waiting -= &tasks;
        self.taken |= &tasks;
        self.gate = gate.map(|gate| (gate, tasks.clone()));
        tasks
    }

    /// Makes tasks that never started wait again.
    pub fn put_back(&mut self, tasks: &TaskSet) {
        self.work.waiting |= tasks & &self.taken;
        self.taken -= tasks;
    }

    /// Stops the executor after the tasks that it has started, and tells whether those are known.
    pub fn close_gate(&mut self) -> bool {
        let Some((gate, sent)) = &mut self.gate else { return true };
        let Some(last) = gate.close() else { return false };
        sent.remove_range(..=last);
        let unstarted = std::mem::take(sent);
        self.put_back(&unstarted);
        self.gate = None;
        true
    }

    /// The executor's run is over, and `unstarted` is what it left.
    pub fn end_run(&mut self, unstarted: &TaskSet) {
        self.gate = None;
        self.put_back(unstarted);
    }

    pub fn abort(&mut self) {
        self.close_gate();
        self.aborted = true;
    }

    pub fn give_way(&mut self, why: &str) {
        match self.work.job.job.command {
            Some(_) => _ = self.stop.get_or_insert_with(|| Stop::GiveWay(why.into())),
            None => self.abort(),
        }
    }

    pub fn remove(&mut self, tasks: &TaskSet) {
        let before = self.taken.len();
        self.taken -= tasks;
        self.work.waiting -= tasks;
        if self.taken.len() < before {
            self.since = Instant::now();
        }
    }

    fn holds_any(&self, asked: &Assignment) -> bool {
        self.work.is(asked.job, asked.lane.backend) && !self.taken.is_disjoint(&asked.tasks)
    }
}

impl Queue {
    /// An assignment that continues the last one joins it, which keeps the executor's pipeline full.
    pub fn push(&mut self, work: Work) {
        match self.works.back_mut() {
            Some(last)
                if last.is(work.key, work.lane.backend)
                    && last.is_copy == work.is_copy
                    && last.waiting.max() < work.waiting.min() =>
            {
                last.waiting |= work.waiting;
            }
            _ => self.works.push_back(work),
        }
    }

    /// What runs next. The work of a job that is being slowed lets others pass.
    pub fn next(&self, now: Instant) -> Option<&Work> {
        self.works.iter().find(|work| !work.job.is_slowed(now))
    }

    pub fn first(&self) -> Option<&Work> {
        self.works.front()
    }

    pub fn has_waiting(&self) -> bool {
        !self.works.is_empty()
    }

    pub fn activate(&mut self, backend: Backend, now: Instant) -> Option<&ActiveAssignment> {
        let position = self.works.iter().position(|work| !work.job.is_slowed(now))?;
        if self.active.is_some() || self.works[position].lane.backend != backend {
            return None;
        }
        let work = self.works.remove(position)?;
        let taken = TaskSet::new();
        let (aborted, stop) = (false, None);
        Some(self.active.insert(ActiveAssignment {
            work,
            taken,
            aborted,
            stop,
            since: now,
            gate: None,
        }))
    }

    pub fn deactivate(&mut self) {
        if let Some(ActiveAssignment { mut work, taken, .. }) = self.active.take() {
            work.waiting |= taken;
            if !work.waiting.is_empty() {
                self.works.push_front(work);
            }
        }
    }

    pub fn recall(&mut self, asked: Assignment) {
        self.recalls.push(asked);
    }

    pub fn forget_recalls(&mut self) {
        self.recalls.clear();
    }

    /// One answer for each recall, in order, or none yet. The tasks in them leave the queue.
    pub fn answer_recalls(&mut self) -> Vec<Assignment> {
        if let Some(active) = &mut self.active
            && self.recalls.iter().any(|asked| active.holds_any(asked))
            && !active.close_gate()
        {
            return Vec::new();
        }
        let recalls = std::mem::take(&mut self.recalls);
        recalls.into_iter().map(|asked| self.remove_unstarted(asked)).collect()
    }

    fn remove_unstarted(&mut self, asked: Assignment) -> Assignment {
        let mut tasks = TaskSet::new();
        for work in self.all_mut().filter(|work| work.is(asked.job, asked.lane.backend)) {
            let unstarted = &work.waiting & &asked.tasks;
            work.waiting -= &unstarted;
            tasks |= unstarted;
        }
        self.works.retain(|work| !work.waiting.is_empty());
        Assignment { tasks, ..asked }
    }

    /// Removes and gives all that has not started of some works.
    pub fn withdraw(&mut self, from: impl Fn(&Work) -> bool) -> Vec<Assignment> {
        if let Some(active) = self.active.as_mut().filter(|active| from(&active.work)) {
            active.close_gate();
        }
        let mut withdrawn = Vec::new();
        for work in self.all_mut().filter(|it| from(it) && !it.waiting.is_empty()) {
            let tasks = std::mem::take(&mut work.waiting);
            withdrawn.push(work.assignment(tasks));
        }
        self.works.retain(|work| !work.waiting.is_empty());
        withdrawn
    }

    /// Gives the job's tasks that have not started.
    pub fn halt(&mut self, job: JobKey) -> Vec<Assignment> {
        if let Some(active) = self.active.as_mut().filter(|active| active.work.key == job) {
            active.stop = Some(Stop::Cancel);
        }
        self.withdraw(|work| work.key == job)
    }

    /// Gives those of the tasks that are no longer held. A running command reports for itself.
    pub fn preempt(&mut self, asked: Assignment, why: &str) -> Assignment {
        let mut killed = TaskSet::new();
        if let Some(active) = self.active.as_mut().filter(|active| active.holds_any(&asked)) {
            active.give_way(why);
            if active.aborted {
                killed = &active.taken & &asked.tasks;
                active.remove(&killed);
            }
        }
        let mut released = self.remove_unstarted(asked);
        released.tasks |= killed;
        released
    }

    pub fn discard(&mut self, void: impl Fn(&Work) -> bool) {
        self.works.retain(|work| !void(work));
        if let Some(active) = self.active.as_mut().filter(|active| void(&active.work)) {
            active.abort();
            active.taken.clear();
            active.work.waiting.clear();
        }
    }

    /// Others that are running with these tasks are killed too, and wait again.
    pub fn stop(&mut self, job: JobKey, tasks: &TaskSet) {
        if let Some(active) = self.active.as_mut().filter(|active| active.work.key == job) {
            if !active.taken.is_disjoint(tasks) {
                active.close_gate();
                active.aborted |= !active.taken.is_disjoint(tasks);
            }
            active.remove(tasks);
        }
        self.works.iter_mut().filter(|work| work.key == job).for_each(|it| it.waiting -= tasks);
        self.works.retain(|work| !work.waiting.is_empty());
    }

    pub fn underway(&self) -> Option<Underway> {
        let ActiveAssignment { work, taken, since, .. } =
            self.active.as_ref().filter(|active| !active.aborted && !active.work.is_copy)?;
        let (device, elapsed) = (work.lane.queue().into(), since.elapsed());
        Some(Underway { device, job: work.key, task: taken.min()?, elapsed })
    }

    pub fn holds(&self, job: JobId) -> bool {
        let active =
            self.active.iter().filter(|it| !(it.taken.is_empty() && it.work.waiting.is_empty()));
        active.map(|it| &it.work).chain(&self.works).any(|work| work.key.id == job && !work.is_copy)
    }

    /// How many of a job's tasks have no result yet.
    pub fn tasks_left(&self, key: JobKey) -> u64 {
        let active = self.active.iter().map(|it| (&it.work, it.taken.len()));
        let all = active.chain(self.works.iter().map(|work| (work, 0)));
        all.filter(|(work, _)| work.key == key)
            .map(|(work, taken)| work.waiting.len() + taken)
            .sum()
    }

    pub fn waiting_works(&self) -> usize {
        self.works.len()
    }

    /// In running order.
    pub fn held(&self) -> impl Iterator<Item = Assignment> {
        let active = self
            .active
            .iter()
            .filter(|it| !it.work.is_copy)
            .map(|it| it.work.assignment(&it.taken | &it.work.waiting));
        let waiting = self
            .works
            .iter()
            .filter(|it| !it.is_copy)
            .map(|work| work.assignment(work.waiting.clone()));
        active.chain(waiting).filter(|work| !work.tasks.is_empty())
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Work> {
        self.active.iter_mut().map(|active| &mut active.work).chain(&mut self.works)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    const KEY: JobKey = JobKey { id: 1, generation: 0 };

    impl Gate for Option<TaskIndex> {
        fn close(&self) -> Option<TaskIndex> {
            *self
        }
    }

    fn work(backend: Backend, tasks: Range<u32>) -> Work {
        Work {
            key: KEY,
            job: Arc::new(LoadedJob::new(KEY.id, "ada", Arc::default())),
            lane: Lane::whole("a/gpu", backend),
            is_copy: false,
            waiting: tasks.collect(),
        }
    }

    /// Tasks 0 to 99, of which an executor was sent the first 50.
    fn running(last_started: Option<TaskIndex>) -> Queue {
        let mut queue = Queue::default();
        queue.push(work(Backend::Cuda, 0..100));
        queue.activate(Backend::Cuda, Instant::now()).unwrap();
        queue.active.as_mut().unwrap().take(&(0..50).collect(), Some(Arc::new(last_started)));
        queue
    }

    fn recall(queue: &mut Queue, tasks: Range<u32>) {
        queue.recall(work(Backend::Cuda, 0..0).assignment(tasks.collect()));
    }

    fn lists(assignments: impl IntoIterator<Item = Assignment>) -> Vec<Vec<u32>> {
        assignments.into_iter().map(|work| work.tasks.iter().collect()).collect()
    }

    #[test]
    fn the_lanes_of_a_device_take_turns_in_the_order_of_arrival() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.push(work(Backend::Opencl, 0..1));
        queue.push(work(Backend::Cuda, 1..2));
        assert!(queue.activate(Backend::Cuda, now).is_none());
        assert!(queue.activate(Backend::Opencl, now).is_some());
        assert!(queue.activate(Backend::Cuda, now).is_none());
        queue.active.as_mut().unwrap().remove(&(0..1).collect());
        queue.deactivate();
        assert!(queue.activate(Backend::Cuda, now).is_some());
    }

    #[test]
    fn a_recall_takes_only_what_has_not_started() {
        let mut queue = running(Some(2));
        recall(&mut queue, 1..99);
        assert_eq!(lists(queue.answer_recalls()), [Vec::from_iter(3..99)]);
        assert_eq!(lists(queue.held()), [[0, 1, 2, 99]]);
    }

    #[test]
    fn a_stop_kills_the_turn_only_for_a_task_that_has_started() {
        let mut queue = running(Some(2));
        queue.stop(KEY, &(5..99).collect());
        assert!(!queue.active.as_ref().unwrap().aborted);
        queue.stop(KEY, &[1].into());
        assert!(queue.active.as_ref().unwrap().aborted);
        queue.deactivate();
        assert_eq!(lists(queue.held()), [[0, 2, 3, 4, 99]]);
    }

    #[test]
    fn recalls_wait_in_order_for_an_executor_that_is_between_tasks() {
        let mut queue = running(None);
        recall(&mut queue, 47..50);
        recall(&mut queue, 98..100);
        assert_eq!(queue.answer_recalls(), []);
        queue.active.as_mut().unwrap().end_run(&(48..50).collect());
        assert_eq!(lists(queue.answer_recalls()), [[48, 49], [98, 99]]);
    }

    #[test]
    fn nothing_of_a_dropped_job_comes_back() {
        let mut queue = running(None);
        queue.discard(|work| work.key == KEY);
        let active = queue.active.as_mut().unwrap();
        assert!(active.aborted);
        active.end_run(&(10..50).collect());
        queue.deactivate();
        assert_eq!(queue.held().count(), 0);
    }

    #[test]
    fn a_job_that_keeps_crashing_lets_others_pass() {
        let mut queue = Queue::default();
        let crashing = work(Backend::Cuda, 0..9);
        let now = Instant::now();
        (0..10).for_each(|_| crashing.job.on_crash(now));
        queue.push(crashing);
        queue.push(work(Backend::Opencl, 0..1));
        assert_eq!(queue.next(now).unwrap().lane.backend, Backend::Opencl);
        let later = now + std::time::Duration::from_secs(2);
        assert_eq!(queue.next(later).unwrap().lane.backend, Backend::Cuda);
    }
}
