//! Checks against a reference, against another job, and under a sanitizer.

use kernq_tests::{Cluster, Site, Target, on_every_target, write_npy};
use serde_json::json;

use super::{ADD, column, fails, finish, with_code};

on_every_target!(
    usual_tolerances_pass_other_sums_and_no_mistakes,
    a_reference_runs_once_for_each_set_of_inputs,
    a_measured_variant_cannot_win_by_a_trick,
    a_job_is_checked_against_another,
    a_stray_write_of_the_reference_is_called_so,
    a_folder_of_candidates_is_ranked_and_compiled_once,
);

const PRODUCT: &str = "
KERNEL plain(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *c, int n) {
    float sum = 0;
    for (int k = 0; k < n; k++) sum += a[ID(1) * n + k] * b[k * n + ID(0)];
    c[ID(1) * n + ID(0)] = sum;
}
KERNEL fast(GLOBAL const float *a, GLOBAL const float *b, GLOBAL float *c, int n, int fault) {
    float sum = 0;
    for (int k = n - 1; k >= 0; k--) sum += a[ID(1) * n + k] * b[k * n + ID(0)];
    if (fault == 1 || (fault == 3 && ID(0) == 7 && ID(1) == 9)) return;
    c[ID(1) * n + ID(0)] = fault == 2 ? sum * 1.01f : sum;
}";

fn usual_tolerances_pass_other_sums_and_no_mistakes(target: Target) {
    let job = r#"
        sweep = { bound = [1e-9, 1.0, 1e6], fault = [0, 1, 2, 3] }
        buffers.a = { dtype = "f32", shape = [128, 128], random = 1, low = "-bound", high = "bound" }
        buffers.b = { like = "a", random = 2, low = -1, high = 1 }
        buffers.c = { like = "a", expect = { reference = "c" } }
        steps = [{ kernel = "fast", global = [128, 128], args = ["a", "b", "c", { i32 = 128 }, { i32 = "fault" }] }]
        reference.steps = [{ kernel = "plain", global = [128, 128], args = ["a", "b", "c", { i32 = 128 }] }]
    "#;
    let tasks = Site::new().run(target, &with_code(job, PRODUCT)).exits(1).items();
    for tasks in tasks.chunks(4) {
        assert_eq!(column(tasks, "/error/kind"), json!([null, "mismatch", "mismatch", "mismatch"]));
        let bound = tasks[0]["params"]["bound"].as_f64().unwrap();
        let [right, wrong] = [0, 2].map(|task| tasks[task]["max_error"].as_f64().unwrap() / bound);
        assert!(right > 0.0 && right < 1e-4 && wrong > 0.05, "{right} and {wrong}");
    }
}

fn a_stray_write_of_the_reference_is_called_so(target: Target) {
    let job = r#"
        buffers.y = { dtype = "i32", shape = [4], expect = { reference = "y" } }
        steps = [{ kernel = "mark", global = [4], args = ["y"] }]
        reference.steps = [{ kernel = "mark", global = [5], args = ["y"] }]
    "#;
    let code = "KERNEL mark(GLOBAL int *y) { y[ID(0)] = 1; }";
    let tasks = Site::new().run(target, &with_code(job, code)).exits(1).items();
    let message = tasks[0]["error"]["message"].as_str().unwrap();
    assert!(
        message.starts_with("in the reference, a kernel wrote after the end of `y`"),
        "{message}"
    );
}

#[test]
fn a_reference_that_leaves_only_zeros_draws_a_warning() {
    let job = r#"
        buffers.y = { dtype = "i32", shape = [4], expect = { reference = "y" } }
        steps = [{ kernel = "idle", global = [4], args = ["y"] }]
        reference.steps = [{ kernel = "idle", global = [4], args = ["y"] }]
    "#;
    let site = Site::new();
    site.write("job.toml", with_code(job, "KERNEL idle(GLOBAL int *y) {}"));
    site.kernq(&["run", "job.toml"]).ok().says("only zeros");
}

fn a_reference_runs_once_for_each_set_of_inputs(target: Target) {
    let job = r#"
        defines = ["WAY"]
        sweep = { WAY = [1, 2, 3], n = [2, 4] }
        buffers.y = { dtype = "i32", shape = ["n"], fill = 5, expect = { reference = "y" } }
        steps = [{ kernel = "twice", global = ["n"], args = ["y"] }]
        reference.steps = [{ kernel = "plain", global = ["n"], args = ["y"] }]
    "#;
    let code = r#"
        KERNEL twice(GLOBAL int *y) { y[ID(0)] = y[ID(0)] * 2 * WAY / WAY; }
        KERNEL plain(GLOBAL int *y) { if (ID(0) == 0) printf("plain ran\n"); y[ID(0)] *= 2; }"#;
    let cluster = Cluster::with_agent(&[]);
    let id = finish(&cluster, target, &with_code(job, code), "succeeded").to_string();
    let logs = (0..6).map(|task| cluster.kernq(&["logs", &id, &task.to_string()]).ok().stdout);
    assert_eq!(logs.collect::<String>().matches("plain ran").count(), 2);
}

/// The second variant empties its input, after which zeros would be right.
fn a_measured_variant_cannot_win_by_a_trick(target: Target) {
    let job = r#"
        defines = ["TRICK"]
        sweep.TRICK = [0, 1]
        measure.runs = 5
        buffers.x = { dtype = "i32", shape = [64], random = 1, low = 1, high = 100 }
        buffers.y = { like = "x", expect = { reference = "y" } }
        steps = [{ kernel = "fast", global = [1], args = ["x", "y"] }]
        reference.steps = [{ kernel = "plain", global = [64], args = ["x", "y"] }]
    "#;
    let code = "
        KERNEL plain(GLOBAL int *x, GLOBAL int *y) { y[ID(0)] = 3 * x[ID(0)]; }
        KERNEL fast(GLOBAL int *x, GLOBAL int *y) {
            for (int i = 0; i < 64; i++) { if (TRICK == 1) x[i] = 0; y[i] = 3 * x[i]; }
        }";
    let tasks = Site::new().run(target, &with_code(job, code)).exits(1).items();
    assert_eq!(column(&tasks, "/error/kind"), json!([null, "mismatch"]));
    assert_eq!(tasks[0]["timing"]["runs"], 5);
}

/// The clock makes the kernel wrong in about every other run.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_every_measured_run_is_checked() {
    let job = r#"
        sweep.again = { end = 8 }
        measure.runs = 40
        buffers.y = { dtype = "i32", shape = [1], expect = { reference = "y" } }
        steps = [{ kernel = "flaky", global = [1], args = ["y"] }]
        reference.steps = [{ kernel = "add", global = [1], args = ["y", { i32 = 1 }] }]
    "#;
    let code =
        format!("{ADD} KERNEL flaky(int *y) {{ *y = (unsigned)clock64() * 2654435761u >> 31; }}");
    let tasks = Site::new().run(Target::Cuda, &with_code(job, &code)).exits(1).items();
    assert_eq!(column(&tasks, "/error/kind"), json!(vec!["mismatch"; 8]));
}

fn a_job_is_checked_against_another(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let job = |points: &str, keys: &str, term: &str| {
        let job = format!(
            r#"
            sweep.n = {points}
            buffers.y = {{ dtype = "i32", shape = ["n"], {keys} }}
            steps = [{{ kernel = "add", global = ["n"], args = ["y", {{ i32 = "{term}" }}] }}]
        "#
        );
        with_code(&job, ADD)
    };
    let first = finish(&cluster, Target::Cpu, &job("[1, 2, 3]", "output = true", "n"), "succeeded");
    let against = format!("expect = {{ job = {first} }}");
    let second = finish(&cluster, target, &job("[3, 2]", &against, "3"), "failed");
    assert_eq!(column(&cluster.tasks(second), "/error/kind"), json!([null, "mismatch"]));
    cluster
        .run(target, &job("[3, 4]", &against, "n"))
        .exits(1)
        .says("no succeeded task with n = 4");
}

fn a_folder_of_candidates_is_ranked_and_compiled_once(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let (backend, words) = if target == Target::Cuda {
        ("cuda", super::CUDA_WORDS)
    } else {
        ("opencl", super::OPENCL_WORDS)
    };

    let write = |name: &str, body: &str| {
        cluster.write(
            &format!("tries/{name}.c"),
            format!("{words}KERNEL k(GLOBAL int *y) {{ {body} }}"),
        );
    };
    [
        ("a", "y[ID(0)] = 7;"),
        ("b", "y[ID(0)] = 8;"),
        ("c", "no such thing"),
        ("d", "y[ID(0)] += 7;"),
    ]
    .into_iter()
    .for_each(|(name, body)| write(name, body));
    cluster.write("plain.c", format!("{words}{ADD}"));
    let job = format!(
        r#"
        sweep.src = {{ files = "tries/*.c" }}
        measure = {{}}
        {backend}.sources = "{{src}}"
        buffers.y = {{ dtype = "i32", shape = [8], expect = {{ reference = "y" }} }}
        steps = [{{ kernel = "k", global = [8], args = ["y"] }}]
        reference.{backend}.sources = "plain.c"
        reference.steps = [{{ kernel = "add", global = [8], args = ["y", {{ i32 = 7 }}] }}]
    "#
    );
    let id = finish(&cluster, target, &job, "failed");
    assert_eq!(column(&cluster.tasks(id), "/error/kind"), json!([null, "mismatch", "build", null]));
    let mut best = cluster.items(&format!("/v1/jobs/{id}/best?top=9"));
    best.sort_by_key(|task| task["index"].as_u64());
    assert_eq!(column(&best, "/params/src"), json!(["tries/a.c", "tries/d.c"]));

    let builds = || {
        walkdir::WalkDir::new(cluster.path("agents/a"))
            .into_iter()
            .flatten()
            .filter(|it| {
                it.file_type().is_file() && it.path().to_string_lossy().contains("/programs/")
            })
            .count()
    };
    let before = builds();
    write("b", "y[ID(0)] = 3 + 4;");
    finish(&cluster, target, &job, "failed");
    assert_eq!(builds(), before + 1);
}

#[test]
fn a_mismatch_with_a_file_names_a_tolerance_that_passes() {
    let site = Site::new();
    write_npy(site.path("want.npy"), "<f4", &[1], &[1.001_f32]);
    let job = |keys: &str| {
        let job = format!(
            "buffers.y = {{ dtype = 'f32', shape = [1], fill = 1, expect = 'want.npy'{keys} }}\nsteps = [{{ kernel = 'k', global = [1], args = ['y'] }}]"
        );
        with_code(&job, "KERNEL k(GLOBAL float *y) {}")
    };
    let tasks = site.run(Target::Cpu, &job("")).exits(1).items();
    let message = tasks[0]["error"]["message"].as_str().unwrap();
    let advice = regex::Regex::new(r"[ar]tol = [\d.e-]*\d").unwrap().find(message).expect(message);
    site.run(Target::Cpu, &job(&format!(", {}", advice.as_str()))).ok();
}

const READS_TOO_FAR: &str = r#"
    sweep.shift = [0, 100000, 0]
    buffers.x = { dtype = "i32", shape = [8] }
    buffers.y = { like = "x", output = true }
    steps = [{ kernel = "k", global = [8], args = ["x", "y", { i32 = "min(shift, 1)" }] }]
"#;

fn sanitizer_names_the_line(target: Target) {
    let site = Site::new();
    site.write("k.cl", "kernel void k(global int *x, global int *y, int shift) {\nint i = get_global_id(0);\ny[i] = x[i + shift];\n}");
    site.write("k.cu", "__global__ void k(int *x, int *y, int shift) {\nint i = threadIdx.x;\ny[i] = x[i + shift];\n}");
    site.write(
        "job.toml",
        format!("opencl.sources = 'k.cl'\ncuda.sources = 'k.cu'\n{READS_TOO_FAR}"),
    );
    site.run_file(target, "job.toml").ok();
    let run =
        site.kernq(&["run", "job.toml", "--json", "--sanitize", "--require", target.requirement()]);
    let tasks = run.exits(1).items();
    assert_eq!(column(&tasks, "/error/kind"), json!([null, "sanitizer", null]));
    assert!(tasks[1]["error"]["message"].as_str().unwrap().contains(":3"), "{}", tasks[1]);
}

#[test]
fn oclgrind_names_the_line() {
    sanitizer_names_the_line(Target::Cpu);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_compute_sanitizer_names_the_line() {
    sanitizer_names_the_line(Target::Cuda);
}

#[test]
fn a_node_without_the_sanitizer_is_passed_over() {
    let mut site = Site::new();
    site.set_env("PATH", "/nowhere");
    let job = format!("sanitize = true\n{READS_TOO_FAR}");
    fails(
        site.run(Target::Cpu, &with_code(&job, "KERNEL k(GLOBAL int *x, GLOBAL int *y, int n) {}")),
        "unplaceable",
        &["sanitizer"],
    );
}

/// Each try takes long enough for the scheduler to ask for the waiting tasks back.
#[test]
fn tasks_fail_where_their_sanitizer_cannot_start() {
    let mut site = Site::new();
    for file in ["tool/bin/oclgrind", "tool/lib/liboclgrind-rt-icd.so"] {
        std::fs::set_permissions(
            site.write(file, "broken"),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
    }
    site.set_env("PATH", format!("{}:/usr/bin", site.path("tool/bin").display()));
    let job = with_code(
        &format!("sanitize = true\n{READS_TOO_FAR}"),
        "KERNEL k(GLOBAL int *x, GLOBAL int *y, int n) {}",
    );
    assert_eq!(
        column(&site.run(Target::Cpu, &job).exits(1).items(), "/error/kind"),
        json!(vec!["crash"; 3])
    );
}
