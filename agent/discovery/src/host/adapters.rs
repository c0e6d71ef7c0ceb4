//! Makes a [`Machine`] of what Windows says about its display adapters. It calls nothing, so that
//! made-up machines can test it on any system.

use std::collections::BTreeSet;

use kernq_backends::drivers::key::Pci;
use kernq_backends::drivers::view::pci_vendor;
use kernq_os::{NEEDS_RESTART, System};
use serde::Deserialize;

use crate::machine::{Card, Machine};

const DISABLED: u32 = 22;

/// The `TdrLevel` at which Windows never resets a busy GPU.
const TDR_OFF: u32 = 0;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Desktop {
    pub adapters: Vec<Adapter>,
    /// The LUID of the adapter behind each active output. `None` where they are hidden.
    pub outputs: Option<Vec<u64>>,
    pub tdr_level: Option<u32>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Adapter {
    /// Such as `PCI\VEN_10DE&DEV_2684&…`.
    pub instance: String,
    /// The PCI domain lies above its low byte.
    pub bus: Option<u32>,
    /// The device in the high half, and the function in the low.
    pub address: Option<u32>,
    pub luid: Option<u64>,
    /// Device Manager's code, or 0.
    pub problem: u32,
}

impl Desktop {
    pub fn machine(&self) -> Machine {
        let cards: Vec<_> = self.adapters.iter().filter_map(Adapter::card).collect();
        Machine {
            system: System::Windows,
            displays: self.outputs.as_deref().and_then(|outputs| displays(outputs, &cards)),
            watchdog: Some(self.tdr_level != Some(TDR_OFF)),
            cards,
            ..Machine::default()
        }
    }
}

/// Monitors on a dock or a virtual adapter are drawn by some card: if none has one of its own,
/// it could be any.
fn displays(outputs: &[u64], cards: &[Card]) -> Option<BTreeSet<Pci>> {
    let lit = cards.iter().filter(|card| card.luid.is_some_and(|luid| outputs.contains(&luid)));
    let lit: BTreeSet<_> = lit.map(|card| card.pci).collect();
    (outputs.is_empty() || !lit.is_empty()).then_some(lit)
}

impl Adapter {
    fn card(&self) -> Option<Card> {
        let instance = self.instance.to_ascii_uppercase();
        let vendor = u32::from_str_radix(instance.strip_prefix(r"PCI\VEN_")?.get(..4)?, 16).ok()?;
        let (bus, address) = (self.bus?, self.address?);
        let fault = match self.problem {
            0 => None,
            DISABLED => return None,
            NEEDS_RESTART => Some("this GPU's driver has changed; restart Windows".to_owned()),
            code => Some(format!(
                "Windows can't use this GPU (code {code} in Device Manager); restart Windows, or \
                 reinstall the GPU's driver"
            )),
        };
        Some(Card {
            pci: Pci::new(Some(bus >> 8), bus & 0xff, address >> 16, address & 0xffff)?,
            vendor: pci_vendor(vendor),
            driver: None,
            luid: self.luid,
            fault,
        })
    }
}
