//! Which scheduler leads.
//!
//! On SQLite the lock on the data folder decides. On PostgreSQL the leader holds a lease on the
//! database's clock. Safety never rests on that clock: each commit passes a fence that checks the
//! epoch. The lease only says when a standby may raise the epoch.

use std::time::Duration;

use sqlx::AnyConnection;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Database;
use super::sql::{Engine, Sql, sql};
use crate::Result;

pub const TERM: Duration = Duration::from_secs(4);
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);
const STANDBY_PAUSE: Duration = Duration::from_millis(250);

pub struct Lease {
    pub epoch: u64,
    /// By this machine's clock, and never later than by the database's.
    ends: Instant,
}

/// Raises the epoch, as soon as no other scheduler leads.
pub async fn acquire(database: &Database, connection: &mut AnyConnection) -> Result<Lease> {
    let claim = match database.engine {
        Engine::Sqlite => sql("UPDATE store SET epoch = epoch + 1, marked = 1"),
        Engine::Postgres => extend().then(sql(", epoch = epoch + 1, marked = 1, last_commit = 0
                                               WHERE lease_until < clock_timestamp()")),
    };
    let mut announced = false;
    loop {
        let ends = Instant::now() + TERM;
        let claimed = update(database, connection, claim.clone());
        if let Some(epoch) = timeout(TERM, claimed).await?? {
            return Ok(Lease { epoch, ends });
        }
        if !std::mem::replace(&mut announced, true) {
            tracing::info!("another scheduler leads; standing by");
        }
        sleep(STANDBY_PAUSE).await;
    }
}

/// Lets a standby take over without waiting for the term to end.
pub fn release() -> Sql {
    sql("UPDATE store SET lease_until = '-infinity'")
}

impl Lease {
    /// Renews the lease until it is lost. A leader that is cut off from the database gives up
    /// when its term ends, so that its agents look for the next one.
    pub async fn keep(mut self, database: Database, deposed: CancellationToken) {
        let mut connection = None;
        while !deposed.is_cancelled() {
            let asked = Instant::now();
            match timeout_at(self.ends, self.renew(&database, &mut connection)).await {
                Ok(Ok(true)) => self.ends = asked + TERM,
                Ok(Err(error)) if asked < self.ends => {
                    tracing::warn!("the lease could not be renewed: {error}");
                }
                _ => break,
            }
            let pause = if connection.is_some() { RENEWAL_PAUSE } else { STANDBY_PAUSE };
            sleep(pause).await;
        }
        tracing::warn!(epoch = self.epoch, "the lease is lost; this scheduler no longer leads");
        deposed.cancel();
    }

    /// Leaves `kept` empty after a failure.
    async fn renew(&self, database: &Database, kept: &mut Option<AnyConnection>) -> Result<bool> {
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => database.connect().await?,
        };
        // A renewal that is still on its way must not undo `release`.
        let own = sql(" WHERE epoch = ? AND isfinite(lease_until)").bind(self.epoch);
        let renewed = update(database, &mut connection, extend().then(own)).await?;
        *kept = Some(connection);
        Ok(renewed.is_some())
    }
}

fn extend() -> Sql {
    sql("UPDATE store SET lease_until = clock_timestamp() + make_interval(secs => ?)")
        .bind(TERM.as_secs())
}

/// The epoch, if the statement changed the row.
async fn update(
    database: &Database,
    connection: &mut AnyConnection,
    statement: Sql,
) -> Result<Option<u64>> {
    let (text, arguments) = statement.then(sql(" RETURNING epoch")).prepare(database.engine)?;
    // SQLite commits only when its last row has been read.
    let epochs: Vec<i64> = sqlx::query_scalar_with(text, arguments).fetch_all(connection).await?;
    Ok(epochs.first().map(|epoch| epoch.cast_unsigned()))
}
