//! The placement policy: which lanes a job may use, and who goes first.
//!
//! [`Policy::parse`] is the only way to one, so a policy in hand has no faults.

mod file;
mod labels;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use humantime::format_duration;
use jiff::tz::TimeZone;
use kernq_jobs::api::PolicyCheck;
use kernq_jobs::device::Backend;
use kernq_jobs::document;
use kernq_jobs::expr::placement::Predicate;
use kernq_jobs::fault::Fault;
use kernq_jobs::job::default_timeout;
use kernq_jobs::resources::{Request, WHOLE};

pub use file::{Action, Queue, SpareDisplay, Strategy};

/// The queue that every policy has.
pub const DEFAULT_QUEUE: &str = "default";

const BUILT_IN: &str = include_str!("../../policy.toml");

#[derive(Debug)]
pub struct Policy {
    pub strategy: Strategy,
    pub max_devices_per_user: Option<f64>,
    /// Those of the file, and then the one that `spare_display` stands for.
    pub rules: Vec<Rule>,
    pub queues: BTreeMap<String, Queue>,
    /// Where there is none, `now` is in the scheduler's own.
    pub timezone: Option<TimeZone>,
    spare_display: SpareDisplay,
    written_rules: usize,
    backends: Vec<Backend>,
    text: String,
}

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub when: Predicate,
    pub action: Action,
    pub weight: f64,
    pub evict: bool,
}

impl Policy {
    /// Reads a policy file, or gives all of its faults with their lines.
    pub fn parse(bytes: &[u8]) -> Result<Self, Vec<Fault>> {
        file::read(bytes)
    }

    /// The policy of a scheduler that was given none.
    pub fn built_in() -> Self {
        Self::parse(BUILT_IN.as_bytes()).expect("a test reads the built-in policy")
    }

    /// The file as its author wrote it, comments included.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Without warnings, which only the fleet can show.
    pub fn summary(&self) -> PolicyCheck {
        let written = &self.rules[..self.written_rules];
        PolicyCheck {
            strategy: self.strategy.to_string(),
            spare_display: self.spare_display.to_string(),
            rules: written.iter().map(|rule| rule.name.clone()).collect(),
            queues: self.queues.keys().cloned().collect(),
            warnings: Vec::new(),
        }
    }

    /// A backend's place in `backends`, from 0. Those that it leaves out come last.
    pub fn backend_rank(&self, backend: Backend) -> usize {
        self.backends.iter().position(|&listed| listed == backend).unwrap_or(self.backends.len())
    }

    /// Decides whether a job may enter a queue, and gives the timeout of its tasks.
    pub fn admit(
        &self,
        queue: &str,
        user: &str,
        timeout: Option<Duration>,
        is_command: bool,
    ) -> Result<Duration, Fault> {
        let limits = self.queues.get(queue).ok_or_else(|| self.no_such_queue(queue))?;
        if limits.users.as_ref().is_some_and(|users| !users.iter().any(|listed| listed == user)) {
            let message = format!(
                "the queue `{queue}` is not open to `{user}`; choose another, or ask an admin to \
                 add you to its `users`"
            );
            return Err(Fault::new("queue", message));
        }
        match (timeout, limits.max_timeout) {
            (Some(timeout), Some(limit)) if timeout > limit => {
                let (timeout, limit) = (format_duration(timeout), format_duration(limit));
                let message = format!(
                    "{timeout} is above the `max_timeout` of the queue `{queue}`, {limit}; lower \
                     it, or choose another queue"
                );
                Err(Fault::new("timeout", message))
            }
            (Some(timeout), _) => Ok(timeout),
            (None, limit) => Ok(default_timeout(is_command).min(limit.unwrap_or(Duration::MAX))),
        }
    }

    /// Refuses a request that a user's limits would never let start.
    pub fn admit_devices(&self, queue: &str, request: &Request) -> Result<(), Fault> {
        let Some(queue) = self.queues.get(queue) else { return Ok(()) };
        let limits =
            [queue.max_devices_per_user, self.max_devices_per_user.filter(|_| !queue.preemptible)];
        match limits
            .into_iter()
            .flatten()
            .find(|limit| request.weight() as f64 > limit * WHOLE as f64)
        {
            Some(limit) => Err(Fault::new(
                "resources.devices",
                format!("the policy's `max_devices_per_user` is {limit}"),
            )),
            None => Ok(()),
        }
    }

    fn no_such_queue(&self, queue: &str) -> Fault {
        let names: Vec<_> = self.queues.keys().map(String::as_str).collect();
        let advice = match document::nearest(queue, names.iter().copied()) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None => format!("it has `{}`", names.join("`, `")),
        };
        Fault::new("queue", format!("the policy has no queue `{queue}`; {advice}"))
    }
}
