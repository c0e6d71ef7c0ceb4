//! Starts and stops the scheduler.
//!
//! Listening and leading are apart. The listener lasts as long as the process, and answers 503
//! between terms. A term lasts as long as this process holds the store.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kernq_config::{LOCAL_CERT_FILE, SchedulerSettings, private};
use kernq_jobs::api::{NewToken, Role};
use kernq_store::Store;
use kernq_store::blobs::Blobs;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use url::Url;

use crate::autoscale::Autoscaler;
use crate::cluster::Cluster;
use crate::http::api::{self, Leader, Term};
use crate::http::listener::{CA_FILE, Listener};
use crate::policy_file::PolicyFile;
use crate::submit::Submissions;

/// How long a start waits for a shared database's lease before it listens as a standby.
const LEASE_PATIENCE: Duration = Duration::from_secs(2);

/// A scheduler that is bound to its address, and serves once it is told to.
pub struct Scheduler {
    settings: SchedulerSettings,
    listener: Listener,
    first_term: BoxFuture<'static, anyhow::Result<Term>>,
    is_first_start: bool,
    /// `None` while it stands by.
    pub blobs: Option<Blobs>,
}

impl Scheduler {
    pub async fn start(settings: &SchedulerSettings) -> anyhow::Result<Self> {
        let settings = settings.clone();
        if let Some(path) = &settings.policy {
            PolicyFile::open(path)?;
        }
        let mut opening = open_store(&settings);
        let store = match settings.database {
            Some(_) => timeout(LEASE_PATIENCE, &mut opening).await.ok().transpose()?,
            None => Some((&mut opening).await?),
        };
        private::create_folder(&settings.data_folder())?;
        let listener = Listener::bind(&settings, &settings.data_folder())?;
        let is_first_start = store.as_ref().is_some_and(|store| store.tokens().is_empty());
        let blobs = store.as_ref().map(Store::blobs);
        let first_term = match store {
            Some(store) => {
                let term = begin_term(&settings, store).await?;
                std::future::ready(Ok(term)).boxed()
            }
            None => await_term(settings.clone(), opening).boxed(),
        };
        Ok(Self { settings, listener, first_term, is_first_start, blobs })
    }

    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", self.listener.scheme(), self.address())
    }

    /// Where an agent in this process reaches the scheduler and, if that takes TLS, its `local-cert`.
    pub fn local_url(&self) -> (Url, Option<PathBuf>) {
        let address = self.address();
        let ip = match address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        let url = format!("{}://{}", self.listener.scheme(), SocketAddr::new(ip, address.port()));
        let local_cert = (self.listener.scheme() == "https").then(|| self.local_cert_file());
        (url.parse().expect("an address and a port make a URL"), local_cert)
    }

    fn local_cert_file(&self) -> PathBuf {
        self.settings.data_folder().join(LOCAL_CERT_FILE)
    }

    pub fn admin_token_file(&self) -> PathBuf {
        token_file(&self.settings, Role::Admin)
    }

    pub fn agent_token_file(&self) -> PathBuf {
        token_file(&self.settings, Role::Agent)
    }

    /// How to join a node, on the first start alone.
    pub fn join_hint(&self) -> Option<String> {
        let (scheme, address) = (self.listener.scheme(), self.address());
        let url = match self.settings.tls_auto.first() {
            Some(name) if name.contains(':') => format!("{scheme}://[{name}]:{}", address.port()),
            Some(name) => format!("{scheme}://{name}:{}", address.port()),
            None if address.ip().is_unspecified() => format!("{scheme}://HOST:{}", address.port()),
            None => self.url(),
        };
        let token = self.agent_token_file();
        let trust = match ca_file(&self.settings) {
            Some(ca) => format!(" --ca {}", ca.display()),
            None if scheme == "http" && address.ip().is_loopback() => {
                format!(" --local-cert {}", self.local_cert_file().display())
            }
            None => String::new(),
        };
        let elsewhere = if address.ip().is_loopback() {
            "For nodes on other machines, start with --listen 0.0.0.0:7410 --tls-auto THIS-HOST."
        } else {
            "On another machine, copy the files that this names there first."
        };
        self.is_first_start.then(|| {
            format!(
                "The admin's token is in {}. To join a node, run:\n\n    \
                 kernq agent --server {url} --token-file {}{trust}\n\n{elsewhere}",
                self.admin_token_file().display(),
                token.display(),
            )
        })
    }

    /// Serves until `shutdown`. All that was acknowledged is on disk at any moment.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> anyhow::Result<()> {
        let Self { settings, listener, first_term, .. } = self;
        let leader = Leader::default();
        let stop = CancellationToken::new();
        let leading = async {
            let ended = tokio::select! {
                biased;
                () = shutdown => Ok(()),
                failed = lead(&settings, first_term, &leader) => failed,
            };
            if let Some(Term { cluster, .. }) = leader.get() {
                cluster.stop.cancel();
            }
            stop.cancel();
            ended
        };
        let listening =
            listener.serve(api::router(leader.clone()), api::https_only(), stop.clone());
        // The first term is in place before the first connection is accepted.
        let (ended, ()) = tokio::join!(biased; leading, listening);
        if let Some(Term { cluster, .. }) = leader.replace(None) {
            cluster.close().await;
        }
        ended
    }
}

/// Leads term after term. It returns only with an error.
async fn lead(
    settings: &SchedulerSettings,
    first_term: BoxFuture<'static, anyhow::Result<Term>>,
    leader: &Leader,
) -> anyhow::Result<()> {
    let mut term = first_term.await?;
    loop {
        leader.replace(Some(term.clone()));
        term.cluster.store.deposed().await;
        tracing::warn!("this scheduler has lost the lead, and stands by");
        leader.replace(None);
        term.cluster.close().await;
        term = await_term(settings.clone(), open_store(settings)).await?;
    }
}

type Opening = BoxFuture<'static, kernq_store::Result<Store>>;

fn open_store(settings: &SchedulerSettings) -> Opening {
    let settings = settings.clone();
    async move { Store::open(&settings).await }.boxed()
}

/// Stands by until this scheduler leads. An outage on the way only delays that.
async fn await_term(settings: SchedulerSettings, mut opening: Opening) -> anyhow::Result<Term> {
    use kernq_store::Error::{Deposed, Unavailable};
    loop {
        let store = opening.await?;
        match begin_term(&settings, store.clone()).await {
            Ok(term) => {
                tracing::info!(epoch = store.epoch(), "this scheduler leads");
                return Ok(term);
            }
            Err(error) if matches!(error.downcast_ref(), Some(Deposed | Unavailable(_))) => {
                tracing::warn!("can't take the lead yet: {error}");
                store.close().await;
                opening = open_store(&settings);
            }
            Err(error) => return Err(error),
        }
    }
}

async fn begin_term(settings: &SchedulerSettings, store: Store) -> anyhow::Result<Term> {
    write_token_files(settings, &store).await?;
    let (file, policy) = settings.policy.as_deref().map(PolicyFile::open).transpose()?.unzip();
    let submissions = Arc::<Submissions>::default();
    let shared = submissions.clone();
    let resolver =
        Box::new(move |cluster, waiting| shared.clone().resume(cluster, waiting).boxed());
    let cluster = Cluster::open(settings, store, policy, resolver).await?;
    if let Some(file) = file {
        cluster.spawn(file.follow(cluster.clone()));
    }
    for pool in &settings.pools {
        cluster.spawn(Autoscaler::new(cluster.clone(), pool.clone(), ca_file(settings)).run());
    }
    Ok(Term { cluster, submissions, result_budget: Arc::default() })
}

/// The authority that clients must trust, with `--tls-auto`.
fn ca_file(settings: &SchedulerSettings) -> Option<PathBuf> {
    (!settings.tls_auto.is_empty()).then(|| settings.data_folder().join(CA_FILE))
}

/// Removing a token's file and starting again is how an operator who is locked out gets back in.
async fn write_token_files(settings: &SchedulerSettings, store: &Store) -> anyhow::Result<()> {
    let is_new_store = store.tokens().is_empty();
    for role in [Role::Admin, Role::Agent] {
        let path = token_file(settings, role);
        if is_new_store || !path.exists() {
            let request = NewToken { user: role.to_string(), role, expires_in: None };
            let secret = store.create_token(&request).await?.token.unwrap_or_default();
            private::write_file(&path, format!("{secret}\n").as_bytes())
                .with_context(|| format!("can't write {}", path.display()))?;
        } else if let Ok(secret) = std::fs::read_to_string(&path) {
            store.mend_token(secret.trim(), role).await?;
        }
    }
    Ok(())
}

fn token_file(settings: &SchedulerSettings, role: Role) -> PathBuf {
    settings.data_folder().join(format!("{role}.token"))
}
