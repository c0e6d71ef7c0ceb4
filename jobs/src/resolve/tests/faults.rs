use super::BASE;
use crate::dtype::DType;
use crate::testing::{Folder, PROGRAMS};

/// Each case is a line of a job, ` => `, and a part of the one fault that it causes.
fn check(cases: &str, job: impl Fn(&str) -> String) {
    let mut folder = Folder::default().with_zeros("x.npy", DType::F32, &[2, 3]).with("x.gif", "");
    let wrong = cases.lines().skip(1).filter_map(|case| {
        let (line, want) = case.trim().split_once(" => ").unwrap();
        let faults = folder.faults(&job(line));
        let right =
            faults.len() == 1 && faults[0].starts_with("line 1: ") && faults[0].contains(want);
        (!right).then(|| format!("{line}: {faults:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn all_come_at_once_with_their_lines() {
    let text = r#"timout = "1s"
[params]
n = 4
[opencl]
source = ["k.cl"]
[buffers]
x = { dtype = "float", shape = ["n"] }
y = { like = "x", ouput = true, fill = "m" }
[[steps]]
kernel = "k"
globl = [1]
args = [
    { f23 = 1 },
    "yy",
    { u8 = 256 },
]"#;
    assert_eq!(
        Folder::default().faults(text),
        [
            "line 1: timout: unknown key `timout`; did you mean `timeout`?",
            "line 5: opencl.source: unknown key `source`; did you mean `sources`?",
            "line 7: buffers.x.dtype: unknown dtype `float`; did you mean `f32`?",
            "line 8: buffers.y.ouput: unknown key `ouput`; did you mean `output`?",
            "line 8: buffers.y.fill: unknown name `m`; expected one of `n`, `task`, `x.size`, \
             `x.shape`, `x.bytes`, `y.size`, `y.shape`, `y.bytes`, `KiB`, `MiB`, `GiB`",
            "line 11: steps[0].globl: unknown key `globl`; did you mean `global`?",
            "line 13: steps[0].args[0].f23: unknown key `f23`; did you mean `f32`?",
            "line 14: steps[0].args[1]: unknown buffer `yy`; did you mean `y`?",
            "line 15: steps[0].args[2]: 256 does not fit u8, which holds whole numbers from 0 to 255",
        ]
    );
}

#[test]
fn a_misspelt_table_causes_no_faults_elsewhere() {
    let text = "opencl.code = ''\nbuffer.x = {}\nsteps = [{ kernel = 'k', global = 'x.size', args = ['x'] }]";
    assert_eq!(
        Folder::default().faults(text),
        ["line 2: buffer: unknown key `buffer`; did you mean `buffers`?"]
    );
    assert_eq!(Folder::default().faults(""), ["the job needs `[opencl]`, `[cuda]` or a `command`"]);
}

#[test]
fn a_launch_that_lacks_a_key_is_still_checked() {
    let text = format!("{PROGRAMS}steps = [{{ kernel = 'k', groups = 'tsak' }}]");
    let faults = Folder::default().faults(&text);
    assert!(faults[0].contains("needs `local`") && faults[1].contains("`task`?"), "{faults:?}");
}

#[test]
fn top_level() {
    let cases = r#"
        timeout = 90 => `90` is not a time with a unit
        timeout = "0s" => no time
        pending_timeout = "99999years" => limited to 10 years
        retries = 101 => the limit is 100
        each = "models" => did you mean `model`?
        min_targets = 2 => only with `each`
        skip_on = ["limits"] => did you mean `limit`?
        measure.runs = 0 => the least is 1
        require = "device.memroy > 1" => did you mean `device.memory`?
        prefer = "device.name" => must give a number or a boolean
        where = "1 + 1" => must give a boolean
        params.task = 1 => choose another name
        params.my-gain = 1 => letters, digits and `_`
        params.a = [1, 2] => found a list
        sweep.a = [] => no values
        sweep.a = 3 => an axis is a list
        sweep.a = { start = 5, end = 5 } => no values
        sweep.a = { end = 1, step = 0.1 } => a range holds 64-bit integers
        sweep.a = { end = 1, step = 0 } => never ends
        sweep.a = { stop = 4 } => unknown key `stop`
        sweep.a = { end = "task" } => only params
        sweep = { a.end = 100000, b.end = 100000 } => limited to 1000000000 tasks
        sweep.a = { start = -9223372036854775808, end = 9223372036854775807 } => limited to
        zip = [["a"]] => unknown axis `a`
        defines = ["N=4"] => put `N=4` in `params`
        blobs."x.npy" = "sha256:0" => 64 hex digits
        env.A = "1" => only with `command`
        cuda = {} => needs `sources` or `code`
        cuda.sources = "k.cu" => the file `k.cu` is missing
        cuda.sources = ["k.ptx", "k.cu"] => the only source
        opencl.compiler = "nvcc" => only CUDA"#;
    check(cases, |line| format!("{line}\n{BASE}"));
}

#[test]
fn buffers() {
    let cases = r#"
        b = {} => needs a `dtype` and a `shape`
        b = { data = [1] } => needs a `dtype`
        b = { file = "x.bin" } => needs a `dtype`
        b = { dtype = "f32" } => needs a `shape`
        b = { like = "c" } => unknown buffer `c`
        a = { like = "b" }, b = { dtype = "u8", shape = "b.size" } => buffers.b: the buffer's shape depends on itself
        "../b" = { file = "x.npy" } => letters, digits
        b = { file = "x.npy", fill = 1 } => keep one
        b = { file = "x.npy", rtol = 1 } => only with `expect`
        b = { file = "x.npy", expect = "x.npy", atol = -1 } => 0 or more
        b = { file = "x.npy", expect = "y.npy" } => buffers.b.expect: the file `y.npy` is missing
        b = { file = "x.npy", shape = [7] } => f32[7] holds 7 elements, but its contents have 6
        b = { file = "x.npy", shape = [1, 1, 2, 3], image = true } => 2 or 3 dimensions
        b = { file = "x.gif" } => this ending is not one of
        b = { files = "*.png" } => no file matches `*.png`
        b = { from = { output = "y" } } => `--from BUFFER=ID`
        b = { from = { job = 1 }, dtype = "i32" } => its input is f32
        b = { dtype = "u8", shape = [-1] } => -1 is negative
        b = { dtype = "u8", shape = "5 / 2.0" } => not a whole number
        b = { dtype = "u8", shape = 1, fill = -1 } => does not fit u8
        b = { dtype = "u8", shape = 1, fill = "b.at(0)" } => only inside steps
        b = { dtype = "u8", data = [[1, 2], [3]] } => the rows differ
        b = { dtype = "f32", shape = 1, random = 1, low = 2 } => `low` below `high`"#;
    check(cases, |line| format!("buffers = {{ {line} }}\n{BASE}"));
}

#[test]
fn steps() {
    let cases = r#"
        {} => needs one of
        { global = 1 } => needs `kernel`
        { kernel = "k" } => needs `global` or `groups`
        { kernel = "k", groups = 1 } => needs `local`
        { kernel = "k", global = 1, groups = 1, local = 1 } => keep one
        { kernel = "k", global = [1, 1, 1, 1] } => one, two or three
        { kernel = "k", global = "x.size", local = 4 } => 6 is not a multiple of `local` size 4
        { kernel = "k", global = 1, local = 0 } => at least 1
        { kernel = "k", global = "x.shape[2]" } => [2,3] has nothing at [2]
        { kernel = "k", global = "x" } => `x` needs a field, as in `x.size`
        { kernel = "k", global = "x.sise" } => did you mean `x.size`?
        { kernel = "k", global = 1, end = 2 } => `end` goes with `for`
        { kernel = "k", global = 1, backend = "command" } => "opencl" or "cuda"
        { kernel = "k", global = 1, args = [2.5] } => a value with its type
        { kernel = "k", global = 1, args = ["n"] } => `{ i32 = "n" }`
        { kernel = "k", global = 1, args = [{ int = 1 }] } => did you mean `i32`?
        { kernel = "k", global = 1, args = [{ i32 = 1, f32 = 1 }] } => exactly one of
        { kernel = "k", global = 1, args = [{ i32 = "pow(2, 31)" }] } => does not fit i32
        { kernel = "k", global = 1, args = [{ f32 = [] }] } => empty
        { kernel = "k", global = 1, args = [{ struct = [{ local_bytes = 4 }] }] } => a struct holds
        { kernel = "k", global = 1, args = [{ buffer = "x", offset = 7 }] } => 7 is past `x`
        { for = "i", steps = [] } => needs `end`
        { for = "n", end = 1, steps = [] } => names a param
        { for = "i", end = "i", steps = [] } => unknown name `i`
        { for = "i", end = 1, step = 0, steps = [] } => never ends
        { for = "i", end = 1, until = "x.at(6) > 0", steps = [] } => has no element 6
        { for = "i", end = 9, steps = [{ set = "x", value = "1 / i" }] } => division by zero
        { swap = ["x", "x"] } => two different buffers
        { set = "x" } => needs `value`
        { copy = "x", to = "y" } => their dtypes differ
        { copy = "x", to = "x", to_offset = 1 } => writes past the end
        { copy = "x", to = "x", offset = 5, count = 2 } => reads past the end
        { copy = "x", to = "x", offset = 1 } => overlap"#;
    let rest = "params.n = 1\nbuffers = { x.file = 'x.npy', y = { like = 'x', dtype = 'u8' } }";
    check(cases, |line| format!("steps = [{line}]\n{PROGRAMS}{rest}"));
}

#[test]
fn commands() {
    let cases = r#"
        outputs = ["../a"] => inside the task's folder
        outputs = ["a/../../b"] => inside the task's folder
        outputs = ["/tmp/a"] => inside the task's folder
        outputs = ['C:\a'] => inside the task's folder
        inputs = ["a.py"] => the file `a.py` is missing
        inputs = ["src\new.py"] => the file `src\new.py` is missing: a backslash within
        env."A=B" = "1" => without `=`
        measure.runs = 2 => does not go with `command`"#;
    check(cases, |line| format!("{line}\ncommand = ['true']"));
}

#[test]
fn past_a_limit_the_fault_names_it() {
    let list = |count: usize, item: &str| {
        (0..count).map(|n| item.replace('#', &n.to_string())).collect::<Vec<_>>().join(",")
    };
    let nested = format!("{{ for = 'i', end = 1, steps = [{}] }}", list(10_000, "{}"));
    for (keys, want) in [
        (format!("params = {{ {} }}", list(1025, "p# = 1")), "1024 entries"),
        (format!("params.p = '{}'", "x".repeat(4097)), "4096 bytes"),
        (format!("name = '{}'", "x".repeat(256)), "255 bytes"),
        (format!("buffers.x.files = [{}]", list(1025, "'#*'")), "1024 globs"),
        (format!("buffers.x = {{ dtype = 'u8', shape = [{}] }}", list(33, "1")), "32 dimensions"),
        (format!("where = 'size([{}]) > 0'", list(33, "[1].all(x, true)")), "32 patterns"),
        (format!("steps = [{nested}]"), "10000 steps"),
    ] {
        let rest = if keys.starts_with("steps") { PROGRAMS } else { BASE };
        let faults = Folder::default().faults(&format!("{keys}\n{rest}"));
        assert!(faults.len() == 1 && faults[0].contains(want), "{want}: {faults:?}");
    }
    let mut folder = Folder::default().with("k.cu", vec![b' '; (16 << 20) + 1]);
    assert!(folder.faults(&format!("cuda.sources = 'k.cu'\n{BASE}"))[0].contains("16 MiB"));
}
