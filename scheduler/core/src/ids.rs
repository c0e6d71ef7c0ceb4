//! The numbers by which the parts of the core refer to each other.

use kernq_jobs::task::JobId;

pub(super) type DeviceId = usize;
pub type NodeId = usize;
pub(super) type ClassId = usize;
/// A job's id, which is also its age, and the position of the part in it.
pub type PartId = (JobId, usize);
pub(super) type AccountId = usize;
pub(super) type DemandId = usize;
