//! A seeded simulator: the real core among imagined agents, links and a store, on a clock of its
//! own. Every run is watched by a checker that shares no logic with the core.

mod agent;
mod allocations;
mod answers;
mod behaviour;
mod benchmark;
mod chaos;
mod checker;
mod faults;
mod lab;
mod reference;
mod scale;
mod scenario;
mod sharing;
mod world;
