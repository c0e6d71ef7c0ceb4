//! Keeps room for work that doesn't fit yet, so that smaller work can't starve it.
//!
//! Others may use that room meanwhile, if their learned times or their limits show that they will be
//! done before the rest of it is free.

use std::collections::BTreeSet;

use kernq_jobs::device::Backend;

use crate::Core;
use crate::claims::Site;
use crate::device::{Claim, HORIZON};
use crate::fastest::NOISE_MARGIN;
use crate::ids::{NodeId, PartId};
use crate::room::{Occupant, Taken};
use crate::times::Estimate;

#[derive(Default)]
pub(super) struct Reservations {
    /// The oldest first.
    pub(super) all: Vec<Reservation>,
    /// The parts that have had room made for them in this pass.
    served: BTreeSet<PartId>,
    /// In this pass, a more deserving account has had to wait.
    pub(super) someone_waits: bool,
}

/// Room for one task.
pub(super) struct Reservation {
    pub(super) part: PartId,
    pub(super) node: NodeId,
    pub(super) backend: Backend,
    pub(super) claim: Claim,
    pub(super) made_at: f64,
    pub(super) starts_at: f64,
    pub(super) term: Term,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Term {
    /// The next pass decides anew.
    OnePass,
    /// Its work was the most deserving, and stays first however the shares change.
    UntilItStarts,
    /// Tasks are being stopped for it, so it starts just here, or they were stopped in vain.
    AfterPreemption,
}

impl Reservations {
    pub(super) fn clear(&mut self) {
        self.all.clear();
    }

    /// A task of the part has been placed.
    pub(super) fn on_start(&mut self, part: PartId) {
        self.all.retain(|it| it.part != part || it.term == Term::AfterPreemption);
        self.served.remove(&part);
    }

    pub(super) fn claims_on(&self, node: NodeId) -> impl Iterator<Item = &Claim> {
        self.all.iter().filter(move |it| it.node == node).map(|it| &it.claim)
    }
}

impl Core {
    /// Begins a pass: drops the reservations that have lapsed, and starts those whose room is free.
    pub(super) fn honour_reservations(&mut self) {
        for mut reservation in std::mem::take(&mut self.reservations).all {
            if !self.still_stands(&reservation) {
                continue;
            }
            let (part, occupants) = (reservation.part, self.occupants(reservation.node));
            let held = occupants
                .iter()
                .map(|it| &it.claim)
                .chain(self.reservations.claims_on(reservation.node));
            if Taken::from_iter(held).has_room_for(&reservation.claim, &self.devices) {
                self.hand_out(self.placement_of(
                    self.work_of(part),
                    reservation.backend,
                    reservation.claim,
                ));
                continue;
            }
            if reservation.term == Term::UntilItStarts {
                let Some(at) = self.start_of(&reservation) else { continue };
                reservation.starts_at = at;
            }
            self.reservations.all.push(reservation);
        }
    }

    /// The soonest that its room may be free. What has come to fill the gap doesn't widen it.
    fn start_of(&self, reservation: &Reservation) -> Option<f64> {
        let mut occupants = self.occupants(reservation.node);
        occupants.retain(|it| it.since <= reservation.made_at && !it.is_overdue);
        let fits =
            |taken: &Taken| taken.has_room_for(&reservation.claim, &self.devices).then_some(());
        self.earliest(reservation.node, &occupants, fits).map(|(at, ())| at)
    }

    fn still_stands(&self, reservation: &Reservation) -> bool {
        let Reservation { part, node, backend, claim, term, .. } = reservation;
        let Some(job) =
            self.jobs.get(&part.0).filter(|job| job.is_placeable() && part.1 < job.parts.len())
        else {
            return false;
        };
        let earlier = self.reservations.all.iter().filter(|it| it.part == *part).count() as u64;
        let is_allowed = |&device: &_| {
            self.devices.contains(device)
                && self.devices[device].node == *node
                && self.is_usable(device)
                && self.eligible_for(*part).allows(&self.devices, device, *backend)
        };
        let is_outranked = || {
            let window = self.backlog.window(job.account, |lanes| !lanes.choices.is_empty());
            window.first().is_some_and(|work| work.at.key.priority > job.profile.traits.priority)
        };
        self.part(*part).pending.len() > earlier
            && self.fair_share.room_for(job.account, job.profile.needs.request.weight()) > earlier
            && claim.devices.iter().all(is_allowed)
            && (*term == Term::AfterPreemption || (*term == Term::UntilItStarts && !is_outranked()))
    }

    /// For the first part of a group that fits nowhere now.
    pub(super) fn make_room(&mut self, part: PartId, sites: &[Site], is_accounts_first: bool) {
        if sites.is_empty() || !self.reservations.served.insert(part) {
            return;
        }
        self.preempt_for(part, sites);
        if self.reservations.all.iter().all(|it| it.part != part) {
            let is_first =
                is_accounts_first && !self.reservations.someone_waits && !self.gives_way(part.0);
            let reservation = self.soonest_room(
                part,
                sites,
                if is_first { Term::UntilItStarts } else { Term::OnePass },
            );
            self.reservations.all.extend(reservation);
        }
        self.reservations.someone_waits = true;
    }

    fn soonest_room(&self, part: PartId, sites: &[Site], term: Term) -> Option<Reservation> {
        let request = self.request_of(part);
        // A whole device that is not shared goes to the most deserving as it comes free.
        let sites = sites
            .iter()
            .filter(|it| request.takes_a_slot() || !self.devices.nodes[it.node].slots.is_empty());
        let options = sites.filter_map(|site| {
            let claim =
                |taken: &Taken| taken.best_claim(&site.devices, &request, &self.devices, |_| true);
            let (starts_at, claim) = self.earliest(site.node, &self.occupants(site.node), claim)?;
            let ends_at =
                starts_at + if site.estimate.grounded { site.estimate.seconds } else { 0.0 };
            Some((
                ends_at,
                Reservation {
                    part,
                    node: site.node,
                    backend: site.backend,
                    claim,
                    made_at: self.now(),
                    starts_at,
                    term,
                },
            ))
        });
        let (_, reservation) = options.min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Reservation { starts_at: self.start_of(&reservation)?, ..reservation })
    }

    /// The first time at which `find` finds something, as these occupants end.
    fn earliest<T>(
        &self,
        node: NodeId,
        occupants: &[Occupant],
        find: impl Fn(&Taken) -> Option<T>,
    ) -> Option<(f64, T)> {
        let mut times = Vec::from_iter(occupants.iter().map(|it| it.ends_at).chain([self.now()]));
        times.sort_by(f64::total_cmp);
        times.into_iter().find_map(|time| {
            let staying = occupants.iter().filter(|it| it.ends_at > time).map(|it| &it.claim);
            Some((time, find(&Taken::from_iter(staying.chain(self.reservations.claims_on(node))))?))
        })
    }

    /// Whether a task of the part that starts in `wait` seconds with this claim delays no reservation.
    pub(super) fn leaves_reserved_room(
        &self,
        part: PartId,
        claim: &Claim,
        estimate: &Estimate,
        wait: f64,
    ) -> bool {
        let (node, limit) = (
            self.devices[claim.devices[0]].node,
            self.jobs[&part.0].profile.traits.timeout.as_secs_f64(),
        );
        let learned = estimate.grounded.then_some(NOISE_MARGIN * estimate.seconds.max(HORIZON));
        let ends_at = self.now() + wait + learned.map_or(limit, |seconds| seconds.min(limit));
        let here = self.reservations.all.iter().filter(|it| it.node == node);
        let ahead = Vec::from_iter(here.take_while(|it| it.part != part));
        ahead.iter().enumerate().filter(|(_, it)| ends_at > it.starts_at).all(
            |(position, reservation)| {
                let occupants = self.occupants(node);
                // A whole device that is given more work takes no more room.
                let staying = occupants.iter().filter(|it| {
                    it.ends_at > reservation.starts_at && it.queue != claim.devices[0]
                });
                let claims = staying
                    .map(|it| &it.claim)
                    .chain(ahead[..=position].iter().map(|it| &it.claim));
                Taken::from_iter(claims).has_room_for(claim, &self.devices)
            },
        )
    }
}
