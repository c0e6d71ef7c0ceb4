//! Ray's warm actors, measured by `ray_peer.py`.

use std::process::Command;
use std::sync::OnceLock;

use kernq_tests::{Outcome, Target, checkout};
use serde_json::Value;

/// Ray's figures for the device, measured once in a run.
pub fn ray(target: Target, figure: &str) -> f64 {
    static FIGURES: [OnceLock<Value>; 2] = [const { OnceLock::new() }; 2];
    let cuda = target == Target::Cuda;
    let figures = FIGURES[usize::from(cuda)].get_or_init(|| {
        let python = std::env::var("KERNQ_BENCH_PYTHON").unwrap_or_else(|_| "python3".into());
        let mut command = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        command.args(["--net", &python]).arg(checkout("tests/bench/ray_peer.py"));
        let printed = Outcome::of(command.arg(if cuda { "cuda" } else { "opencl" })).ok().stdout;
        // Ray prints warnings of its own before the figures.
        let figures: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        println!("  (Ray {})", figures["version"].as_str().unwrap());
        figures
    });
    figures[figure].as_f64().unwrap()
}
