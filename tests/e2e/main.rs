//! End-to-end tests of the real binary. They share one executable, which keeps builds short.

// They watch processes through /proc, and reach Windows through Wine.
#![cfg(target_os = "linux")]

mod api;
mod chaos;
mod cli;
mod clients;
mod command_files;
mod commands;
mod devices;
mod examples;
mod faults;
mod format;
mod health;
mod job_time;
mod manual;
mod policy;
mod policy_checks;
mod sandbox;
mod services;
mod sharing;
mod slurm;
mod spine;
mod storage;
mod windows;
