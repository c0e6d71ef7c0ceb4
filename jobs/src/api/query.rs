//! Query parameters. An unknown one is refused, so that a misspelt filter can't pass for none.
//!
//! Each list repeats `limit` and `cursor`: serde can't flatten into a struct that is this strict.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::JobState;
use crate::task::{JobId, TaskState};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// The most items to return: 100 by default, 10,000 at most.
    #[param(minimum = 1, maximum = 10_000)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct JobsQuery {
    pub state: Option<JobState>,
    pub user: Option<String>,
    pub queue: Option<String>,
    /// The most items to return: 100 by default, 10,000 at most.
    #[param(minimum = 1, maximum = 10_000)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TasksQuery {
    pub state: Option<TaskState>,
    /// False leaves out the skipped tasks.
    pub skipped: Option<bool>,
    /// A time such as `kernel_seconds`, `objective`, `max_error`, a metric or an axis of numbers. A leading
    /// `-` puts the largest first.
    pub sort: Option<String>,
    /// The most items to return: 100 by default, 10,000 at most.
    #[param(minimum = 1, maximum = 10_000)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WaitQuery {
    /// Holds the reply until the job ends, or for this long, such as `30s`.
    #[serde(with = "humantime_serde", skip_serializing_if = "Option::is_none")]
    #[param(value_type = Option<String>)]
    pub wait: Option<Duration>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogQuery {
    /// Streams the log as it grows, until the task ends.
    pub follow: bool,
    /// To go on after a cut: how many bytes of the log you have.
    pub after: usize,
    /// With `after`: the last 256 or so of those bytes, which find the place if the log has changed.
    pub last: String,
    /// That of an earlier attempt of a command, from 1.
    pub attempt: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct OutputsQuery {
    /// One stacked `NAME.npy` per output, and the tasks' numbers as `tasks.npy`.
    pub stack: bool,
    /// Names each task's folder by its value on this axis, not by its number.
    pub name_by: Option<String>,
    /// Those of an earlier attempt of a command, from 1.
    pub attempt: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StackQuery {
    /// In place of the rows, the number of the task that each came from.
    pub tasks: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeviceQuery {
    /// One device of the node, by its id or the part of that after the node's name.
    pub device: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BlobQuery {
    /// For an agent: the job, assigned to it, that the blob belongs to.
    #[param(value_type = Option<u64>)]
    pub job: Option<JobId>,
    /// With `job`: the task whose checkpoint the blob is part of.
    pub task: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AttemptQuery {
    /// That of an earlier attempt of a command, from 1.
    pub attempt: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DrainQuery {
    /// One device of the node, by its id or the part of that after the node's name.
    pub device: Option<String>,
    /// Stops the running tasks too. They run again elsewhere, at no cost in `retries`.
    pub now: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BestQuery {
    /// The axes, with commas, for each of whose values there is a winner. By default they are those that
    /// change a buffer's shape.
    pub by: Option<String>,
    /// How many tasks of each group to give: 1 by default.
    #[param(minimum = 1, maximum = 10_000)]
    pub top: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CompareQuery {
    /// How much longer a task may take before it counts as slower, such as `5%`.
    pub fail_slower: Option<String>,
}
