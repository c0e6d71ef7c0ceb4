//! A `[[pools]]` table of the scheduler's config: agents that it may ask Slurm for.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use kernq_jobs::device::{Backend, Device, DeviceKind, Node};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Pool {
    pub name: String,
    /// Where compute nodes reach the scheduler.
    #[serde(deserialize_with = "crate::file::one_or_many")]
    pub server: Vec<Url>,
    #[serde(default)]
    pub sbatch: Vec<String>,
    pub max_allocations: usize,
    #[serde(with = "humantime_serde")]
    pub time_limit: Duration,
    #[serde(default = "five_minutes", with = "humantime_serde")]
    pub idle_exit: Duration,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    pub devices: Vec<ExpectedDevice>,
    #[serde(default)]
    pub nvcc: bool,
    /// The binary on the compute nodes, if its path is not the scheduler's own.
    pub kernq: Option<PathBuf>,
    /// Shell lines that run before the agent.
    #[serde(default)]
    pub setup: String,
    /// More flags for the agent.
    #[serde(default)]
    pub agent: Vec<String>,
}

/// What each allocation is expected to have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ExpectedDevice {
    pub count: NonZeroU32,
    pub kind: DeviceKind,
    pub vendor: String,
    pub name: String,
    #[serde(deserialize_with = "size")]
    pub memory: Option<String>,
    pub backends: Vec<Backend>,
    pub fp64: bool,
    pub fp16: bool,
    pub images: bool,
    pub compute_capability: Option<f64>,
}

impl Default for ExpectedDevice {
    fn default() -> Self {
        Self {
            count: NonZeroU32::MIN,
            kind: DeviceKind::Gpu,
            vendor: String::new(),
            name: String::new(),
            memory: None,
            backends: vec![Backend::Opencl],
            fp64: true,
            fp16: false,
            images: false,
            compute_capability: None,
        }
    }
}

impl Pool {
    /// The label that holds the pool's name, on each of its nodes.
    pub const LABEL: &str = "pool";

    pub fn expected_node(&self) -> Node {
        let mut labels = self.labels.clone();
        labels.insert(Self::LABEL.into(), self.name.clone());
        Node {
            name: self.name.clone(),
            os: "linux".into(),
            arch: std::env::consts::ARCH.into(),
            labels,
            sandboxed: true,
            nvcc: self.nvcc,
            link_version: kernq_jobs::link::VERSION,
            ..Node::default()
        }
    }

    fn check(&self) -> Result<(), &'static str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        let is_name = self.name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && self.name.len() <= 32
            && self.name.chars().all(is_plain);
        let is_key = |key: &String| !key.is_empty() && !key.contains('=') && key != Self::LABEL;
        let has_lanes = |device: &ExpectedDevice| !device.backends.is_empty();
        let demands = [
            (is_name, "`name` is 1 to 32 letters and digits, with - or _ between them"),
            (!self.server.is_empty(), "`server` needs the address at which nodes reach this host"),
            (self.time_limit.as_secs() >= 60, "`time-limit` is at least 1m"),
            (!self.idle_exit.is_zero(), "`idle-exit` can't be 0: an agent would leave at once"),
            (!self.devices.is_empty(), "`devices` needs at least one device to expect"),
            (self.devices.iter().all(has_lanes), "a device needs at least one of `backends`"),
            (self.labels.keys().all(is_key), "a label's key can't be empty or `pool`, or hold `=`"),
        ];
        demands.into_iter().try_for_each(|(is_met, demand)| is_met.then_some(()).ok_or(demand))
    }
}

impl ExpectedDevice {
    pub fn facts(&self) -> Device {
        let memory = self.memory.as_ref().and_then(|text| text.parse::<ByteSize>().ok());
        Device {
            name: self.name.clone(),
            vendor: self.vendor.to_lowercase(),
            kind: self.kind,
            memory: memory.map(|size| size.as_u64()),
            host_cpu: self.kind == DeviceKind::Cpu,
            display: Some(false),
            display_known: true,
            watchdog: Some(false),
            foreign_load: Some(false),
            fp64: self.fp64,
            fp16: self.fp16,
            images: self.images,
            compute_capability: self.compute_capability,
            backends: self.backends.clone(),
            ..Device::default()
        }
    }
}

pub(crate) fn checked<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Pool>, D::Error> {
    let pools = Vec::<Pool>::deserialize(from)?;
    for (position, pool) in pools.iter().enumerate() {
        let fault = |why| D::Error::custom(format!("the pool {:?}: {why}", pool.name));
        pool.check().map_err(fault)?;
        if pools[..position].iter().any(|earlier| earlier.name == pool.name) {
            return Err(fault("another pool has this name"));
        }
    }
    Ok(pools)
}

fn five_minutes() -> Duration {
    Duration::from_secs(300)
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    crate::agent::size(&String::deserialize(from)?).map(Some).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use crate::{SchedulerSettings, over_file};

    const POOL: &str = "[[pools]]\nname = 'a'\nserver = 'https://head:7410'\n\
        max-allocations = 2\ntime-limit = '4h'\ndevices = [{ memory = '40GiB' }]\n";

    fn read(text: &str) -> Result<SchedulerSettings, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        over_file(&SchedulerSettings::default(), file.path()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_pool_reads_with_its_defaults() {
        let pool = read(POOL).unwrap().pools.remove(0);
        assert_eq!(pool.devices[0].facts().memory, Some(40 << 30));
        assert_eq!(pool.expected_node().labels["pool"], "a");
        assert_eq!(pool.idle_exit.as_secs(), 300);
    }

    #[test]
    fn a_pool_that_could_not_work_is_refused() {
        for (text, cause) in [
            (POOL.replace("'a'", "'a b'"), "`name` is"),
            (POOL.replace("4h", "5s"), "at least 1m"),
            (POOL.replace("40GiB", "lots"), "line 6"),
            (POOL.replace("{ memory = '40GiB' }", ""), "at least one device"),
            (POOL.repeat(2), "another pool has this name"),
        ] {
            let error = read(&text).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
