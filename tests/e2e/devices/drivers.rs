//! A driver that a probe lists also runs jobs, however it is installed and set up.

use std::fs;

use kernq_tests::{Cluster, Outcome, Site, Target, built};
use serde_json::{Value, json};

use super::{list, local_devices, made_up};
use crate::faults::{assert_works, unruly_job};

fn radeon_that_needs(variable: &str) -> Site {
    let mut site = made_up(&json!({ "driver": [{
        "platform": "AMD Accelerated Parallel Processing",
        "devices": [{ "name": "gfx803", "vendor": "amd", "pci": "0000:03:00.0" }],
        "needs": variable,
        "on_pocl": true,
    }]}));
    site.set_env(variable, "1");
    site
}

#[test]
fn a_variable_that_shows_a_device_reaches_its_executors() {
    let mut cluster = Cluster::start(radeon_that_needs("ROC_ENABLE_PRE_VEGA"), &[]);
    cluster.add_agent("a", &["--sysfs", "sys"]);
    let id = cluster.submit(&unruly_job(Target::Cpu, 1, -1, -1, "pending_timeout = '5s'"), &[]);
    assert_eq!(cluster.wait(id)["state"], "succeeded");
    assert_eq!(cluster.tasks(id)[0]["device"], "a/0000:03:00.0");
}

#[test]
fn a_probe_sees_no_variable_that_jobs_would_not() {
    for variable in ["AWS_SECRET_ACCESS_KEY", "NVIDIA_API_KEY", "NEO4J_PASSWORD", "EDITOR"] {
        let found = local_devices(&radeon_that_needs(variable), &["--sysfs", "sys"]);
        assert_eq!(list(&found["items"]), [] as [Value; 0], "{variable}");
    }
    let found = local_devices(&radeon_that_needs("HSA_ENABLE_SDMA"), &["--sysfs", "sys"]);
    assert_eq!(list(&found["items"]).len(), 1, "{found}");
}

#[test]
fn a_command_gets_the_drivers_variables_but_no_secrets() {
    let mut site = Site::new();
    for name in ["ROC_ENABLE_PRE_VEGA", "NVIDIA_API_KEY", "NEO4J_PASSWORD", "GPU_CLOUD_TOKEN"] {
        site.set_env(name, "marked");
    }
    let said = site.run(Target::Cpu, "command = ['env']").ok().stderr;
    let marked: Vec<_> = said.lines().filter(|line| line.ends_with("=marked")).collect();
    assert_eq!(marked, ["ROC_ENABLE_PRE_VEGA=marked"]);
}

/// A copy of the system's PoCL, which looks for its other parts beside its library, in `env`.
fn site_with_own_pocl() -> Site {
    let mut site = Site::new();
    let script = "set -e; lib=$(dirname /usr/lib/*/libpocl.so.2); own=env/${lib#/usr/}
        mkdir -p $own env/share vendors; cp -R /usr/share/pocl env/share
        cp -RL $lib/libpocl.so.2 $lib/pocl $own; echo $PWD/$own/libpocl.so.2 >vendors/pocl.icd";
    Outcome::of(site.program("sh").args(["-c", script])).ok();
    site.set_env("OCL_ICD_VENDORS", site.path("vendors"));
    site
}

#[test]
fn a_driver_in_a_prefix_reads_its_own_files_and_no_others() {
    let mut cluster = Cluster::start(site_with_own_pocl(), &[]);
    cluster.add_agent("a", &[]);
    let run_with = |header: &str| {
        let header = cluster.write(header, "");
        let code = format!("#include \"{}\"\nkernel void f() {{}}", header.display());
        let steps = "steps = [{ kernel = 'f', global = [1], args = [] }]";
        let job = format!("pending_timeout = '5s'\nopencl.code = {code:?}\n{steps}");
        cluster.run(Target::Cpu, &job)
    };
    run_with("env/share/pocl/include/extra.h").ok();
    assert_works(&cluster, Target::Cpu);
    for private in ["env/notes.h", "env/share/notes.h", "env/etc/notes.h"] {
        run_with(private).exits(1).says("Permission denied");
    }
}

#[test]
#[ignore = "needs user namespaces, to mount a /run of its own"]
fn drivers_are_found_where_nixos_keeps_them() {
    let site = made_up(&json!({ "driver": [{
        "platform": "rusticl",
        "devices": [{ "name": "Radeon", "vendor": "amd", "pci": "0000:03:00.0" }],
    }]}));
    fs::create_dir_all(site.path("run/opengl-driver/etc/OpenCL")).unwrap();
    fs::rename(site.path("vendors"), site.path("run/opengl-driver/etc/OpenCL/vendors")).unwrap();
    let script = "mount --bind run /run && exec \"$0\" devices --local --json --sysfs sys";
    let mut command = site.program("unshare");
    command.args(["-rm", "sh", "-c", script]).arg(built("kernq")).env_remove("OCL_ICD_VENDORS");
    let devices = Outcome::of(&mut command).ok().items();
    assert!(devices.iter().any(|device| device["pci"] == "0000:03:00.0"), "{devices:?}");
}
