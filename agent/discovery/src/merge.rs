//! Groups views by the hardware behind them. A pure function of the set of views.
//!
//! Where keys leave doubt, views are joined or set aside rather than counted apart: a GPU
//! that is listed twice would run two tasks at once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use kernq_backends::drivers::driver::Api;
use kernq_backends::drivers::environment::Variables;
use kernq_backends::drivers::key::{Pci, Uuid};
use kernq_backends::drivers::locator::Locator;
use kernq_backends::drivers::view::{Mig, View};
use kernq_jobs::device::Backend;

pub struct Merged {
    pub groups: Vec<Group>,
    /// Views that belong to one of the groups, with nothing to say which.
    pub unresolved: Vec<View>,
}

/// The views of one device, the best first.
#[derive(Debug)]
pub struct Group {
    pub members: Vec<Member>,
}

/// A view, with those of its keys that can be trusted.
#[derive(Debug)]
pub struct Member {
    pub view: View,
    pub uuid: Option<Uuid>,
    pub luid: Option<u64>,
    pub pci: Option<Pci>,
    /// What ties it to the device, in words.
    pub key: &'static str,
    order: usize,
}

pub fn merge(mut views: Vec<View>) -> Merged {
    // Every later choice goes by this order, in which a position matters only between twins.
    views.sort_by_cached_key(|view| {
        let identity = (view.pci, view.uuid, view.luid, view.name.clone(), view.memory);
        (view.rank(), view.platform.clone(), view.driver.clone(), identity, view.position)
    });
    let members = (0..views.len()).map(|order| Member::new(&views, order));
    let (cpu, others): (Vec<_>, Vec<_>) = members.partition(|member| member.view.is_host_cpu());

    let mut groups = others.into_iter().map(|member| Group { members: vec![member] }).collect();
    groups = join(groups, "uuid", |a, b| a.shares(b, |member| member.uuid));
    groups = join(groups, "luid", |a, b| a.shares(b, |member| member.luid));
    groups = join(groups, "pci", |a, b| {
        a.vendor() == b.vendor() && a.address().is_some() && a.address() == b.address()
    });
    groups = join_without_domain(groups);

    let mut merged = Merged { groups: Vec::new(), unresolved: Vec::new() };
    let mut by_vendor: BTreeMap<_, Vec<Group>> = BTreeMap::new();
    for group in groups {
        by_vendor.entry((group.best().kind, group.vendor().to_owned())).or_default().push(group);
    }
    by_vendor.into_values().for_each(|groups| resolve_groups(groups, &mut merged));
    if !cpu.is_empty() {
        merged.groups.push(Group { members: cpu });
    }
    merged
}

/// Joins each group to the first earlier one that is the `same`.
fn join(groups: Vec<Group>, key: &'static str, same: fn(&Group, &Group) -> bool) -> Vec<Group> {
    let mut joined: Vec<Group> = Vec::new();
    for group in groups {
        match joined.iter_mut().find(|known| same(known, &group) && !known.is_beside(&group)) {
            Some(known) => known.absorb(group, key),
            None => joined.push(group),
        }
    }
    joined
}

fn join_without_domain(groups: Vec<Group>) -> Vec<Group> {
    let (partial, mut groups): (Vec<_>, Vec<_>) = groups
        .into_iter()
        .partition(|group| group.address().is_some_and(|pci| pci.domain.is_none()));
    for group in partial {
        let mut candidates = groups.iter_mut().filter(|known| {
            let fits = known.address().zip(group.address()).is_some_and(|(a, b)| a.fits(b));
            fits && known.vendor() == group.vendor() && !known.is_beside(&group)
        });
        match (candidates.next(), candidates.next()) {
            (Some(only), None) => only.absorb(group, "pci without domain"),
            _ => groups.push(group),
        }
    }
    groups
}

/// Decides among one vendor's groups, which no key joins.
fn resolve_groups(mut groups: Vec<Group>, merged: &mut Merged) {
    groups.sort_by_key(Group::rank);
    let several = (1..groups.len()).any(|i| groups[..i].iter().any(|g| g.differs(&groups[i])));
    let mut kept: Vec<Group> = Vec::new();
    for group in groups {
        if kept.iter().all(|known| known.differs(&group)) {
            kept.push(group);
        } else if several {
            merged.unresolved.extend(group.members.into_iter().map(|member| member.view));
        } else {
            kept[0].absorb(group, "vendor's only device");
        }
    }
    merged.groups.extend(kept);
}

impl Member {
    fn new(views: &[View], order: usize) -> Member {
        let view = &views[order];
        let uuid = unique(view, views, |view| view.uuid.filter(|uuid| uuid.is_real()));
        let luid = unique(view, views, |view| view.luid.filter(|&luid| luid != 0));
        // A MIG instance has its parent's address.
        let pci = unique(view, views, |view| {
            view.pci.filter(|pci| pci.is_real() && view.mig != Some(Mig::Instance))
        });
        let key = match () {
            () if view.is_host_cpu() => "host cpu",
            () if uuid.is_some() => "uuid",
            () if luid.is_some() => "luid",
            () if pci.is_some_and(|pci| pci.domain.is_some()) => "pci",
            () if pci.is_some() => "pci without domain",
            () => "none",
        };
        Member { view: view.clone(), uuid, luid, pci, key, order }
    }
}

/// A view's key, unless its platform gives the same to another device.
fn unique<K: PartialEq>(view: &View, views: &[View], key: fn(&View) -> Option<K>) -> Option<K> {
    let ours = key(view).filter(|_| !view.is_host_cpu());
    let holders = views.iter().filter(|other| other.is_beside(view) && key(other) == ours);
    if holders.filter(|other| !other.is_host_cpu()).count() == 1 { ours } else { None }
}

impl Member {
    /// Uses only the identifiers that can be trusted.
    pub fn locator(&self, backend: Backend, variables: Variables) -> Locator {
        let Self { uuid, luid, pci, .. } = *self;
        Locator::new(backend, &View { uuid, luid, pci, ..self.view.clone() }, variables)
    }
}

impl Group {
    pub fn best(&self) -> &View {
        &self.members[0].view
    }

    pub fn views(&self) -> impl Iterator<Item = &View> {
        self.members.iter().map(|member| &member.view)
    }

    pub fn vendor(&self) -> &str {
        &self.best().vendor
    }

    pub fn uuid(&self) -> Option<Uuid> {
        self.members.iter().find_map(|member| member.uuid)
    }

    pub fn mig(&self) -> Option<Mig> {
        self.views().find_map(|view| view.mig)
    }

    /// The most complete address that is this device's alone.
    pub fn address(&self) -> Option<Pci> {
        let addresses = self.members.iter().filter_map(|member| member.pci);
        let fullest = addresses.min_by_key(|pci| pci.domain.is_none());
        fullest.filter(|_| self.mig() != Some(Mig::Instance))
    }

    fn absorb(&mut self, mut other: Group, key: &'static str) {
        other.members[0].key = key;
        self.members.append(&mut other.members);
        self.members.sort_by_key(|member| member.order);
    }

    fn any_pair(&self, other: &Group, test: impl Fn(&Member, &Member) -> bool) -> bool {
        self.members.iter().any(|ours| other.members.iter().any(|theirs| test(ours, theirs)))
    }

    fn shares<K: PartialEq>(&self, other: &Group, key: fn(&Member) -> Option<K>) -> bool {
        self.any_pair(other, |a, b| key(a).is_some() && key(a) == key(b))
    }

    fn is_beside(&self, other: &Group) -> bool {
        self.any_pair(other, |a, b| a.view.is_beside(&b.view))
    }

    /// Whether the two are certainly different hardware.
    fn differs(&self, other: &Group) -> bool {
        let apart = self.address().zip(other.address()).is_some_and(|(a, b)| !a.fits(b));
        apart
            || self.is_beside(other)
            || self.any_pair(other, |a, b| {
                // Two stacks, or two releases of one, can give one GPU different UUIDs.
                let alike = a.view.platform == b.view.platform
                    && a.view.driver_version == b.view.driver_version;
                let uuids = a.uuid.zip(b.uuid).filter(|_| alike);
                uuids.is_some_and(|(a, b)| a != b)
                    || a.luid.zip(b.luid).is_some_and(|(a, b)| a != b)
            })
    }

    /// Lower is more fit to stand for a device, when two groups may be the same one.
    fn rank(&self) -> impl Ord + use<> {
        (
            self.views().all(|view| view.driver.api != Api::Nvml),
            self.views().all(|view| !view.is_first_party()),
            self.address().is_none() && self.uuid().is_none(),
            Reverse(self.best().position.of),
            self.members[0].order,
        )
    }
}
