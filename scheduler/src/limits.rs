//! What the service refuses to exceed. `docs/api.md` lists these for users.

use std::time::Duration;

/// A job or a policy, as text.
pub const DOCUMENT_BYTES: u64 = kernq_jobs::limits::MAX_DOCUMENT_BYTES as u64;

/// Any other JSON body.
pub const REQUEST_BYTES: u64 = 64 << 10;

/// The part of a form that maps file names to digests.
pub const BLOBS_PART_BYTES: u64 = 64 << 20;

/// A tar of small blobs, or a list of digests.
pub const BATCH_BYTES: u64 = 16 << 20;

/// One blob, and a whole multipart form.
pub const BLOB_BYTES: u64 = 1 << 40;

/// Files that come with one job.
pub const FILES_PER_JOB: usize = 2 * kernq_jobs::limits::MAX_INPUTS;

/// Submissions of one user that are being decoded. More wait their turn.
pub const DECODINGS_PER_USER: usize = 4;

/// Jobs of one user that have not ended.
pub const JOBS_PER_USER: usize = 250_000;

/// Names of users, nodes and devices, and idempotency keys.
pub const NAME_BYTES: usize = 255;

pub const DEVICES_PER_NODE: usize = 1024;

/// Connections that have shown no token yet. One more closes the oldest.
pub const ANONYMOUS_CONNECTIONS: usize = 2048;

pub const CONNECTIONS_PER_USER: usize = 2048;

/// A fleet may share one token, and so one user.
pub const CONNECTIONS_PER_AGENT_USER: usize = 65_536;

/// A page of tasks ends early once it is this long.
pub const PAGE_BYTES: usize = 16 << 20;

/// A request's line and headers.
pub const HEAD_BYTES: usize = 128 << 10;

/// For a TLS handshake, for a request's head, and between the requests of a connection.
pub const HEAD_TIME: Duration = Duration::from_secs(30);

/// A body that stands still for this long, in either direction, is given up.
pub const STALL_TIME: Duration = Duration::from_secs(60);

/// A longer `?wait=` is cut to this.
pub const WAIT_TIME: Duration = Duration::from_secs(3600);
