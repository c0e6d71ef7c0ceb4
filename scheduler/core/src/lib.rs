//! Decides what runs where.
//!
//! [`Core`] is a state machine with no I/O, clock or randomness. The caller reports events with
//! the `on_` methods, runs a [`pass`](Core::pass) after each burst of them and when
//! [`wake_at`](Core::wake_at) comes, and carries out the effects.
//!
//! A task without a result is in exactly one place: pending in a part of its job, assigned to a
//! device, or held back after a failure. The first two are compressed sets, so a pass costs the
//! same for ten tasks as for ten million.
//!
//! | modules | job |
//! |---|---|
//! | `jobs`, `growth`, `agents`, `reports` | the events |
//! | `fleet`, `device`, `pending`, `backlog`, `fair_share`, `times` | the state |
//! | `verdict`, `eligibility` | filter: the lanes that a job may use |
//! | `placement`, `fastest`, `affinity` | score: the next tasks for a device with room |
//! | `room`, `claims`, `slots` | tasks that hold a share, several devices or cores |
//! | `reservations`, `preemption` | making room for work that doesn't fit now |
//! | `assignments`, `recall`, `amendments` | handing tasks out, and taking them back |
//! | `speculation` | copies of running tasks on idle lanes |
//! | `copies`, `losses` | the work of agents that return, and of those that don't |
//! | `blame`, `failures`, `doubts` | failed attempts, and the nodes that may have caused them |
//! | `allocations` | nodes with a time limit, and the work that waits for more |
//! | `explain`, `progress`, `diff`, `replay`, `usage` | answers for people |

mod affinity;
mod agents;
mod allocations;
mod amendments;
mod assignments;
mod backlog;
mod blame;
mod claims;
mod class;
mod copies;
mod device;
mod diff;
mod doubts;
mod eligibility;
mod explain;
mod failures;
mod fair_share;
mod fastest;
mod fleet;
mod growth;
mod halt;
mod ids;
mod jobs;
mod losses;
mod pending;
mod placement;
mod preemption;
mod profile;
mod progress;
mod recall;
mod replay;
mod reports;
mod reservations;
mod room;
#[cfg(test)]
mod sim;
mod slots;
mod speculation;
mod times;
mod usage;
mod verdict;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kernq_config::policy::Policy;
use kernq_jobs::expr::placement::Now as LocalTime;
use kernq_jobs::task::JobId;

pub use self::agents::Holdings;
pub use self::amendments::Terms;
use self::backlog::Backlog;
pub use self::diff::diff;
use self::eligibility::Demands;
use self::fair_share::FairShare;
use self::fleet::Devices;
pub use self::halt::Halt;
use self::ids::{DeviceId, NodeId, PartId};
use self::jobs::ActiveJob;
use self::losses::Lost;
pub use self::pending::Workload;
pub use self::profile::Profile;
pub use self::replay::{Fleet, PastJob};
use self::reservations::Reservations;
use self::speculation::Speculation;
pub use self::times::Learned;
use self::times::Times;
pub use self::usage::Held;
use self::usage::Meter;
use self::verdict::Shunned;
pub use self::vocabulary::{Counted, Effect, Now, Occupation, Options, Progress, Running};

pub struct Core {
    policy: Arc<Policy>,
    options: Options,
    clock: Now,
    /// What rules see as `now`.
    local_time: LocalTime,
    jobs: BTreeMap<JobId, ActiveJob>,
    demands: Demands,
    backlog: Backlog,
    devices: Devices,
    fair_share: FairShare,
    times: Times,
    /// After a restart, the nodes that restored jobs still wait for to say what they hold.
    awaited: BTreeSet<String>,
    /// By node, the losses that were counted while its agent may only have been out of reach.
    presumed_lost: BTreeMap<Arc<str>, Lost>,
    /// The nodes that some ended jobs had barred.
    past_bars: BTreeMap<JobId, Shunned>,
    /// Parts that have come since the last pass, and may take the place of work held ahead.
    arrivals: Vec<PartId>,
    /// Some device may hold work that it is no longer allowed to start.
    assignments_in_doubt: bool,
    timers: BTreeSet<(Duration, Timer)>,
    review_is_set: bool,
    /// The jobs that take slots or give way. With none, placement looks only at whole devices.
    sharing_jobs: BTreeSet<JobId>,
    reservations: Reservations,
    speculation: Speculation,
    usage: Meter,
    effects: Vec<Effect>,
}

/// Nothing cancels a timer: each checks that its cause still stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// The agent of this connection has not come back, so tasks of it may move.
    NodeLost { node: NodeId, connection: u64 },
    /// A device that turned work down may be asked again.
    Rested(DeviceId),
    /// Restored jobs wait no longer.
    RestartOver,
    /// A part's `pending_timeout` has run out.
    Unplaceable(PartId),
    /// A part's failures may have waited long enough for news.
    Doubts(PartId),
    /// Look for work that is stuck behind a slow task, and think again about idle devices.
    Review,
    /// Look for idle lanes that could run a copy, and for copies that have taken too long.
    Copies,
}

impl Core {
    pub fn new(policy: Arc<Policy>, options: Options, now: Now) -> Self {
        Self {
            local_time: local_time(&policy, &options, now),
            policy,
            options,
            clock: now,
            jobs: BTreeMap::new(),
            demands: Demands::default(),
            backlog: Backlog::default(),
            devices: Devices::default(),
            fair_share: FairShare::default(),
            times: Times::default(),
            awaited: BTreeSet::new(),
            presumed_lost: BTreeMap::new(),
            past_bars: BTreeMap::new(),
            arrivals: Vec::new(),
            assignments_in_doubt: false,
            timers: BTreeSet::new(),
            review_is_set: false,
            sharing_jobs: BTreeSet::new(),
            reservations: Reservations::default(),
            speculation: Speculation::default(),
            usage: Meter::default(),
            effects: Vec::new(),
        }
    }

    /// Acts on the events since the last pass, and on the time that has gone by.
    pub fn pass(&mut self, now: Now) -> Vec<Effect> {
        self.clock = now;
        // Timers must see the fleet as the events left it, and may change it in turn.
        self.refresh_eligibility();
        self.fire_timers();
        self.refresh_eligibility();
        self.recall_disallowed();
        self.make_room_for_arrivals();
        self.devices.close_empty_slots();
        self.place();
        std::mem::take(&mut self.effects)
    }

    /// When the next pass is due if no event comes first, on the clock of [`Now::elapsed`].
    pub fn wake_at(&self) -> Option<Duration> {
        let timer = self.timers.first().map(|&(due, _)| due);
        // Some zones change the hour at 30 or 45 minutes past, so look at every minute.
        let minute = (self.demands.read_the_time() && !self.jobs.is_empty()).then(|| {
            let into_minute = self.clock.wall.as_millisecond().rem_euclid(60_000).unsigned_abs();
            self.clock.elapsed + Duration::from_millis(60_000 - into_minute)
        });
        timer.into_iter().chain(minute).min()
    }

    /// Running tasks finish, unless a rule evicts them; all others are placed anew.
    pub fn on_policy(&mut self, policy: Arc<Policy>, now: Now) {
        self.clock = now;
        self.policy = policy;
        self.local_time = local_time(&self.policy, &self.options, now);
        self.fair_share.apply(&self.policy);
        self.judge_jobs_anew();
        self.reservations.clear();
        self.assignments_in_doubt = true;
        Vec::from_iter(self.jobs.keys().copied()).into_iter().for_each(|id| self.note_sharing(id));
        for device in self.devices.ids() {
            self.recall(device, |_| true);
        }
    }

    pub fn restore_learned(&mut self, learned: Vec<Learned>) {
        self.times.restore(learned);
    }

    /// The run times that have changed since the last call, to be stored.
    pub fn take_learned(&mut self) -> Vec<Learned> {
        self.times.take_changed()
    }

    /// The time of the latest event, in seconds.
    fn now(&self) -> f64 {
        self.clock.elapsed.as_secs_f64()
    }

    fn set_timer(&mut self, after: Duration, timer: Timer) {
        self.timers.insert((self.clock.elapsed.saturating_add(after), timer));
    }

    fn fire_timers(&mut self) {
        while let Some(&(due, timer)) = self.timers.first()
            && due <= self.clock.elapsed
        {
            self.timers.pop_first();
            match timer {
                Timer::NodeLost { node, connection } => self.give_up_on(node, connection),
                Timer::Rested(device) => self.end_rest(device),
                Timer::RestartOver => self.end_restart(),
                Timer::Unplaceable(part) => self.fail_if_unplaceable(part),
                Timer::Doubts(part) => self.weigh_doubts(part),
                Timer::Review => self.review(),
                Timer::Copies => self.review_copies(),
            }
        }
    }
}

fn local_time(policy: &Policy, options: &Options, now: Now) -> LocalTime {
    let local = policy.timezone.as_ref().unwrap_or(&options.timezone).to_datetime(now.wall);
    let weekday = local.weekday().to_monday_zero_offset();
    LocalTime { hour: local.hour().unsigned_abs(), weekday: weekday.unsigned_abs() }
}
