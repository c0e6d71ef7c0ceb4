use crate::Plan;
use crate::device::Backend;
use crate::testing::{Folder, Notes, PROGRAMS, calls};

/// Buffers `a` and `b` are `i32[8]`, and `c` is `i32[2]`.
fn plan(steps: &str) -> Plan {
    let buffers = "a = { dtype = 'i32', shape = 8 }, b.like = 'a', c = { like = 'a', shape = 2 }";
    Folder::default().plan(&format!("{PROGRAMS}buffers = {{ {buffers} }}\nsteps = [{steps}]"))
}

fn run(steps: &str) -> Vec<String> {
    calls(&plan(steps), 0, Backend::Opencl)
}

#[test]
fn grids() {
    let steps = "{ kernel = 'k', groups = ['ceil_div(a.size, 3)', 2], local = 4 },
        { kernel = 'empty', global = [0, 5], local = 0 },
        { kernel = 'k', global = [2, 3, 4] }";
    assert_eq!(run(steps), ["k[12, 2][4, 1]()", "k[2, 3, 4]()"]);
}

#[test]
fn loops_nest_count_down_and_may_be_empty() {
    let steps = "{ for = 'i', start = 2, end = -1, step = -1, steps = [
        { for = 'j', end = 'i', steps = [{ kernel = 'k', global = 'i * 10 + j / i + j' }] }] }";
    assert_eq!(run(steps), ["k[20]()", "k[21]()", "k[10]()"]);
    assert_eq!(run("{ for = 'i', end = 0, steps = [{ set = 'a', value = '1 / 0' }] }"), [""; 0]);
}

#[test]
fn until_is_tested_after_each_round() {
    let steps = |end| {
        format!(
            "{{ for = 'i', end = {end}, until = 'b.at(i) == 2', steps = [{{ set = 'b', value = 'i' }}] }}"
        )
    };
    assert_eq!(run(&steps(2)), ["set #1 00000000", "read #1+0", "set #1 01000000", "read #1+4"]);
    assert!(run(&steps(1))[2].starts_with("not_converged: steps[0]: "));
}

#[test]
fn names_and_their_shapes_follow_swaps() {
    let plan = plan(
        "{ for = 'i', end = 3, steps = [
            { kernel = 'k', global = 'a.size', args = ['a', 'c'] }, { swap = ['a', 'c'] }] }",
    );
    assert_eq!(calls(&plan, 0, Backend::Cuda), ["k[8](#0, #2)", "k[2](#2, #0)", "k[8](#0, #2)"]);
    let task = plan.task(0).unwrap().unwrap();
    for _ in 0..2 {
        task.walk(Backend::Cuda, &mut Notes::default()).unwrap();
        assert_eq!([0, 1, 2].map(|name| task.holder(name)), [2, 1, 0]);
    }
}

#[test]
fn copies_are_in_bytes() {
    let steps = "{ copy = 'a', to = 'b' }, { copy = 'a', to = 'c', offset = 6 },
        { copy = 'a', to = 'a', to_offset = 4, count = 4 }, { copy = 'c', to = 'a', count = 0 }";
    let want =
        ["copy 32 from #0+0 to #1+0", "copy 8 from #0+24 to #2+0", "copy 16 from #0+0 to #0+16"];
    assert_eq!(run(steps), want);
}

#[test]
fn a_step_may_belong_to_one_backend() {
    let plan = plan(
        "{ kernel = 'both', global = 1 },
        { backend = 'cuda', for = 'i', end = 1, steps = [{ kernel = 'sum<float, 2>', global = 1 }] }",
    );
    assert_eq!(calls(&plan, 0, Backend::Opencl), ["both[1]()"]);
    assert_eq!(calls(&plan, 0, Backend::Cuda).len(), 2);
    assert_eq!(plan.build(0, Backend::Opencl).unwrap().kernels, ["both"]);
    assert_eq!(plan.build(0, Backend::Cuda).unwrap().kernels, ["both", "sum<float, 2>"]);
}

#[test]
fn pointers_and_local_memory() {
    let args =
        "{ buffer = 'b', offset = 2, cast = true }, { local_bytes = 'c.bytes' }, { null = true }";
    assert_eq!(
        run(&format!("{{ kernel = 'k', global = 1, args = [{args}] }}")),
        ["k[1](Buffer { buffer: 1, offset: 8, cast: true }, Local(8), Null)"]
    );
}

/// The layouts are those of the OpenCL C specification and of CUDA's `vector_types.h`.
#[test]
fn values_are_laid_out_as_each_backend_does() {
    for (arg, opencl, cuda) in [
        ("i8 = -1", "ff", "ff"),
        ("u64 = '18446744073709551615u'", "ffffffffffffffff", "ffffffffffffffff"),
        ("float32 = 1", "0000803f", "0000803f"),
        ("i16 = '4.0'", "0400", "0400"),
        ("c64 = [1, 2]", "0000803f 00000040", "0000803f 00000040"),
        ("u16 = [1, 2, 3]", "0100 0200 0300 0000", "0100 0200 0300"),
        (
            "struct = [{ u8 = 1 }, { u32 = 2 }, { u8 = 3 }]",
            "01000000 02000000 03000000",
            "01000000 02000000 03000000",
        ),
        ("struct = [{ u8 = 1 }, { u8 = [2, 3] }]", "0100 0203", "0100 0203"),
        ("struct = [{ u8 = 1 }, { u8 = [2, 3, 4] }]", "01000000 02030400", "01 020304"),
        ("struct = [{ u8 = 1 }, { u8 = [2, 3, 4, 5, 6] }]", "01 0203040506", "01 0203040506"),
        (
            "struct = [{ struct = [{ u16 = 1 }, { u8 = 2 }] }, { u8 = 3 }]",
            "0100 0200 0300",
            "0100 0200 0300",
        ),
    ] {
        let plan = plan(&format!(
            "{{ kernel = 'k', global = 1, args = [{{ bool = true }}, {{ {arg} }}] }}"
        ));
        for (backend, bytes) in [(Backend::Opencl, opencl), (Backend::Cuda, cuda)] {
            let want = format!("k[1](01, {})", bytes.replace(' ', ""));
            assert_eq!(calls(&plan, 0, backend), [want], "{arg} on {backend}");
        }
    }
}
