//! `kernq devices`.

use std::path::PathBuf;

use anyhow::Result;
use kernq::Client;
use kernq_agent::{Options, discover};
use kernq_config::AgentSettings;
use kernq_jobs::api::{DeviceState, DeviceStatus};
use kernq_jobs::device::{Condition, Device, DriverProblem};
use serde::Serialize;

use super::pages::List;
use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct DevicesArgs {
    /// Probe this machine; no scheduler is needed
    #[arg(long)]
    pub local: bool,
    /// Also show what each driver reports, and the key that joined it to its device
    #[arg(long, short)]
    verbose: bool,
    /// Where sysfs is mounted, as in a container [default: /sys]
    #[arg(long, value_name = "DIR", requires = "local")]
    sysfs: Option<PathBuf>,
    /// Leave out the devices with this PCI address, UUID, vendor or kind
    #[arg(long, value_name = "SELECTOR", requires = "local")]
    exclude: Vec<String>,
    /// State which GPU drives a display, where that can't be detected
    #[arg(long, value_name = "PCI|none", requires = "local")]
    display: Vec<String>,
    /// The node's name in the devices' ids [default: the host's name]
    #[arg(long, requires = "local")]
    name: Option<String>,
}

#[derive(Serialize)]
struct Local {
    items: Vec<DeviceStatus>,
    problems: Vec<DriverProblem>,
    notes: Vec<DriverProblem>,
}

pub fn local(args: &DevicesArgs, format: Format) -> Result<()> {
    let settings = AgentSettings {
        name: args.name.clone(),
        sysfs: args.sysfs.clone(),
        exclude: args.exclude.clone(),
        display: args.display.clone(),
        ..Default::default()
    };
    let found = discover(&Options::new(&kernq_agent::node_name(&settings)?, &settings)?);
    let items = found.devices.iter().cloned().map(at_rest).collect();
    let local = Local { items, problems: found.problems, notes: found.notes };
    format.report(&local, |_| show::devices::local(&found.devices, args.verbose))?;
    if !format.json {
        for (level, list) in [("problem", &local.problems), ("note", &local.notes)] {
            for item in list {
                show::note(&format!("{level}: {}: {}", item.source, item.message));
            }
        }
    }
    Ok(())
}

/// The device as a scheduler would list it, before any job.
fn at_rest(device: Device) -> DeviceStatus {
    let state = match device.condition {
        Condition::Ready => DeviceState::Idle,
        Condition::Unhealthy => DeviceState::Unhealthy,
        Condition::Unavailable => DeviceState::Unavailable,
    };
    DeviceStatus { held: 0.0, drained: false, device, state, running: None }
}

pub fn cluster(client: &Client, args: &DevicesArgs, format: Format) -> Result<()> {
    let page = List::whole("/v1/devices").collect(client)?;
    format.report(&page, |page| show::devices::cluster(&page.items, args.verbose))
}
