//! How long results may wait for others to share their frame. Both ends pay by the frame.

use std::time::Duration;

use kernq_jobs::link::Results;

use super::queue::Queue;

/// The scheduler sends more when a device has five times this much work left.
const LONGEST: Duration = Duration::from_millis(20);

/// Behind this many assignments, a job has spent longer in the queue than a short wait adds.
const CROWD: usize = 8;
const AMID_A_CROWD: Duration = Duration::from_millis(3);

/// For results that have just left this device's queue. `None` if they should go at once.
pub fn patience(queue: &Queue, Results { job, batch, .. }: &Results) -> Option<Duration> {
    let timings = batch.records.iter().map(|record| record.timing);
    let pace_ns = timings.map(|it| it.total_ns.saturating_sub(it.build_ns)).min().unwrap_or(0);
    let ahead = Duration::from_nanos(pace_ns.saturating_mul(queue.tasks_left(*job)));
    given(ahead, queue.waiting_works())
}

/// A job can't end before the work that it has `ahead` on the device, so it loses nothing.
fn given(ahead: Duration, assignments: usize) -> Option<Duration> {
    let least = if assignments >= CROWD { AMID_A_CROWD } else { Duration::ZERO };
    Some((ahead / 4).clamp(least, LONGEST)).filter(|patience| !patience.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_job_with_more_to_come_or_a_crowded_device_waits() {
        let ms = Duration::from_millis;
        assert_eq!(given(ms(0), 0), None);
        assert_eq!(given(ms(0), 7), None);
        assert_eq!(given(ms(0), 8), Some(ms(3)));
        assert_eq!(given(ms(40), 0), Some(ms(10)));
        assert_eq!(given(ms(9000), 8), Some(ms(20)));
    }
}
