//! What the operator says about this machine's devices.

use std::path::PathBuf;
use std::sync::LazyLock;

use kernq_backends::Toolkit;
use kernq_backends::drivers::key::{Pci, Uuid};
use kernq_config::AgentSettings;
use kernq_jobs::device::Device;
use kernq_os::System;

#[derive(Debug)]
pub struct Options {
    pub(super) node: String,
    pub(super) exclude: Vec<Selector>,
    /// The GPUs that drive a display, where the operator has said so. Empty is `none`.
    pub(super) display: Option<Vec<Pci>>,
    pub(super) sysfs: PathBuf,
    /// Whether devices get a lane for commands.
    pub(super) commands: bool,
    /// Searched for only on a machine that has CUDA.
    pub(super) has_nvrtc: LazyLock<bool>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadOption {
    #[error(
        "--exclude {0:?} is not a selector: give a PCI address such as 0000:65:00.0, a device's \
         id or UUID, a vendor, gpu, cpu, accelerator, integrated, display, or name=TEXT"
    )]
    Selector(String),
    #[error("--display {0:?} is neither a PCI address, such as 0000:65:00.0, nor `none`")]
    Display(String),
    #[error("--display can't be both `none` and a PCI address")]
    DisplayAndNone,
    #[error("--sysfs {} is not a folder: give the place where sysfs is mounted", .0.display())]
    Sysfs(PathBuf),
    #[error("--sysfs is for Linux; leave it out here")]
    SysfsElsewhere,
}

/// Picks devices for `--exclude`.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    pub text: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Pci(Pci),
    Uuid(Uuid),
    NameHas(String),
    /// An id with or without its node, a vendor, a kind or a flag.
    Word(String),
}

const CLASSES: [&str; 10] = [
    "gpu",
    "cpu",
    "accelerator",
    "host_cpu",
    "integrated",
    "display",
    "nvidia",
    "amd",
    "intel",
    "apple",
];

impl Options {
    pub fn new(node: &str, settings: &AgentSettings) -> Result<Options, BadOption> {
        if settings.sysfs.is_some() && System::HERE != System::Linux {
            return Err(BadOption::SysfsElsewhere);
        }
        if let Some(sysfs) = settings.sysfs.as_ref().filter(|sysfs| !sysfs.is_dir()) {
            return Err(BadOption::Sysfs(sysfs.clone()));
        }
        Ok(Options {
            node: node.to_owned(),
            exclude: items(&settings.exclude).map(Selector::parse).collect::<Result<_, _>>()?,
            display: display(&settings.display)?,
            sysfs: settings.sysfs.clone().unwrap_or_else(|| "/sys".into()),
            commands: settings.allow_commands,
            has_nvrtc: LazyLock::new(|| Toolkit::find().has_nvrtc()),
        })
    }
}

fn items(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().flat_map(|value| value.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

fn display(values: &[String]) -> Result<Option<Vec<Pci>>, BadOption> {
    let (none, addresses): (Vec<_>, Vec<_>) =
        items(values).partition(|item| item.eq_ignore_ascii_case("none"));
    match (none.is_empty(), addresses.is_empty()) {
        (true, true) => Ok(None),
        (false, false) => Err(BadOption::DisplayAndNone),
        _ => {
            let parse = |text: &str| Pci::parse(text).ok_or(BadOption::Display(text.to_owned()));
            addresses.into_iter().map(parse).collect::<Result<_, _>>().map(Some)
        }
    }
}

impl Selector {
    fn parse(text: &str) -> Result<Selector, BadOption> {
        let lower = text.to_lowercase();
        let is_word = |word: &str| {
            let broken_address = word.contains(':') && !word.contains('/');
            !word.is_empty() && !broken_address && !word.contains([' ', '='])
        };
        let (field, value) = lower.split_once('=').unwrap_or(("id", &lower));
        let value = value.trim();
        let test = match (field.trim(), Pci::parse(value), Uuid::parse(value)) {
            ("name", ..) if !value.is_empty() => Test::NameHas(value.to_owned()),
            ("id" | "pci", Some(pci), _) => Test::Pci(pci),
            ("id" | "uuid", _, Some(uuid)) => Test::Uuid(uuid),
            ("id" | "vendor" | "kind", ..) if is_word(value) => Test::Word(value.to_owned()),
            _ => return Err(BadOption::Selector(text.to_owned())),
        };
        Ok(Selector { text: text.to_owned(), test })
    }

    pub fn matches(&self, device: &Device) -> bool {
        match &self.test {
            Test::Pci(pci) => is_at(device, *pci),
            Test::Uuid(uuid) => {
                let mut uuids = device.views.iter().filter_map(|view| view.uuid.as_deref());
                uuids.any(|text| Uuid::parse(text) == Some(*uuid))
            }
            Test::NameHas(text) => device.name.to_lowercase().contains(text),
            Test::Word(word) => match word.as_str() {
                "host_cpu" => device.host_cpu,
                "integrated" => device.integrated,
                "display" => device.display == Some(true),
                // One CPU is also AMD's or Intel's, but who names a vendor means its cards.
                _ if *word == device.vendor => !device.host_cpu,
                _ => {
                    let id = device.id.to_lowercase();
                    *word == device.kind.to_string()
                        || *word == id
                        || id.ends_with(&format!("/{word}"))
                }
            },
        }
    }

    /// Whether it names a class of devices, of which a machine may well have none.
    pub fn is_class(&self) -> bool {
        matches!(&self.test, Test::Word(word) if CLASSES.contains(&word.as_str()))
    }
}

pub fn is_at(device: &Device, address: Pci) -> bool {
    device.pci.as_deref().and_then(Pci::parse).is_some_and(|pci| pci.fits(address))
}
