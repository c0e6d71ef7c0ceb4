//! Pending tasks, grouped so that a pass looks at groups and never at each job.
//!
//! An account has one line for each reach. A line that has no device with room is passed over
//! whole, however many jobs it holds. Within a line, jobs of one priority and kind form a strand:
//! a thousand jobs of one task are then placed as well as one job of a thousand.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::affinity::Affinity;
use super::jobs::PartId;
use super::reach::Reach;
use super::shares::AccountId;
use super::times::Kind;

/// How many of an account's first strands are weighed against each other.
pub(super) const WINDOW: usize = 12;

#[derive(Default)]
pub(super) struct Backlog {
    accounts: BTreeMap<AccountId, Waiting>,
}

/// The pending tasks of one account.
#[derive(Default)]
pub(super) struct Waiting {
    lines: BTreeMap<Arc<Reach>, Line>,
    pub(super) affinity: Affinity,
}

#[derive(Default)]
struct Line {
    strands: BTreeMap<StrandKey, Strand>,
    order: BTreeSet<(Turn, StrandKey)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StrandKey {
    pub(super) priority: i32,
    pub(super) kind: Kind,
}

/// Priority, then age.
type Turn = (Reverse<i32>, PartId);

pub(super) struct Strand {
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
    pub(super) reach: &'a Arc<Reach>,
    pub(super) key: StrandKey,
}

/// A strand, with what places it.
#[derive(Clone, Copy)]
pub(super) struct Work<'a> {
    pub(super) at: Address<'a>,
    pub(super) strand: &'a Strand,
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

    pub(super) fn strand(&self, at: Address) -> Option<&Strand> {
        self.accounts.get(&at.account)?.lines.get(at.reach)?.strands.get(&at.key)
    }

    /// Records how many tasks a part has pending. Groups come and go with their contents.
    pub(super) fn set(&mut self, at: Address, part: PartId, tasks: u64, now: f64) {
        let waiting = self.accounts.entry(at.account).or_default();
        let line = waiting.lines.entry(at.reach.clone()).or_default();
        let strands = line.strands.len();
        line.set(at.key, part, tasks, now);
        if line.strands.len() != strands {
            waiting.affinity.outdate();
        }
        if line.strands.is_empty() {
            waiting.lines.remove(at.reach);
        }
        if waiting.lines.is_empty() {
            self.accounts.remove(&at.account);
        }
    }

    /// The first strands of an account among the lines whose reach is `wanted`, in turn.
    pub(super) fn window(
        &self,
        account: AccountId,
        wanted: impl Fn(&Reach) -> bool,
    ) -> Vec<Work<'_>> {
        let lines = self.of(account).into_iter().flat_map(|waiting| &waiting.lines);
        let mut window = Vec::new();
        for (reach, line) in lines.filter(|(reach, _)| wanted(reach)) {
            window.extend(line.order.iter().take(WINDOW).map(|&((_, first), key)| Work {
                at: Address { account, reach, key },
                strand: &line.strands[&key],
                first,
            }));
        }
        window.sort_unstable_by_key(|work| (Reverse(work.at.key.priority), work.first));
        window
    }
}

impl Waiting {
    /// How many strands could be placed on some device.
    pub(super) fn placeable_strands(&self) -> usize {
        let open = self.lines.iter().filter(|(reach, _)| !reach.choices.is_empty());
        open.map(|(_, line)| line.strands.len()).sum()
    }
}

impl Line {
    fn set(&mut self, key: StrandKey, part: PartId, tasks: u64, now: f64) {
        let new = || Strand { parts: BTreeMap::new(), tasks: 0, served_at: now };
        let strand = self.strands.entry(key).or_insert_with(new);
        let turn = |strand: &Strand| {
            strand.parts.first_key_value().map(|(&first, _)| ((Reverse(key.priority), first), key))
        };
        let turn_before = turn(strand);
        let before = match tasks {
            0 => strand.parts.remove(&part),
            _ => strand.parts.insert(part, tasks),
        };
        let before = before.unwrap_or(0);
        strand.tasks = strand.tasks - before + tasks;
        if tasks < before {
            strand.served_at = now;
        }
        let turn_after = turn(strand);
        if turn_after != turn_before {
            if let Some(turn) = turn_before {
                self.order.remove(&turn);
            }
            self.order.extend(turn_after);
        }
        if turn_after.is_none() {
            self.strands.remove(&key);
        }
    }
}
