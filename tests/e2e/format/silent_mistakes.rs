//! Jobs that would seem to work, or wait for ever, and are refused instead.

use kernq_tests::{Cluster, Site, Target};
use serde_json::json;

use super::{ADD, column, finish, output, with_code};

#[test]
fn an_axis_that_misses_its_macro_is_refused_until_it_is_mended() {
    let cluster = Cluster::with_agent(&[]);
    let code = "#ifndef TILE\n#define TILE 4\n#endif\nKERNEL k(GLOBAL int *y) { y[0] = TILE; }";
    let job = |keys: &str| {
        let rest = "sweep = { TILE = [8, 16], repeat = [0] }
            buffers.y = { dtype = 'i32', shape = [1], output = true }
            steps = [{ kernel = 'k', global = 1, args = ['y'] }]";
        with_code(&format!("{keys}\n{rest}"), code)
    };
    cluster.run(Target::Cpu, &job("")).exits(2).says(r#"defines = ["TILE"]"#);
    cluster.run(Target::Cpu, &job("defines = ['TILE']")).ok();
    assert_eq!([output::<i32>(&cluster, "0/y"), output(&cluster, "1/y")], [[8], [16]]);

    let blocked = cluster.submit(&job("defines = ['TILE']\nrequire = 'false'"), &[]);
    cluster
        .write("job.toml", job(&format!("buffers.x.from = {{ job = {blocked}, output = 'y' }}")));
    for verb in ["check", "submit"] {
        cluster.kernq(&[verb, "job.toml"]).exits(2).says("nothing reads the axis `TILE`");
    }
}

#[test]
fn a_value_written_as_a_shell_variable_is_refused() {
    let cluster = Cluster::with_agent(&["--allow-commands", "--exclude", "gpu"]);
    let job = |script: &str, word: &str| {
        format!("command = ['sh', '-c', '{script}']\nenv.WORD = '{word}'\nsweep.seed = [3]")
    };
    for (script, word) in [("echo ${seed}", ""), ("echo ${task}", ""), ("true", "a${seed}")] {
        cluster.write("job.toml", job(script, word));
        cluster.kernq(&["submit", "job.toml"]).exits(2).says("for a shell variable");
    }
    let id =
        cluster.submit(&job("seed=own; echo {seed} ${{seed}} ${WORD} ${U:-u}", "w{seed}"), &[]);
    cluster.wait(id);
    cluster.kernq(&["logs", &id.to_string()]).ok().says("3 own w3 u");
    cluster.kernq(&["best", &id.to_string()]).ok().says("nothing to rank");
}

fn sized(keys: &str, shape: &str, global: &str) -> String {
    let job = format!(
        "{keys}\nbuffers.y = {{ dtype = 'i32', shape = {shape} }}
        steps = [{{ kernel = 'add', global = {global}, args = ['y', {{ i32 = 1 }}] }}]"
    );
    with_code(&job, ADD)
}

#[test]
fn sizes_that_no_device_could_hold_are_refused() {
    let site = Site::new();
    let square = "[1099511627776, 1099511627776]";
    for (keys, shape, global, words) in [
        ("", square, "1", "no device holds"),
        ("", "['pow(2, 62)']", "1", "no device holds"),
        ("buffers.x.like = 'y'", "['pow(2, 46)']", "1", "no device holds"),
        ("", "[1]", square, "2^64 work-items"),
    ] {
        site.write("job.toml", sized(keys, shape, global));
        site.kernq(&["check", "job.toml"]).exits(2).says(words);
    }
}

#[test]
fn one_absurd_point_fails_alone_unless_where_leaves_it_out() {
    let cluster = Cluster::with_agent(&[]);
    let states = |keys: &str, state| {
        let job = sized(&format!("{keys}\nsweep.n = [1, 1099511627776, 2]"), "['n', 'n']", "1");
        column(&cluster.tasks(finish(&cluster, Target::Cpu, &job, state)), "/state")
    };
    assert_eq!(states("", "failed"), json!(["succeeded", "failed", "succeeded"]));
    let guarded = states("where = 'y.bytes < GiB'", "succeeded");
    assert_eq!(guarded, json!(["succeeded", "skipped", "succeeded"]));
}

#[test]
fn a_task_that_launched_nothing_is_not_the_best() {
    let cluster = Cluster::with_agent(&[]);
    let job = sized("each = 'model'\nsweep.n = [0, 4096]", "[4096]", "'n'");
    let id = finish(&cluster, Target::Cpu, &job, "succeeded");
    let best = cluster.items(&format!("/v1/jobs/{id}/best"));
    assert_eq!(column(&best, "/params/n"), json!([4096]));
    let run = cluster.kernq(&["run", "job.toml", "--require", Target::Cpu.requirement()]).ok();
    let summary = run.stdout.lines().find(|line| line.contains("2 ok")).unwrap();
    assert!(summary.contains("n=4096"), "{summary}");
}
