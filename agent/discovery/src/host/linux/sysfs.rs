//! Reads the GPUs on the PCI bus, and their monitors, from sysfs.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kernq_backends::drivers::key::Pci;
use kernq_backends::drivers::view::pci_vendor;

use crate::machine::Card;

pub fn cards(sysfs: &Path) -> Vec<Card> {
    children(&sysfs.join("bus/pci/devices")).filter_map(|folder| card(&folder)).collect()
}

fn card(folder: &Path) -> Option<Card> {
    const DISPLAY_CONTROLLER: u32 = 0x03;
    const ACCELERATOR: u32 = 0x12;
    let number = |file| u32::from_str_radix(word(folder, file)?.trim_start_matches("0x"), 16).ok();
    if !matches!(number("class")? >> 16, DISPLAY_CONTROLLER | ACCELERATOR) {
        return None;
    }
    Some(Card {
        pci: Pci::parse(name(folder))?,
        vendor: number("vendor").and_then(pci_vendor),
        driver: link_name(&folder.join("driver")),
        luid: None,
        fault: None,
    })
}

pub fn displays(sysfs: &Path) -> Option<BTreeSet<Pci>> {
    let drm = sysfs.join("class/drm");
    if !drm.is_dir() {
        return None;
    }
    let entries: Vec<_> = children(&drm).collect();
    let lit = entries.iter().filter_map(|card| {
        // Only the card's own link counts: a firmware framebuffer hangs below the GPU.
        let pci = Pci::parse(&link_name(&card.join("device"))?)?;
        let prefix = format!("{}-", name(card));
        let mut connectors = entries.iter().cloned().chain(children(card));
        connectors.any(|connector| is_lit(&connector, &prefix)).then_some(pci)
    });
    Some(lit.collect())
}

fn is_lit(connector: &Path, card_prefix: &str) -> bool {
    let is_a_port = |port: &str| !port.starts_with("Writeback") && !port.starts_with("Unknown");
    name(connector).strip_prefix(card_prefix).is_some_and(is_a_port)
        && word(connector, "status").as_deref() == Some("connected")
        && word(connector, "enabled").as_deref() == Some("enabled")
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn link_name(link: &Path) -> Option<String> {
    let target = fs::canonicalize(link).or_else(|_| fs::read_link(link)).ok()?;
    Some(name(&target).to_owned())
}

fn word(folder: &Path, file: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(file)).ok()?.trim().to_owned())
}
