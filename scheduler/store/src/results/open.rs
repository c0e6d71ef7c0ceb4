//! Opens a store: locks the data folder, checks the database and the blobs, and takes the lead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kernq_config::SchedulerSettings;
use kernq_jobs::task::JobId;
use parking_lot::{Mutex, RwLock};
use sqlx::AnyConnection;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::damage::SetAside;
use super::ids::{self, Ids};
use super::job::Progress;
use super::tokens::Tokens;
use super::write::Line;
use super::writer::Writer;
use super::{Shared, jobs};
use crate::blobs::Blobs;
use crate::database::lease::{self, Lease};
use crate::database::reserve::Reserve;
use crate::database::sql::{Engine, sql};
use crate::database::transaction::Committer;
use crate::database::{Database, random_hex};
use crate::folder::{self, Folder, Lock};
use crate::objects::Objects;
use crate::{Error, Result, Store};

const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// What is in hand before the database has been asked anything.
struct Opening {
    folder: Folder,
    lock: Lock,
    database: Database,
    objects: Objects,
    reserve: Option<Reserve>,
    /// Runs the lease's renewal, which begins before the store is ready.
    tasks: TaskTracker,
}

/// What a scheduler has once it leads.
struct Lead {
    id: String,
    epoch: u64,
    connection: AnyConnection,
    next_job: JobId,
    active: BTreeMap<JobId, Progress>,
    set_aside: SetAside,
    tokens: Tokens,
    deposed: CancellationToken,
    resigning: CancellationToken,
}

impl Store {
    /// With a database server or a bucket, this waits for as long as one of them is out of reach
    /// or another scheduler leads. The future may be dropped at any time.
    pub async fn open(settings: &SchedulerSettings) -> Result<Self> {
        let mut opening = Opening::new(settings)?;
        let remote = settings.database.is_some() || settings.blobs.is_some();
        let mut warned = false;
        loop {
            match opening.take_lead().await {
                Ok(lead) => return Ok(opening.start(lead, settings)),
                Err(Error::DiskFull) if opening.reserve.as_mut().is_some_and(Reserve::spend) => {}
                Err(Error::Unavailable(why)) if remote => {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!("waiting for storage, which is out of reach: {why}");
                    }
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl Opening {
    fn new(settings: &SchedulerSettings) -> Result<Self> {
        let folder = Folder::create(&settings.data_folder())?;
        let lock = folder.own()?;
        // Made now, while there is room for its file.
        folder.permit_removal()?;
        let durable = !settings.serverless;
        let database = match &settings.database {
            Some(url) => Database::postgres(url)?,
            None => Database::sqlite(&folder.database()?, durable)?,
        };
        let objects =
            Objects::open(settings.blobs.as_deref(), &folder.join(folder::BLOBS), durable)?;
        let reserve = (durable && database.engine == Engine::Sqlite)
            .then(|| Reserve::open(&folder.join(folder::RESERVE)))
            .transpose()?;
        Ok(Self { folder, lock, database, objects, reserve, tasks: TaskTracker::new() })
    }

    async fn take_lead(&self) -> Result<Lead> {
        let database = &self.database;
        let mut connection = database.connect().await?;
        database.migrate(&mut connection).await?;
        let id = self.identify(&mut connection).await?;
        let lease = lease::acquire(database, &mut connection).await?;
        let (epoch, deposed, resigning) =
            (lease.epoch, CancellationToken::new(), CancellationToken::new());
        let unless_ready = resigning.clone().drop_guard();
        if database.engine == Engine::Postgres {
            self.keep_lease(lease, &deposed, &resigning);
            // A newer release may have led while this one stood by.
            database.migrate(&mut connection).await?;
        }
        self.objects.clear_spools()?;
        let (next_job, set_aside) = (ids::load_next(database).await?, SetAside::default());
        let active = jobs::load_active(database, &set_aside).await?;
        let tokens = Tokens::load(database).await?;
        unless_ready.disarm();
        Ok(Lead { id, epoch, connection, next_job, active, set_aside, tokens, deposed, resigning })
    }

    /// The store's id, once it is sure that the blobs are this database's. With another's, results
    /// would be missing here, and collected there.
    async fn identify(&self, connection: &mut AnyConnection) -> Result<String> {
        let name = sql("UPDATE store SET id = ? WHERE id = ''").bind(random_hex::<16>()?.as_str());
        self.database.execute(connection, name).await?;
        let query = sql("SELECT id, marked FROM store");
        let (id, marked) = self.database.one::<(String, i64)>(query).await?;
        self.objects.claim(&id, marked != 0).await?;
        Ok(id)
    }

    fn keep_lease(&self, lease: Lease, deposed: &CancellationToken, resigning: &CancellationToken) {
        let keep = lease.keep(self.database.clone(), deposed.clone());
        self.tasks.spawn(resigning.clone().run_until_cancelled_owned(keep));
    }

    fn start(mut self, lead: Lead, settings: &SchedulerSettings) -> Store {
        let Lead { id, epoch, connection, next_job, active, set_aside, tokens, deposed, resigning } =
            lead;
        let committer = Committer::new(self.database.clone(), connection, epoch, deposed.clone());
        self.reserve.iter_mut().for_each(Reserve::refill);
        let (sender, requests) = mpsc::unbounded_channel();
        let is_full = self.reserve.as_ref().is_some_and(|reserve| !reserve.is_whole());
        let line = Line {
            requests: sender,
            active: RwLock::new(active).into(),
            full: Arc::new(is_full.into()),
        };
        let blobs = Blobs::new(
            self.database.clone(),
            self.objects.clone(),
            self.folder.clone(),
            id.clone(),
            if settings.serverless { Duration::ZERO } else { crate::blobs::GRACE },
            line.clone(),
        );
        let store = Store(Arc::new(Shared {
            database: self.database,
            objects: self.objects,
            blobs,
            folder: self.folder,
            id,
            epoch,
            lock: Mutex::new(Some(self.lock)),
            line,

            set_aside,
            ids: Ids::starting_at(next_job).into(),
            tokens: RwLock::new(tokens),

            on_commit: RwLock::default(),
            deposed,
            resigning: resigning.clone(),
            closing: CancellationToken::new(),
            tasks: self.tasks.clone(),
        }));
        self.tasks.spawn(Writer::new(store.clone(), committer, self.reserve).run(requests));
        if !settings.serverless {
            let (store, keep) = (store.clone(), settings.keep);
            let upkeep = async move { store.upkeep(keep).await };
            self.tasks.spawn(resigning.run_until_cancelled_owned(upkeep));
        }
        self.tasks.close();
        store
    }
}
