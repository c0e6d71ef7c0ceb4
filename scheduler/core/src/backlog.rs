//! Pending tasks, grouped so that a pass looks at groups and never at each job.
//!
//! An account has one line for each set of eligible lanes. A line that has no device with room is passed over
//! whole, however many jobs it holds. Within a line, jobs of one priority and kind form a group:
//! a thousand jobs of one task are then placed as well as one job of a thousand.

use kernq_jobs::resources::Request;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::times::Kind;
use crate::eligibility::EligibleLanes;
use crate::ids::{AccountId, ClassId, PartId};

/// How many of an account's first groups are weighed against each other.
pub(super) const WINDOW: usize = 12;

#[derive(Default)]
pub(super) struct Backlog {
    accounts: BTreeMap<AccountId, Waiting>,
}

/// The pending tasks of one account.
#[derive(Default)]
pub(super) struct Waiting {
    lines: BTreeMap<Arc<EligibleLanes>, Line>,
    pub(super) affinity: Affinity,
}

#[derive(Default)]
struct Line {
    groups: BTreeMap<GroupKey, JobGroup>,
    order: BTreeSet<(Precedence, GroupKey)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct GroupKey {
    pub(super) priority: i32,
    pub(super) kind: Kind,
    pub(super) request: Request,
}

/// Priority, then age.
type Precedence = (Reverse<i32>, PartId);

pub(super) struct JobGroup {
    /// The number of pending tasks of each part, oldest first.
    pub(super) parts: BTreeMap<PartId, u64>,
    pub(super) tasks: u64,
    /// When it was last given a device, or else when it formed.
    pub(super) served_at: f64,
}

/// Where a part stands in the backlog.
#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub(super) account: AccountId,
    pub(super) eligible: &'a Arc<EligibleLanes>,
    pub(super) key: GroupKey,
}

/// A group, with what places it.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub(super) at: Address<'a>,
    pub(super) group: &'a JobGroup,
    /// The oldest of its parts.
    pub(super) first: PartId,
}

impl Backlog {
    pub(super) fn accounts(&self) -> Vec<AccountId> {
        self.accounts.keys().copied().collect()
    }

    pub(super) fn of(&self, account: AccountId) -> Option<&Waiting> {
        self.accounts.get(&account)
    }

    pub(super) fn set_affinity(&mut self, account: AccountId, affinity: Affinity) {
        self.accounts.entry(account).and_modify(|waiting| waiting.affinity = affinity);
    }

    pub(super) fn group(&self, at: Address) -> Option<&JobGroup> {
        self.accounts.get(&at.account)?.lines.get(at.eligible)?.groups.get(&at.key)
    }

    /// Records how many tasks a part has pending. Groups come and go with their contents.
    pub(super) fn set(&mut self, at: Address, part: PartId, tasks: u64, now: f64) {
        let waiting = self.accounts.entry(at.account).or_default();
        let line = waiting.lines.entry(at.eligible.clone()).or_default();
        let groups = line.groups.len();
        line.set(at.key, part, tasks, now);
        if line.groups.len() != groups {
            waiting.affinity.outdate();
        }
        if line.groups.is_empty() {
            waiting.lines.remove(at.eligible);
        }
        if waiting.lines.is_empty() {
            self.accounts.remove(&at.account);
        }
    }

    /// The first groups of an account among the lines whose lanes are `wanted`, in turn.
    pub(super) fn window(
        &self,
        account: AccountId,
        wanted: impl Fn(&EligibleLanes) -> bool,
    ) -> Vec<Work<'_>> {
        let lines = self.of(account).into_iter().flat_map(|waiting| &waiting.lines);
        let mut window = Vec::new();
        for (eligible, line) in lines.filter(|(eligible, _)| wanted(eligible)) {
            window.extend(line.order.iter().take(WINDOW).map(|&((_, first), key)| Work {
                at: Address { account, eligible, key },
                group: &line.groups[&key],
                first,
            }));
        }
        window.sort_unstable_by_key(|work| (Reverse(work.at.key.priority), work.first));
        window
    }
}

impl Waiting {
    /// How many groups could be placed on some device.
    pub(super) fn placeable_groups(&self) -> usize {
        let open = self.lines.iter().filter(|(eligible, _)| !eligible.choices.is_empty());
        open.map(|(_, line)| line.groups.len()).sum()
    }
}

impl Line {
    fn set(&mut self, key: GroupKey, part: PartId, tasks: u64, now: f64) {
        let new = || JobGroup { parts: BTreeMap::new(), tasks: 0, served_at: now };
        let group = self.groups.entry(key).or_insert_with(new);
        let turn = |group: &JobGroup| {
            group.parts.first_key_value().map(|(&first, _)| ((Reverse(key.priority), first), key))
        };
        let turn_before = turn(group);
        let before = match tasks {
            0 => group.parts.remove(&part),
            _ => group.parts.insert(part, tasks),
        };
        let before = before.unwrap_or(0);
        group.tasks = group.tasks - before + tasks;
        if tasks < before {
            group.served_at = now;
        }
        let turn_after = turn(group);
        if turn_after != turn_before {
            if let Some(turn) = turn_before {
                self.order.remove(&turn);
            }
            self.order.extend(turn_after);
        }
        if turn_after.is_none() {
            self.groups.remove(&key);
        }
    }
}

/// For the first groups of one account.
#[derive(Default)]
pub(super) struct Affinity {
    /// The classes that each group should leave to others.
    pub(super) unsuited: Vec<(Arc<EligibleLanes>, GroupKey, Vec<ClassId>)>,
    /// When they would all have ended.
    pub(super) ends_at: Option<f64>,
    pub(super) made_at: f64,
    pub(super) expires_at: f64,
}

impl Affinity {
    pub(super) fn suits(&self, at: Address, class: ClassId) -> bool {
        let mut groups = self.unsuited.iter();
        let found = groups.find(|(eligible, key, _)| *key == at.key && eligible == at.eligible);
        found.is_none_or(|(.., classes)| !classes.contains(&class))
    }

    /// Unknown where there is only one group, or one has not been timed.
    pub(super) fn seconds_left(&self, now: f64) -> Option<f64> {
        self.ends_at.map(|end| end - now)
    }

    /// A group has come or gone.
    pub(super) fn outdate(&mut self) {
        self.expires_at = self.expires_at.min(self.made_at + SHORTEST_LIFE);
    }
}

/// An [`Affinity`] is kept for at least this many seconds.
pub(super) const SHORTEST_LIFE: f64 = 0.02;
