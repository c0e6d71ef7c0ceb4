//! Reads a command's output for its log, and sends it to the scheduler as it comes.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use kernq_jobs::link::Report;
use kernq_jobs::results::MAX_LOG_BYTES;
use kernq_jobs::task::TaskIndex;
use kernq_os::Process;
use kernq_os::log::Log;

use crate::lane::clock::TICK;
use crate::lane::context::RunContext;

/// Output reaches the scheduler at most this often.
const INTERVAL: Duration = Duration::from_millis(100);

/// How long to read on after the supervisor has ended. A process that escaped may hold the pipe.
const DRAINING_TIME: Duration = Duration::from_millis(500);

/// Once a log is full, a report carries only the newest so much: a flood mustn't fill the link.
const TRICKLE_BYTES: usize = 16 << 10;

pub struct LiveLog<'a> {
    context: &'a RunContext<'a>,
    task: TaskIndex,
    whole: Log,
    unsent: String,
    live_bytes: usize,
    next_report: Instant,
    /// The link that has had the log up to `unsent`.
    link: Option<u64>,
}

impl<'a> LiveLog<'a> {
    pub fn new(context: &'a RunContext<'a>, task: TaskIndex) -> Self {
        let (whole, next_report) = (Log::default(), Instant::now());
        Self { context, task, whole, unsent: String::new(), live_bytes: 0, next_report, link: None }
    }

    /// Reads to the end, or gives `false` as soon as `must_stop`.
    pub fn follow(
        &mut self,
        output: &mut kernq_os::Output,
        supervisor: &mut Process,
        mut must_stop: impl FnMut(&Process) -> bool,
    ) -> bool {
        let mut buffer = vec![0; 64 << 10];
        while !must_stop(supervisor) {
            let ended = !supervisor.is_alive();
            if ended {
                supervisor.kill();
            }
            match output.read_within(&mut buffer, if ended { DRAINING_TIME } else { TICK }) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && !ended => {}
                Ok(0) | Err(_) => return true,
                Ok(bytes) => self.push(&buffer[..bytes]),
            }
            self.report();
        }
        false
    }

    pub fn finish(self) -> String {
        self.whole.finish()
    }

    fn push(&mut self, bytes: &[u8]) {
        let text = self.whole.push(bytes);
        self.live_bytes += text.len();
        self.unsent.push_str(&text);
        if self.live_bytes > MAX_LOG_BYTES && self.unsent.len() > TRICKLE_BYTES {
            self.unsent.drain(..self.unsent.ceil_char_boundary(self.unsent.len() - TRICKLE_BYTES));
        }
    }

    fn report(&mut self) {
        if Instant::now() < self.next_report {
            return;
        }
        let mut state = self.context.services.state.lock();
        let mut text = std::mem::take(&mut self.unsent);
        if std::mem::replace(&mut self.link, state.link()) != self.link {
            text = self.whole.so_far();
        }
        if !text.is_empty() {
            state.say(Report::Log { job: self.context.key, task: self.task, text });
            self.next_report = Instant::now() + INTERVAL;
        }
    }
}
