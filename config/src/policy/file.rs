//! The policy as it is written. These types also give the JSON Schema, so their comments are
//! what an editor shows.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use jiff::tz::TimeZone;
use kernq_jobs::device::Backend;
use kernq_jobs::document::{self, Syntax};
use kernq_jobs::expr::placement::Predicate;
use kernq_jobs::fault::Fault;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_QUEUE, Policy, Rule};

/// Each new kind of job is tested against every rule, for every kind of device.
const MAX_RULES: usize = 1000;

/// A Windows service can't always tell which GPU has the display, so there each one may.
const DRIVES_A_DISPLAY: &str =
    "device.display || (node.os == 'windows' && device.kind == 'gpu' && !device.display_known)";

/// Where kernq may run a job, and whose job goes first.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "kernq policy")]
pub(super) struct PolicyFile {
    /// How to choose among free lanes that the rules and the job rate alike.
    #[serde(default)]
    strategy: Strategy,
    /// The order of choice on a device that has several, until measurements say otherwise.
    #[serde(default = "cuda_first")]
    backends: Vec<Backend>,
    /// The zone of `now`, such as "Europe/Oslo". By default, the scheduler's.
    timezone: Option<String>,
    /// What becomes of a GPU that drives a display, whose screen a long kernel would freeze.
    #[serde(default)]
    spare_display: SpareDisplay,
    /// The most devices that one user's tasks hold at once, outside `preemptible` queues.
    max_devices_per_user: Option<f64>,
    /// All of them apply, in no order.
    #[serde(default)]
    rules: Vec<RuleFile>,
    /// By name. The queue "default" exists even if it is not listed.
    #[serde(default)]
    queues: BTreeMap<String, Queue>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    /// The lane expected to finish first, by learned run times.
    #[default]
    Fastest,
    /// A lane on the node with the fewest busy devices.
    Spread,
    /// A lane on the node with the most busy devices.
    Pack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpareDisplay {
    /// It gets only the jobs that no other device in service could run.
    #[default]
    Avoid,
    /// It gets no jobs.
    Deny,
    /// It is a device like any other.
    Off,
}

impl SpareDisplay {
    /// The rule that it stands for.
    fn rule(self) -> Option<Rule> {
        let action = match self {
            Self::Avoid => Action::Avoid,
            Self::Deny => Action::Deny,
            Self::Off => return None,
        };
        let when =
            Predicate::compile(DRIVES_A_DISPLAY).expect("every test of a policy compiles it");
        Some(Rule { name: "spare_display".into(), when, action, weight: 1.0, evict: false })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
struct RuleFile {
    /// Shown by `kernq explain`. By default, the text of `when`.
    name: Option<String>,
    /// A CEL expression over `device`, `backend`, `node`, `job` and `now`.
    when: String,
    // Optional here so that a rule with a bad action is still checked.
    #[schemars(required)]
    action: Option<Action>,
    /// What a "prefer" rule adds to a lane's rating: 1 by default, and it may be negative.
    weight: Option<f64>,
    /// A "deny" rule also stops the tasks that are running there. They run again, at no cost in retries.
    #[serde(default)]
    evict: bool,
}

/// What a rule does to a job and a lane for which `when` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// The job does not run there.
    Deny,
    /// The job runs there only if no other lane in service could run it.
    Avoid,
    /// The job runs there only while its other lanes are all busy.
    Overflow,
    /// The lane's rating rises by `weight`. The free lane with the highest rating is chosen.
    Prefer,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    /// The queue's part of the device time, relative to the other queues with work waiting.
    #[serde(default = "one")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub share: f64,
    /// The most tasks that run at once. 0 pauses the queue.
    pub max_running: Option<u32>,
    /// The longest `timeout` that a job may ask for, such as "10m".
    #[serde(default, deserialize_with = "humantime_serde::deserialize")]
    #[schemars(with = "Option<String>")]
    pub max_timeout: Option<Duration>,
    /// Who may submit. By default, everyone.
    pub users: Option<Vec<String>>,
    /// The most devices that one user's tasks in this queue hold at once.
    pub max_devices_per_user: Option<f64>,
    /// Its tasks give way to those of any other queue, and run again at no cost in retries.
    #[serde(default)]
    pub preemptible: bool,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            share: one(),
            max_running: None,
            max_timeout: None,
            users: None,
            max_devices_per_user: None,
            preemptible: false,
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for SpareDisplay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

fn cuda_first() -> Vec<Backend> {
    vec![Backend::Cuda, Backend::Opencl]
}

fn one() -> f64 {
    1.0
}

pub(super) fn read(bytes: &[u8]) -> Result<Policy, Vec<Fault>> {
    // Most likely a failed save or a forgotten body, which must not lift every rule.
    if document::text(bytes).trim().is_empty() {
        let message = "the policy is empty; for no rules at all, write `rules = []`";
        return Err(vec![Fault::new("", message)]);
    }
    let (mut rules, mut timezone) = (Vec::new(), None);
    let file = document::read(bytes, Syntax::Toml, |file: &mut PolicyFile, faults| {
        rules = compile_rules(&file.rules, faults);
        timezone = file.timezone.as_deref().and_then(|name| find_timezone(name, faults));
        check_backends(&file.backends, faults);
        check_device_limit("max_devices_per_user", file.max_devices_per_user, faults);
        file.queues.iter().for_each(|(name, queue)| check_queue(name, queue, faults));
    })?;
    let PolicyFile { strategy, backends, spare_display, mut queues, max_devices_per_user, .. } =
        file;
    let written_rules = rules.len();
    rules.extend(spare_display.rule());
    queues.entry(DEFAULT_QUEUE.to_owned()).or_default();
    let text = document::text(bytes).into_owned();
    Ok(Policy {
        strategy,
        max_devices_per_user,
        rules,
        queues,
        timezone,
        spare_display,
        written_rules,
        backends,
        text,
    })
}

fn compile_rules(rules: &[RuleFile], faults: &mut Vec<Fault>) -> Vec<Rule> {
    if rules.len() > MAX_RULES {
        let message = format!("a policy has at most {MAX_RULES} rules; join some with `||`");
        faults.push(Fault::new("rules", message));
        return Vec::new();
    }
    rules.iter().enumerate().filter_map(|(index, rule)| compile_rule(index, rule, faults)).collect()
}

fn compile_rule(index: usize, rule: &RuleFile, faults: &mut Vec<Fault>) -> Option<Rule> {
    let mut fault =
        |key, message: &str| faults.push(Fault::new(format!("rules[{index}].{key}"), message));
    if rule.action.is_none() {
        fault("action", "a rule needs an `action`: `deny`, `avoid`, `overflow` or `prefer`");
    }
    if rule.evict && rule.action.is_some_and(|action| action != Action::Deny) {
        fault("evict", "only a `deny` rule evicts; remove it, or change the action");
    }
    match rule.weight {
        Some(_) if rule.action.is_some_and(|action| action != Action::Prefer) => {
            fault("weight", "only a `prefer` rule has a weight; remove it, or change the action");
        }
        Some(weight) if !weight.is_finite() => fault("weight", "a weight is a finite number"),
        _ => {}
    }
    let when = Predicate::compile(&rule.when).map_err(|message| fault("when", &message)).ok()?;
    let name = rule.name.clone().unwrap_or_else(|| rule.when.clone());
    Some(Rule {
        name,
        when,
        action: rule.action?,
        weight: rule.weight.unwrap_or(1.0),
        evict: rule.evict,
    })
}

fn find_timezone(name: &str, faults: &mut Vec<Fault>) -> Option<TimeZone> {
    let zone = TimeZone::get(name).ok();
    if zone.is_none() {
        let message = format!(
            "this machine knows no time zone `{name}`; use a name from the tz database, such as \
             `Europe/Oslo` or `UTC`"
        );
        faults.push(Fault::new("timezone", message));
    }
    zone
}

fn check_backends(backends: &[Backend], faults: &mut Vec<Fault>) {
    let repeated = (0..backends.len()).find(|&at| backends[..at].contains(&backends[at]));
    if let Some(at) = repeated {
        let message = format!("`{}` is listed twice", backends[at]);
        faults.push(Fault::new(format!("backends[{at}]"), message));
    }
}

fn check_device_limit(path: &str, limit: Option<f64>, faults: &mut Vec<Fault>) {
    if limit.is_some_and(|limit| !(limit.is_finite() && limit > 0.0)) {
        faults.push(Fault::new(
            path,
            "this is a number of devices above 0; leave it out for no limit",
        ));
    }
}

fn check_queue(name: &str, queue: &Queue, faults: &mut Vec<Fault>) {
    check_device_limit(
        &format!("queues.{name}.max_devices_per_user"),
        queue.max_devices_per_user,
        faults,
    );
    let mut fault = |key, message| faults.push(Fault::new(format!("queues.{name}.{key}"), message));
    if !(queue.share.is_finite() && queue.share > 0.0) {
        fault("share", "a share is a number above 0; to pause a queue, set `max_running = 0`");
    }
    if queue.max_timeout == Some(Duration::ZERO) {
        fault("max_timeout", "no task could run in no time; give a limit such as \"10m\"");
    }
}
