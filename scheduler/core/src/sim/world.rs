//! The event loop. It plays the service around the core, and the network between it and agents.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kernq_config::policy::Policy;
use kernq_jobs::device::Device;
use kernq_jobs::link::{Order, Report, SILENCE};
use kernq_jobs::task::{ErrorKind, JobId, JobKey, TaskIndex, TaskSet};

use super::agent::{Agent, Run};
use super::checker::Checker;
use super::scenario::{Flaw, Incident, Scenario, locate};
use crate::{Core, Effect, Holdings, Learned, Now, Options, Workload};

/// Seconds, each way.
const LATENCY: f64 = 0.0005;

/// A run that is still going after this many seconds never ends.
const FOREVER: f64 = 50_000.0;

pub struct Outcome {
    /// Every attempt that ran to its end, in the order of their ends.
    pub runs: Vec<Run>,
    /// Those that were going on when the run was stopped.
    pub running: Vec<Run>,
    /// How many attempts began.
    pub starts: usize,
    /// When each job ended.
    pub ends: Vec<Option<f64>>,
    pub failures: Vec<(JobId, TaskIndex, ErrorKind)>,
    pub core: Core,
}

enum Event {
    Submit(JobId),
    Incident(Incident),
    /// These carry the number of their connection, and are lost with it.
    ToAgent(usize, u64, Order),
    ToScheduler(usize, u64, Report),
    Hello(usize, u64, Vec<Device>, Option<Holdings>),
    /// The scheduler finds that this connection is dead, after so much silence.
    Notice(usize, u64, Duration),
    Dial(usize),
    End(Run),
    Mend(usize, usize),
    Resume(usize),
    Start,
}

#[derive(Clone, Copy, Default)]
struct Link {
    /// The connection that is up.
    live: Option<u64>,
    /// The one that the scheduler takes to be up.
    believed: Option<u64>,
    dials: u64,
    down_until: f64,
}

struct World<'a> {
    scenario: &'a Scenario,
    now: f64,
    /// By nanosecond, then in the order of their making.
    events: BTreeMap<(u64, u64), Event>,
    events_made: u64,
    core: Core,
    /// The scheduler is down until then.
    down_until: Option<f64>,
    /// What the store holds, beside the results that the checker keeps.
    active: BTreeSet<JobId>,
    learned: BTreeMap<String, Learned>,
    agents: Vec<Agent<'a>>,
    links: Vec<Link>,
    checker: Checker<'a>,
    runs: Vec<Run>,
    starts: usize,
    ends: Vec<Option<f64>>,
}

pub fn simulate(scenario: &Scenario) -> Outcome {
    let mut world = World::new(scenario);
    (0..scenario.nodes.len()).for_each(|node| world.dial(node));
    for (job, plan) in scenario.jobs.iter().enumerate() {
        world.after(plan.at + 2.0 * LATENCY, Event::Submit(job as JobId));
    }
    for (at, incident) in &scenario.incidents {
        world.after(*at, Event::Incident(incident.clone()));
    }
    while world.step() && scenario.until.is_none_or(|until| world.now < until) {
        assert!(world.now < FOREVER, "the run never settles");
    }
    if scenario.until.is_none() {
        world.active.iter().for_each(|&job| world.checker.assert_finished(job, world.hour()));
    }
    Outcome {
        runs: world.runs,
        running: world.agents.iter().flat_map(Agent::running).cloned().collect(),
        starts: world.starts,
        ends: world.ends,
        failures: world.checker.failures,
        core: world.core,
    }
}

/// The simulation starts at midnight, UTC.
pub fn moment(seconds: f64) -> Now {
    let elapsed = Duration::from_nanos((seconds * 1e9).round() as u64);
    Now { elapsed, wall: Timestamp::UNIX_EPOCH + elapsed }
}

pub fn policy(text: &str) -> Arc<Policy> {
    let text = if text.is_empty() { "rules = []" } else { text };
    Arc::new(Policy::parse(text.as_bytes()).unwrap())
}

pub fn new_core(text: &str, seconds: f64) -> Core {
    let options = Options { fail_unplaceable: false, copies: true, timezone: TimeZone::UTC };
    Core::new(policy(text), options, moment(seconds))
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            now: 0.0,
            events: BTreeMap::new(),
            events_made: 0,
            core: new_core(&scenario.policy.text, 0.0),
            down_until: None,
            active: BTreeSet::new(),
            learned: BTreeMap::new(),
            agents: (0..scenario.nodes.len()).map(|node| Agent::new(scenario, node)).collect(),
            links: vec![Link::default(); scenario.nodes.len()],
            checker: Checker::new(scenario),
            runs: Vec::new(),
            starts: 0,
            ends: vec![None; scenario.jobs.len()],
        }
    }

    fn hour(&self) -> u64 {
        moment(self.now).elapsed.as_secs() / 3600 % 24
    }

    fn after(&mut self, seconds: f64, event: Event) {
        self.events_made += 1;
        self.events.insert((((self.now + seconds) * 1e9).round() as u64, self.events_made), event);
    }

    /// Goes on to the next moment at which anything happens, if there is one.
    fn step(&mut self) -> bool {
        let wake = self.core.wake_at().filter(|_| self.down_until.is_none());
        let wake = wake.map(|wake| wake.as_nanos() as u64);
        let event = self.events.first_key_value().map(|(&(at, _), _)| at);
        let Some(next) = event.into_iter().chain(wake).min() else { return false };
        self.now = self.now.max(next as f64 / 1e9);
        let mut pass_is_due = wake == Some(next);
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= next) {
            let event = entry.remove();
            pass_is_due |= !matches!(event, Event::End(_) | Event::ToAgent(..));
            self.handle(event);
        }
        if pass_is_due && self.down_until.is_none() {
            self.pass();
        }
        true
    }

    fn pass(&mut self) {
        let effects = self.core.pass(moment(self.now));
        let again = effects.iter().any(makes_results);
        effects.into_iter().for_each(|effect| self.carry_out(effect));
        if again {
            self.pass();
        }
    }

    fn handle(&mut self, event: Event) {
        let (now, is_live) = (moment(self.now), |link: Link, number| link.live == Some(number));
        let needs_scheduler = match &event {
            Event::Incident(incident) => matches!(incident, Incident::Restart { .. }),
            event => matches!(event, Event::Submit(_)),
        };
        if let Some(until) = self.down_until.filter(|_| needs_scheduler) {
            return self.after(until - self.now + LATENCY, event);
        }
        match event {
            Event::Submit(job) => {
                self.active.insert(job);
                self.core.on_submitted(key(job), self.workload(job), now);
            }
            Event::Incident(incident) => self.suffer(incident),
            Event::ToAgent(node, number, order) if is_live(self.links[node], number) => {
                self.with_agent(node, |agent, now| agent.obey(order, now));
            }
            Event::ToScheduler(node, number, report) if is_live(self.links[node], number) => {
                self.hear(node, report);
            }
            Event::Hello(node, number, devices, held) if is_live(self.links[node], number) => {
                self.links[node].believed = Some(number);
                self.checker.connected(node, &devices);
                self.send(node, Order::Welcome { version: 0, store: String::new(), epoch: 0 });
                self.core.on_connected(self.scenario.node(node), devices, held, now);
            }
            Event::Notice(node, number, silence) if self.links[node].believed == Some(number) => {
                self.links[node].believed = None;
                self.checker.disconnected(node);
                self.core.on_disconnected(&format!("n{node}"), silence, now);
            }
            Event::Dial(node) => self.dial(node),
            Event::End(run) => self.end(run),
            Event::Mend(node, device) => {
                self.with_agent(node, |agent, now| agent.set_broken(device, false, now));
            }
            Event::Resume(node) => self.drain(node, false),
            Event::Start => self.start_scheduler(),
            Event::ToAgent(..) | Event::ToScheduler(..) | Event::Hello(..) | Event::Notice(..) => {}
        }
    }

    fn end(&mut self, run: Run) {
        let node = locate(&run.lane.device).0;
        if run.flaw == Some(Flaw::KillsNode) && self.agents[node].running().any(|it| *it == run) {
            self.suffer(Incident::Crash { node, seconds: 1.0 });
        } else if !self.with_agent(node, |agent, _| agent.end(&run)) {
            return;
        }
        self.runs.push(run);
    }

    fn suffer(&mut self, incident: Incident) {
        match incident {
            Incident::Cut { node, seconds, silently } => self.cut(node, seconds, silently),
            Incident::Crash { node, seconds } => {
                self.cut(node, seconds, false);
                self.agents[node] = Agent::new(self.scenario, node);
            }
            Incident::Break { node, device, seconds } => {
                self.with_agent(node, |agent, now| agent.set_broken(device, true, now));
                self.after(seconds, Event::Mend(node, device));
            }
            Incident::Repeat { node } => self.with_agent(node, |agent, _| agent.repeat()),
            Incident::Drain { node, seconds } => {
                self.drain(node, true);
                self.after(seconds, Event::Resume(node));
            }
            Incident::Restart { seconds } => {
                self.learned.extend(self.core.take_learned().into_iter().map(|l| (l.key(), l)));
                self.down_until = Some(self.now + seconds);
                self.after(seconds, Event::Start);
                for node in 0..self.links.len() {
                    self.cut(node, seconds + 0.1 * (1 + node) as f64, false);
                }
            }
            Incident::Cancel(job) => self.remove(job),
            Incident::Policy(rules) => {
                self.core.on_policy(policy(&rules.text), moment(self.now));
                self.checker.rules = rules;
            }
        }
    }

    fn cut(&mut self, node: usize, seconds: f64, silently: bool) {
        let link = &mut self.links[node];
        link.down_until = link.down_until.max(self.now + seconds);
        link.live = None;
        if let Some(number) = link.believed {
            let silence = if silently { SILENCE } else { Duration::ZERO };
            self.after(silence.as_secs_f64(), Event::Notice(node, number, silence));
        }
        self.after(seconds + LATENCY, Event::Dial(node));
    }

    fn dial(&mut self, node: usize) {
        let link = &mut self.links[node];
        if link.live.is_none() && link.down_until <= self.now {
            link.dials += 1;
            link.live = Some(link.dials);
            let (number, agent) = (link.dials, &mut self.agents[node]);
            let hello = Event::Hello(node, number, agent.inventory(), agent.reconnect(self.now));
            self.after(LATENCY, hello);
            self.with_agent(node, |_, _| ());
        }
    }

    fn drain(&mut self, node: usize, drained: bool) {
        self.checker.drained.retain(|&other| other != node);
        self.checker.drained.extend(drained.then_some(node));
        self.core.on_drain(&format!("n{node}"), None, drained, moment(self.now));
    }

    fn start_scheduler(&mut self) {
        self.down_until = None;
        self.core = new_core(&self.checker.rules.text, self.now);
        self.core.restore_learned(self.learned.values().cloned().collect());
        self.core.expect_nodes((0..self.links.len()).map(|node| format!("n{node}")));
        self.checker.drained.clone().into_iter().for_each(|node| self.drain(node, true));
        for &job in &self.active {
            self.core.on_restored(key(job), self.workload(job), moment(self.now));
        }
    }

    fn workload(&self, job: JobId) -> Workload {
        let (plan, mut tasks) = (&self.scenario.jobs[job as usize], TaskSet::new());
        tasks.insert_range(0..plan.tasks);
        Workload::new(plan.profile(), tasks - &self.checker.ended[job as usize])
    }

    /// Lets an agent act, then sends what it has to say and sets the ends of what it started.
    fn with_agent<T>(&mut self, node: usize, act: impl FnOnce(&mut Agent, f64) -> T) -> T {
        let outcome = act(&mut self.agents[node], self.now);
        for report in std::mem::take(&mut self.agents[node].reports) {
            if let Some(number) = self.links[node].live {
                self.after(LATENCY, Event::ToScheduler(node, number, report));
            }
        }
        for run in std::mem::take(&mut self.agents[node].started) {
            self.starts += 1;
            self.after(run.end - self.now, Event::End(run));
        }
        outcome
    }

    fn hear(&mut self, node: usize, report: Report) {
        let (name, now) = (format!("n{node}"), moment(self.now));
        match report {
            Report::Results(mut results) => {
                // The checker must hear of results in the order in which the core counts them.
                if self.core.effects.iter().any(makes_results) {
                    self.pass();
                }
                self.core.on_possible_copy(&name, &results);
                // As the link does.
                let mut seen = TaskSet::new();
                results.batch.records.retain(|record| seen.insert(record.index));
                let (job, counted) =
                    (results.job.id, self.core.on_results(&name, &mut results, now));
                let is_active = self.active.contains(&job);
                self.checker.counted(&results, &counted.tasks, counted.last, is_active);
                self.send(node, Order::Ack { sequence: results.sequence });
                if counted.last {
                    self.remove(job);
                }
            }
            Report::Returned { work, why } => {
                self.checker.released(work.job.id, &work.lane.queue(), &work.tasks);
                self.core.on_returned(&name, work, why, now);
            }
            Report::Inventory(inventory) => {
                self.checker.inventory(&inventory.devices);
                self.core.on_inventory(&name, inventory.devices, now);
            }
            _ => {}
        }
    }

    fn remove(&mut self, job: JobId) {
        if self.active.remove(&job) {
            self.ends[job as usize] = Some(self.now);
            self.checker.removed(job);
            self.core.on_removed(job, moment(self.now));
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let number = |node: Arc<str>| node[1..].parse().unwrap();
        match effect {
            Effect::Define { node, job } => self.checker.define(number(node), job.id),
            Effect::Send { node, order } => {
                match &order {
                    Order::Run(work) => self.checker.run(work, self.hour()),
                    Order::Preempt { work, .. } => self.checker.preempt(work),
                    Order::Recall(work) => self.checker.recall(work),
                    Order::Stop { job, device, tasks } => {
                        self.checker.released(job.id, device, tasks);
                    }
                    _ => {}
                }
                self.send(number(node), order);
            }
            Effect::Fail { job, tasks, error, last } => {
                self.checker.failed(job.id, &tasks, error.kind, last);
                if last {
                    self.remove(job.id);
                }
            }
            Effect::Record { results, tasks, .. } => {
                let last = !tasks.is_empty() && self.workload(results.job.id).unfinished == tasks;
                self.checker.recorded(&results, &tasks, last);
                if last {
                    self.remove(results.job.id);
                }
            }
            Effect::Started { .. } => {}
        }
    }

    fn send(&mut self, node: usize, order: Order) {
        if let Some(number) = self.links[node].believed {
            self.after(LATENCY, Event::ToAgent(node, number, order));
        }
    }
}

pub fn key(id: JobId) -> JobKey {
    JobKey { id, generation: 0 }
}

fn makes_results(effect: &Effect) -> bool {
    matches!(effect, Effect::Fail { .. } | Effect::Record { .. })
}
