//! Lets each user have a few submissions read at once, so that one user's can't hold up another's.
//!
//! Waking a thread costs as much as reading a small job. So one thread works through a user's
//! line, and others join it only when the line moves slowly.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::limits;

/// How long a submission waits before it asks for another thread.
const PATIENCE: Duration = Duration::from_millis(20);

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct PerUserLimiter(Mutex<HashMap<String, Arc<Mutex<Line>>>>);

#[derive(Default)]
struct Line {
    waiting: VecDeque<Work>,
    threads: usize,
}

impl PerUserLimiter {
    /// Runs `work` on a blocking thread when it is this user's turn, if the caller still waits.
    pub async fn run<T: Send + 'static>(
        &self,
        user: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> kernq_store::Result<T> {
        let line = self.0.lock().entry(user.into()).or_default().clone();
        let (reply, mut answer) = oneshot::channel();
        line.lock().waiting.push_back(Box::new(move || {
            if !reply.is_closed() {
                let _ = reply.send(work());
            }
        }));
        add_thread(&line, 1);
        let answer = match timeout(PATIENCE, &mut answer).await {
            Ok(answer) => answer,
            Err(_) => {
                add_thread(&line, limits::DECODINGS_PER_USER);
                answer.await
            }
        };
        answer.map_err(|_| kernq_store::Error::Internal("reading the request panicked".into()))
    }
}

fn add_thread(shared: &Arc<Mutex<Line>>, most: usize) {
    let mut line = shared.lock();
    if line.threads < most && !line.waiting.is_empty() {
        line.threads += 1;
        drop(line);
        let shared = shared.clone();
        tokio::task::spawn_blocking(move || serve(&shared));
    }
}

fn serve(line: &Mutex<Line>) {
    let next = || {
        let mut line = line.lock();
        let work = line.waiting.pop_front();
        line.threads -= usize::from(work.is_none());
        work
    };
    while let Some(work) = next() {
        // Its caller learns of a panic, and those behind it must still have their turn.
        let _ = catch_unwind(AssertUnwindSafe(work));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Starts work that lasts until the sender is dropped. The receiver learns when it has begun.
    fn hold(
        turns: &Arc<PerUserLimiter>,
        user: &'static str,
    ) -> (oneshot::Receiver<()>, mpsc::Sender<()>) {
        let (begin, begun) = oneshot::channel();
        let (release, released) = mpsc::channel();
        let turns = turns.clone();
        let work = move || (begin.send(()), released.recv());
        tokio::spawn(async move { turns.run(user, work).await });
        (begun, release)
    }

    async fn soon<T>(future: impl Future<Output = T>) -> T {
        timeout(Duration::from_secs(30), future).await.expect("its turn never came")
    }

    #[tokio::test]
    async fn slow_submissions_hold_up_only_their_user_and_only_at_the_limit() {
        let turns = Arc::default();
        let mut held = Vec::new();
        for _ in 0..limits::DECODINGS_PER_USER {
            let (begun, release) = hold(&turns, "busy");
            soon(begun).await.unwrap();
            held.push(release);
        }
        let (mut begun, _release) = hold(&turns, "busy");
        assert!(timeout(PATIENCE * 5, &mut begun).await.is_err());
        assert_eq!(soon(turns.run("other", || 7)).await.unwrap(), 7);
        held.pop();
        soon(begun).await.unwrap();
    }

    #[tokio::test]
    async fn a_panic_fails_its_own_submission_alone() {
        let turns = PerUserLimiter::default();
        for _ in 0..=limits::DECODINGS_PER_USER {
            assert!(soon(turns.run("user", || panic!("on purpose"))).await.is_err());
        }
        assert_eq!(soon(turns.run("user", || 7)).await.unwrap(), 7);
    }
}
