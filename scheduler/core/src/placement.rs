//! Fills the devices that have room, one hand-out at a time.
//!
//! Each hand-out is chosen in this order: the account furthest below its share; its jobs by
//! priority, then age; and for a job, idle lanes before busy ones, then the rules' weights, the
//! job's `prefer`, the strategy and `backends`. Work that can't be placed is passed over.

use kernq_config::policy::Strategy;
use kernq_jobs::device::Backend;

use super::Core;
use super::backlog::Work;
use super::device::Availability;
use super::times::Estimate;
use crate::device::Claim;
use crate::eligibility::{Choice, EligibleLanes};
use crate::ids::{AccountId, DeviceId, PartId};

/// `fastest` compares this many devices of a class, in search of one that is warm or nearly free.
const DEVICES_TO_COMPARE: usize = 16;

/// Work is not split into pieces of fewer seconds than this to spread it.
const SMALLEST_SPLIT: f64 = 0.002;

/// An account that is ahead of its share by less than this part may still get a device that suits
/// it better than the most deserving one. That one then catches up on other devices.
const MAX_LEAD: f64 = 0.03;
const MAX_CONTENDERS: usize = 6;

/// How much better the fit must be to make up for a lead.
const FIT_PER_LEAD: f64 = 40.0;

pub(super) struct Placement {
    pub(super) part: PartId,
    pub(super) device: DeviceId,
    pub(super) backend: Backend,
    pub(super) tasks: u64,
    /// For work that takes a slot.
    pub(super) claim: Option<Claim>,
    /// The device's speed at this work, over the mean speed of the devices that could do it.
    pub(super) fit: f64,
}

/// The best device with room among a choice's lanes.
pub(super) struct Offer<'a> {
    pub(super) choice: &'a Choice,
    pub(super) device: DeviceId,
    pub(super) idle: bool,
    pub(super) estimate: Estimate,
    /// By the strategy; lower is better.
    pub(super) cost: f64,
}

/// A group, and the offers for it from best to worst.
pub(super) struct Bid<'a> {
    pub(super) work: Work<'a>,
    pub(super) offers: Vec<Offer<'a>>,
}

impl Core {
    pub(super) fn place(&mut self) {
        self.honour_reservations();
        let is_sharing = !self.sharing_jobs.is_empty();
        if !is_sharing && !self.devices.any_has_room() {
            return;
        }
        let mut accounts = self.backlog.accounts();
        while (is_sharing || self.devices.any_has_room()) && !accounts.is_empty() {
            let mut best: Option<(f64, Placement)> = None;
            let leads = self.fair_share.leads(&accounts, self.now());
            for &(account, lead) in leads.iter().filter(|l| l.1 < MAX_LEAD).take(MAX_CONTENDERS) {
                let proposal = if is_sharing {
                    self.propose_in_turn(account)
                } else {
                    self.propose_whole(account)
                };
                let Some(placement) = proposal else {
                    accounts.retain(|&other| other != account);
                    // The leads were measured from an account that is out of the running.
                    match best {
                        None => break,
                        Some(_) => continue,
                    }
                };
                let merit = placement.fit - lead * FIT_PER_LEAD;
                if best.as_ref().is_none_or(|best| merit > best.0) {
                    best = Some((merit, placement));
                }
            }
            if let Some((_, placement)) = best {
                self.hand_out(placement);
            }
        }
    }

    /// The whole device that the account would get next, if it were its turn.
    pub(super) fn propose_whole(&mut self, account: AccountId) -> Option<Placement> {
        self.refresh_affinity(account);
        let bids = self.bids(account);
        let (placement, any_offer) = (self.choose(&bids), !bids.is_empty());
        // A device is left idle for a faster one, which may yet disappoint.
        if placement.is_none() && any_offer {
            self.set_review();
        }
        placement
    }

    /// The account's first groups that some device has room for.
    fn bids(&self, account: AccountId) -> Vec<Bid<'_>> {
        let has_room = |eligible: &EligibleLanes| {
            eligible
                .choices
                .iter()
                .any(|choice| self.with_room(account, choice, |_| true).next().is_some())
        };
        let window = self.backlog.window(account, has_room);
        let whole = window.into_iter().filter(|work| !work.at.key.request.takes_a_slot());
        let bids = whole.map(|work| Bid { work, offers: self.offers(work) });
        bids.filter(|bid| !bid.offers.is_empty()).collect()
    }

    fn choose(&self, bids: &[Bid]) -> Option<Placement> {
        let mut levels = bids.chunk_by(|a, b| a.work.at.key.priority == b.work.at.key.priority);
        let (work, offer, part) = levels.find_map(|level| match self.policy.strategy {
            Strategy::Fastest => self.choose_fastest(level),
            Strategy::Spread | Strategy::Pack => {
                level.iter().find_map(|bid| Some((bid.work, bid.offers.first()?, bid.work.first)))
            }
        })?;
        let (rate, devices) = self.speeds(work).fold((0.0, 0.0), |(rate, devices), speed| {
            (rate + speed.rate(), devices + speed.devices as f64)
        });
        // The part of the group's full speed that this one device gives.
        let contribution = 1.0 / offer.estimate.seconds / rate;
        let matters = self.policy.strategy == Strategy::Fastest && offer.estimate.grounded;
        Some(Placement {
            part,
            device: offer.device,
            backend: offer.choice.backend,
            tasks: self.portion(work, offer, contribution),
            claim: None,
            fit: if matters { contribution * devices } else { 1.0 },
        })
    }

    /// A choice's idle devices in the strategy's order, or if it has none, those that run low.
    fn with_room<'a>(
        &'a self,
        account: AccountId,
        choice: &'a Choice,
        lasts: impl Fn(DeviceId) -> bool + Copy,
    ) -> impl Iterator<Item = DeviceId> {
        let is_open = move |device| choice.includes(device) && lasts(device);
        let class = &self.devices.classes[choice.class];
        let confinement = self.fair_share.confined_to(account);
        let mut by_load = class.idle.iter().map(|&(_, device)| device).filter(move |&d| is_open(d));
        let (packing, may_start) = (self.policy.strategy == Strategy::Pack, confinement.is_none());
        let next_idle = move || if packing { by_load.next_back() } else { by_load.next() };
        let mut idle =
            may_start.then(|| std::iter::from_fn(next_idle)).into_iter().flatten().peekable();
        let low = idle.peek().is_none().then_some(&class.low).into_iter().flatten().copied();
        idle.chain(low.filter(move |&device| {
            is_open(device) && confinement.as_ref().is_none_or(|c| c.allows(device))
        }))
    }

    pub(super) fn offers<'a>(&'a self, work: Work<'a>) -> Vec<Offer<'a>> {
        let choices = work.at.eligible.choices.iter();
        let mut offers: Vec<_> = choices.filter_map(|choice| self.offer(work, choice)).collect();
        let backend = |offer: &Offer| self.policy.backend_rank(offer.choice.backend);
        offers.sort_by(|a, b| {
            ((!a.idle, a.choice.tier).cmp(&(!b.idle, b.choice.tier)))
                .then(a.cost.total_cmp(&b.cost))
                .then(backend(a).cmp(&backend(b)))
        });
        if offers.first().is_some_and(|best| best.idle && !best.choice.tier.overflow) {
            offers.retain(|offer| !offer.choice.tier.overflow);
        }
        offers
    }

    fn offer<'a>(&'a self, work: Work<'a>, choice: &'a Choice) -> Option<Offer<'a>> {
        let class = &self.devices.classes[choice.class];
        if class.idle.is_empty() && class.low.is_empty() {
            return None;
        }
        let estimate = self.times.estimate(work.at.key.kind, class, choice.backend);
        let is_unreserved = move |device| {
            self.reservations.all.is_empty()
                || self.leaves_reserved_room(
                    work.first,
                    &self.devices.claim_of(device),
                    &estimate,
                    self.busy_for(device),
                )
        };
        let lasts = move |device| !self.would_outlast(device, &estimate) && is_unreserved(device);
        let mut devices = self.with_room(work.at.account, choice, lasts).peekable();
        let idle = self.devices[*devices.peek()?].availability == Availability::Idle;
        let cost = |device| match self.policy.strategy {
            Strategy::Fastest => self.cost(work, device, choice.backend, &estimate),
            _ if !idle => self.busy_for(device),
            Strategy::Spread => f64::from(self.devices.host(device).busy),
            Strategy::Pack => -f64::from(self.devices.host(device).busy),
        };
        let costs = devices.take(DEVICES_TO_COMPARE).map(|device| (device, cost(device)));
        let (device, cost) = costs.min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Offer { choice, device, idle, estimate, cost })
    }

    /// How many tasks to hand out: enough to fill the device, but no more than its part of the
    /// group, so that all devices finish together.
    fn portion(&self, work: Work, offer: &Offer, contribution: f64) -> u64 {
        let batch_size = self.devices[offer.device].batch_size(work.at.key.kind, &offer.estimate);
        let part = (work.group.tasks as f64 * contribution).ceil();
        batch_size.min(part.max(SMALLEST_SPLIT / offer.estimate.pace) as u64).max(1)
    }
}
