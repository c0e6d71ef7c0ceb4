//! The first step in cancelling a command job: its running tasks hand in their logs and outputs.

use kernq_jobs::link::Order;
use kernq_jobs::task::JobKey;

use super::{Core, Now};

/// An agent of an earlier version can't read [`Order::Halt`].
const HALT_SINCE_VERSION: u32 = 2;

pub enum Halt {
    /// An agent that can be reached has yet to answer for a task.
    Underway,
    Over {
        unfinished: u64,
    },
}

impl Core {
    /// Starts no more of the job's tasks, and halts those that run. Call it until that is over.
    pub fn halt(&mut self, key: JobKey, now: Now) -> Option<Halt> {
        self.clock = now;
        let job = self.current(key)?;
        let reachable = job.holders.keys().filter_map(|&device| {
            let host = self.devices.host(device);
            let connection =
                host.connection.filter(|_| host.info.link_version >= HALT_SINCE_VERSION)?;
            Some((self.devices[device].node, connection))
        });
        let (reachable, parts) = (Vec::from_iter(reachable), job.parts.len());
        let over = Halt::Over { unfinished: job.unfinished.len() };
        let told = self.job_mut(key.id).halted.get_or_insert_default();
        let untold =
            Vec::from_iter(reachable.iter().filter(|(_, connection)| told.insert(*connection)));
        untold.into_iter().for_each(|(node, _)| self.send(*node, Order::Halt { job: key }));
        (0..parts).for_each(|index| self.file((key.id, index)));
        Some(if reachable.is_empty() { over } else { Halt::Underway })
    }
}
