//! Asks one driver for its views, in a child process that it is free to crash or hang.
//!
//! The child answers each line on its input with a marked line of JSON, and ends with its input.
//! Whatever else it prints is the driver's, and is quoted if it dies.

use std::env;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::process::{Child, ExitCode, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kernq_backends::Lister;
use kernq_backends::drivers::driver::{Api, Driver};
use kernq_backends::drivers::report::Report;
use kernq_backends::drivers::{environment, native};
use kernq_os::process;
use tempfile::TempDir;

const DEADLINE: Duration = Duration::from_secs(10);
const MARK: &str = "@kernq-report ";
const MAX_LINE_BYTES: u64 = 16 << 20;

pub enum Failure {
    NotStarted(io::Error),
    /// With the thread that waits for the killed process to go.
    Hung(Option<JoinHandle<()>>),
    /// With how the process ended, and its last words.
    Died(String),
}

/// A probe's process, which is killed on drop.
pub struct Probe {
    child: Option<Child>,
    replies: Receiver<Reply>,
    _home: TempDir,
}

enum Reply {
    Report(Report),
    Closed { last_words: String },
}

impl Failure {
    pub fn report(self, driver: &Driver) -> Report {
        let remedy = match driver.api {
            Api::Opencl if driver.is_loader() => {
                "it loads every OpenCL driver at once, so mend the one that fails; those that are \
                 registered and work are used all the same"
            }
            Api::Opencl if !driver.guessed => "update the driver, or remove it if nothing needs it",
            _ => "see what `nvidia-smi` and the system's log say; the machine may need a restart",
        };
        Report::problem(match self {
            Failure::NotStarted(error) => format!("can't start a process to probe it: {error}"),
            Failure::Hung(_) => {
                let seconds = DEADLINE.as_secs();
                format!("the driver hung, with no answer in {seconds} s; {remedy}")
            }
            Failure::Died(how) => {
                format!("the driver crashed listing its devices ({how}); {remedy}")
            }
        })
    }
}

impl Probe {
    pub fn once(driver: &Driver) -> Report {
        match Probe::start(driver).and_then(Probe::ask) {
            Ok((report, _)) => report,
            Err(failure) => failure.report(driver),
        }
    }

    pub fn start(driver: &Driver) -> Result<Probe, Failure> {
        Probe::spawn(driver).map_err(Failure::NotStarted)
    }

    fn spawn(driver: &Driver) -> io::Result<Probe> {
        let home = tempfile::tempdir()?;
        let mut command = process::child("__probe", home.path());
        command
            .arg(serde_json::to_string(driver)?)
            .envs(environment::for_driver(driver, home.path())?);
        let (output, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let (sender, replies) = mpsc::channel();
        thread::Builder::new().spawn(move || read_replies(output, &sender))?;
        Ok(Probe { child: Some(command.spawn()?), replies, _home: home })
    }

    pub fn ask(mut self) -> Result<(Report, Probe), Failure> {
        let child = self.child.as_mut().expect("the child is taken only at the end");
        // If it is dead already, the reply says how.
        let _ = child.stdin.as_mut().map(|input| input.write_all(b"\n"));
        let last_words = match self.replies.recv_timeout(DEADLINE) {
            Ok(Reply::Report(report)) => return Ok((report, self)),
            Ok(Reply::Closed { last_words }) => last_words,
            Err(RecvTimeoutError::Disconnected) => String::new(),
            Err(RecvTimeoutError::Timeout) => return Err(Failure::Hung(self.kill())),
        };
        let _ = child.kill();
        let status = child.wait().map_or_else(|error| error.to_string(), |s| s.to_string());
        Err(Failure::Died(match last_words.as_str() {
            "" => status,
            _ => format!("{status}, after printing {last_words:?}"),
        }))
    }

    /// Waits on another thread: a process that is stuck in a GPU's kernel driver may never end.
    fn kill(&mut self) -> Option<JoinHandle<()>> {
        let mut child = self.child.take()?;
        let _ = child.kill();
        thread::Builder::new().spawn(move || drop(child.wait())).ok()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        self.kill();
    }
}

fn read_replies(output: PipeReader, replies: &Sender<Reply>) {
    let mut output = BufReader::new(output);
    let mut last_words = String::new();
    let mut bytes = Vec::new();
    while let Ok(1..) = output.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes) {
        let line = String::from_utf8_lossy(&bytes);
        match line.strip_prefix(MARK).map(serde_json::from_str) {
            Some(Ok(report)) => drop(replies.send(Reply::Report(report))),
            _ if line.trim().is_empty() => {}
            _ => last_words = line.trim().chars().take(200).collect(),
        }
        bytes.clear();
    }
    let _ = replies.send(Reply::Closed { last_words });
}

/// The whole of `kernq __probe DRIVER`.
pub fn child_main() -> ExitCode {
    let driver = env::args().nth(2).and_then(|text| serde_json::from_str::<Driver>(&text).ok());
    let Some(driver) = driver else { return ExitCode::from(2) };
    let input = BufReader::new(native::enter_probe());
    // On a thread of its own, so that a hung probe still ends with its parent.
    let (requests, asked) = mpsc::channel();
    thread::spawn(move || {
        input.lines().map_while(Result::ok).for_each(|_| requests.send(()).unwrap_or(()));
        kernq_os::exit_now(0)
    });
    let mut lister = Lister::default();
    for () in asked {
        let report = lister.report(&driver);
        let json = serde_json::to_string(&report).expect("a report is plain data");
        if io::stdout().write_all(format!("\n{MARK}{json}\n").as_bytes()).is_err() {
            break;
        }
    }
    kernq_os::exit_now(0)
}
