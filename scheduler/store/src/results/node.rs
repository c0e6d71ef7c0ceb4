//! What is stored of a node.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kernq_jobs::device::Node;
use kernq_jobs::digest::Digest;
use kernq_jobs::link::Inventory;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub node: Node,
    /// The hash of the secret that its name is bound to.
    pub secret: Digest,
    /// As its agent last reported it.
    pub inventory: Inventory,
    pub drained: bool,
    pub drained_devices: BTreeSet<String>,
    /// Whether its agent was connected when last heard of, and so is awaited after a restart.
    pub online: bool,
    /// When its agent last connected or left.
    pub since: Timestamp,
}
