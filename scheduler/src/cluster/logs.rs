//! The output of commands that are still running. It is kept in memory until their result comes.

use std::collections::VecDeque;

use kernq_jobs::results::MAX_LOG_BYTES;
use kernq_jobs::task::{JobId, TaskIndex};
use tokio::time::Instant;

use super::Cluster;

/// How much of what a follower has read it remembers, to find its place in the stored log.
const LANDMARK_BYTES: usize = 256;

/// The logs of one node, the oldest first.
#[derive(Default)]
pub(super) struct LiveLogs(VecDeque<LiveLog>);

struct LiveLog {
    job: JobId,
    task: TaskIndex,
    /// Tells one attempt's log from another's.
    began: Instant,
    /// The bytes that were dropped before `text`.
    dropped: usize,
    text: String,
}

impl LiveLogs {
    /// A node needs no more logs than it has `queues`, which each run one task at a time.
    pub fn append(&mut self, job: JobId, task: TaskIndex, text: &str, queues: usize) {
        if self.find(job, task).is_none() {
            let log = LiveLog { job, task, began: Instant::now(), dropped: 0, text: String::new() };
            self.0.push_back(log);
            self.0.drain(..self.0.len().saturating_sub(queues));
        }
        let Some(log) = self.0.iter_mut().find(|log| (log.job, log.task) == (job, task)) else {
            return;
        };
        log.text.push_str(text);
        if log.text.len() > MAX_LOG_BYTES {
            let cut = log.text.ceil_char_boundary(log.text.len() - MAX_LOG_BYTES / 2);
            log.text = log.text.split_off(cut);
            log.dropped += cut;
        }
    }

    pub fn text(&self, job: JobId, task: TaskIndex) -> &str {
        self.find(job, task).map_or("", |log| &log.text)
    }

    pub fn all(&self) -> impl Iterator<Item = (JobId, TaskIndex, &str)> {
        self.0.iter().map(|log| (log.job, log.task, &*log.text))
    }

    pub fn forget(&mut self, is_over: impl Fn(JobId, TaskIndex) -> bool) {
        self.0.retain(|log| !is_over(log.job, log.task));
    }

    fn find(&self, job: JobId, task: TaskIndex) -> Option<&LiveLog> {
        self.0.iter().find(|log| (log.job, log.task) == (job, task))
    }
}

/// How far a follower has read.
#[derive(Default)]
pub struct LogCursor {
    began: Option<Instant>,
    position: usize,
    /// The last that was read.
    landmark: String,
}

impl LogCursor {
    /// For a follower that has read `position` bytes, which ended in `last`.
    pub fn after(position: usize, last: &str) -> Self {
        Self { began: None, position, landmark: tail(last).into() }
    }

    fn read(&mut self, log: &LiveLog) -> String {
        // An agent sends a log again from its start on each new link.
        let news = match self.began.replace(log.began) == Some(log.began) {
            true => &log.text[self.position.saturating_sub(log.dropped)..],
            false => self.rest(&log.text),
        };
        self.position = log.dropped + log.text.len();
        self.landmark = tail(&[&self.landmark, tail(news)].concat()).into();
        news.into()
    }

    /// What the stored log adds. Its start may differ from what was read, or its middle be cut.
    pub fn rest<'a>(&self, stored: &'a str) -> &'a str {
        match stored.split_at_checked(self.position) {
            Some((read, rest)) if read.ends_with(&self.landmark) => rest,
            _ => match stored.rsplit_once(&self.landmark) {
                Some((_, rest)) => rest,
                None => self.after_last_lines(stored),
            },
        }
    }

    /// A follower reads every attempt and only the last is stored, so the stored log may start
    /// inside the landmark.
    fn after_last_lines<'a>(&self, stored: &'a str) -> &'a str {
        let mut endings = self.landmark.match_indices('\n').map(|(at, _)| &self.landmark[at + 1..]);
        endings.find_map(|lines| stored.strip_prefix(lines)).unwrap_or(stored)
    }
}

fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(LANDMARK_BYTES))..]
}

impl Cluster {
    /// What a running task has written since `cursor`. `None` if no node has a log of it.
    pub fn live_log(&self, job: JobId, task: TaskIndex, cursor: &mut LogCursor) -> Option<String> {
        let state = self.state.lock();
        let mut links = state.nodes.values().filter_map(|node| node.link.as_ref());
        links.find_map(|link| link.logs.find(job, task)).map(|log| cursor.read(log))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_reads_each_byte_once() {
        let (mut logs, mut cursor) = (LiveLogs::default(), LogCursor::default());
        let mut read = String::new();
        for text in ["one\n", "één\n", ""] {
            logs.append(1, 0, text, 1);
            read += &cursor.read(logs.find(1, 0).unwrap());
        }
        assert_eq!(read, "one\néén\n");
        assert_eq!(cursor.rest("one\néén\ntwo\n"), "two\n");
        assert_eq!(cursor.rest("a note\none\néén\ntwo\n"), "two\n");
        assert_eq!(cursor.rest("één\ntwo\n"), "two\n");
        assert_eq!(cursor.rest("another attempt\n"), "another attempt\n");
    }

    #[test]
    fn memory_is_bounded() {
        let mut logs = LiveLogs::default();
        for task in 0..5 {
            logs.append(1, task, &"€".repeat(MAX_LOG_BYTES), 2);
        }
        assert_eq!(logs.0.iter().map(|log| log.task).collect::<Vec<_>>(), [3, 4]);
        assert!(logs.0.iter().all(|log| log.text.len() <= MAX_LOG_BYTES));
    }
}
