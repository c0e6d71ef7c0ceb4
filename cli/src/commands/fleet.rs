//! Upkeep of nodes: `nodes`, `drain`, `resume` and `forget`.

use std::time::Duration;

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::{DrainQuery, NodeStatus};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::NO_QUERY;
use super::pages::List;
use crate::show::{self, Format};

const LOOK_AGAIN: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Target {
    /// A node's name, or a device's id
    #[arg(value_name = "NODE[/DEVICE]")]
    target: String,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    #[command(flatten)]
    target: Target,
    /// Return once nothing is running there
    #[arg(long)]
    wait: bool,
    /// Stop what is running there, and wait for that. It runs again, from its checkpoint if it has one
    #[arg(long)]
    now: bool,
}

impl Target {
    fn parts(&self) -> (&str, Option<&str>) {
        self.target
            .split_once('/')
            .map_or((&self.target, None), |(node, device)| (node, Some(device)))
    }
}

pub fn nodes(client: &Client, format: Format) -> Result<()> {
    let page = List::whole("/v1/nodes").collect(client)?;
    format.report(&page, |page| show::devices::nodes(&page.items))
}

pub fn drain(client: &Client, args: &DrainArgs, format: Format) -> Result<()> {
    let (name, device) = args.target.parts();
    let query = DrainQuery { device: device.map(Into::into), now: args.now };
    let mut node: NodeStatus =
        client.json(Method::POST, &format!("{}/drain", node_path(name)), |r| r.query(&query))?;
    let is_busy = |node: &NodeStatus| {
        device.map_or(!node.busy_devices.is_empty(), |_| {
            node.busy_devices.contains(&args.target.target)
        })
    };
    while (args.wait || args.now) && is_busy(&node) {
        std::thread::sleep(LOOK_AGAIN);
        node = client.get(&node_path(name), NO_QUERY)?;
    }
    let rest = if is_busy(&node) {
        "what is running there will finish"
    } else {
        "nothing is running there"
    };
    format.report(&node, |_| format!("{} takes no more work; {rest}", args.target.target))
}

pub fn resume(client: &Client, target: &Target, format: Format) -> Result<()> {
    let (name, device) = target.parts();
    let node: NodeStatus =
        client.json(Method::POST, &format!("{}/resume", node_path(name)), |r| {
            r.query(&[("device", device)])
        })?;
    format.report(&node, |_| format!("{} takes work again", target.target))
}

pub fn forget(client: &Client, node: &str) -> Result<()> {
    client.send(Method::DELETE, &node_path(node), |request| request)?;
    show::note(&format!("forgot {node}"));
    Ok(())
}

fn node_path(node: &str) -> String {
    format!("/v1/nodes/{}", utf8_percent_encode(node, NON_ALPHANUMERIC))
}
