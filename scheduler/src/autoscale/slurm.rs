//! Slurm's commands.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kernq_config::Pool;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(120);

/// `sbatch` copies its environment to the job, and the scheduler's holds the keys to its store.
const PASSED_ON: [&str; 7] =
    ["PATH", "LD_LIBRARY_PATH", "HOME", "USER", "LOGNAME", "SLURM_CONF", "SLURM_CONF_SERVER"];

/// A Slurm job that has not ended.
#[derive(Debug, PartialEq)]
pub struct Queued {
    pub id: u64,
    /// The id of its agent's token, which ends its name.
    pub token: u64,
    pub is_pending: bool,
}

/// This user's jobs whose names start with `prefix`.
pub async fn list(prefix: &str) -> Result<Vec<Queued>> {
    let table = run("squeue", &["--me", "--all", "--noheader", "--format=%A %T %j"], "").await?;
    Ok(table.lines().filter_map(|line| queued(line, prefix)).collect())
}

fn queued(line: &str, prefix: &str) -> Option<Queued> {
    let (id, rest) = line.split_once(' ')?;
    let (state, name) = rest.split_once(' ')?;
    let token = name.strip_prefix(prefix)?.parse().ok()?;
    Some(Queued { id: id.parse().ok()?, token, is_pending: state == "PENDING" })
}

pub async fn submit(pool: &Pool, name: &str, script: &str) -> Result<u64> {
    let name = format!("--job-name={name}");
    let time = format!("--time={}", pool.time_limit.as_secs().div_ceil(60));
    // Of two like options the later counts.
    let ours = ["--parsable", "--no-requeue", "--nodes=1", &name, &time];
    let args: Vec<_> = pool.sbatch.iter().map(String::as_str).chain(ours).collect();
    let answer = run("sbatch", &args, script).await?;
    let id = answer.lines().last().and_then(|line| line.split(';').next()?.parse().ok());
    id.with_context(|| format!("sbatch gave no job id, but {answer:?}"))
}

pub async fn cancel_if_pending(id: u64) -> Result<()> {
    run("scancel", &["--state=PENDING", &id.to_string()], "").await.map(drop)
}

async fn run(program: &str, args: &[&str], input: &str) -> Result<String> {
    let variables = PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command.args(args).env_clear().envs(variables).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("can't run {program}"))?;
    let talk = async {
        if let Some(mut stdin) = child.stdin.take() {
            // A command that doesn't read its input says why as it exits.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = timeout(PATIENCE, talk).await.with_context(|| format!("{program} hangs"))??;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed: {}", complaint.trim().replace('\n', "; "));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pools_own_jobs_are_read_from_the_queue() {
        let read = |line| queued(line, "kernq.a.0f.");
        let ours = Queued { id: 7, token: 12, is_pending: true };
        assert_eq!(read("7 PENDING kernq.a.0f.12"), Some(ours));
        assert_eq!(read("8 RUNNING kernq.a.ff.12"), None);
        assert_eq!(read("9 RUNNING my kernq.a.0f.12"), None);
    }
}
