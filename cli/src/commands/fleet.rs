//! Upkeep of nodes: `nodes`, `drain`, `resume` and `forget`.

use anyhow::Result;
use kernq::Client;
use kernq_jobs::api::NodeStatus;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::pages::List;
use crate::show::{self, Format};

#[derive(clap::Args)]
pub struct Target {
    /// A node's name, or a device's id
    #[arg(value_name = "NODE[/DEVICE]")]
    target: String,
}

pub fn nodes(client: &Client, format: Format) -> Result<()> {
    let page = List::whole("/v1/nodes").collect(client)?;
    format.report(&page, |page| show::devices::nodes(&page.items))
}

pub fn change(
    client: &Client,
    Target { target }: &Target,
    action: &str,
    format: Format,
) -> Result<()> {
    let (node, device) = target.split_once('/').map_or((&**target, None), |(n, d)| (n, Some(d)));
    let path = format!("{}/{action}", node_path(node));
    let node: NodeStatus = client.json(Method::POST, &path, |r| r.query(&[("device", device)]))?;
    format.report(&node, |_| match action {
        "drain" => format!("{target} takes no more work; what is running there will finish"),
        _ => format!("{target} takes work again"),
    })
}

pub fn forget(client: &Client, node: &str) -> Result<()> {
    client.send(Method::DELETE, &node_path(node), |request| request)?;
    show::note(&format!("forgot {node}"));
    Ok(())
}

fn node_path(node: &str) -> String {
    format!("/v1/nodes/{}", utf8_percent_encode(node, NON_ALPHANUMERIC))
}
