//! Asks NVML how much device memory processes have.

use std::time::{Duration, Instant};

use kernq_backends::drivers::driver::Api;
use kernq_backends::drivers::native;
use kernq_backends::drivers::report::Report;

use crate::probe::Probe;

/// One reading serves all tasks for this long.
const FRESH_FOR: Duration = Duration::from_millis(200);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// It starts its probe when it is first asked.
#[derive(Default)]
pub struct MemoryGauge {
    probe: Option<Probe>,
    reading: Report,
    next_at: Option<Instant>,
}

impl MemoryGauge {
    /// The most that these processes have on any one GPU, if NVML lists any of them.
    pub fn read(&mut self, processes: &[u32]) -> Option<u64> {
        if self.next_at.is_none_or(|at| at <= Instant::now()) {
            let answer = self.probe.take().or_else(start).and_then(|probe| probe.ask().ok());
            (self.reading, self.probe) =
                answer.map(|(report, probe)| (report, Some(probe))).unwrap_or_default();
            self.next_at = Some(
                Instant::now() + if self.probe.is_some() { FRESH_FOR } else { REST_AFTER_FAILURE },
            );
        }
        let of_tasks = self
            .reading
            .views
            .iter()
            .map(|view| view.processes.iter().filter(|(pid, _)| processes.contains(pid)));
        of_tasks.filter_map(|own| own.map(|&(_, bytes)| bytes).reduce(u64::saturating_add)).max()
    }
}

fn start() -> Option<Probe> {
    Probe::start(native::installed_drivers().iter().find(|driver| driver.api == Api::Nvml)?).ok()
}
