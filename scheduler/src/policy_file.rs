//! Follows the policy file.
//!
//! The file is read by its path again and again, which sees a rename, a rewrite in place and a
//! swapped symlink alike, on any file system.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use kernq_config::policy::Policy;
use kernq_jobs::fault;

use crate::cluster::Cluster;
use crate::limits;

const PERIOD: Duration = Duration::from_millis(500);

/// The file's bytes, or why they can't be had.
type Reading = Result<Vec<u8>, String>;

pub struct PolicyFile {
    path: PathBuf,
    /// The last reading that was applied or reported.
    judged: Reading,
    previous: Reading,
}

impl PolicyFile {
    pub fn open(path: &Path) -> anyhow::Result<(Self, Policy)> {
        let reading = read(path);
        let policy = parse(path, &reading).map_err(|error| anyhow!(error))?;
        Ok((Self { path: path.into(), judged: reading.clone(), previous: reading }, policy))
    }

    pub async fn follow(mut self, cluster: Arc<Cluster>) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let path = self.path.clone();
            let Ok(reading) = tokio::task::spawn_blocking(move || read(&path)).await else {
                return;
            };
            match self.judge(reading) {
                Some(Ok(policy)) => {
                    for warning in policy.unknown_labels(&cluster.node_labels()) {
                        tracing::warn!("{}: {warning}", self.path.display());
                    }
                    cluster.set_policy(Arc::new(policy));
                    cluster.audit("(file)", &format!("applied the policy {}", self.path.display()));
                }
                Some(Err(error)) => {
                    tracing::warn!("the last good policy stays in force:\n{error}");
                    cluster.metrics.policy_rejections.inc();
                }
                None => {}
            }
        }
    }

    /// Half a policy can be a valid one, so a change counts only once it has been read twice.
    fn judge(&mut self, reading: Reading) -> Option<Result<Policy, String>> {
        let is_steady = reading == self.previous;
        self.previous = reading;
        if !is_steady || self.previous == self.judged {
            return None;
        }
        self.judged = self.previous.clone();
        Some(parse(&self.path, &self.judged))
    }
}

fn read(path: &Path) -> Reading {
    let mut bytes = Vec::new();
    // One byte past the limit is enough for the parser to refuse it.
    File::open(path)
        .and_then(|file| file.take(limits::DOCUMENT_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("can't read the policy {}: {error}", path.display()))?;
    Ok(bytes)
}

fn parse(path: &Path, reading: &Reading) -> Result<Policy, String> {
    let bytes = reading.as_ref()?;
    let name = path.display().to_string();
    Policy::parse(bytes).map_err(|faults| fault::render(&faults, &name, bytes, false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_caught_while_it_is_saved_is_not_applied() {
        let old = Ok(b"strategy = 'pack'".to_vec());
        let mut file = PolicyFile { path: "p.toml".into(), judged: old.clone(), previous: old };
        let whole = "strategy = 'spread'\nbackends = ['opencl']\n";
        let mut judge = |text: &str| file.judge(Ok(text.into())).map(|verdict| verdict.is_ok());
        assert_eq!(judge(""), None);
        assert_eq!(judge(""), Some(false));
        assert_eq!(judge("strategy = 'spread'\n"), None);
        assert_eq!([judge(whole), judge(whole), judge(whole)], [None, Some(true), None]);
    }
}
