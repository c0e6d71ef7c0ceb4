//! Whether one job may use one lane, and how much it wants to. Placement and `explain` both ask
//! here, so they cannot disagree.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytesize::ByteSize;
use kernq_config::policy::{Action, Policy, Rule};
use kernq_jobs::device::{Backend, Device, Node};
use kernq_jobs::expr::placement::{self, Facts, Predicate, Reads, Score};
use kernq_jobs::job::Target;
use kernq_jobs::resources::Request;

use super::profile::{Needs, Profile, Traits};
use crate::fleet::Devices;

/// All that decides which lanes some tasks may use. Parts with equal demands share one verdict.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Demand {
    pub(super) needs: Needs,
    pub(super) target: Option<Target>,
    pub(super) memory: Memory,
    pub(super) shunned: Shunned,
    /// Left blank where no expression reads them, so that they don't set jobs apart.
    pub(super) traits: Traits,
}

/// By name, the nodes that failures of the tasks speak against.
pub(super) type Shunned = BTreeMap<Arc<str>, Shun>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Shun {
    /// Otherwise the node is only in doubt, and still serves if no other could.
    pub(super) is_barred: bool,
    pub(super) cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Memory {
    /// The smallest task's buffers. A device of unknown size may try.
    Expected(u64),
    /// A device has handed the tasks back, so the next must be known to have this much.
    Proven(u64),
}

impl Demand {
    pub(super) fn new(
        profile: &Profile,
        target: Option<Target>,
        memory: Memory,
        policy: &Policy,
    ) -> Self {
        let reads_job = |reads: Reads| reads.job || reads.job_memory;
        let read = profile.reads_itself || policy.rules.iter().any(|r| reads_job(r.when.reads()));
        let traits = if read { profile.traits.clone() } else { Traits::default() };
        Self { needs: profile.needs.clone(), target, memory, shunned: Shunned::new(), traits }
    }

    pub(super) fn is_aimed_at(&self, device: &Device, backend: Backend) -> bool {
        self.target.as_ref().is_none_or(|target| {
            target.backend == backend
                && target.model == device.model
                && target.device.as_ref().is_none_or(|id| *id == device.id)
        })
    }
}

/// A demand with its expressions compiled.
pub(super) struct Judge {
    pub(super) demand: Demand,
    require: Option<Result<Predicate, String>>,
    prefer: Option<Score>,
}

/// A lane to be judged, and the circumstances.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub(super) policy: &'a Policy,
    pub(super) now: placement::Now,
    pub(super) node: &'a Node,
    pub(super) device: &'a Device,
    pub(super) backend: Backend,
    pub(super) fleet: &'a Devices,
}

/// How a lane that a job may use is rated.
#[derive(Default)]
pub(super) struct Rating<'a> {
    pub(super) avoid: Option<&'a Rule>,
    pub(super) overflow: Option<&'a Rule>,
    pub(super) preferred_by: Vec<&'a Rule>,
    /// The value of the job's own `prefer`.
    pub(super) preference: f64,
}

impl Rating<'_> {
    pub(super) fn weight(&self) -> f64 {
        self.preferred_by.iter().fold(0.0, |sum, rule| sum + rule.weight)
    }
}

pub(super) enum Refusal<'a> {
    NoProgram(Backend),
    NoCommands,
    NoDriver,
    NotATarget,
    AdminsOnly,
    Barred {
        cause: &'a str,
    },
    TooOld {
        feature: &'a str,
    },
    Lacks(&'static str),
    /// What is asked for, and what the node has.
    TooLarge(String, String),
    WrongKind(&'static str),
    Memory {
        needs: u64,
        has: Option<u64>,
    },
    Require {
        text: &'a str,
        failure: Option<String>,
        for_now: bool,
    },
    Denied {
        rule: &'a Rule,
        failure: Option<String>,
    },
}

impl Refusal<'_> {
    /// Whether time alone may lift it.
    pub(super) fn is_for_now(&self) -> bool {
        match self {
            Self::Require { for_now, .. } => *for_now,
            Self::Denied { rule, .. } => passes_with_time(rule.when.reads()),
            _ => false,
        }
    }
}

fn passes_with_time(reads: Reads) -> bool {
    reads.now || reads.foreign_load
}

impl Judge {
    pub(super) fn new(demand: Demand) -> Self {
        let require = demand.needs.require.as_deref().map(Predicate::compile);
        let prefer = demand.needs.prefer.as_deref().and_then(|text| Score::compile(text).ok());
        Self { demand, require, prefer }
    }

    /// Whether any expression that bears on this demand reads something.
    pub(super) fn reads(&self, policy: &Policy, what: impl Fn(Reads) -> bool) -> bool {
        let own = self.require.iter().flatten().map(Predicate::reads);
        let rules = policy.rules.iter().map(|rule| rule.when.reads());
        own.chain(self.prefer.iter().map(Score::reads)).chain(rules).any(what)
    }

    pub(super) fn judge<'a>(&'a self, case: Case<'a>) -> Result<Rating<'a>, Refusal<'a>> {
        self.check_needs(case)?;
        let (policy, facts) = (case.policy, self.facts(case));
        // A refusal for good says more than one for now, wherever in the file it stands.
        let refusals = self.refusal_by_require(&facts).into_iter().chain(denials(policy, &facts));
        if let Some(refusal) = refusals.min_by_key(Refusal::is_for_now) {
            return Err(refusal);
        }
        let mut rating = Rating::default();
        for rule in policy.rules.iter().filter(|rule| rule.action != Action::Deny) {
            match (rule.action, rule.when.test(&facts)) {
                (Action::Avoid, Ok(true)) => rating.avoid = Some(rule),
                (Action::Overflow, Ok(true)) => rating.overflow = Some(rule),
                (Action::Prefer, Ok(true)) => rating.preferred_by.push(rule),
                _ => {}
            }
        }
        if let Some(prefer) = &self.prefer {
            let value = prefer.eval(&facts).ok().filter(|value| !value.is_nan());
            rating.preference = value.unwrap_or(f64::NEG_INFINITY);
        }
        Ok(rating)
    }

    /// Whether an `avoid` rule matches, whatever else may close the lane.
    pub(super) fn avoids(&self, case: Case) -> bool {
        let facts = self.facts(case);
        let mut rules = case.policy.rules.iter();
        rules.any(|rule| rule.action == Action::Avoid && rule.when.test(&facts) == Ok(true))
    }

    /// A rule that fails to evaluate denies, but stops nothing.
    pub(super) fn evicting_rule<'a>(&'a self, case: Case<'a>) -> Option<&'a Rule> {
        let facts = self.facts(case);
        case.policy.rules.iter().find(|rule| rule.evict && rule.when.test(&facts) == Ok(true))
    }

    fn facts<'a>(&'a self, case: Case<'a>) -> Facts<'a> {
        let Case { now, node, device, backend, .. } = case;
        Facts { device, backend, node, job: self.demand.traits.facts(), now }
    }

    fn check_needs(&self, case: Case) -> Result<(), Refusal<'_>> {
        let Case { node, device, backend, .. } = case;
        let needs = &self.demand.needs;
        if !needs.backends.contains(&backend) {
            return Err(match (needs.backends.contains(&Backend::Command), &device.backends[..]) {
                (true, offered) if !offered.contains(&Backend::Command) => Refusal::NoCommands,
                (false, [Backend::Command]) => Refusal::NoDriver,
                _ => Refusal::NoProgram(backend),
            });
        }
        if !self.demand.is_aimed_at(device, backend) {
            return Err(Refusal::NotATarget);
        }
        if node.admins_only && !needs.admin {
            return Err(Refusal::AdminsOnly);
        }
        if node.link_version < needs.version {
            return Err(Refusal::TooOld { feature: &needs.feature });
        }
        if let Some(shun) = self.demand.shunned.get(&*node.name).filter(|shun| shun.is_barred) {
            return Err(Refusal::Barred { cause: &shun.cause });
        }
        let features = [
            ("fp64", needs.fp64, device.fp64),
            ("fp16", needs.fp16, device.fp16),
            ("images", needs.images && backend == Backend::Opencl, device.images),
            ("nvcc", needs.nvcc && backend == Backend::Cuda, node.nvcc),
            ("a sanitizer", needs.sanitizer, node.sanitizers.contains(&backend)),
            ("--as-submitter, which `directory` takes", needs.own_account, node.as_submitter),
        ];
        if let Some((feature, ..)) = features.into_iter().find(|&(_, needed, has)| needed && !has) {
            return Err(Refusal::Lacks(feature));
        }
        check_request(&needs.request, case)?;
        match (self.demand.memory, device.memory) {
            (Memory::Expected(_), None) => Ok(()),
            (Memory::Expected(needs) | Memory::Proven(needs), has) => match has {
                Some(has) if has >= needs => Ok(()),
                _ => Err(Refusal::Memory { needs, has }),
            },
        }
    }

    fn refusal_by_require(&self, facts: &Facts) -> Option<Refusal<'_>> {
        let text = self.demand.needs.require.as_deref()?;
        let (outcome, for_now) = match self.require.as_ref()? {
            Ok(require) => (require.test(facts), passes_with_time(require.reads())),
            Err(message) => (Err(message.clone()), false),
        };
        (outcome != Ok(true)).then(|| Refusal::Require { text, failure: outcome.err(), for_now })
    }
}

pub(super) fn check_request(request: &Request, case: Case) -> Result<(), Refusal<'static>> {
    let Case { node, device, fleet, .. } = case;
    match (request.devices, device.host_cpu) {
        (0, false) => {
            return Err(Refusal::WrongKind("the job asks for no device, and runs on a host CPU"));
        }
        (2.., true) => {
            return Err(Refusal::WrongKind(
                "a node has one host CPU, and the job asks for several devices",
            ));
        }
        _ => {}
    }
    let alike = || {
        fleet.count_alike(&node.name, &device.model).filter(|&has| has < request.devices as usize)
    };
    if let Some(has) = (request.devices > 1).then(alike).flatten() {
        return Err(Refusal::TooLarge(
            format!("{} devices of one model", request.devices),
            format!("are {has} on the node"),
        ));
    }
    if let Some(cpus) = request.cpus.filter(|&cpus| cpus > node.cpus) {
        return Err(Refusal::TooLarge(
            format!("{cpus} cpus"),
            format!("are {} on the node", node.cpus),
        ));
    }
    let sizes = [
        ("device_memory", request.device_memory, device.memory.unwrap_or(u64::MAX), "device"),
        ("memory", request.memory, node.memory, "node"),
        ("disk", request.disk, node.disk, "node"),
    ];
    sizes.into_iter().try_for_each(|(key, asked, has, whose)| {
        match asked.filter(|&asked| asked > has) {
            Some(asked) => Err(Refusal::TooLarge(
                format!("{} of {key}", ByteSize(asked)),
                format!("is {} on the {whose}", ByteSize(has)),
            )),
            None => Ok(()),
        }
    })
}

fn denials<'a>(policy: &'a Policy, facts: &Facts) -> impl Iterator<Item = Refusal<'a>> {
    policy.rules.iter().filter(|rule| rule.action == Action::Deny).filter_map(|rule| {
        let outcome = rule.when.test(facts);
        (outcome != Ok(false)).then(|| Refusal::Denied { rule, failure: outcome.err() })
    })
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoProgram(Backend::Command) => write!(f, "the job is not a command"),
            Self::NoProgram(backend) => write!(f, "the job has no {backend} program"),
            Self::NoCommands => write!(f, "the agent was started without --allow-commands"),
            Self::NoDriver => write!(f, "the device has no OpenCL or CUDA driver"),
            Self::NotATarget => write!(f, "not a target of the job's remaining tasks"),
            Self::AdminsOnly => write!(f, "the node has no sandbox, so it runs only admins' jobs"),
            Self::Barred { cause } => write!(
                f,
                "tasks failed on this node through {cause}, and succeeded on another; mend the \
                 node and restart its agent"
            ),
            Self::TooOld { feature } => {
                write!(f, "the agent is too old for {feature}; upgrade kernq on its node")
            }
            Self::TooLarge(asked, has) => write!(f, "a task asks for {asked}, and there {has}"),
            Self::WrongKind(why) => f.write_str(why),
            Self::Lacks("nvcc") => write!(f, "the job needs nvcc, which the node lacks"),
            Self::Lacks("a sanitizer") => write!(
                f,
                "the node has no sanitizer for this backend; install Oclgrind or compute-sanitizer, and restart its agent"
            ),
            Self::Lacks(feature) => write!(f, "the job needs {feature}, which the device lacks"),
            Self::Memory { needs, has: Some(has) } if *needs == has.saturating_add(1) => {
                write!(f, "a task needs more memory than the device's {}", ByteSize(*has))
            }
            Self::Memory { needs, has: Some(has) } => {
                let (needs, has) = (ByteSize(*needs), ByteSize(*has));
                write!(f, "a task needs at least {needs} of memory, and the device has {has}")
            }
            Self::Memory { has: None, .. } => {
                write!(f, "a task has run out of memory once, and this device's is unknown")
            }
            Self::Require { text, failure: None, .. } => {
                write!(f, "the job's require is false: {text}")
            }
            Self::Require { failure: Some(failure), .. } => {
                write!(f, "the job's require could not be evaluated: {failure}")
            }
            Self::Denied { rule, failure: None } => write!(f, "denied by rule \"{}\"", rule.name),
            Self::Denied { rule, failure: Some(failure) } => {
                write!(
                    f,
                    "denied by rule \"{}\", which could not be evaluated: {failure}",
                    rule.name
                )
            }
        }
    }
}
