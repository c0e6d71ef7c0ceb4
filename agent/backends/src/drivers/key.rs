//! The keys by which two drivers can be seen to mean the same hardware.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pci {
    /// Some drivers leave it out. It can be wider than 16 bits.
    pub domain: Option<u32>,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl Pci {
    pub fn new(domain: Option<u32>, bus: u32, device: u32, function: u32) -> Option<Pci> {
        let below = |value: u32, limit: u32| (value < limit).then_some(value as u8);
        Some(Pci {
            domain,
            bus: below(bus, 256)?,
            device: below(device, 32)?,
            function: below(function, 8)?,
        })
    }

    /// Reads `0000:65:00.0`, with a domain of any width or none.
    pub fn parse(text: &str) -> Option<Pci> {
        let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
        let (rest, function) = text.trim().split_once('.')?;
        let (domain, bus, device) = match rest.split(':').collect::<Vec<_>>()[..] {
            [bus, device] => (None, bus, device),
            [domain, bus, device] => (Some(hex(domain)?), bus, device),
            _ => return None,
        };
        Pci::new(domain, hex(bus)?, hex(device)?, hex(function)?)
    }

    /// All zeros is the host bridge, and what drivers say when they don't know.
    pub fn is_real(self) -> bool {
        (self.domain.unwrap_or(0), self.bus, self.device, self.function) != (0, 0, 0, 0)
    }

    /// Whether the two could be one address, an unknown domain being any.
    pub fn fits(self, other: Pci) -> bool {
        (self.bus, self.device, self.function) == (other.bus, other.device, other.function)
            && self.domain.zip(other.domain).is_none_or(|(ours, theirs)| ours == theirs)
    }
}

impl fmt::Display for Pci {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(domain) = self.domain {
            write!(f, "{domain:04x}:")?;
        }
        write!(f, "{:02x}:{:02x}.{:x}", self.bus, self.device, self.function)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uuid(pub [u8; 16]);

impl Uuid {
    /// Reads 32 digits, with or without hyphens and NVIDIA's `GPU-` or `MIG-`.
    pub fn parse(text: &str) -> Option<Uuid> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.trim_start_matches("gpu-").trim_start_matches("mig-").replace('-', "");
        hex::decode(digits).ok()?.try_into().ok().map(Uuid)
    }

    /// Whether this is more than a driver's way of saying that it has none.
    pub fn is_real(self) -> bool {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 != [0; 16] && self.0 != [0xff; 16] && !matches!(text, b"XX" | b"GPU-XX")
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&self.0[part]));
        f.write_str(&parts.join("-"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_compare_as_numbers() {
        assert_eq!(Pci::parse("00000000:C1:00.0"), Pci::parse("0000:c1:00.0"));
        for text in ["10000:01:1f.7", "0035:03:00.0", "03:00.1"] {
            assert_eq!(Pci::parse(text).unwrap().to_string(), text);
        }
        for text in ["", "03:00", "0000:100:00.0", "03:20.0", "simple-framebuffer.0"] {
            assert_eq!(Pci::parse(text), None, "{text}");
        }
    }

    #[test]
    fn uuids_read_in_every_spelling() {
        let plain = "6d1f0c7a-52e9-4b13-88a0-c4d2f7e3b901";
        for text in [format!("GPU-{plain}"), plain.replace('-', ""), plain.to_uppercase()] {
            assert_eq!(Uuid::parse(&text).unwrap().to_string(), plain);
        }
        assert_eq!(Uuid::parse("GPU-6d1f0c7a"), None);
    }
}
