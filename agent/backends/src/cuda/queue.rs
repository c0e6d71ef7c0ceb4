//! Keeps a slot's commands, and then issues them with as few calls to the driver as will do.
//!
//! Each task's list has a **head** of moves that set it up, a **body**, and a **tail** of moves that
//! fetch its outputs. One kernel does all the heads of a slot, and one all the tails. Each slot has
//! a stream, so its moves overlap other slots' kernels; a mark keeps the bodies of slots in turn.

use std::rc::Rc;

use cudarc::driver::sys::CUstream;

use super::call::Call;
use super::graph::{Graphs, ROW};
use super::helpers::Helpers;
use super::memory::pinned;
use super::module::Module;
use super::moves::Move;
use super::stand_ins::StandIns;
use super::timers::{Stream, Timers};
use crate::context::{Mode, SLOTS, STAGING_BYTES};
use crate::error::{Error, Result};

/// Fewer moves than this, and larger ones, are left to the driver.
const FEWEST_MERGED: usize = 8;
const LARGEST_MERGED: u64 = 64 << 10;
const TABLE_MOVES: usize = 4096;

/// A row of several tasks' launches goes as a graph from this length on.
const SHORTEST_ROW: usize = 16;

/// A driver's queue takes this many timed launches without blocking.
const GATED: usize = 32;

enum Command {
    Move(Move),
    /// With its timer, and its module's graphs.
    Launch(Call, Option<usize>, Rc<Graphs>),
}

impl Command {
    fn timer(&self) -> Option<usize> {
        if let Self::Launch(_, timer, _) = self { *timer } else { None }
    }

    /// If a graph can make it.
    fn as_node(&self) -> Option<(&Call, &Rc<Graphs>)> {
        match self {
            Self::Launch(call, _, graphs) if call.is_plain() => Some((call, graphs)),
            _ => None,
        }
    }

    fn shares_a_row_with(&self, other: &Self) -> bool {
        let nodes = self.as_node().zip(other.as_node());
        self.timer() == other.timer() && nodes.is_some_and(|((_, a), (_, b))| Rc::ptr_eq(a, b))
    }

    fn issue(&self, stream: &Stream) -> Result<()> {
        match self {
            Self::Move(it) => it.issue(stream.handle),
            Self::Launch(call, ..) => call.launch(stream.handle),
        }
    }
}

struct Slot {
    stream: Stream,
    timers: Timers,
    stand_ins: StandIns,
    staging: *mut u8,
    table: *mut Move,
    /// How much of the table outstanding commands read.
    tabled: usize,
}

pub struct Queue {
    slots: Vec<Slot>,
    current: usize,
    mode: Mode,
    /// Those not issued yet, and where each task's start among them.
    commands: Vec<Command>,
    starts: Vec<usize>,
    /// The slot whose bodies were issued last.
    launched: usize,
    side_streams: Vec<Stream>,
    helpers: Option<Helpers>,
}

impl Queue {
    pub fn new() -> Result<Self> {
        let slot = |_| {
            let (staging, table) = (pinned(STAGING_BYTES)?, pinned(TABLE_MOVES)?);
            Ok(Slot {
                stream: Stream::new()?,
                timers: Timers::new()?,
                stand_ins: StandIns::default(),
                staging,
                table,
                tabled: 0,
            })
        };
        let (commands, starts, side_streams, helpers) = Default::default();
        let slots = (0..SLOTS).map(slot).collect::<Result<_>>()?;
        Ok(Self {
            slots,
            current: 0,
            mode: Mode::PLAIN,
            commands,
            starts,
            launched: 0,
            side_streams,
            helpers,
        })
    }

    pub fn begin(&mut self, slot: usize, mode: Mode) -> Result<()> {
        self.direct()?;
        (self.current, self.mode) = (slot, mode);
        let Slot { stream, timers, .. } = &mut self.slots[slot];
        timers.overhead_ns =
            if mode.is_precise { loaded(&mut self.helpers)?.overhead_ns(stream)? } else { 0 };
        Ok(())
    }

    pub fn next_task(&mut self) {
        self.starts.push(self.commands.len());
    }

    pub fn staging(&self, slot: Option<usize>) -> *mut u8 {
        self.slots[slot.unwrap_or(self.current)].staging
    }

    pub fn stand_ins(&mut self) -> &mut StandIns {
        &mut self.slots[self.current].stand_ins
    }

    pub fn push(&mut self, it: Move) {
        self.commands.push(Command::Move(it));
    }

    /// A launch that may be refused is issued at once, so that the error finds its task.
    pub fn launch(&mut self, module: &Module, call: Call, timer: Option<usize>) -> Result<()> {
        if !module.accepted.borrow().contains(&call.shape) {
            self.issue_at_once(&call, timer)?;
            module.accepted.borrow_mut().insert(call.shape);
            return Ok(());
        }
        self.commands.push(Command::Launch(call, timer, Rc::clone(&module.graphs)));
        let start = self.starts.last().copied().unwrap_or(0);
        if self.commands.len() - start < ROW { Ok(()) } else { self.flush() }
    }

    /// Issues what is kept, and gives the stream for a command that is not timed.
    pub fn direct(&mut self) -> Result<CUstream> {
        self.flush()?;
        let Slot { stream, timers, .. } = &mut self.slots[self.current];
        timers.switch(stream, None).map(|()| stream.handle)
    }

    pub fn wait(&mut self, slot: Option<usize>) -> Result<()> {
        let slot = &mut self.slots[slot.unwrap_or(self.current)];
        slot.stream.wait()?;
        slot.tabled = 0;
        Ok(())
    }

    /// The slot must be idle.
    pub fn take_times(&mut self, slot: usize) -> Result<Vec<u64>> {
        self.slots[slot].stand_ins = StandIns::default();
        self.slots[slot].timers.take()
    }

    fn issue_at_once(&mut self, call: &Call, timer: Option<usize>) -> Result<()> {
        self.flush()?;
        self.take_turn()?;
        let Slot { stream, timers, .. } = &mut self.slots[self.current];
        timers.switch(stream, timer)?;
        call.launch(stream.handle)?;
        timers.switch(stream, timer.filter(|_| !self.mode.is_precise))?;
        stream.set_mark()
    }

    fn take_turn(&mut self) -> Result<()> {
        let before = std::mem::replace(&mut self.launched, self.current);
        if before != self.current {
            self.slots[self.current].stream.follow(&self.slots[before].stream)?;
        }
        self.slots[self.current].timers.make_room()
    }

    /// A failure drops what is kept. Where that belongs to several tasks, none of them may go on.
    fn flush(&mut self) -> Result<()> {
        let is_shared = !self.starts.is_empty();
        match self.issue_kept() {
            Err(Error::Task(error)) if is_shared => Err(Error::Broken(error.message)),
            issued => issued,
        }
    }

    fn issue_kept(&mut self) -> Result<()> {
        let (mut commands, starts) =
            (std::mem::take(&mut self.commands), std::mem::take(&mut self.starts));
        let (mut heads, mut bodies, mut tails, mut start) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for end in starts.into_iter().chain([commands.len()]) {
            let list = &commands[std::mem::replace(&mut start, end)..end];
            let list = &list[take_independent(list.iter(), &mut heads)..];
            let body = &list[..list.len() - take_independent(list.iter().rev(), &mut tails)];
            bodies.extend((!body.is_empty()).then_some(body));
        }
        self.move_all(heads)?;
        if !bodies.is_empty() {
            self.take_turn()?;
            match (self.mode.is_precise, self.mode.width.min(bodies.len())) {
                (true, _) => self.issue_precisely(&bodies)?,
                (_, 1) => self.issue_in_turn(&bodies)?,
                (_, width) => self.issue_side_by_side(&bodies, width)?,
            }
            self.slots[self.current].stream.set_mark()?;
        }
        self.move_all(tails)?;
        commands.clear();
        self.commands = commands;
        Ok(())
    }

    /// No two of them conflict.
    fn move_all(&mut self, mut moves: Vec<Move>) -> Result<()> {
        let slot = &mut self.slots[self.current];
        if !moves.is_empty() {
            slot.timers.switch(&mut slot.stream, None)?;
        }
        let is_small = |it: &Move| it.bytes <= LARGEST_MERGED;
        let small = moves.iter().filter(|it| is_small(it)).count();
        if small >= FEWEST_MERGED && slot.tabled + small <= TABLE_MOVES {
            // SAFETY: this part of the table is in bounds, nothing reads it, and any bytes make a move.
            let table =
                unsafe { std::slice::from_raw_parts_mut(slot.table.add(slot.tabled), small) };
            table
                .iter_mut()
                .zip(moves.extract_if(.., |it| is_small(it)))
                .for_each(|(entry, it)| *entry = it);
            slot.tabled += small;
            loaded(&mut self.helpers)?.move_all(table, &slot.stream)?;
            // Once the next slot's bodies fill the device, this kernel would wait for them to end.
            slot.stream.set_mark()?;
        }
        moves.iter().try_for_each(|it| it.issue(slot.stream.handle))
    }

    fn issue_in_turn(&mut self, bodies: &[&[Command]]) -> Result<()> {
        let Slot { stream, timers, .. } = &mut self.slots[self.current];
        let commands = Vec::from_iter(bodies.iter().copied().flatten());
        // A task by itself may have its time compared, which must not depend on the tasks before it.
        let shortest = if bodies.len() > 1 { SHORTEST_ROW } else { ROW };
        for row in commands.chunk_by(|a, b| a.shares_a_row_with(b)).flat_map(|it| it.chunks(ROW)) {
            let calls = row.iter().filter_map(|it| Some(it.as_node()?.0));
            let graph = match row[0].as_node().filter(|_| row.len() >= shortest) {
                Some((_, graphs)) => graphs.prepare(self.current, &Vec::from_iter(calls))?,
                None => None,
            };
            timers.switch(stream, row[0].timer())?;
            match graph {
                Some(graph) => graph.launch(stream.handle)?,
                None => row.iter().try_for_each(|command| command.issue(stream))?,
            }
        }
        Ok(())
    }

    fn issue_precisely(&mut self, bodies: &[&[Command]]) -> Result<()> {
        let (Slot { stream, timers, .. }, helpers) =
            (&mut self.slots[self.current], loaded(&mut self.helpers)?);
        for commands in bodies.iter().flat_map(|body| body.chunks(GATED)) {
            helpers.behind_gate(stream, |stream| {
                commands.iter().try_for_each(|command| {
                    timers.switch(stream, command.timer())?;
                    command.issue(stream)?;
                    timers.switch(stream, None)
                })
            })?;
        }
        Ok(())
    }

    /// Streams share the device's few queues, in which a command that waits holds up all behind it. So
    /// every stream gets its first command before any gets its second.
    fn issue_side_by_side(&mut self, bodies: &[&[Command]], width: usize) -> Result<()> {
        while self.side_streams.len() < width {
            self.side_streams.push(Stream::new()?);
        }
        let (Slot { stream: main, timers, .. }, streams) =
            (&mut self.slots[self.current], &mut self.side_streams[..width]);
        timers.switch(main, None)?;
        main.set_mark()?;
        streams.iter().try_for_each(|stream| stream.follow(main))?;
        for round in bodies.chunks(width) {
            for step in 0..=round.iter().map(|body| body.len()).max().unwrap_or(0) {
                for (stream, body) in streams.iter_mut().zip(round) {
                    timers.switch(stream, body.get(step).and_then(Command::timer))?;
                }
                let mut commands = streams
                    .iter()
                    .zip(round)
                    .filter_map(|(stream, body)| Some((stream, body.get(step)?)));
                commands.try_for_each(|(stream, command)| command.issue(stream))?;
            }
        }
        streams.iter().try_for_each(Stream::set_mark)?;
        streams.iter().try_for_each(|stream| main.follow(stream))
    }
}

fn loaded(helpers: &mut Option<Helpers>) -> Result<&mut Helpers> {
    let known = helpers.take().map_or_else(Helpers::load, Ok)?;
    Ok(helpers.insert(known))
}

/// Adds moves to `taken` for as long as their order doesn't matter, and tells how many.
fn take_independent<'a>(
    commands: impl Iterator<Item = &'a Command>,
    taken: &mut Vec<Move>,
) -> usize {
    let before = taken.len();
    for command in commands {
        match command {
            Command::Move(it) if !taken[before..].iter().any(|other| other.conflicts_with(it)) => {
                taken.push(*it)
            }
            _ => break,
        }
    }
    taken.len() - before
}
