//! End-to-end tests of the real binary. They share one executable, which keeps builds short.

mod devices;
mod examples;
mod format;
