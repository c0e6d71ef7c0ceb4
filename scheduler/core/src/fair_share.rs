//! Who has had how much device time, and so whose turn it is.
//!
//! An account is one user in one queue. It pays for a device by the second while its task is at
//! the head of it, and results then correct that to the time really used. Work that is held ahead
//! is paid for in advance, or one pass would give every free device to the same account.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::f64::consts::LN_2;

use kernq_config::policy::{Policy, Queue};
use kernq_jobs::resources::WHOLE;

use crate::ids::{AccountId, DeviceId};
use crate::profile::Profile;

/// Past use counts half after this many seconds.
const HALF_LIFE: f64 = 300.0;

#[derive(Default)]
pub(super) struct FairShare {
    queues: Vec<QueueUse>,
    accounts: Vec<Account>,
    /// What each user holds outside preemptible queues.
    users: BTreeMap<String, Holding>,
    max_devices_per_user: Option<f64>,
}

struct QueueUse {
    name: String,
    limits: Queue,
    usage: Usage,
    /// By user, and by whether an admin has put their jobs first.
    accounts: BTreeMap<(String, bool), AccountId>,
    /// Each device or slot runs one task at a time, so limiting these limits the running tasks.
    running: Holding,
    users: BTreeMap<String, Holding>,
}

struct Account {
    queue: usize,
    user: String,
    goes_first: bool,
    usage: Usage,
}

/// Devices and slots, each with its number of assignments and its weight.
#[derive(Default)]
struct Holding {
    queues: BTreeMap<DeviceId, (u32, u64)>,
    weight: u64,
}

/// A holding, the most that it may weigh, and what one more task would add.
type Limit<'a> = (&'a Holding, u64, u64);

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
    pub(super) fn account(&mut self, profile: &Profile, policy: &Policy) -> AccountId {
        let (queue, user, goes_first) =
            (&profile.traits.queue, &profile.traits.user, profile.goes_first);
        self.max_devices_per_user = policy.max_devices_per_user;
        let known = self.queues.iter().position(|known| known.name == *queue);
        let index = known.unwrap_or_else(|| {
            let (usage, accounts, running, users) = Default::default();
            let (name, limits) = (queue.clone(), limits_of(queue, policy));
            self.queues.push(QueueUse { name, limits, usage, accounts, running, users });
            self.queues.len() - 1
        });
        *self.queues[index].accounts.entry((user.clone(), goes_first)).or_insert_with(|| {
            self.accounts.push(Account {
                queue: index,
                user: user.clone(),
                goes_first,
                usage: Usage::default(),
            });
            self.accounts.len() - 1
        })
    }

    /// Its user and its queue.
    pub(super) fn names(&self, account: AccountId) -> (&str, &str) {
        let Account { user, queue, .. } = &self.accounts[account];
        (user, &self.queues[*queue].name)
    }

    pub(super) fn gives_way(&self, account: AccountId) -> bool {
        let Account { queue, goes_first, .. } = self.accounts[account];
        self.queues[queue].limits.preemptible && !goes_first
    }

    /// Whatever their shares, what an admin has put first comes first, and what gives way comes last.
    fn rank(&self, account: AccountId) -> u8 {
        u8::from(!self.accounts[account].goes_first) + u8::from(self.gives_way(account))
    }

    pub(super) fn apply(&mut self, policy: &Policy) {
        self.max_devices_per_user = policy.max_devices_per_user;
        self.users.clear();
        for queue in &mut self.queues {
            queue.limits = limits_of(&queue.name, policy);
            for (user, holding) in queue.users.iter().filter(|_| !queue.limits.preemptible) {
                for (&device, &(count, weight)) in &holding.queues {
                    (0..count).for_each(|_| {
                        self.users.entry(user.clone()).or_default().add(device, weight)
                    });
                }
            }
        }
    }

    /// Lower is more deserving. Queues are compared first, then the users of one queue.
    pub(super) fn standing(&self, account: AccountId, now: f64) -> (u8, f64, usize, f64) {
        let Account { queue: index, usage, .. } = &self.accounts[account];
        let queue = &self.queues[*index];
        (self.rank(account), queue.usage.total(now) / queue.limits.share, *index, usage.total(now))
    }

    /// How far ahead of its share each account is, as a part of what the most deserving has had.
    /// That one has 0 and comes first.
    pub(super) fn leads(&self, accounts: &[AccountId], now: f64) -> Vec<(AccountId, f64)> {
        let mut standings: Vec<_> =
            accounts.iter().map(|&id| (self.standing(id, now), id)).collect();
        standings.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
        standings.truncate(standings.partition_point(|it| it.0.0 == standings[0].0.0));
        let lead = |used: f64, least: f64| (used - least) / least.max(1e-9);
        let mut leads = Vec::with_capacity(accounts.len());
        for queue in standings.chunk_by(|a, b| a.0.2 == b.0.2) {
            let (_, queue_used, _, least) = queue[0].0;
            let of_queue = lead(queue_used, standings[0].0.1);
            leads.extend(
                queue.iter().map(|&((.., used), id)| (id, of_queue.max(lead(used, least)))),
            );
        }
        leads
    }

    fn limits(&self, account: AccountId, weight: u64) -> impl Iterator<Item = Limit<'_>> {
        static NOTHING: Holding = Holding { queues: BTreeMap::new(), weight: 0 };
        let Account { queue, user, .. } = &self.accounts[account];
        let queue = &self.queues[*queue];
        let overall = self.max_devices_per_user.filter(|_| !queue.limits.preemptible);
        let of_user = [(&queue.users, queue.limits.max_devices_per_user), (&self.users, overall)]
            .map(|(users, limit)| {
                limit.map(|limit| {
                    (users.get(user).unwrap_or(&NOTHING), (limit * WHOLE as f64) as u64, weight)
                })
            });
        let running = queue.limits.max_running.map(|limit| (&queue.running, u64::from(limit), 1));
        running.into_iter().chain(of_user.into_iter().flatten())
    }

    /// How many more tasks of this weight the account's limits let start.
    pub(super) fn room_for(&self, account: AccountId, weight: u64) -> u64 {
        let room = |(held, most, each): Limit| most.saturating_sub(held.weight).checked_div(each);
        self.limits(account, weight).filter_map(room).min().unwrap_or(u64::MAX)
    }

    /// If the account may take no other whole device, those that it may go on using.
    pub(super) fn confined_to(&self, account: AccountId) -> Option<Confinement<'_>> {
        let reached = Vec::from_iter(
            self.limits(account, WHOLE).filter(|(held, most, each)| held.weight + each > *most),
        );
        (!reached.is_empty()).then_some(Confinement(reached))
    }

    /// The limit that keeps another task of this job from starting, if any does.
    pub(super) fn limit_reached(&self, profile: &Profile, policy: &Policy) -> Option<String> {
        let (name, user) = (&profile.traits.queue, &profile.traits.user);
        let (queue, limits) =
            (self.queues.iter().find(|it| it.name == *name), limits_of(name, policy));
        if let Some(limit) =
            limits.max_running.filter(|&it| queue.map_or(0, |it| it.running.weight) >= it.into())
        {
            return Some(format!("the queue \"{name}\" is at its max_running of {limit}"));
        }
        let account = queue?.accounts.get(&(user.clone(), profile.goes_first))?;
        let (_, most, _) = self
            .limits(*account, profile.needs.request.weight())
            .find(|(held, most, each)| *each > 0 && held.weight + each > *most)?;
        Some(format!("its user is at the max_devices_per_user of {}", most as f64 / WHOLE as f64))
    }

    pub(super) fn add_assignment(&mut self, account: AccountId, device: DeviceId, weight: u64) {
        let Account { queue, user, .. } = &self.accounts[account];
        let queue = &mut self.queues[*queue];
        queue.running.add(device, 1);
        queue.users.entry(user.clone()).or_default().add(device, weight);
        if !queue.limits.preemptible {
            self.users.entry(user.clone()).or_default().add(device, weight);
        }
    }

    pub(super) fn remove_assignment(&mut self, account: AccountId, device: DeviceId) {
        let Account { queue, user, .. } = &self.accounts[account];
        let queue = &mut self.queues[*queue];
        let of_user = queue
            .users
            .get_mut(user)
            .into_iter()
            .chain(self.users.get_mut(user).filter(|_| !queue.limits.preemptible));
        of_user.chain([&mut queue.running]).for_each(|holding| holding.remove(device));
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

    /// Starts the payment for so many devices, or with a negative number stops it.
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

/// The limits that an account has reached.
pub(super) struct Confinement<'a>(Vec<Limit<'a>>);

impl Confinement<'_> {
    /// Over a limit that was just lowered, all must run dry until few enough are left.
    pub(super) fn allows(&self, device: DeviceId) -> bool {
        self.0
            .iter()
            .all(|(held, most, _)| held.weight <= *most && held.queues.contains_key(&device))
    }
}

impl Holding {
    fn add(&mut self, device: DeviceId, weight: u64) {
        let (count, _) = self.queues.entry(device).or_insert((0, weight));
        self.weight += if *count == 0 { weight } else { 0 };
        *count += 1;
    }

    fn remove(&mut self, device: DeviceId) {
        match self.queues.get_mut(&device) {
            Some((count, _)) if *count > 1 => *count -= 1,
            _ => self.weight -= self.queues.remove(&device).map_or(0, |(_, weight)| weight),
        }
    }
}

/// Jobs outlive their queue's removal from the policy.
fn limits_of(queue: &str, policy: &Policy) -> Queue {
    policy.queues.get(queue).cloned().unwrap_or_default()
}
