//! The `fastest` strategy: which of the lanes on offer should get work, and which stay idle.

use kernq_jobs::device::Backend;

use super::backlog::Work;
use super::placement::{Bid, Offer};
use super::times::Estimate;
use super::{Core, Profile};
use crate::eligibility::Choice;
use crate::ids::{DeviceId, PartId};

/// Bytes per second at which a node is taken to fetch inputs: gigabit Ethernet.
const FETCH_RATE: f64 = 100e6;

/// A backend must be this much faster than the one before it in `backends` to be chosen.
const BACKEND_MARGIN: f64 = 0.1;

/// A slow device must look this much safer than a tie, since its task may overrun.
pub(super) const NOISE_MARGIN: f64 = 1.2;

/// Waiting is considered only for lanes that take at most this part of the time.
const CLEARLY_FASTER: f64 = 0.9;

/// The state of a large class is judged from this many of its devices.
const DEVICES_TO_SAMPLE: usize = 32;

/// How far down a group a slow device looks for a job that it would not hold up.
const PARTS_TO_SKIP: usize = 256;

/// A group with this many tasks for each class is measured ahead of its turn.
const TASKS_WORTH_MATCHING: u64 = 16;

/// Seconds for which a task of unknown length waits for a faster device, before it takes any.
const BLIND_PATIENCE: f64 = 1.0;

/// How fast one class gets through a group, on its best backend.
pub(super) struct Speed<'a> {
    pub(super) choice: &'a Choice,
    pub(super) estimate: Estimate,
    pub(super) devices: usize,
}

impl Speed<'_> {
    /// Tasks per second.
    pub(super) fn rate(&self) -> f64 {
        self.devices as f64 / self.estimate.seconds
    }
}

type Pick<'a> = (Work<'a>, &'a Offer<'a>, PartId);

impl Core {
    /// Chooses among the groups of one account and priority, which come oldest first.
    pub(super) fn choose_fastest<'a>(&self, bids: &'a [Bid<'a>]) -> Option<Pick<'a>> {
        let pairs = || bids.iter().flat_map(|bid| bid.offers.iter().map(move |offer| (bid, offer)));
        let first = |test: &dyn Fn(&Bid, &Offer) -> Option<PartId>| {
            pairs().find_map(|(bid, offer)| Some((bid.work, offer, test(bid, offer)?)))
        };
        // Measure first, since all that follows rests on it. Then give each device work that it
        // is relatively good at, then any that it doesn't hold up, then any that beats idling.
        first(&|bid, offer| self.is_worth_a_trial(bid, offer).then_some(bid.work.first))
            .or_else(|| first(&|bid, offer| self.suited_part(bid.work, offer)))
            .or_else(|| first(&|bid, offer| self.part_not_held_up(bid.work, offer, |_| true)))
            .or_else(|| {
                let filler = |(bid, offer): (&'a Bid<'a>, _)| {
                    Some((bid.work, offer, self.filler(bid.work, offer)?))
                };
                bids.iter()
                    .rev()
                    .flat_map(|b| b.offers.iter().map(move |o| (b, o)))
                    .find_map(filler)
            })
    }

    /// Seconds until a task would end on this lane, with one-time costs spread over their use.
    pub(super) fn cost(
        &self,
        work: Work,
        device: DeviceId,
        backend: Backend,
        estimate: &Estimate,
    ) -> f64 {
        let setup =
            self.setup_seconds(&self.jobs[&work.first.0].profile, device, backend, estimate);
        let uses = work.group.tasks as f64 + self.times.spent(work.at.key.kind) / estimate.seconds;
        let handicap = 1.0 + BACKEND_MARGIN * self.policy.backend_rank(backend) as f64;
        self.busy_for(device) + (estimate.seconds + setup / uses.max(1.0)) * handicap
    }

    /// Seconds to compile the job and fetch its inputs, as far as the device's node lacks them.
    pub(super) fn setup_seconds(
        &self,
        profile: &Profile,
        device: DeviceId,
        backend: Backend,
        estimate: &Estimate,
    ) -> f64 {
        let cache = &self.devices.host(device).cache;
        let built = cache.has(profile.kind.build_on(self.devices[device].class, backend));
        let missing = profile.inputs.iter().filter(|input| !cache.has(input.id));
        let fetch = missing.fold(0.0, |seconds, input| seconds + input.bytes as f64 / FETCH_RATE);
        if built { fetch } else { fetch + estimate.build_seconds }
    }

    /// Seconds until the device has done all that it holds.
    pub(super) fn busy_for(&self, device: DeviceId) -> f64 {
        let entry = &self.devices[device];
        let Some(head) = entry.assignments.front() else { return 0.0 };
        (entry.load().seconds - head.estimate.pace).max(0.0) + self.running_task_left(device)
    }

    /// A task that overruns is taken to go on for as long again as it has overrun.
    pub(super) fn running_task_left(&self, device: DeviceId) -> f64 {
        let entry = &self.devices[device];
        let Some(head) = entry.assignments.front() else { return 0.0 };
        let seconds = match head.estimate.samples {
            0 => self.times.estimate(head.kind, self.devices.class(device), head.backend).pace,
            _ => head.estimate.pace,
        };
        let elapsed = self.now() - entry.since;
        (head.setup + seconds - elapsed).abs().max(0.1 * elapsed)
    }

    /// The speed of each class that a group may use.
    pub(super) fn speeds<'a>(&'a self, work: Work<'a>) -> impl Iterator<Item = Speed<'a>> {
        work.at.eligible.choices.chunk_by(|a, b| a.class == b.class).filter_map(move |choices| {
            let speeds = choices.iter().map(|choice| {
                let class = &self.devices.classes[choice.class];
                let estimate = self.times.estimate(work.at.key.kind, class, choice.backend);
                Speed { choice, estimate, devices: choice.size(&self.devices) }
            });
            speeds.max_by(|a, b| {
                b.choice.tier.cmp(&a.choice.tier).then(a.rate().total_cmp(&b.rate()))
            })
        })
    }

    /// Seconds until a task that is handed out now would end.
    fn finish(&self, work: Work, offer: &Offer) -> f64 {
        let profile = &self.jobs[&work.first.0].profile;
        let setup =
            self.setup_seconds(profile, offer.device, offer.choice.backend, &offer.estimate);
        self.busy_for(offer.device) + setup + offer.estimate.seconds
    }

    /// An unmeasured lane gets a task if the time that this may waste is small beside the work to
    /// come, or beside the work of this kind so far.
    fn is_worth_a_trial(&self, bid: &Bid, offer: &Offer) -> bool {
        let (work, best) = (bid.work, &bid.offers[0]);
        let as_good = (offer.idle, offer.choice.tier) == (best.idle, best.choice.tier);
        if !(as_good && offer.estimate.untried) {
            return false;
        }
        if !offer.estimate.grounded {
            // What a group is best at must be known before its turn comes, or it is too late.
            let classes = self.speeds(work).count() as u64;
            let is_large = work.group.tasks >= TASKS_WORTH_MATCHING * classes;
            return classes > 1
                && is_large
                && offer.choice == best.choice
                && !self.times.is_on_trial(work.at.key.kind);
        }
        let (rate, quickest) =
            self.speeds(work).fold((0.0, f64::MAX), |(rate, quickest), speed| {
                (rate + speed.rate(), quickest.min(speed.estimate.seconds))
            });
        let (to_come, so_far) =
            (work.group.tasks as f64 / rate, self.times.spent(work.at.key.kind));
        // Work too short to repay a new executor stays where it is, however cheap the trial looks.
        let waste = (self.finish(work, offer) - quickest).max(0.1);
        waste <= 0.25 * to_come + (0.05 * so_far).min(2.0)
    }

    fn suited_part(&self, work: Work, offer: &Offer) -> Option<PartId> {
        let affinity = &self.backlog.of(work.at.account)?.affinity;
        let suits = |choice: &Choice| affinity.suits(work.at, choice.class);
        if !suits(offer.choice) {
            return None;
        }
        // Classes that are busy with other groups join this one in the end, when they run out.
        let all_done = affinity.seconds_left(self.now());
        let is_late = all_done.is_some_and(|left| self.finish(work, offer) * NOISE_MARGIN > left);
        self.part_not_held_up(work, offer, |choice| is_late || suits(choice))
    }

    /// The oldest part that faster devices could not finish before this one ends a single task.
    fn part_not_held_up(
        &self,
        work: Work,
        offer: &Offer,
        counts: impl Fn(&Choice) -> bool,
    ) -> Option<PartId> {
        let deadline = self.finish(work, offer) * NOISE_MARGIN;
        let faster: Vec<_> = (self.speeds(work))
            .filter(|speed| speed.estimate.seconds < CLEARLY_FASTER * offer.estimate.seconds)
            .filter(|speed| speed.choice.class != offer.choice.class)
            .filter(|speed| speed.choice.tier <= offer.choice.tier && counts(speed.choice))
            .collect();
        let at_most: f64 = faster.iter().map(|speed| speed.rate() * deadline).sum();
        if at_most < work.group.parts[&work.first] as f64 {
            return Some(work.first);
        }
        let done: f64 = faster.iter().map(|speed| self.tasks_done_by(work, speed, deadline)).sum();
        if done >= work.group.tasks as f64 {
            return None;
        }
        let mut ahead = 0;
        let mut parts = work.group.parts.iter().enumerate();
        let outlasts = parts.find(|&(skipped, (_, tasks))| {
            ahead += tasks;
            ahead as f64 > done || skipped == PARTS_TO_SKIP
        });
        outlasts.map(|(_, (&part, _))| part)
    }

    /// How many of a group's tasks a class could end within `deadline` seconds.
    fn tasks_done_by(&self, work: Work, speed: &Speed, deadline: f64) -> f64 {
        let profile = &self.jobs[&work.first.0].profile;
        let done_on = |device| {
            let entry = &self.devices[device];
            let is_away = self.devices.host(device).connection.is_none();
            if entry.resting || is_away || self.would_outlast(device, &speed.estimate) {
                return 0.0;
            }
            let setup = self.setup_seconds(profile, device, speed.choice.backend, &speed.estimate);
            let shared = entry.payer.is_some_and(|payer| payer != work.at.account);
            let tasks =
                (deadline - self.busy_for(device) - setup).max(0.0) / speed.estimate.seconds;
            if shared { (tasks / 2.0).floor() } else { tasks.floor() }
        };
        let sampled = speed.devices.clamp(1, DEVICES_TO_SAMPLE);
        let done: f64 = speed.choice.members(&self.devices).take(sampled).map(done_on).sum();
        done * speed.devices as f64 / sampled as f64
    }

    /// Work for a device that would hold up any one group. It still helps if the faster devices
    /// have other groups to keep them busy for longer, or have left this one waiting as long.
    fn filler(&self, work: Work, offer: &Offer) -> Option<PartId> {
        let finish = self.finish(work, offer);
        if let Some(left) = self.backlog.of(work.at.account)?.affinity.seconds_left(self.now()) {
            let youngest = work.group.parts.keys().next_back().copied();
            return youngest.filter(|_| finish * NOISE_MARGIN < left);
        }
        let is_blind = !offer.estimate.grounded && !self.times.is_on_trial(work.at.key.kind);
        let patience = if is_blind { finish.min(BLIND_PATIENCE) } else { finish };
        (offer.idle && self.now() - work.group.served_at > patience).then_some(work.first)
    }
}
