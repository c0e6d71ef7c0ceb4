//! Draws faults from a seed, inflicts them so that they overlap, and heals each in its time.

use std::collections::BTreeMap;
use std::fs::File;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kernq_tests::Signal;

use super::fleet::{Child, Fleet};
use super::proxy::{Proxy, Way};
use crate::faults::executors;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillScheduler,
    FreezeScheduler,
    FillSchedulersDisk,
    KillAgent,
    FreezeAgent,
    FillAgentsDisk,
    KillExecutor,
    FreezeExecutor,
    Cut,
    Stall,
    StopDatabase,
    StallBucket,
}

/// How many cards each fault has in the deck. Dealing from one puts every kind in a short run.
const DECK: [(Fault, usize); 12] = [
    (Fault::KillScheduler, 3),
    (Fault::FreezeScheduler, 2),
    (Fault::FillSchedulersDisk, 2),
    (Fault::KillAgent, 3),
    (Fault::FreezeAgent, 3),
    (Fault::FillAgentsDisk, 2),
    (Fault::KillExecutor, 5),
    (Fault::FreezeExecutor, 2),
    (Fault::Cut, 7),
    (Fault::Stall, 5),
    (Fault::StopDatabase, 1),
    (Fault::StallBucket, 3),
];

const WAYS: [Way; 3] = [Way::Up, Way::Down, Way::Both];

/// A fault that lasts, and what it takes to heal it.
enum Wound {
    Dead(usize),
    Frozen(usize),
    FrozenExecutor(Child),
    Full { member: usize, _filler: File },
    Stalled(usize),
    NoDatabase,
    NoBucket,
}

pub struct Storm {
    pub inflicted: BTreeMap<Fault, u32>,
    rng: Rng,
    /// The mean time from one fault to the next.
    pace: Duration,
    deck: Vec<Fault>,
    wounds: Vec<(Instant, Wound)>,
}

impl Storm {
    pub fn new(rng: Rng, pace: Duration) -> Self {
        Self { inflicted: BTreeMap::new(), rng, pace, deck: Vec::new(), wounds: Vec::new() }
    }

    /// Returns with all healed. A fault that finds nothing to strike doesn't count.
    pub fn rage(&mut self, fleet: &mut Fleet, mut faults: u32) {
        while faults > 0 {
            let fault = self.deal();
            if self.inflict(fault, fleet).is_some() {
                *self.inflicted.entry(fault).or_default() += 1;
                faults -= 1;
            }
            let next = Instant::now() + self.pace.mul_f64(2.0 * self.rng.f64());
            while Instant::now() < next {
                self.heal(fleet, |due| due <= Instant::now());
                sleep(Duration::from_millis(10));
            }
        }
        self.heal(fleet, |_| true);
    }

    fn deal(&mut self) -> Fault {
        if self.deck.is_empty() {
            self.deck.extend(DECK.iter().flat_map(|&(fault, cards)| vec![fault; cards]));
            self.rng.shuffle(&mut self.deck);
        }
        self.deck.pop().unwrap()
    }

    fn inflict(&mut self, fault: Fault, fleet: &mut Fleet) -> Option<()> {
        let (target, span) = (self.aim(fault, fleet)?, self.span(fault));
        let wound = match fault {
            Fault::KillScheduler | Fault::KillAgent => {
                fleet.kill(target);
                Some(Wound::Dead(target))
            }
            Fault::FreezeScheduler | Fault::FreezeAgent => {
                fleet.signal(target, Signal::STOP);
                Some(Wound::Frozen(target))
            }
            Fault::FillSchedulersDisk | Fault::FillAgentsDisk => {
                // With a little room left, a write fails in the middle.
                let spare = self.rng.choice([0, 0, 20 << 10, 300 << 10]).unwrap();
                let filler = fleet.disks.fill(&fleet.members[target].name, spare)?;
                Some(Wound::Full { member: target, _filler: filler })
            }
            Fault::KillExecutor => {
                self.signal_executor(fleet, target, Signal::KILL).map(|_| None)?
            }
            Fault::FreezeExecutor => {
                Some(Wound::FrozenExecutor(self.signal_executor(fleet, target, Signal::STOP)?))
            }
            Fault::Cut => {
                (fleet.wires[target].iter().map(Proxy::cut).sum::<usize>() > 0).then_some(None)?
            }
            Fault::Stall => {
                let way = self.rng.choice(WAYS);
                fleet.wires[target].iter().for_each(|proxy| proxy.stall(way));
                Some(Wound::Stalled(target))
            }
            Fault::StopDatabase => {
                fleet.servers.as_ref()?.take_database_down();
                Some(Wound::NoDatabase)
            }
            Fault::StallBucket => {
                fleet.servers.as_ref()?.bucket.stall(self.rng.choice(WAYS));
                Some(Wound::NoBucket)
            }
        };
        fleet.history.note(&format!("{fault:?} {target}, for {span:.1?}"));
        self.wounds.extend(wound.map(|wound| (Instant::now() + span, wound)));
        Some(())
    }

    /// A member or a wire that doesn't suffer from such a fault already.
    fn aim(&mut self, fault: Fault, fleet: &Fleet) -> Option<usize> {
        let is_spared = |target: usize| {
            !self.wounds.iter().any(|(_, wound)| match (fault, wound) {
                (Fault::Cut | Fault::Stall, Wound::Stalled(wire)) => {
                    fault == Fault::Stall && *wire == target
                }
                (Fault::StopDatabase, Wound::NoDatabase)
                | (Fault::StallBucket, Wound::NoBucket) => true,
                (Fault::Cut | Fault::Stall | Fault::StopDatabase | Fault::StallBucket, _) => false,
                (Fault::FillSchedulersDisk | Fault::FillAgentsDisk, Wound::Full { member, .. })
                | (_, Wound::Dead(member) | Wound::Frozen(member)) => *member == target,
                _ => false,
            })
        };
        let targets = match fault {
            Fault::KillScheduler | Fault::FreezeScheduler | Fault::FillSchedulersDisk => {
                return fleet.leader(is_spared);
            }
            Fault::Cut | Fault::Stall => 0..fleet.wires.len(),
            Fault::StopDatabase | Fault::StallBucket => 0..1,
            _ => fleet.urls.len()..fleet.members.len(),
        };
        self.rng.choice(targets.filter(|target| is_spared(*target)).collect::<Vec<_>>())
    }

    /// Most faults are brief. Some outlast the time after which a peer is given up for dead.
    fn span(&mut self, fault: Fault) -> Duration {
        let most = match fault {
            Fault::FreezeScheduler | Fault::StopDatabase | Fault::StallBucket => 6 * self.pace,
            _ => 3 * self.pace,
        };
        if self.rng.u8(..60) == 0 {
            return Duration::from_millis(self.rng.u64(10_000..16_000));
        }
        most.mul_f64(self.rng.f64())
    }

    fn signal_executor(&mut self, fleet: &Fleet, agent: usize, signal: Signal) -> Option<Child> {
        let pid = self.rng.choice(executors(fleet.members[agent].process.as_ref()?))?;
        Child::open(pid).filter(|executor| executor.signal(signal))
    }

    fn heal(&mut self, fleet: &mut Fleet, is_due: impl Fn(Instant) -> bool) {
        for (_, wound) in self.wounds.extract_if(.., |(due, _)| is_due(*due)) {
            match wound {
                Wound::Dead(member) => fleet.revive(member),
                Wound::Frozen(member) => fleet.signal(member, Signal::CONT),
                Wound::FrozenExecutor(executor) => drop(executor.signal(Signal::CONT)),
                Wound::Full { .. } => {}
                Wound::Stalled(wire) => resume(&fleet.wires[wire], self.rng.bool()),
                Wound::NoBucket => {
                    resume(fleet.servers.iter().map(|it| &it.bucket), self.rng.bool())
                }
                Wound::NoDatabase => fleet.servers.iter().for_each(|it| it.bring_database_up()),
            }
        }
    }
}

/// What a stall held back arrives late, unless it `is_lost`.
fn resume<'a>(proxies: impl IntoIterator<Item = &'a Proxy>, is_lost: bool) {
    for proxy in proxies {
        if is_lost {
            proxy.cut();
        }
        proxy.stall(None);
    }
}
