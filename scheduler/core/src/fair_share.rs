//! Who has had how much device time, and so whose turn it is.
//!
//! An account is one user in one queue. It pays for a device by the second while its task is at
//! the head of it, and results then correct that to the time really used. Work that is held ahead
//! is paid for in advance, or one pass would give every free device to the same account.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::f64::consts::LN_2;

use kernq_config::policy::{Policy, Queue};

use crate::ids::{AccountId, DeviceId};

/// Past use counts half after this many seconds.
const HALF_LIFE: f64 = 300.0;

#[derive(Default)]
pub(super) struct FairShare {
    queues: Vec<QueueUse>,
    accounts: Vec<Account>,
}

struct QueueUse {
    name: String,
    limits: Queue,
    usage: Usage,
    accounts: BTreeMap<String, AccountId>,
    /// The number of assignments on each device that has any. A device runs one task at a time, so
    /// limiting these devices limits the running tasks.
    assignments: BTreeMap<DeviceId, u32>,
}

struct Account {
    queue: usize,
    usage: Usage,
}

/// Seconds of device time.
#[derive(Default)]
struct Usage {
    /// As of `at`.
    past: f64,
    at: f64,
    /// The devices being paid for.
    devices: f64,
    advance: f64,
}

impl Usage {
    fn past_at(&self, now: f64) -> f64 {
        let left = (-(now - self.at) / HALF_LIFE).exp2();
        self.past * left + self.devices * HALF_LIFE / LN_2 * (1.0 - left)
    }

    fn total(&self, now: f64) -> f64 {
        self.past_at(now) + self.advance
    }

    fn catch_up(&mut self, now: f64) {
        self.past = self.past_at(now);
        self.at = now;
    }
}

impl FairShare {
    pub(super) fn account(&mut self, queue: &str, user: &str, policy: &Policy) -> AccountId {
        let known = self.queues.iter().position(|known| known.name == queue);
        let index = known.unwrap_or_else(|| {
            let (usage, accounts, assignments) = Default::default();
            let (name, limits) = (queue.to_owned(), limits_of(queue, policy));
            self.queues.push(QueueUse { name, limits, usage, accounts, assignments });
            self.queues.len() - 1
        });
        *self.queues[index].accounts.entry(user.to_owned()).or_insert_with(|| {
            self.accounts.push(Account { queue: index, usage: Usage::default() });
            self.accounts.len() - 1
        })
    }

    pub(super) fn apply(&mut self, policy: &Policy) {
        for queue in &mut self.queues {
            queue.limits = limits_of(&queue.name, policy);
        }
    }

    /// Lower is more deserving. Queues are compared first, then the users of one queue.
    pub(super) fn standing(&self, account: AccountId, now: f64) -> (f64, usize, f64) {
        let Account { queue: index, usage } = &self.accounts[account];
        let queue = &self.queues[*index];
        (queue.usage.total(now) / queue.limits.share, *index, usage.total(now))
    }

    /// How far ahead of its share each account is, as a part of what the most deserving has had.
    /// That one has 0 and comes first.
    pub(super) fn leads(&self, accounts: &[AccountId], now: f64) -> Vec<(AccountId, f64)> {
        let mut standings: Vec<_> =
            accounts.iter().map(|&id| (self.standing(id, now), id)).collect();
        standings.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        let lead = |used: f64, least: f64| (used - least) / least.max(1e-9);
        let mut leads = Vec::with_capacity(accounts.len());
        for queue in standings.chunk_by(|a, b| a.0.1 == b.0.1) {
            let (queue_used, _, least) = queue[0].0;
            let of_queue = lead(queue_used, standings[0].0.0);
            leads.extend(
                queue.iter().map(|&((.., used), id)| (id, of_queue.max(lead(used, least)))),
            );
        }
        leads
    }

    /// If the account's queue is at its `max_running`, the devices that it may go on using.
    pub(super) fn confined_to(&self, account: AccountId) -> Option<Confinement<'_>> {
        self.queues[self.accounts[account].queue].confinement()
    }

    /// The queue's `max_running`, if it has reached that.
    pub(super) fn limit_reached(&self, queue: &str, policy: &Policy) -> Option<u32> {
        let running =
            self.queues.iter().find(|q| q.name == queue).map_or(0, |q| q.assignments.len());
        limits_of(queue, policy).max_running.filter(|&limit| running >= limit as usize)
    }

    pub(super) fn add_assignment(&mut self, account: AccountId, device: DeviceId) {
        *self.queues[self.accounts[account].queue].assignments.entry(device).or_default() += 1;
    }

    pub(super) fn remove_assignment(&mut self, account: AccountId, device: DeviceId) {
        let assignments = &mut self.queues[self.accounts[account].queue].assignments;
        match assignments.get_mut(&device) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(assignments.remove(&device)),
        }
    }

    /// Charges in advance, or with a negative amount refunds.
    pub(super) fn advance(&mut self, account: AccountId, seconds: f64) {
        self.update(account, |usage| usage.advance += seconds);
    }

    /// Corrects the time paid for by the second.
    pub(super) fn correct(&mut self, account: AccountId, seconds: f64, now: f64) {
        self.update(account, |usage| {
            usage.catch_up(now);
            usage.past = (usage.past + seconds).max(0.0);
        });
    }

    /// Starts (+1) or stops (-1) the payment for one device.
    pub(super) fn meter(&mut self, account: AccountId, devices: f64, now: f64) {
        self.update(account, |usage| {
            usage.catch_up(now);
            usage.devices += devices;
        });
    }

    fn update(&mut self, account: AccountId, change: impl Fn(&mut Usage)) {
        let account = &mut self.accounts[account];
        change(&mut account.usage);
        change(&mut self.queues[account.queue].usage);
    }
}

/// The devices open to a queue that is at its limit.
pub(super) struct Confinement<'a>(Option<&'a BTreeMap<DeviceId, u32>>);

impl Confinement<'_> {
    pub(super) fn allows(&self, device: DeviceId) -> bool {
        self.0.is_some_and(|assignments| assignments.contains_key(&device))
    }
}

impl QueueUse {
    fn confinement(&self) -> Option<Confinement<'_>> {
        let limit = self.limits.max_running? as usize;
        // Over a limit that was just lowered, all must run dry until few enough are left.
        let open = (self.assignments.len() == limit).then_some(&self.assignments);
        (self.assignments.len() >= limit).then_some(Confinement(open))
    }
}

/// Jobs outlive their queue's removal from the policy.
fn limits_of(queue: &str, policy: &Policy) -> Queue {
    policy.queues.get(queue).cloned().unwrap_or_default()
}
