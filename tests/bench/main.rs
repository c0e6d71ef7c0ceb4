//! kernq's benchmarks: the real binary, with tokens and durability on and outputs verified,
//! beside bare host programs and Ray in the same run.
//!
//! Arguments pick rows by name. With none, every row that this machine can run is measured.

mod bare;
mod floors;
mod gpu;
mod jobs;
mod peers;
mod process;
mod report;
mod rig;
mod stand_ins;
mod sweeps;
mod transfer;
mod tuning;

use kernq_tests::Target;

use crate::report::Report;

/// Clients and stand-in agents share the cores with what they measure, so they should take little.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Row = (&'static str, fn(&mut Report));

const CPU_ROWS: [Row; 12] = [
    ("sweep", |report| sweeps::saxpy(report, Target::Cpu)),
    ("sandbox", sweeps::sandbox_cost),
    ("latency", jobs::latency),
    ("jobs", jobs::rate),
    ("long", sweeps::long_kernel),
    ("huge", sweeps::ten_million),
    ("agents", stand_ins::thousand),
    ("transfer", transfer::two_gibibytes),
    ("stack", transfer::million_outputs),
    ("serverless", process::serverless),
    ("python", peers::python_calls),
    ("idle", process::idle),
];

/// The slowest row by far, since it has to finish a million jobs first.
const BACKLOG: Row = ("backlog", jobs::rate_with_backlog);

const SERVER_ROWS: [Row; 2] = [
    ("servers-sweep", sweeps::saxpy_on_postgres),
    ("servers-sizing", stand_ins::sizing_on_postgres),
];

const GPU_ROWS: [Row; 12] = [
    ("gpu-sweep", |report| sweeps::saxpy(report, Target::Cuda)),
    ("gpu-busy", gpu::busy),
    ("gpu-input", gpu::resident_input),
    ("gpu-small", floors::small_results),
    ("gpu-narrow", floors::narrow),
    ("gpu-loop", floors::long_loop),
    ("gpu-random", floors::random),
    ("gpu-outputs", floors::large_outputs),
    ("gpu-timing", tuning::timing),
    ("gpu-tuning", tuning::tuning),
    ("gpu-search", tuning::search),
    ("gpu-mixed", gpu::mixed_batch),
];

fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    if let [first, program] = &names[..]
        && first == bare::FLAG
    {
        return bare::child_main(program);
    }
    let rows: Vec<Row> = [&CPU_ROWS[..], &[BACKLOG], &SERVER_ROWS, &GPU_ROWS].concat();
    for name in &names {
        assert!(rows.iter().any(|(row, _)| row == name), "there is no row `{name}`");
    }
    let has_gpu = rig::has_cuda();
    let mut report = Report::default();
    for (name, measure) in rows {
        if !names.is_empty() && !names.iter().any(|wanted| wanted == name) {
            continue;
        }
        if name.starts_with("gpu") && !has_gpu {
            println!("{name}: skipped, since it needs an NVIDIA GPU");
            continue;
        }
        if name.starts_with("servers") && std::env::var_os("KERNQ_TEST_POSTGRES").is_none() {
            println!("{name}: skipped, since it needs scripts/with-servers");
            continue;
        }
        report.begin(name);
        measure(&mut report);
        report.save();
    }
}
