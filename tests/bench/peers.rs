//! The peers that are programs of their own: Ray, a CUDA host program, a profiler and Kernel Tuner.

use std::process::Command;
use std::sync::OnceLock;

use kernq_tests::{Outcome, Site, Target, checkout};
use serde_json::Value;

use crate::report::{Report, median};

/// Ray's figures for the device, measured once in a run.
pub fn ray(target: Target, figure: &str) -> f64 {
    static FIGURES: [OnceLock<Value>; 2] = [const { OnceLock::new() }; 2];
    let cuda = target == Target::Cuda;
    let figures = FIGURES[usize::from(cuda)].get_or_init(|| {
        let mut command = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        command.args(["--net", &python()]).arg(checkout("tests/bench/ray_peer.py"));
        let printed = Outcome::of(command.arg(if cuda { "cuda" } else { "opencl" })).ok().stdout;
        // Ray prints warnings of its own before the figures.
        let figures: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
        println!("  (Ray {})", figures["version"].as_str().unwrap());
        figures
    });
    figures[figure].as_f64().unwrap()
}

fn python() -> String {
    std::env::var("KERNQ_BENCH_PYTHON").unwrap_or_else(|_| "python3".into())
}

/// A rate of `floors.cu`: the median of three runs.
pub fn host_program(figure: &str) -> f64 {
    static RUNS: OnceLock<[Value; 3]> = OnceLock::new();
    let runs = RUNS.get_or_init(|| {
        let (site, source) = (Site::new(), checkout("tests/bench/floors.cu"));
        Outcome::of(site.program("nvcc").args(["-O2", "-arch=native"]).arg(source)).ok();
        let mut program = site.program(site.path("a.out"));
        program.env("CUDA_DEVICE_MAX_CONNECTIONS", "32");
        [(); 3].map(|()| Outcome::of(&mut program).ok().json())
    });
    assert!(runs.iter().all(|run| run["error"] == 0));
    median(runs.iter().map(|run| run[figure].as_f64().unwrap()))
}

/// What `gpu_peers.py` prints. Its home is new, so it finds nothing compiled.
pub fn on_gpu(args: &[&str]) -> Value {
    let site = Site::new();
    let printed =
        Outcome::of(site.program(python()).arg(checkout("tests/bench/gpu_peers.py")).args(args))
            .ok()
            .stdout;
    serde_json::from_str(printed.lines().last().unwrap()).unwrap()
}

/// The package of this checkout, with the binary that is being measured.
pub fn python_calls(report: &mut Report) {
    let site = Site::new();
    let mut command = site.program(python());
    command
        .env("PYTHONPATH", checkout("python/src"))
        .env("KERNQ_PROGRAM", kernq_tests::built("kernq"));
    let figures = Outcome::of(command.arg(checkout("tests/bench/python_calls.py"))).ok().json();
    for (name, milliseconds) in figures.as_object().unwrap() {
        report.figure(name, milliseconds.as_f64().unwrap(), "ms");
    }
}
