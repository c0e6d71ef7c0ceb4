//! Places the work that takes slots, in turn with the work that takes whole devices.

use std::collections::BTreeMap;

use kernq_jobs::device::Backend;
use kernq_jobs::resources::{Request, WHOLE};

use crate::Core;
use crate::backlog::{Address, Work};
use crate::device::{Claim, FleetDevice};
use crate::eligibility::Tier;
use crate::fastest::NOISE_MARGIN;
use crate::ids::{AccountId, DeviceId, NodeId, PartId};
use crate::placement::Placement;
use crate::room::Taken;
use crate::times::Estimate;

/// A slot takes no more than one in so many of a group's short tasks, so that others get some.
const LEAST_SPREAD: u64 = 16;

/// Like devices of one node that some work may use.
pub(super) struct Site {
    pub(super) node: NodeId,
    pub(super) backend: Backend,
    pub(super) tier: Tier,
    pub(super) estimate: Estimate,
    pub(super) devices: Vec<DeviceId>,
}

/// What becomes of a group when its turn comes.
enum Turn {
    Starts(Placement),
    /// A whole device has room for it.
    HasAnOffer,
    Waits(Vec<Site>),
    /// Its user or its queue is at a limit.
    Limited,
}

impl Core {
    /// Goes through the account's first groups in their order. One that doesn't fit has room made
    /// for it, before any that come later are placed.
    pub(super) fn propose_in_turn(&mut self, account: AccountId) -> Option<Placement> {
        let parts =
            Vec::from_iter(self.backlog.window(account, |_| true).iter().map(|work| work.first));
        let (mut has_asked, mut is_limited) = (false, false);
        for (position, &part) in parts.iter().enumerate() {
            // What waits for a limit must not see smaller work use that up again and again.
            if is_limited && self.request_of(part).weight() > 0 {
                continue;
            }
            match self.turn_of(part) {
                Turn::Starts(placement) => return Some(placement),
                Turn::HasAnOffer if std::mem::replace(&mut has_asked, true) => {}
                Turn::HasAnOffer => {
                    if let Some(placement) = self.propose_whole(account) {
                        return Some(placement);
                    }
                }
                Turn::Waits(sites) => self.make_room(part, &sites, position == 0),
                Turn::Limited => is_limited = true,
            }
        }
        None
    }

    pub(super) fn request_of(&self, part: PartId) -> Request {
        self.jobs[&part.0].profile.needs.request
    }

    fn turn_of(&self, part: PartId) -> Turn {
        let (work, request) = (self.work_of(part), self.request_of(part));
        if !request.takes_a_slot() && !self.offers(work).is_empty() {
            return Turn::HasAnOffer;
        }
        if self.fair_share.room_for(work.at.account, request.weight()) == 0 {
            return Turn::Limited;
        }
        let sites = self.sites(work);
        let placement = request.takes_a_slot().then(|| self.best_placement(work, &sites)).flatten();
        placement.map_or(Turn::Waits(sites), Turn::Starts)
    }

    /// The group of a part that has tasks pending.
    pub(super) fn work_of(&self, part: PartId) -> Work<'_> {
        let job = &self.jobs[&part.0];
        let at = Address {
            account: job.account,
            eligible: self.eligible_for(part),
            key: job.group_key(),
        };
        Work {
            at,
            group: self.backlog.group(at).expect("a part with pending tasks is filed"),
            first: part,
        }
    }

    fn sites(&self, work: Work) -> Vec<Site> {
        let (request, mut sites) = (self.request_of(work.first), BTreeMap::new());
        for choice in &work.at.eligible.choices {
            let class = &self.devices.classes[choice.class];
            let estimate = self.times.estimate(work.at.key.kind, class, choice.backend);
            if class.device.host_cpu && !self.is_worth_the_cpu(work, &estimate) {
                continue;
            }
            for device in choice
                .members(&self.devices)
                .filter(|&it| self.is_usable(it) && !self.would_outlast(it, &estimate))
            {
                let (node, backend, tier) =
                    (self.devices[device].node, choice.backend, choice.tier);
                let key =
                    (node, &class.device.model, backend, (request.devices <= 1).then_some(tier));
                let site = sites.entry(key).or_insert(Site {
                    node,
                    backend,
                    tier,
                    estimate,
                    devices: Vec::new(),
                });
                site.tier = site.tier.max(tier);
                site.devices.push(device);
            }
        }
        sites.into_values().collect()
    }

    pub(super) fn is_usable(&self, device: DeviceId) -> bool {
        let entry = &self.devices[device];
        entry.in_service && !entry.resting && self.devices.host(device).connection.is_some()
    }

    /// A host CPU gets such work only if the other devices would not get through it sooner. A share
    /// of an unknown program is meant for a GPU.
    fn is_worth_the_cpu(&self, work: Work, estimate: &Estimate) -> bool {
        let others = self
            .speeds(work)
            .filter(|speed| !self.devices.classes[speed.choice.class].device.host_cpu);
        let (rate, quickest) = others.fold((0.0, f64::MAX), |(rate, quickest), it| {
            (rate + it.rate(), quickest.min(it.estimate.seconds))
        });
        let elsewhere = quickest.max(work.group.tasks as f64 / rate);
        rate == 0.0
            || (estimate.seconds <= NOISE_MARGIN * elsewhere
                && (estimate.grounded || self.request_of(work.first).share == WHOLE))
    }

    /// By the rules' ranks, then on a device that is shared already, then by speed.
    fn best_placement(&self, work: Work, sites: &[Site]) -> Option<Placement> {
        let request = self.request_of(work.first);
        let options = sites.iter().filter_map(|site| {
            let occupants = self.occupants(site.node);
            let taken = Taken::from_iter(occupants.iter().map(|it| &it.claim));
            let is_open =
                |claim: &Claim| self.leaves_reserved_room(work.first, claim, &site.estimate, 0.0);
            let claim = taken.best_claim(&site.devices, &request, &self.devices, is_open)?;
            let is_fresh = taken.share_of(claim.devices[0]) == 0;
            let free =
                site.devices.iter().map(|&it| WHOLE - taken.share_of(it).min(WHOLE)).sum::<u64>();
            Some((
                (
                    site.tier,
                    is_fresh,
                    site.estimate.seconds,
                    self.policy.backend_rank(site.backend),
                    free,
                ),
                site,
                claim,
            ))
        });
        let (_, site, claim) =
            options.min_by(|a, b| a.0.partial_cmp(&b.0).unwrap_or(std::cmp::Ordering::Equal))?;
        Some(self.placement_of(work, site.backend, claim))
    }

    pub(super) fn placement_of(&self, work: Work, backend: Backend, claim: Claim) -> Placement {
        let (device, kind) = (claim.devices[0], work.at.key.kind);
        let estimate = self.times.estimate(kind, self.devices.class(device), backend);
        let tasks = FleetDevice::first_batch_size(kind, &estimate)
            .min(work.group.tasks.div_ceil(LEAST_SPREAD));
        let claim = self.request_of(work.first).takes_a_slot().then_some(claim);
        Placement { part: work.first, device, backend, tasks, claim, fit: 1.0 }
    }
}
