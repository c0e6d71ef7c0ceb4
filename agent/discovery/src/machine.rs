//! What the operating system says of the hardware: the GPUs on the bus, and their monitors.

use std::collections::BTreeSet;
use std::path::PathBuf;

use kernq_backends::drivers::key::Pci;
use kernq_backends::drivers::view::View;
use kernq_os::System;

use super::visibility::Masks;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    pub system: System,
    /// The display controllers and accelerators on the PCI bus, by address.
    pub cards: Vec<Card>,
    /// The cards that drive a monitor, where the system tells.
    pub displays: Option<BTreeSet<Pci>>,
    /// Whether the system itself ends long kernels, on every GPU.
    pub watchdog: Option<bool>,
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
    /// Windows' name for it, until the machine or the card's driver starts again.
    pub luid: Option<u64>,
    /// Why the system can't use it, and what to do.
    pub fault: Option<String>,
}

impl Machine {
    /// Windows hides the monitors while its screen is locked, which is when GPUs are idle.
    pub fn recall_displays(&mut self, earlier: &Machine) {
        if self.displays.is_none() && self.cards == earlier.cards {
            self.displays.clone_from(&earlier.displays);
        }
    }

    /// Gives a view that has only a LUID its card's address, which lasts from boot to boot.
    pub fn place(&self, view: View) -> View {
        let card = self.cards.iter().find(|card| card.luid.is_some() && card.luid == view.luid);
        View { pci: view.pci.or(card.map(|card| card.pci)), ..view }
    }

    /// Where a vendor's only GPU is, if its drivers don't say. A container on Linux is shown cards
    /// that are not its own, so this is for Windows alone.
    pub fn only_card(&self, vendor: &str) -> Option<Pci> {
        match self.cards.iter().filter(|card| card.vendor == Some(vendor)).collect::<Vec<_>>()[..] {
            [only] if self.system == System::Windows => Some(only.pci),
            _ => None,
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

    /// Whether the system shows a monitor on the GPU at this address.
    pub fn drives_display(&self, pci: Pci) -> Option<bool> {
        match &self.displays {
            Some(displays) => Some(displays.contains(&pci)),
            None if self.system != System::Linux => None,
            // A card that sysfs doesn't know is another system's, as under WSL2.
            None => self.cards.iter().any(|card| card.pci == pci).then_some(false),
        }
    }
}
