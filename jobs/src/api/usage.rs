//! What has been held, and by whom.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum UsageKey {
    #[default]
    User,
    Queue,
    Model,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct UsageQuery {
    /// How far back to count, such as `7d`, rounded up to the hour. By default, from the start.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[param(value_type = Option<String>)]
    pub since: Option<Duration>,
    #[param(inline)]
    pub by: UsageKey,
}

/// It has one of `user`, `queue` and `model`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Spent {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// A share counts as its part of a device.
    pub device_seconds: f64,
    /// Of the cores that were held.
    pub cpu_seconds: f64,
    /// Those that ended.
    pub tasks: u64,
}
