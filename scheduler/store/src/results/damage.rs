//! What stands in for a row that can't be read, so that one such row stops nothing else.
//!
//! A stand-in lives only in memory. The row stays as it is, with the blobs that it refers to, until
//! somebody deletes or replaces it. So putting the row back and restarting undoes everything.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kernq_jobs::api::{Role, Token};
use kernq_jobs::device::{DriverProblem, Node};
use kernq_jobs::digest::Digest;
use kernq_jobs::link::Inventory;
use kernq_jobs::task::{ErrorKind, JobId, TaskError};
use parking_lot::RwLock;

use super::job::{About, JobRecord, Progress};
use crate::database::record::decode_record;
use crate::database::sql::{Sql, sql, text};
use crate::{Error, NodeRecord, Result};

/// In place of a name that is lost.
const DAMAGED: &str = "(damaged)";

/// Falling back on the built-in policy would open the devices that the lost one closed.
pub const POLICY: &str = r#"# The stored policy is damaged. This one holds every job until another is applied.
[[rules]]
name = "the stored policy is damaged; apply it again with `kernq policy apply`"
when = "true"
action = "deny"
"#;

/// The columns that [`select_jobs`] gives.
pub type JobRow = (i64, Vec<u8>, Vec<u8>, Vec<u8>);

pub fn select_jobs() -> Sql {
    sql("SELECT id, [user_name], [queue], {record} FROM jobs WHERE ")
}

/// The damaged jobs that have been met so far. Each shows as failed, with no tasks.
#[derive(Default)]
pub struct SetAside(RwLock<BTreeMap<JobId, Arc<JobRecord>>>);

impl SetAside {
    pub fn get(&self, id: JobId) -> Option<Arc<JobRecord>> {
        self.0.read().get(&id).cloned()
    }

    pub fn ids(&self) -> Vec<JobId> {
        self.0.read().keys().copied().collect()
    }

    pub fn forget(&self, id: JobId) {
        self.0.write().remove(&id);
    }

    /// The job in this row, or its stand-in.
    pub fn read(&self, (id, user, queue, record): JobRow) -> Arc<JobRecord> {
        let id = id.cast_unsigned();
        let why = match (self.get(id), decode_record::<Arc<JobRecord>>(&record)) {
            (Some(stand_in), _) => return stand_in,
            (None, Ok(job)) if job.id == id => return job,
            (None, Ok(_)) => Error::Corrupt("its row holds another job's record".into()),
            (None, Err(error)) => error,
        };
        let (name, user, queue) = (DAMAGED.into(), text(&user), text(&queue));
        self.add(id, About { name, user, queue, ..About::default() }, Timestamp::now(), &why)
    }

    pub fn add(
        &self,
        id: JobId,
        about: About,
        submitted: Timestamp,
        why: &Error,
    ) -> Arc<JobRecord> {
        let message = format!("job {id} is set aside, since {why}; {}", remedy(id));
        tracing::error!("{message}");
        let mut stand_in = Progress::submitted(id, about, None, submitted);
        stand_in.abandon(TaskError::new(ErrorKind::Lost, message), Timestamp::now());
        self.0.write().entry(id).or_insert(stand_in.job).clone()
    }
}

fn remedy(id: JobId) -> String {
    format!("remove it with `kernq delete {id}`, or restore a backup")
}

/// As [`decode_record`], with an error that names the job.
pub fn decode_part<T: serde::de::DeserializeOwned>(id: JobId, encoded: &[u8]) -> Result<T> {
    decode_record(encoded).map_err(|error| match error {
        Error::Corrupt(why) => Error::Corrupt(format!("in job {id}, {why}; {}", remedy(id))),
        error => error,
    })
}

/// An offline node with no devices. Its agent replaces it by connecting.
pub fn node(name: String, why: &Error) -> NodeRecord {
    let shown = name.escape_debug();
    let message = format!(
        "the node `{shown}` is set aside, since {why}; start its agent and drain it again if it \
         was drained, or remove it with `kernq forget {shown}`"
    );
    tracing::error!("{message}");
    let problems = vec![DriverProblem { source: "scheduler".into(), message }];
    NodeRecord {
        node: Node { name, ..Node::default() },
        secret: Digest([0; 32]),
        inventory: Inventory { problems, ..Inventory::default() },
        drained: false,
        drained_devices: Default::default(),
        online: false,
        since: Timestamp::now(),
    }
}

/// One that has always been expired, since what it allowed is not known.
pub fn token(id: u64, why: &Error) -> Token {
    tracing::error!(
        "token {id} is set aside, since {why}; replace it, and remove it with `kernq token revoke \
         {id}`"
    );
    let never = Timestamp::UNIX_EPOCH;
    let (user, expires_at) = (DAMAGED.into(), Some(never));
    Token { id, user, role: Role::Viewer, created_at: never, expires_at, token: None }
}

pub fn is_stand_in(token: &Token) -> bool {
    token.expires_at == Some(Timestamp::UNIX_EPOCH)
}
