//! Derived values, conditions, ranges, and `{name}` in the places that take it.

use kernq_tests::{Site, Target, on_every_target, write_npy};
use serde_json::json;

use super::{ADD, CUDA_WORDS, OPENCL_WORDS, column, fails, output, succeed, with_code};

on_every_target!(
    derived_values_serve_expressions_and_macros,
    sources_and_options_follow_axes,
    a_crash_names_its_step
);

const Y: &str = "buffers.y = { dtype = 'i32', shape = [4], output = true }\n";

fn derived_values_serve_expressions_and_macros(target: Target) {
    let job = r#"
        defines = ["AREA"]
        sweep.n = [2, 3]
        derived = { AREA = "side * side", side = "n + 1", left = "y.size - i" }
        steps = [
            { for = "i", end = 4, steps = [{ if = "i != 2", kernel = "add", global = ["left"], args = ["y", { i32 = 1 }] }] },
            { kernel = "scale", global = [4], args = ["y"] },
            { if = "y.at(0) > 30", set = "y", value = "-side", offset = 1, count = 2 },
        ]"#;
    let site = succeed(
        target,
        &format!("{Y}{job}"),
        &format!("{ADD}\nKERNEL scale(GLOBAL int *y) {{ y[ID(0)] *= AREA; }}"),
    );
    assert_eq!(output::<i32>(&site, "0/y"), [27, 18, 18, 9]);
    assert_eq!(output::<i32>(&site, "1/y"), [48, -4, -4, 16]);
}

#[test]
fn faults_of_the_language_name_their_keys() {
    let site = Site::new();
    let launch = "kernel = 'add', global = [4], args = ['y', { i32 = 1 }]";
    for (keys, step, words) in [
        ("derived = { a = 'b', b = 'a + 1' }", launch, "depends on itself"),
        ("derived.a = 'y.size'\ndefines = ['a']", launch, "only on params and axes"),
        ("derived.a = 'm + 1'", launch, "unknown name `m`"),
        ("params.a = 1\nderived.a = 2", launch, "names a param"),
        ("sweep.a = { files = 'none/*' }", launch, "no file matches"),
        ("sweep.a = [1]\nbuffers.x.file = 'x{a}.npy'", launch, "`x1.npy` is missing"),
        ("", "set = 'y', value = 1, offset = 2, count = 3", "past the end"),
        ("", "set = 'y', value = 1, if = 3", "must give"),
        ("", &format!("{launch}, cooperative = true"), "works only on cuda"),
        ("", &format!("{launch}, offset = [1]"), "works only on opencl"),
        ("", "kernel = 'add', global = [1], args = [{ tensor_map = 'y' }]", "needs its `box`"),
        (
            "",
            "kernel = 'add', global = [1], args = [{ struct = ['y'] }]",
            "a pointer in a struct works only on cuda",
        ),
    ] {
        site.write("job.toml", with_code(&format!("{Y}{keys}\nsteps = [{{ {step} }}]"), ADD));
        site.kernq(&["check", "job.toml"]).exits(2).says(words);
    }
}

#[test]
fn a_launch_starts_at_its_offset() {
    let job = "steps = [{ kernel = 'add', backend = 'opencl', global = [2], offset = [1], args = ['y', { i32 = 5 }] }]";
    assert_eq!(output::<i32>(&succeed(Target::Cpu, &format!("{Y}{job}"), ADD), "y"), [0, 5, 5, 0]);
}

fn sources_and_options_follow_axes(target: Target) {
    let site = Site::new();
    site.write(
        "words.h",
        format!("#ifdef __CUDACC__\n{CUDA_WORDS}\n#else\n{OPENCL_WORDS}\n#endif\n"),
    );
    for (name, value) in [("one", "1"), ("ten", "10")] {
        let kernels = format!(
            "KERNEL up(GLOBAL int *y) {{ *y = {value} * N; }}\nKERNEL down(GLOBAL int *y) {{ *y = -{value} * N; }}"
        );
        site.write(
            &format!("tries/{name}.h"),
            format!("#pragma once\n#include \"../words.h\"\n{kernels}"),
        );
    }
    let program = "{ sources = '{src}', options = ['-DN=({n} + 0)'] }";
    let job = format!(
        "{Y}opencl = {program}\ncuda = {program}
        sweep = {{ n = [2, 3, 4], src = {{ files = 'tries/*.h' }}, way = ['up', 'down'] }}
        steps = [{{ kernel = '{{way}}', global = [1], args = ['y'] }}]"
    );
    site.write("job.toml", job);
    let run = site
        .kernq(&["run", "job.toml", "--json", "--require", target.requirement(), "--set", "n=2,4"])
        .ok();
    assert!(!run.stderr.contains("warning"), "{}", run.stderr);
    assert_eq!(run.items()[2]["params"]["src"], "tries/ten.h");
    let firsts = [0, 1, 2, 3, 4, 5, 6, 7].map(|task| output::<i32>(&site, &format!("{task}/y"))[0]);
    assert_eq!(firsts, [2, -2, 20, -20, 4, -4, 40, -40]);
}

#[test]
fn each_task_reads_and_expects_its_own_files() {
    let site = Site::new();
    for (name, values) in [("in2", [1, 2]), ("want2", [3, 4]), ("in3", [5, 6]), ("want3", [8, 0])] {
        write_npy(site.path(format!("{name}.npy")), "<i4", &[2], &values);
    }
    let job = "sweep.n = [2, 3, 4]\nwhere = 'n < 4'\nbuffers.y = { file = 'in{n}.npy', expect = 'want{n}.npy' }
        steps = [{ kernel = 'add', global = [2], args = ['y', { i32 = 'n' }] }]";
    let tasks =
        site.run(Target::Cpu, &with_code(job, ADD)).exits(1).says("got 9, expected 0").items();
    assert_eq!(column(&tasks, "/state"), json!(["succeeded", "failed", "skipped"]));
}

#[test]
fn a_command_gets_its_file_of_an_axis() {
    let site = Site::new();
    site.write("texts/a.txt", "first");
    site.write("texts/b.txt", "second");
    site.write(
        "job.toml",
        "sweep.text = { files = 'texts/*' }\ncommand = ['sh', '-c', 'cat texts/* {text} > twice']",
    );
    site.kernq(&["run", "job.toml", "--name-by", "text"]).ok();
    assert_eq!(site.read("out/b/twice"), "secondsecond");
}

fn a_crash_names_its_step(target: Target) {
    let code = format!("{ADD}\nKERNEL wild(GLOBAL int *y) {{ y[1LL << 44] = 1; }}")
        .replace("1LL", "(long)1");
    let add = "{ kernel = 'add', global = [4], args = ['y', { i32 = 1 }] }";
    let job =
        format!("{Y}steps = [{add}, {{ kernel = 'wild', global = [1], args = ['y'] }}, {add}]");
    fails(Site::new().run(target, &with_code(&job, &code)), "crash", &["steps[1], kernel `wild`"]);
}

#[test]
fn failures_are_counted_by_kind_and_a_warning_shows_once() {
    let job = format!(
        "{Y}defines = ['N']\nsweep.N = {{ end = 8 }}
        steps = [{{ kernel = 'k', global = [1], args = ['y', {{ u8 = 'N == 1 ? 300 : 1' }}] }}]"
    );
    let code = "#warning mind this\n#if N > 4\n#error too large\n#endif\nKERNEL k(GLOBAL int *y, uchar n) {}";
    let run = Site::new()
        .run(Target::Cpu, &with_code(&job, code))
        .exits(1)
        .says("4 tasks failed in all: 3 build, 1 expression");
    assert_eq!(run.stderr.matches("mind this").count(), 1, "{}", run.stderr);
}
