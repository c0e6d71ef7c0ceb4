//! Commits a list of statements, and always learns whether it did.

use std::time::Duration;

use sqlx::{AnyConnection, Connection as _};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::sql::{Engine, Sql, sql};
use super::{ANSWER_TIMEOUT, Database, run};
use crate::{Error, Result};

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// A transaction with no more values than this goes to SQLite's thread as one script. Longer ones
/// come in too many shapes to keep prepared, and share the cost of each crossing anyway.
const MAX_SCRIPT_VALUES: usize = 32;

/// The one connection that writes.
pub struct Committer {
    database: Database,
    connection: AnyConnection,
    epoch: u64,
    /// Rises by two, since the odd number after a commit's own marks it as never made.
    number: u64,
    deposed: CancellationToken,
}

impl Committer {
    pub fn new(
        database: Database,
        connection: AnyConnection,
        epoch: u64,
        deposed: CancellationToken,
    ) -> Self {
        Self { database, connection, epoch, number: 0, deposed }
    }

    /// Any error but `Deposed` means that nothing was written.
    pub async fn commit(&mut self, statements: Vec<Sql>) -> Result<()> {
        let deposed = self.deposed.clone();
        let result = match self.database.engine {
            Engine::Sqlite => self.commit_sqlite(statements).await,
            Engine::Postgres => {
                let commit = deposed.run_until_cancelled(self.commit_postgres(&statements));
                commit.await.unwrap_or(Err(Error::Deposed))
            }
        };
        match result {
            Ok(()) => {}
            Err(Error::Deposed) => deposed.cancel(),
            // This fails where the engine has already rolled back, which is as good.
            Err(_) => drop(timeout(ANSWER_TIMEOUT, run(&mut self.connection, "ROLLBACK")).await),
        }
        result
    }

    /// Moves SQLite's log into the database, and gives the log's room back to the disk.
    pub async fn checkpoint(&mut self) -> Result<()> {
        run(&mut self.connection, "PRAGMA wal_checkpoint(TRUNCATE)").await
    }

    pub async fn close(self) {
        // Everything is committed by now, so a failure here loses nothing.
        drop(timeout(RECONNECT_PAUSE * 4, self.connection.close()).await);
    }

    async fn commit_sqlite(&mut self, mut statements: Vec<Sql>) -> Result<()> {
        statements.insert(0, sql("BEGIN IMMEDIATE"));
        statements.push(sql("COMMIT"));
        if statements.iter().map(Sql::value_count).sum::<usize>() <= MAX_SCRIPT_VALUES {
            let script = statements.into_iter().reduce(|all, next| all.then(sql(";")).then(next));
            statements = Vec::from_iter(script);
        }
        for statement in statements {
            self.database.execute(&mut self.connection, statement).await?;
        }
        Ok(())
    }

    /// Rides out an outage for as long as the lease lasts.
    async fn commit_postgres(&mut self, statements: &[Sql]) -> Result<()> {
        loop {
            self.number += 2;
            let sent = timeout(ANSWER_TIMEOUT, self.send(statements)).await;
            match sent.unwrap_or_else(|late| Err(late.into())) {
                Err(Error::Unavailable(why)) => tracing::warn!("a commit is in doubt: {why}"),
                result => return result,
            }
            if self.was_committed().await? {
                return Ok(());
            }
        }
    }

    async fn send(&mut self, statements: &[Sql]) -> Result<()> {
        run(&mut self.connection, "BEGIN").await?;
        for statement in statements {
            self.database.execute(&mut self.connection, statement.clone()).await?;
        }
        // One message, so that a process can't freeze while it holds the fence's lock.
        let end = format!("SELECT 1 FROM fence({}, {}); COMMIT", self.epoch, self.number);
        run(&mut self.connection, end).await
    }

    async fn was_committed(&mut self) -> Result<bool> {
        loop {
            sleep(RECONNECT_PAUSE).await;
            match timeout(ANSWER_TIMEOUT, self.close_fence()).await {
                Ok(Ok(Some(last))) => return Ok(last == self.number),
                Ok(Ok(None)) => return Err(Error::Deposed),
                Ok(Err(_)) | Err(_) => {}
            }
        }
    }

    /// Reconnects, and shuts the fence on the last commit unless it is already through.
    async fn close_fence(&mut self) -> Result<Option<u64>> {
        self.connection = self.database.connect().await?;
        let (text, arguments) = sql("UPDATE store SET last_commit = CASE last_commit
                                     WHEN ? THEN last_commit ELSE ? END
                                     WHERE epoch = ? RETURNING last_commit")
        .bind(self.number)
        .bind(self.number + 1)
        .bind(self.epoch)
        .prepare(Engine::Postgres)?;
        let query = sqlx::query_scalar_with(text, arguments);
        Ok(query.fetch_optional(&mut self.connection).await?.map(i64::cast_unsigned))
    }
}
