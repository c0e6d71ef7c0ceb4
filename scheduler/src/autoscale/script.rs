//! The batch script of an allocation. It carries the token, since Slurm shows a script only to
//! its owner and to administrators, while anyone may read a command line.

use std::path::Path;

use anyhow::{Context, Result};
use kernq_config::Pool;
use kernq_jobs::device::{Backend, DeviceKind};

pub fn write(pool: &Pool, kernq: &Path, token: &str, ca: Option<&str>) -> Result<String> {
    let kernq = kernq.to_str().context("the path of kernq is not UTF-8")?;
    let flags = flags(pool);
    let agent = shlex::try_join([kernq, "agent"].into_iter().chain(flags.iter().map(|f| &**f)))?;
    let trust = ca.map_or(String::new(), |ca| {
        format!(
            "export KERNQ_CA=$kernq_data/ca.pem\ncat >\"$KERNQ_CA\" <<'END'\n{}\nEND",
            ca.trim()
        )
    });
    let (name, setup, seconds) = (&pool.name, &pool.setup, pool.time_limit.as_secs());
    let script = format!(
        r#"#!/bin/bash -l
set -e
kernq_data=$(mktemp -d -t kernq.XXXXXX)
trap 'rm -rf "$kernq_data"' EXIT
cat >"$kernq_data/token" <<'END'
{token}
END
{trust}
# Slurm numbers GPUs by their addresses, and CUDA would put the fastest first.
export CUDA_DEVICE_ORDER=PCI_BUS_ID
{setup}
# Slurm names the GPUs that it gives, but hides none from a job that got none.
[ -n "${{SLURM_JOB_GPUS-}}" ] && kernq_hidden= || kernq_hidden=--exclude=gpu
# On SIGTERM the agent needs its folder until it has left.
trap : TERM
{agent} $kernq_hidden --name="{name}-$SLURM_JOB_ID" --time-limit=$(({seconds} - SECONDS))s \
    --data="$kernq_data" --token-file="$kernq_data/token"
"#
    );
    // `sbatch` refuses the line ends of a setting or a certificate that was saved on Windows.
    Ok(script.replace("\r\n", "\n"))
}

fn flags(pool: &Pool) -> Vec<String> {
    let mut flags = vec![format!("--idle-exit={}ms", pool.idle_exit.as_millis())];
    flags.extend(pool.server.iter().map(|url| format!("--server={url}")));
    let labels = pool.expected_node().labels;
    flags.extend(labels.iter().map(|(key, value)| format!("--label={key}={value}")));
    for kind in [DeviceKind::Cpu, DeviceKind::Gpu, DeviceKind::Accelerator] {
        if !pool.devices.iter().any(|device| device.kind == kind) {
            flags.push(format!("--exclude={kind}"));
        }
    }
    if pool.devices.iter().any(|device| device.backends.contains(&Backend::Command)) {
        flags.push("--allow-commands".into());
    }
    flags.extend(pool.agent.iter().cloned());
    flags
}
