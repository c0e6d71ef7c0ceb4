//! Follows the machine's devices while an agent runs.
//!
//! Every tick looks at the system's list of cards and a few file times, which shows monitors, new
//! drivers and GPUs that come or go, and has NVML's probe read its GPUs again. The other drivers
//! are probed when any of that changes, and otherwise as seldom as their cost requires.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, mem};

use kernq_backends::drivers::driver::{Api, Driver};
use kernq_backends::drivers::native;
use kernq_backends::drivers::report::Report;

use super::machine::{Card, Machine};
use super::probe::{Failure, Probe};
use super::{Found, Options};
use crate::host;

const TICK: Duration = Duration::from_secs(5);
const SOONEST_PROBE: Duration = Duration::from_secs(10);
const LATEST_PROBE: Duration = Duration::from_secs(300);
/// A driver rests this many times as long as its probe computed: a thousandth of a core.
const REST: u32 = 1000;

/// Watches until it is dropped.
#[derive(Debug)]
pub struct Watcher {
    events: Sender<Event>,
}

enum Event {
    Probed(Box<Driver>, Box<Result<(Report, Probe), Failure>>),
    ProbeAll,
    Stop,
}

/// Calls `on_change`, on a thread of its own, once every driver has answered and then whenever
/// anything differs, the readings of a GPU included.
pub fn watch(options: Options, on_change: impl FnMut(Found) + Send + 'static) -> Watcher {
    let (events, inbox) = mpsc::channel();
    let state = State {
        options,
        events: events.clone(),
        drivers: BTreeMap::new(),
        machine: Machine::default(),
        traces: Traces::default(),
    };
    thread::spawn(move || state.run(&inbox, on_change));
    Watcher { events }
}

impl Watcher {
    /// Asks the drivers again without waiting for their turn, as after a device's fault.
    pub fn probe_now(&self) {
        let _ = self.events.send(Event::ProbeAll);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Stop);
    }
}

struct State {
    options: Options,
    events: Sender<Event>,
    drivers: BTreeMap<Driver, Watched>,
    machine: Machine,
    traces: Traces,
}

#[derive(Default)]
struct Watched {
    report: Option<Report>,
    /// `None` is at once.
    due: Option<Instant>,
    probing: bool,
    /// NVML's process is kept, since starting it costs far more than a reading.
    process: Option<Probe>,
    /// Its last probe died, which can be the machine's doing, and is being tried once more.
    doubted: bool,
    /// Ends when its last hung probe is gone. Those that can't be killed must not pile up.
    burial: Option<JoinHandle<()>>,
}

/// What changes when a driver or a GPU comes or goes.
#[derive(Default, PartialEq)]
struct Traces {
    files: Vec<(PathBuf, Option<SystemTime>)>,
    cards: Vec<Card>,
    denied: Vec<PathBuf>,
}

impl State {
    fn run(mut self, inbox: &Receiver<Event>, mut on_change: impl FnMut(Found)) {
        let mut last: Option<Found> = None;
        let mut next_tick = Instant::now();
        loop {
            if Instant::now() >= next_tick {
                next_tick = Instant::now() + TICK;
                self.look_around();
            }
            self.start_due_probes();
            // The first word is complete, or a job could be refused for want of a slow driver.
            if last.is_some() || self.drivers.values().all(|watched| watched.report.is_some()) {
                let found = self.found();
                if last.as_ref() != Some(&found) {
                    on_change(last.insert(found).clone());
                }
            }
            match inbox.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Ok(Event::Probed(driver, outcome)) => self.on_probed(&driver, *outcome),
                Ok(Event::ProbeAll) => self.drivers.values_mut().for_each(|w| w.due = None),
                Err(RecvTimeoutError::Timeout) => {}
                Ok(Event::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn found(&self) -> Found {
        let reports =
            self.drivers.iter().filter_map(|(d, watched)| Some((d, watched.report.as_ref()?)));
        Found::new(reports, &self.machine, &self.options)
    }

    fn look_around(&mut self) {
        let earlier = mem::replace(&mut self.machine, host::read_machine(&self.options.sysfs));
        self.machine.recall_displays(&earlier);
        let mut known = mem::take(&mut self.drivers);
        for driver in native::installed_drivers() {
            let watched = known.remove(&driver).unwrap_or_default();
            self.drivers.insert(driver, watched);
        }
        let libraries = self.drivers.keys().map(|driver| PathBuf::from(&driver.library));
        let files = host::driver_traces().into_iter().chain(libraries.filter(|l| l.is_absolute()));
        let modified = |file: &PathBuf| fs::metadata(file).and_then(|file| file.modified()).ok();
        let traces = Traces {
            files: files.map(|file| (file.clone(), modified(&file))).collect(),
            cards: self.machine.cards.clone(),
            denied: self.machine.denied.clone(),
        };
        if traces != self.traces {
            for watched in self.drivers.values_mut() {
                (watched.due, watched.process) = (None, None);
            }
        }
        self.traces = traces;
    }

    fn start_due_probes(&mut self) {
        let now = Instant::now();
        for (driver, watched) in &mut self.drivers {
            let stuck = watched.burial.as_ref().is_some_and(|burial| !burial.is_finished());
            if stuck || watched.probing || watched.due.is_some_and(|due| due > now) {
                continue;
            }
            // Stays set unless something calls for another probe while this one runs.
            watched.due = Some(now);
            watched.probing = true;
            let (driver, kept, events) =
                (driver.clone(), watched.process.take(), self.events.clone());
            thread::spawn(move || {
                let outcome = kept.map_or_else(|| Probe::start(&driver), Ok).and_then(Probe::ask);
                let _ = events.send(Event::Probed(Box::new(driver), Box::new(outcome)));
            });
        }
    }

    fn on_probed(&mut self, driver: &Driver, outcome: Result<(Report, Probe), Failure>) {
        let Some(watched) = self.drivers.get_mut(driver) else { return };
        watched.probing = false;
        let had_views = watched.report.as_ref().is_some_and(|report| !report.views.is_empty());
        let died = outcome.as_ref().is_err_and(|failure| !matches!(failure, Failure::Hung(_)));
        watched.doubted = died && had_views && !watched.doubted;
        if watched.doubted {
            watched.due = None;
            return;
        }
        let report = match outcome {
            Ok((report, process)) => {
                let keep = driver.api == Api::Nvml && !report.views.is_empty();
                watched.process = keep.then_some(process);
                report
            }
            Err(mut failure) => {
                if let Failure::Hung(burial) = &mut failure {
                    watched.burial = burial.take();
                }
                failure.report(driver)
            }
        };
        let rest = if watched.process.is_some() { TICK / 2 } else { rest_after(&report) };
        watched.due = watched.due.map(|_| Instant::now() + rest);

        let gpus =
            |report: &Report| report.views.iter().map(|v| (v.uuid, v.mig)).collect::<Vec<_>>();
        let changed = watched.report.as_ref().is_some_and(|old| gpus(old) != gpus(&report));
        watched.report = Some(report);
        if changed && driver.api == Api::Nvml {
            self.drivers.values_mut().for_each(|watched| watched.due = None);
        }
    }
}

fn rest_after(report: &Report) -> Duration {
    match report {
        Report { absent: true, .. } => LATEST_PROBE,
        // A driver that is not ready yet leaves no trace when it becomes so.
        Report { problems, .. } if !problems.is_empty() => SOONEST_PROBE,
        Report { cost, .. } => cost.saturating_mul(REST).clamp(SOONEST_PROBE, LATEST_PROBE),
    }
}
