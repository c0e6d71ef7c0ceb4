use std::collections::BTreeSet;

use crate::Plan;
use crate::device::Backend;
use crate::job::Target;
use crate::plan::{Initial, Memory, Needs};
use crate::testing::{Folder, PROGRAMS, calls, for_all};

fn text(keys: &str) -> String {
    format!("{PROGRAMS}steps = [{{ kernel = 'k', global = 1 }}]\n{keys}")
}

fn plan(keys: &str) -> Plan {
    Folder::default().plan(&text(keys))
}

fn point(plan: &Plan, index: u32) -> String {
    plan.params(index).iter().map(|(_, value)| value.to_string()).collect()
}

#[test]
fn axes_go_by_name_with_the_last_fastest_and_then_the_targets() {
    let keys = "zip = [['z', 'a']]\nsweep = { z = ['x', 'y'], m = { start = 9, end = 4, step = -3 }, a = [1, 2] }";
    let mut job = Folder::default().job(&text(keys));
    let points = |plan: &Plan| (0..plan.task_count()).map(|n| point(plan, n)).collect::<Vec<_>>();
    assert_eq!(points(&Plan::new(&job).unwrap()), ["19x", "16x", "29y", "26y"]);
    let target = |backend| Target { model: "m".into(), device: None, backend };
    job.targets = vec![target(Backend::Cuda), target(Backend::Opencl)];
    let plan = Plan::new(&job).unwrap();
    assert_eq!(points(&plan), ["19x", "19x", "16x", "16x", "29y", "29y", "26y", "26y"]);
    assert_eq!((plan.points(), plan.target(5)), (4, Some(&job.targets[1])));
    let uneven = Folder::default().faults(&text(&keys.replace("[1, 2]", "[1]")));
    assert!(uneven[0].contains("`a` has length 1 but `z` has 2"), "{uneven:?}");
}

#[test]
fn the_largest_sweep_is_stored_in_a_few_bytes() {
    let mut job = Folder::default().job(&text("sweep = { a.end = 1_000_000, b.end = 1000 }"));
    assert!(rmp_serde::to_vec_named(&job).unwrap().len() < 1000);
    assert_eq!(point(&Plan::new(&job).unwrap(), 999_999_999), "999999999");
    job.targets = vec![Target { model: "m".into(), device: None, backend: Backend::Cuda }; 5];
    assert!(Plan::new(&job).unwrap_err()[0].message.contains("limited to"));
}

#[test]
fn every_point_comes_once_and_variants_go_with_builds() {
    let defines = proptest::sample::subsequence(vec!["a", "b", "c", "d"], 0..=4);
    for_all((1..4_u32, 1..4_u32, 1..3_u32, defines), |(a, b, c, defines)| {
        let axes = format!("a.end = {a}, b.end = {b}, c.end = {c}, d.end = {b}");
        let plan =
            plan(&format!("defines = {defines:?}\nzip = [['b', 'd']]\nsweep = {{ {axes} }}"));
        let tasks = 0..plan.task_count();
        let points: BTreeSet<_> = tasks.clone().map(|index| point(&plan, index)).collect();
        assert_eq!(points.len() as u32, a * b * c);
        let keys: Vec<_> =
            tasks.clone().map(|n| plan.build(n, Backend::Cuda).unwrap().key).collect();
        for index in tasks {
            let first = keys.iter().position(|key| *key == keys[index as usize]);
            assert_eq!(Some(plan.variant(index) as usize), first);
        }
    });
}

#[test]
fn where_guards_shapes_and_may_read_them() {
    let keys = "sweep.d = [0, 1, 4]\nbuffers.x = { dtype = 'u8', shape = 'SHAPE' }\nwhere = ";
    for (shape, filter) in [("8 / d", "'d > 0'"), ("d", "'x.size > 0'")] {
        let plan = plan(&(keys.replace("SHAPE", shape) + filter));
        let kept = [0, 1, 2].map(|index| plan.task(index).unwrap().is_some());
        assert_eq!(kept, [false, true, true]);
    }
}

#[test]
fn one_bad_end_is_a_warning_and_two_refuse_the_job() {
    let keys =
        |values| format!("sweep.d = {values}\nbuffers.x = {{ dtype = 'u8', shape = '8 / d' }}");
    let plan = plan(&keys("[0, 1]"));
    let cause = "buffers.x.shape[0]: division by zero";
    assert_eq!(plan.warnings()[0].to_string(), format!("{cause} (where d = 0)"));
    assert_eq!(calls(&plan, 0, Backend::Cuda), [format!("expression: {cause}")]);
    assert_eq!(calls(&plan, 1, Backend::Cuda), ["k[1]()"]);
    let refused = Folder::default().faults(&text(&keys("[0, 1, -1]")));
    assert_eq!(refused, [format!("line 5: {cause} (where d = 0)")]);
    let tolerated = text(&format!("skip_on = 'expression'\n{}", keys("[0, 1, -1]")));
    assert_eq!(Folder::default().plan(&tolerated).task_count(), 3);
}

#[test]
fn made_up_contents() {
    let plan = plan(
        "sweep.n = [3]\n[buffers]
        a = { dtype = 'i16', data = [[1, -2], ['n', 'e.size']] }
        b = { dtype = 'c64', data = [[1, 2]] }
        c = { dtype = 'bool', data = true }
        d = { like = 'a', dtype = 'f16', fill = 'n / 2.0' }
        e = { dtype = 'u8', shape = [2, 'b.size'], data = [1, 2] }
        f = { dtype = 'u8', data = [] }",
    );
    let task = plan.task(0).unwrap().unwrap();
    let described = task.buffers().iter().map(|buffer| match &buffer.initial {
        Initial::Data(bytes) => format!("{} {}", buffer.layout, hex::encode(bytes)),
        Initial::Fill(element) => format!("{} all {}", buffer.layout, hex::encode(&**element)),
        other => format!("{other:?}"),
    });
    let want = [
        "i16[2, 2] 0100feff03000200",
        "c64[1] 0000803f00000040",
        "bool[] 01",
        "f16[2, 2] all 003e",
        "u8[2, 1] 0102",
        "u8[0] ",
    ];
    assert_eq!(described.collect::<Vec<_>>(), want);
    assert_eq!(plan.memory(), Memory { least: 27, most: 27, uniform: true });
}

#[test]
fn needs_follow_from_buffers_and_the_compiler() {
    assert_eq!(plan("buffers.x = { dtype = 'f32', shape = 1 }").needs(), Needs::default());
    let buffers =
        "x = { dtype = 'f16', shape = [1, 1], image = true }, y = { like = 'x', dtype = 'c128' }";
    let needs = plan(&format!("cuda.compiler = 'nvcc'\nbuffers = {{ {buffers} }}")).needs();
    assert_eq!(needs, Needs { fp64: true, fp16: false, images: true, nvcc: true });
}

#[test]
fn only_arithmetic_on_halves_needs_fp16() {
    let needs_fp16 = |code: &str| {
        let job = format!(
            "opencl.code = '{code}'\nbuffers.x = {{ dtype = 'f16', shape = 1 }}\n\
             steps = [{{ kernel = 'k', global = 1 }}]"
        );
        Folder::default().plan(&job).needs().fp16
    };
    assert!(needs_fp16("#pragma OPENCL EXTENSION cl_khr_fp16 : enable"));
    assert!(!needs_fp16("#ifndef cl_khr_fp16 … vload_half(i, x)"));
    assert!(!needs_fp16("read_imagef(x, at)"));
}

#[test]
fn commands_fill_in_known_names_only() {
    let words =
        r#"['--n={n}{n}', '{task}', '{{n}}', 'print(f"{x}", {})', '{"a": {n}}', '{{{n', '{s}']"#;
    let text =
        format!("command = {words}\nenv.N = '{{n}}'\nparams.s = '{{n}}'\nsweep.n = [5, 0.5]");
    let invocation = Folder::default().plan(&text).command(1).unwrap();
    let want = ["--n=0.50.5", "1", "{n}", r#"print(f"{x}", {})"#, r#"{"a": 0.5}"#, "{{{n", "{n}"];
    assert_eq!(invocation.words, want);
    assert_eq!(invocation.env, [("N".into(), "0.5".into())]);
}

#[test]
fn a_setting_that_slipped_into_a_table_is_a_warning() {
    let warnings = plan("[params]\nn = 1\ntimeout = '1s'\n[sweep]\ndefines = ['n']").warnings();
    let paths: Vec<_> = warnings.iter().map(|warning| warning.path.as_str()).collect();
    assert_eq!(paths, ["params.timeout", "sweep.defines"]);
}
