//! Connections to SQLite or PostgreSQL, the schema's migrations, and reading.

pub mod commit;
pub mod lease;
pub mod postgres;
pub mod record;
pub mod reserve;
pub mod sql;
pub mod transaction;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions, AnyRow};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::{AnyConnection, AnyPool, ConnectOptions as _, FromRow, SqlStr};
use tokio::time::timeout;

use self::postgres::Server;
use self::sql::{Engine, Sql};
use super::{Error, Result};

const READERS: u32 = 4;

/// How long a reader waits for a connection, unless `connect_timeout` allows more.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

/// Past this, a connection to PostgreSQL counts as stalled.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// In order; a released one never changes. Both engines have the same number of them.
const SQLITE_MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/sqlite/1_initial.sql"),
    include_str!("../../migrations/sqlite/2_attempts.sql"),
];
const POSTGRES_MIGRATIONS: &[&str] = &[
    include_str!("../../migrations/postgres/1_initial.sql"),
    include_str!("../../migrations/postgres/2_attempts.sql"),
];
const _: () = assert!(SQLITE_MIGRATIONS.len() == POSTGRES_MIGRATIONS.len());
const _: () = assert!(SQLITE_MIGRATIONS.len() >= record::VERSION as usize, "see record.rs");

/// A tuple that a row decodes into.
pub trait Columns: for<'r> FromRow<'r, AnyRow> + Send + Unpin {}
impl<T: for<'r> FromRow<'r, AnyRow> + Send + Unpin> Columns for T {}

#[derive(Clone)]
pub struct Database {
    pub engine: Engine,
    place: Place,
    /// Run on each connection that writes.
    settings: String,
    readers: AnyPool,
}

#[derive(Clone)]
enum Place {
    /// As a URL.
    File(String),
    Server(Arc<Server>),
}

impl Place {
    fn options(&self) -> Result<AnyConnectOptions> {
        let options: AnyConnectOptions = match self {
            Self::File(url) => url.parse()?,
            Self::Server(server) => server.url().parse()?,
        };
        Ok(options.disable_statement_logging())
    }

    fn patience(&self) -> Duration {
        match self {
            Self::File(_) => ACQUIRE_TIMEOUT,
            Self::Server(server) => server.patience,
        }
    }

    /// Fails unless the connection leads to a server of the kind that was asked for.
    async fn check(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        if let Self::Server(server) = self
            && let Some(check) = server.check.clone()
        {
            sqlx::Executor::execute(connection, sqlx::AssertSqlSafe(check)).await?;
        }
        Ok(())
    }
}

impl Database {
    /// Connects to nothing yet. Unless `durable`, commits don't wait for the disk.
    pub fn sqlite(file: &Path, durable: bool) -> Result<Self> {
        // Encoded whole, since a drive or a share has no place in a URL that sqlx would give back.
        let absolute = std::path::absolute(file)?;
        let path = percent_encode(absolute.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        // Only an empty file can be told to give freed pages back to the disk.
        let empty = !file.metadata().is_ok_and(|metadata| metadata.len() > 0);
        let settings = format!(
            "PRAGMA synchronous = {}; {} PRAGMA journal_mode = WAL; PRAGMA fullfsync = ON;
             PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY",
            if durable { "FULL" } else { "OFF" },
            if empty { "PRAGMA auto_vacuum = INCREMENTAL;" } else { "" },
        );
        Self::new(Engine::Sqlite, Place::File(format!("sqlite:{path}?mode=rwc")), settings)
    }

    /// Connects to nothing yet.
    pub fn postgres(url: &str) -> Result<Self> {
        // The timeout frees the locks of a leader that froze inside a transaction.
        let settings = "SET synchronous_commit = on; SET client_min_messages = warning;
                        SET idle_in_transaction_session_timeout = '3s'";
        Self::new(Engine::Postgres, Place::Server(Server::new(url)?.into()), settings.into())
    }

    fn new(engine: Engine, place: Place, settings: String) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let checker = place.clone();
        let readers = AnyPoolOptions::new()
            .max_connections(READERS)
            .acquire_timeout(place.patience().max(ACQUIRE_TIMEOUT))
            .test_before_acquire(engine == Engine::Postgres)
            .after_connect(move |connection, _| {
                let place = checker.clone();
                Box::pin(async move { place.check(connection).await })
            })
            .connect_lazy_with(place.options()?);
        Ok(Self { engine, place, settings, readers })
    }

    /// A connection of the caller's own, set up for writing.
    pub async fn connect(&self) -> Result<AnyConnection> {
        let options = self.place.options()?;
        let mut connection = timeout(self.place.patience(), options.connect()).await??;
        self.place.check(&mut connection).await?;
        run(&mut connection, self.settings.clone()).await?;
        Ok(connection)
    }

    /// Brings the schema up to this release's, and refuses a newer one.
    pub async fn migrate(&self, connection: &mut AnyConnection) -> Result<()> {
        let scripts = match self.engine {
            Engine::Sqlite => SQLITE_MIGRATIONS,
            Engine::Postgres => POSTGRES_MIGRATIONS,
        };
        let migrations = scripts.iter().zip(1..).map(|(script, version)| {
            let script = SqlStr::from_static(script);
            Migration::new(version, "kernq".into(), MigrationType::Simple, script, false)
        });
        // `run` is generic in a way that keeps its future from being `Send`.
        let migrator = Migrator::with_migrations(migrations.collect());
        migrator.run_direct(None, connection, false).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => Error::Setup(format!(
                "the database was written by a newer release of kernq than this one ({}); \
                 upgrade, or restore a backup from before",
                env!("CARGO_PKG_VERSION")
            )),
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            error => Error::Setup(format!("the database is not one of this release: {error}")),
        })
    }

    pub async fn all<T: Columns>(&self, query: Sql) -> Result<Vec<T>> {
        if self.engine == Engine::Postgres && self.readers.num_idle() == 0 {
            // A connection may have to be made, and the password may have changed since the last.
            self.readers.set_connect_options(self.place.options()?);
        }
        let (text, arguments) = query.prepare(self.engine)?;
        let rows = sqlx::query_as_with(text, arguments).fetch_all(&self.readers);
        Ok(timeout(ANSWER_TIMEOUT, rows).await??)
    }

    pub async fn first<T: Columns>(&self, query: Sql) -> Result<Option<T>> {
        Ok(self.all(query).await?.into_iter().next())
    }

    /// For a query that always has a row.
    pub async fn one<T: Columns>(&self, query: Sql) -> Result<T> {
        self.first(query).await?.ok_or_else(|| Error::Corrupt("a row is missing".into()))
    }

    /// For a query of one integer column.
    pub async fn exists(&self, query: Sql) -> Result<bool> {
        Ok(self.first::<(i64,)>(query).await?.is_some())
    }

    pub async fn execute(&self, connection: &mut AnyConnection, statement: Sql) -> Result<()> {
        let (text, arguments) = statement.prepare(self.engine)?;
        sqlx::query_with(text, arguments).execute(connection).await?;
        Ok(())
    }

    pub async fn close(&self) {
        self.readers.close().await;
    }
}

/// Sends statements that take no values, all in one message.
pub async fn run(connection: &mut AnyConnection, text: impl Into<String>) -> Result<()> {
    sqlx::Executor::execute(connection, sqlx::AssertSqlSafe(text.into())).await?;
    Ok(())
}

/// Hex digits for `N` bytes from the system's generator.
pub fn random_hex<const N: usize>() -> Result<String> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::Internal(error.to_string()))?;
    Ok(hex::encode(bytes))
}

/// The time that lies `span` back.
pub(crate) fn ago(span: Duration) -> Timestamp {
    Timestamp::now().checked_sub(span).unwrap_or(Timestamp::MIN)
}
