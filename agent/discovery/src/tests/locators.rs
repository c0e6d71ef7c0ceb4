//! A locator finds its device again when the driver's list has changed.

use kernq_backends::drivers::environment::Variables;
use kernq_backends::drivers::key::Pci;
use kernq_backends::drivers::report::Report;
use kernq_backends::drivers::view::{Position, View};
use kernq_jobs::device::Backend;

use crate::merge::merge;

fn card(bus: Option<u32>, index: usize, of: usize) -> View {
    View {
        name: "gfx1030".into(),
        pci: bus.and_then(|bus| Pci::new(None, bus, 0, 0)),
        position: Position { platform: 0, index, of },
        ..View::default()
    }
}

/// Where the first view of `before` is found, when the driver lists `after`.
fn found_again(before: Vec<View>, after: Vec<View>) -> Option<usize> {
    let first = before[0].clone();
    let merged = merge(before);
    let mut members = merged.groups.iter().flat_map(|group| &group.members);
    let member = members.find(|member| member.view == first).unwrap();
    let locator = member.locator(Backend::Opencl, Variables::new());
    let handles = (0..after.len()).collect();
    locator.pick((handles, Report { views: after, ..Default::default() })).ok()
}

#[test]
fn a_key_finds_its_device_in_any_order() {
    let before = vec![card(Some(7), 0, 2), card(Some(9), 1, 2)];
    let swapped = vec![card(Some(9), 0, 2), card(Some(7), 1, 2)];
    assert_eq!(found_again(before.clone(), swapped), Some(1));
    assert_eq!(found_again(before, vec![card(Some(9), 0, 1)]), None);
}

#[test]
fn a_luid_finds_a_device_whose_address_came_from_windows() {
    let card = |luid, bus, index| View { luid: Some(luid), ..card(bus, index, 2) };
    let placed = vec![card(71, Some(7), 0), card(72, Some(9), 1)];
    assert_eq!(found_again(placed, vec![card(72, None, 0), card(71, None, 1)]), Some(1));
}

#[test]
fn a_twin_never_stands_in_for_one_that_is_gone() {
    for bus in [None, Some(7)] {
        let twins = vec![card(bus, 1, 3), card(bus, 0, 3), card(bus, 2, 3)];
        let same = (0..3).map(|index| card(bus, index, 3)).collect();
        assert_eq!(found_again(twins.clone(), same), Some(1));
        assert_eq!(found_again(twins, vec![card(bus, 0, 2), card(bus, 1, 2)]), None);
    }
}
