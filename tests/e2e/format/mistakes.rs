//! Mistakes that drivers answer with garbage or an abort. Each is caught and explained.

use kernq_tests::{Outcome, Site, Target, on_every_target};

use super::{fails, with_code};

on_every_target!(arguments_that_do_not_match, launches_beyond_the_device, values_that_do_not_fit);

const CODE: &str = "
    KERNEL scale(GLOBAL float *values, float factor) { values[ID(0)] *= factor; }
    KERNEL clear(GLOBAL float *values) { values[ID(0)] = 0; }";

/// Runs one launch of [`CODE`].
fn launch(site: &Site, target: Target, keys: &str) -> Outcome {
    let job = format!(
        "buffers.single = {{ dtype = 'f32', shape = [4] }}
         buffers.double = {{ dtype = 'f64', shape = [4] }}
         buffers.count = {{ dtype = 'i32', data = [300] }}
         steps = [{{ set = 'single', value = 1 }}, {{ {keys} }}]"
    );
    site.run(target, &with_code(&job, CODE))
}

fn arguments_that_do_not_match(target: Target) {
    let site = Site::new();
    let scale =
        |args| launch(&site, target, &format!("kernel = 'scale', global = [4], args = [{args}]"));
    let cases: [(&str, &[&str]); 6] = [
        ("'single', { i32 = 2 }", &["steps[1]", "args[1]", "float", "i32", "f32 ="]),
        ("'single', { f64 = 2 }", &["args[1]", "float", "f64"]),
        ("'double', { f32 = 2 }", &["args[0]", "float", "f64", "dtype = \"f32\""]),
        ("{ f32 = 2 }, 'single'", &["args[0]"]),
        ("'single'", &["scale", "2 arguments"]),
        ("'single', { f32 = 2 }, { f32 = 3 }", &["scale", "2 arguments"]),
    ];
    for (args, words) in cases {
        fails(scale(args), "argument", words);
    }
    let misspelt = launch(&site, target, "kernel = 'scael', global = [4], args = ['single']");
    fails(misspelt, "argument", &["scael", "scale", "clear"]);
    scale("'single', { f32 = 2 }").ok();
}

fn launches_beyond_the_device(target: Target) {
    let site = Site::new();
    let wide = launch(
        &site,
        target,
        "kernel = 'clear', groups = [1], local = [512, 512], args = ['single']",
    );
    fails(wide, "limit", &["steps[1]", "262144"]);

    let job = r#"
        opencl.code = "kernel void k(global int *y, local int *held) { *y = *held = 1; }"
        cuda.code = "__global__ void k(int *y) { extern __shared__ int held[]; *y = *held = 1; }"
        buffers.y = { dtype = "i32", shape = [1] }
        steps = [{ kernel = "k", global = [1], args = ["y", { local_bytes = "GiB" }] }]
    "#;
    fails(site.run(target, job), "limit", &["steps[0]", "memory"]);
}

/// Read from the device, these values can't be judged at submission.
fn values_that_do_not_fit(target: Target) {
    let site = Site::new();
    let cases: [(&str, &str, &[&str]); 4] = [
        ("global = [4], args = ['single', { u8 = 'count.at(0)' }]", "expression", &["300", "u8"]),
        (
            "global = ['4 / (count.at(0) - 300)'], args = ['single', { f32 = 1 }]",
            "expression",
            &["zero"],
        ),
        (
            "global = ['count.at(count.at(0))'], args = ['single', { f32 = 1 }]",
            "expression",
            &["300"],
        ),
        (
            "global = ['count.at(0)'], local = [7], args = ['single', { f32 = 1 }]",
            "argument",
            &["300", "7"],
        ),
    ];
    for (keys, kind, words) in cases {
        fails(launch(&site, target, &format!("kernel = 'scale', {keys}")), kind, words);
    }
}

/// PoCL aborts on this, where other drivers refuse to build it.
#[test]
fn local_memory_that_the_kernel_declares_is_checked_too() {
    let job = r#"
        opencl.code = '''
            kernel void k(global int *y) {
                local int held[1 << 26];
                held[y[0]] = 1;
                barrier(CLK_LOCAL_MEM_FENCE);
                y[0] = held[y[1]];
            }'''
        buffers.y = { dtype = "i32", shape = [2] }
        steps = [{ kernel = "k", global = [1], args = ["y"] }]
    "#;
    fails(Site::new().run(Target::Cpu, job), "limit", &["local memory"]);
}

#[test]
fn a_faulty_job_gets_all_its_faults_with_their_lines() {
    let site = Site::new();
    let job = r#"tiemout = "1s"
        buffers.y = { dtype = "flaot32", shape = [4] }
        buffers.z = { dtype = "u8", shape = [4], ouptut = true }
        steps = [{ kernel = "clear", global = ["widht"], args = ["z"] }]
        params.width = 4
    "#;
    site.write("job.toml", with_code(job, CODE));
    for command in ["check", "run"] {
        let mut outcome = site.kernq(&[command, "job.toml"]).exits(2);
        for (line, nearest) in (1..).zip(["timeout", "float32", "output", "width"]) {
            outcome = outcome.says(&format!("job.toml:{line}")).says(&format!("`{nearest}`"));
        }
    }
}

#[test]
fn cudas_words_for_a_launch_lead_to_ours() {
    let site = Site::new();
    site.write("job.toml", with_code("steps = [{ kernel = 'clear', grid = 1, block = 4 }]", CODE));
    site.kernq(&["check", "job.toml"]).exits(2).says("mean `groups`?").says("mean `local`?");
}

#[test]
fn images_of_the_wrong_type_and_samplers_are_explained() {
    let site = Site::new();
    let run = |kernel: &str, args: &str| {
        let job = format!(
            r#"
            opencl.code = '''
                kernel void first(read_only image2d_t a, global float *y) {{
                    *y = read_imagef(a, (int2)(0, 0)).x;
                }}
                kernel void sampled(read_only image2d_t a, sampler_t s, global float *y) {{
                    *y = read_imagef(a, s, (int2)(0, 0)).x;
                }}'''
            buffers.bytes = {{ dtype = "u8", data = [[7]], image = true }}
            buffers.floats = {{ dtype = "f32", data = [[7]], image = true }}
            buffers.y = {{ dtype = "f32", shape = [1] }}
            steps = [{{ kernel = "{kernel}", global = [1], args = [{args}, "y"] }}]"#
        );
        site.run(Target::Cpu, &job)
    };
    fails(run("first", "'bytes'"), "argument", &["args[0]", "u8", "dtype = \"f32\""]);
    fails(run("sampled", "'floats', { i64 = 18 }"), "argument", &["args[1]", "{ sampler = "]);
    run("first", "{ buffer = 'bytes', cast = true }").ok();
    run("first", "'floats'").ok();
}
