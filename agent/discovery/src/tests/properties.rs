//! Properties of discovery on made-up machines, whose true hardware the tests know.

use std::collections::BTreeSet;

use kernq_backends::drivers::driver::Api;
use kernq_backends::drivers::key::{Pci, Uuid};
use kernq_backends::drivers::view::{Position, View};
use kernq_config::AgentSettings;
use kernq_jobs::device::{Backend, DeviceKind};
use proptest::prelude::*;

use crate::*;

const CARDS: [(&str, u32, u32); 6] = [
    ("amd", 0, 3),
    ("amd", 0, 0xc1),
    ("amd", 1, 3),
    ("nvidia", 0, 5),
    ("nvidia", 2, 0),
    ("intel", 0, 9),
];
/// The two cards that differ only in their domain.
const TWINS: [usize; 2] = [0, 2];
const PLATFORMS: [&str; 5] = ["AMD APP", "NVIDIA CUDA", "Intel(R) OpenCL", "rusticl", "Clover"];

#[derive(Clone, Copy, Debug)]
enum Quality {
    Right,
    Missing,
    /// An address without its domain; a UUID that only this platform uses.
    Partial,
    Zero,
}

/// A driver, the cards that it sees, and how good its keys are.
#[derive(Clone, Debug)]
struct Stack {
    platform: &'static str,
    cards: Vec<usize>,
    with_cpu: bool,
    address: Quality,
    uuid: Quality,
}

fn stacks(quality: &'static [Quality]) -> impl Strategy<Value = Vec<Stack>> {
    let cards = prop::sample::subsequence((0..CARDS.len()).collect::<Vec<_>>(), 0..=CARDS.len());
    let any_quality = &[Quality::Right, Quality::Missing, Quality::Partial, Quality::Zero][..];
    let parts = (
        prop::sample::select(&PLATFORMS[..]),
        cards,
        any::<bool>(),
        prop::sample::select(quality),
        prop::sample::select(any_quality),
    );
    let stack = parts.prop_map(|(platform, mut cards, with_cpu, address, uuid)| {
        // Nothing could tell which twin is meant by a driver that sees one and gives no domain.
        if matches!(address, Quality::Partial) && !TWINS.iter().all(|twin| cards.contains(twin)) {
            cards.retain(|card| !TWINS.contains(card));
        }
        Stack { platform, cards, with_cpu, address, uuid }
    });
    prop::collection::vec(stack, 0..6)
}

fn any_stacks() -> impl Strategy<Value = Vec<Stack>> {
    stacks(&[Quality::Right, Quality::Missing, Quality::Partial, Quality::Zero])
}

/// A view's name says which card is really behind it.
fn view(stack: &Stack, card: usize) -> View {
    let (vendor, domain, bus) = CARDS[card];
    let pci = match stack.address {
        Quality::Right => Pci::new(Some(domain), bus, 0, 0),
        Quality::Missing => None,
        Quality::Partial => Pci::new(None, bus, 0, 0),
        Quality::Zero => Pci::new(Some(0), 0, 0, 0),
    };
    let mut own = [card as u8 + 1; 16];
    own[1] = stack.platform.as_bytes()[0];
    let uuid = match stack.uuid {
        Quality::Right => Some(Uuid([card as u8 + 1; 16])),
        Quality::Missing => None,
        Quality::Partial => Some(Uuid(own)),
        Quality::Zero => Some(Uuid([0; 16])),
    };
    View { name: card.to_string(), vendor: vendor.into(), pci, uuid, ..View::default() }
}

fn reports(stacks: &[Stack], shuffle: &mut fastrand::Rng) -> Vec<(Driver, Report)> {
    let mut report = |(number, stack): (usize, &Stack)| {
        let driver = Driver::guess(Api::Opencl, &format!("{number}.icd"));
        let cpu = View { name: "cpu".into(), kind: DeviceKind::Cpu, ..View::default() };
        let gpus = stack.cards.iter().map(|&card| view(stack, card));
        let mut views: Vec<_> = gpus.chain(stack.with_cpu.then_some(cpu)).collect();
        shuffle.shuffle(&mut views);
        let of = views.len();
        for (index, view) in views.iter_mut().enumerate() {
            view.driver = driver.clone();
            view.platform = stack.platform.into();
            view.driver_version = format!("with {:?} UUIDs", stack.uuid);
            view.position = Position { platform: 0, index, of };
        }
        (driver, Report { views, ..Report::default() })
    };
    let mut reports: Vec<_> = stacks.iter().enumerate().map(&mut report).collect();
    shuffle.shuffle(&mut reports);
    reports
}

fn found(stacks: &[Stack], seed: u64) -> Found {
    let reports = reports(stacks, &mut fastrand::Rng::with_seed(seed));
    let options = Options::new("node", &AgentSettings::default()).unwrap();
    Found::new(reports.iter().map(|(d, report)| (d, report)), &Machine::default(), &options)
}

#[test]
fn without_nvrtc_cuda_gives_way_to_opencl() {
    let report = |api: Api, cards: &[u8]| {
        let driver = Driver::guess(api, api.name());
        let view = |&card| View {
            driver: driver.clone(),
            uuid: Some(Uuid([card; 16])),
            ..View::default()
        };
        let views = cards.iter().map(view).collect();
        (driver, Report { views, ..Report::default() })
    };
    let reports = [report(Api::Cuda, &[1, 2]), report(Api::Opencl, &[1])];
    let mut options = Options::new("node", &AgentSettings::default()).unwrap();
    options.has_nvrtc = std::sync::LazyLock::new(|| false);
    let found =
        Found::new(reports.iter().map(|(d, report)| (d, report)), &Machine::default(), &options);
    let backends: Vec<_> = found.devices.iter().map(|device| &device.backends[..]).collect();
    assert_eq!(backends, [[Backend::Opencl], [Backend::Cuda]]);
    assert_eq!(found.problems[0].source, "NVRTC");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn order_changes_nothing(stacks in any_stacks(), one: u64, other: u64) {
        prop_assert_eq!(found(&stacks, one).devices, found(&stacks, other).devices);
    }

    #[test]
    fn every_view_is_used_once(stacks in any_stacks()) {
        let reports = reports(&stacks, &mut fastrand::Rng::with_seed(0));
        let given: Vec<_> = reports.into_iter().flat_map(|(_, report)| report.views).collect();
        let merged = merge::merge(given.clone());
        let grouped = merged.groups.iter().flat_map(merge::Group::views);
        let used: Vec<_> = grouped.chain(&merged.unresolved).collect();
        prop_assert_eq!(used.len(), given.len());
        prop_assert!(given.iter().all(|view| used.contains(&view)));
    }

    #[test]
    fn no_card_is_two_devices_and_no_id_repeats(stacks in any_stacks()) {
        let devices = found(&stacks, 0).devices;
        let runs_on = devices.iter().flat_map(|d| d.views.iter().find(|view| view.runs_jobs));
        let cards: BTreeSet<_> = runs_on.map(|view| &view.name).collect();
        let ids: BTreeSet<_> = devices.iter().map(|device| &device.id).collect();
        prop_assert_eq!((cards.len(), ids.len()), (devices.len(), devices.len()));
    }

    #[test]
    fn with_full_addresses_the_answer_is_exact(stacks in stacks(&[Quality::Right])) {
        let seen: BTreeSet<_> = stacks.iter().flat_map(|stack| &stack.cards).collect();
        let gpus: Vec<_> = found(&stacks, 0).devices.into_iter().filter(|d| !d.host_cpu).collect();
        prop_assert_eq!(gpus.len(), seen.len());
        for gpu in gpus {
            let (_, domain, bus) = CARDS[gpu.name.parse::<usize>().unwrap()];
            prop_assert_eq!(&gpu.id, &format!("node/{domain:04x}:{bus:02x}:00.0"));
            prop_assert!(gpu.views.iter().all(|view| view.name == gpu.name));
        }
    }
}
