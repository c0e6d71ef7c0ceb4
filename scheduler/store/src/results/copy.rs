//! Copies a SQLite data folder whole: to another folder as a backup, or to PostgreSQL and S3.

use std::fs::{self, File};
use std::path::Path;

use futures_util::TryStreamExt as _;
use kernq_config::{SchedulerSettings, private};
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Connection as _, Row as _};

use crate::database::sql::{Sql, Value, sql};
use crate::database::{Database, run};
use crate::folder::{self, Folder};
use crate::objects::Objects;
use crate::{Error, Result};

/// The tables but for `store`, those that others refer to first. Each letter is the type of a
/// column: integer, text or bytes.
pub const TABLES: [(&str, &str); 17] = [
    ("jobs", "itttibb"),
    ("submissions", "ibbb"),
    ("batches", "iiiiibbb"),
    ("deleted_jobs", "i"),
    ("blobs", "biii"),
    ("user_blobs", "bt"),
    ("job_blobs", "ibi"),
    ("tokens", "ibb"),
    ("nodes", "tb"),
    ("learned", "tib"),
    ("admin_log", "iitt"),
    ("attempts", "iiibbb"),
    ("checkpoints", "iib"),
    ("trials", "iib"),
    ("left_out", "iib"),
    ("spans", "ib"),
    ("spent", "itttiii"),
];

const STEP_ROWS: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Copied {
    pub jobs: u64,
    /// Blobs and segments, and their size.
    pub objects: u64,
    pub bytes: u64,
}

/// Makes `to` a data folder that holds what `data` held at one moment. A scheduler may be running
/// on `data` meanwhile.
pub async fn backup(data: &Path, to: &Path) -> Result<Copied> {
    let source = Source::open(data).await?;
    if fs::read_dir(to).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::Setup(format!("{} is not empty; name a new folder", to.display())));
    }
    let target = Folder::create(to)?;
    let partial = std::path::absolute(target.join(folder::PARTIAL_DATABASE))?;
    let _no_removals = source.folder.forbid_removal().await?;

    // Whatever the snapshot refers to was synced before it, and none of that can go now.
    let mut connection = source.database.connect().await?;
    let snapshot = sql("VACUUM INTO ?").bind(&*partial.to_string_lossy());
    source.database.execute(&mut connection, snapshot).await?;
    connection.close().await?;
    source.database.close().await;
    let blobs = Objects::open(None, &target.join(folder::BLOBS), true)?;
    let (objects, bytes) = source.objects.copy_to(&blobs).await?;
    copy_tokens_and_certificates(data, to)?;

    // A restored store takes a new id. Agents then drop what they hold, which may be for jobs
    // whose ids it is about to give out again.
    let copy = Database::sqlite(&partial, true)?;
    let mut connection = copy.connect().await?;
    run(&mut connection, "UPDATE store SET id = '', marked = 0").await?;
    let jobs = count_jobs(&copy).await?;
    copy.close().await;
    connection.close().await?;
    fs::rename(partial, target.join(folder::DATABASE))?;
    Ok(Copied { jobs, objects, bytes })
}

/// Moves the store of a stopped scheduler into the empty `settings.database`, and its blobs to
/// `settings.blobs` if that is set. Nothing is deleted, and after a failure it can be run again.
pub async fn migrate(settings: &SchedulerSettings) -> Result<Copied> {
    let missing =
        || Error::Setup("name the PostgreSQL database to move to, with --database".into());
    let target = Database::postgres(settings.database.as_deref().ok_or_else(missing)?)?;
    let source = Source::open(&settings.data_folder()).await?;
    let _owner = source.folder.own()?;
    let mut from = source.database.connect().await?;
    source.database.migrate(&mut from).await?;
    let mut to = target.connect().await?;
    target.migrate(&mut to).await?;
    if target.exists(sql("SELECT epoch FROM store WHERE id <> ''")).await? {
        return Err(Error::Setup("--database already holds a store; name an empty one".into()));
    }

    let mut copied = Copied { jobs: count_jobs(&source.database).await?, ..Copied::default() };
    if let Some(url) = &settings.blobs {
        let blobs = Objects::open(Some(url), &source.folder.join(folder::BLOBS), true)?;
        blobs.claim(&source.id, false).await?;
        (copied.objects, copied.bytes) = source.objects.copy_to(&blobs).await?;
    }
    // Copying the blobs may have taken longer than a server keeps an idle connection.
    to = target.connect().await?;
    run(&mut to, "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0").await?;
    copy_store_row(&source.database, &target, &mut to).await?;
    for (table, columns) in TABLES {
        copy_table(table, columns, &mut from, &target, &mut to).await?;
    }
    run(&mut to, "COMMIT; ANALYZE jobs, submissions, batches, blobs, job_blobs").await?;

    source.database.close().await;
    from.close().await?;
    let folder = &source.folder;
    fs::rename(folder.join(folder::DATABASE), folder.join(folder::MIGRATED_DATABASE))?;
    Ok(copied)
}

/// A data folder that holds both its database and its blobs.
struct Source {
    folder: Folder,
    database: Database,
    objects: Objects,
    id: String,
}

impl Source {
    async fn open(data: &Path) -> Result<Self> {
        let folder = Folder::at(data);
        if !folder.join(folder::DATABASE).exists() {
            return Err(Error::Setup(format!(
                "{} holds no SQLite database; name a scheduler's data folder with --data, or use \
                 pg_dump for a store in PostgreSQL",
                data.display()
            )));
        }
        let database = Database::sqlite(&folder.join(folder::DATABASE), true)?;
        let objects = Objects::open(None, &folder.join(folder::BLOBS), true)?;
        let (id,) = database.one::<(String,)>(sql("SELECT id FROM store")).await?;
        if id.is_empty() {
            let why = "no scheduler has run on this folder yet; start one on it once";
            return Err(Error::Setup(format!("{}: {why}", data.display())));
        }
        if !objects.is_marked(&id).await? {
            let why = "its blobs lie elsewhere, and only a folder that holds its own can be copied";
            return Err(Error::Setup(format!("{}: {why}", data.display())));
        }
        Ok(Self { folder, database, objects, id })
    }
}

async fn count_jobs(database: &Database) -> Result<u64> {
    let (jobs,) = database.one::<(i64,)>(sql("SELECT COUNT(*) FROM jobs")).await?;
    Ok(jobs.cast_unsigned())
}

fn copy_tokens_and_certificates(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if path.is_file() && !Folder::belongs_to_store(&name.to_string_lossy()) {
            private::write_file(&to.join(name), File::open(path)?)?;
        }
    }
    Ok(())
}

/// Locks the row too, which keeps a scheduler from starting on half a store.
async fn copy_store_row(
    source: &Database,
    target: &Database,
    to: &mut AnyConnection,
) -> Result<()> {
    let query = sql("SELECT id, epoch, next_job, policy FROM store");
    let (id, epoch, next_job, policy) =
        source.one::<(String, i64, i64, Option<Vec<u8>>)>(query).await?;
    // The fence fails unless the database is still as new.
    run(to, "SELECT 1 FROM fence(0, 1)").await?;
    let update = sql("UPDATE store SET marked = 1, id = ?, epoch = ?, next_job = ?, policy = ?");
    let update = update.bind(id.as_str()).bind(epoch.cast_unsigned());
    target.execute(to, update.bind(next_job.cast_unsigned()).bind(policy)).await
}

async fn copy_table(
    table: &'static str,
    columns: &str,
    from: &mut AnyConnection,
    target: &Database,
    to: &mut AnyConnection,
) -> Result<()> {
    let everything = sqlx::query(sqlx::AssertSqlSafe(format!("SELECT * FROM {table}")));
    let mut steps = everything.fetch(from).try_chunks(STEP_ROWS);
    while let Some(rows) = steps.try_next().await.map_err(|error| error.1)? {
        let rows = rows.iter().map(|row| values(row, columns)).collect::<Result<_, _>>()?;
        for insert in Sql::insert(table, rows, "") {
            target.execute(to, insert).await?;
        }
    }
    Ok(())
}

fn values(row: &AnyRow, columns: &str) -> sqlx::Result<Vec<Value>> {
    let value = |(at, kind)| match kind {
        'i' => row.try_get(at).map(Value::Integer),
        't' => row.try_get(at).map(Value::Text),
        _ => row.try_get(at).map(Value::Bytes),
    };
    columns.chars().enumerate().map(value).collect()
}
