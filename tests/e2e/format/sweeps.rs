//! Axes, the numbering of tasks, and expressions.

use kernq_tests::{Cluster, Site, Target};
use serde_json::json;

use super::{ADD, column, finish, output, with_code};

#[test]
fn tasks_are_numbered_by_sorted_axes_and_keep_their_number_when_skipped() {
    let job = r#"
        zip = [["zed", "bee"]]
        where = "task != 2 && (mode == 'on' || a == 10)"
        buffers.y = { dtype = "i32", shape = [1], output = true }
        steps = [{ kernel = "add", global = [1], args = ["y", { i32 = "a + bee + zed" }] }]
        [sweep]
        zed = [100, 200]
        mode = ["on", "off"]
        bee = [1, 2]
        a = { start = 10, end = 50, step = 20 }
    "#;
    let cluster = Cluster::with_agent(&[]);
    let id = finish(&cluster, Target::Cpu, &with_code(job, ADD), "succeeded");
    let tasks = cluster.tasks(id);
    assert_eq!(column(&tasks, "/params/a"), json!([10, 10, 10, 10, 30, 30, 30, 30]));
    assert_eq!(column(&tasks, "/params/zed"), json!([100, 100, 200, 200, 100, 100, 200, 200]));
    assert_eq!(tasks[3]["params"], json!({ "a": 10, "bee": 2, "zed": 200, "mode": "off" }));
    assert_eq!(cluster.job(id)["tasks"]["skipped"], 3);

    cluster.kernq(&["fetch", &id.to_string(), "--out", "out", "--stack"]).ok();
    assert_eq!(cluster.npy("out/y.npy").shape, [5, 1]);
    assert_eq!(output::<i32>(&cluster, "y"), [111, 111, 212, 131, 232]);
    assert_eq!(output::<i64>(&cluster, "tasks"), [0, 1, 3, 4, 6]);
}

#[test]
fn expressions_have_the_documented_values() {
    let cases = [
        ("ceil_div(n, 2)", 4.0),
        ("round_up(n, 4)", 8.0),
        ("min(n, half) + max(n, 9)", 9.5),
        ("pow(2, n) + sqrt(16) + log2(8)", 135.0),
        ("KiB + MiB + GiB", 1_074_791_424.0),
        ("n / 2 + -n / 2 + n % 4", 3.0),
        ("n * half + 0.25", 3.75),
        ("int(3.9) + double(n) / 2", 6.5),
        ("flag && word == 'yes' ? 1 : 2", 1.0),
        ("x.shape[1] * 1000 + x.size * 100 + x.bytes + task", 3612.0),
        ("x.at(4) * half", 2.5),
    ];
    let mut job = String::from(
        "params = { n = 7, half = 0.5, flag = true, word = 'yes' }
         buffers.x = { dtype = 'i16', data = [[1, 2, 3], [4, 5, 6]] }
         buffers.y = { dtype = 'f64', shape = [11], output = true }\n",
    );
    for (place, (text, _)) in cases.iter().enumerate() {
        job += &format!(
            "[[steps]]\nkernel = 'put'\nglobal = [1]\nargs = ['y', {{ i32 = {place} }}, {{ f64 = \"{text}\" }}]\n"
        );
    }
    let site = Site::new();
    let code = "KERNEL put(GLOBAL double *y, int place, double value) { y[place] = value; }";
    site.run(Target::Cpu, &with_code(&job, code)).ok();
    assert_eq!(output::<f64>(&site, "y"), cases.map(|(_, value)| value));
}

#[test]
fn one_failed_task_stops_no_other_and_a_job_needs_one_success() {
    let job = r#"
        sweep.n = [1, 0, 2]
        buffers.y = { dtype = "i32", shape = [1], output = true }
        steps = [{ kernel = "add", global = [1], args = ["y", { i32 = "10 / n" }] }]
    "#;
    let site = Site::new();
    let tasks = site.run(Target::Cpu, &with_code(job, ADD)).exits(1).items();
    assert_eq!(column(&tasks, "/error/kind"), json!([null, "expression", null]));
    assert_eq!(output::<i32>(&site, "2/y"), [5]);

    let none =
        site.run(Target::Cpu, &with_code(&format!("where = 'n > 2'{job}"), ADD)).exits(1).json();
    assert_eq!((&none["state"], &none["tasks"]["skipped"]), (&json!("failed"), &json!(3)));
}
