//! What the operating system says of the hardware: the GPUs on the bus, and their monitors.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::key::Pci;
use super::view::pci_vendor;
use super::visibility::Masks;
use super::{driver, os};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// The display controllers and accelerators on the PCI bus, by address.
    pub cards: Vec<Card>,
    /// The cards that drive a monitor. `None` where sysfs has no DRM folder.
    pub displays: Option<BTreeSet<Pci>>,
    /// GPU device files that this user may not open.
    pub denied: Vec<PathBuf>,
    pub masks: Masks,
    /// The user has picked the OpenCL drivers by hand.
    pub drivers_chosen: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Card {
    pub pci: Pci,
    pub vendor: Option<&'static str>,
    /// The kernel driver that is bound to it.
    pub driver: Option<String>,
}

impl Machine {
    pub fn read(sysfs: &Path) -> Machine {
        let bus = children(&sysfs.join("bus/pci/devices"));
        let mut cards: Vec<_> = bus.filter_map(|folder| card(&folder)).collect();
        cards.sort();
        Machine {
            cards,
            displays: displays(&sysfs.join("class/drm")),
            denied: os::device_files().into_iter().filter(|file| os::is_denied(file)).collect(),
            masks: Masks::from_environment(),
            drivers_chosen: driver::chosen_vendors().is_some(),
        }
    }

    /// Fills in a domain that a driver left out, unless cards in several domains fit.
    pub fn complete(&self, pci: Pci, vendor: &str) -> Option<Pci> {
        if pci.domain.is_some() {
            return Some(pci);
        }
        let ours = self.cards.iter().filter(|card| card.vendor == Some(vendor));
        let ours = ours.map(|card| card.pci);
        let lit = self.displays.iter().flatten().copied();
        let lit = lit.filter(|lit| self.cards.iter().all(|card| card.pci != *lit));
        match ours.chain(lit).filter(|known| known.fits(pci)).collect::<Vec<_>>()[..] {
            [] => Some(Pci { domain: Some(0), ..pci }),
            [only] => Some(only),
            _ => None,
        }
    }

    /// Whether DRM shows a monitor on the GPU at this address.
    pub fn drives_display(&self, pci: Pci) -> Option<bool> {
        match &self.displays {
            Some(displays) => Some(displays.contains(&pci)),
            // A card that sysfs doesn't know is another system's, as under WSL2.
            None => self.cards.iter().any(|card| card.pci == pci).then_some(false),
        }
    }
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
    })
}

fn displays(drm: &Path) -> Option<BTreeSet<Pci>> {
    if !drm.is_dir() {
        return None;
    }
    let entries: Vec<_> = children(drm).collect();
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
