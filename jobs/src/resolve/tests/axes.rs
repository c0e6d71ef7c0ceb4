use crate::testing::Folder;
use crate::{Overrides, Syntax, parse, resolve_accepted};

fn job(keys: &str) -> String {
    let steps = if keys.contains("steps") { "" } else { "steps = [{ kernel = 'k', global = 1 }]" };
    format!("sweep.TILE = [8, 16]\nopencl.sources = 'k.cl'\n{keys}\n{steps}")
}

fn folder(source: &str) -> Folder {
    let guarded = "#ifndef FIXED_H\n#define FIXED_H\n#define TILE 4\n#endif\n";
    let folder = Folder::default().with("k.cl", source).with("fixed.h", guarded);
    folder.with("default.h", "\n#ifndef TILE\n#define TILE 4\n#endif\n")
}

const DEFINED: &str = "defines = 'TILE'";

#[test]
fn an_axis_whose_macro_it_cannot_reach_is_refused() {
    for (keys, source, words) in [
        ("", "#ifndef TILE\n#define TILE 4\n#endif", "k.cl:1 has a macro"),
        ("", "/* a\n */\n  #  define\tTILE (4)", "k.cl:3 has a macro"),
        ("", "#if A && \\\r\n  TILE > 8\n#endif", "k.cl:1 has a macro"),
        ("", "#if 0\n#elif defined(TILE)\n#endif", "k.cl:2 has a macro"),
        ("", "char *s = \"\\\"/*\";\n#ifdef TILE\n#endif", "k.cl:2 has a macro"),
        ("", "#include \"default.h\"", "default.h:2 has a macro"),
        ("opencl.headers = ['default.h']", "", "default.h:2 has a macro"),
        ("where = 'TILE < 99'", "#ifdef TILE\n#endif", "`defines = [\"TILE\"]`"),
        ("opencl.options = '-w -D TILE=4'", "", "take `-DTILE` out of `options`"),
        (DEFINED, "#define TILE 4\nint a[TILE];", "k.cl:1 replaces the macro"),
        (DEFINED, "#if A\n#endif\n#undef TILE\n#define TILE 4", "k.cl:3 replaces"),
        (DEFINED, "#include \"fixed.h\"", "fixed.h:3 replaces"),
    ] {
        let faults = folder(source).faults(&job(keys));
        let is_right =
            |fault: &str| fault.starts_with("line 1: sweep.TILE") && fault.contains(words);
        assert!(matches!(&faults[..], [fault] if is_right(fault)), "{source}: {faults:?}");
    }
}

#[test]
fn an_axis_that_is_read_or_only_counts_repeats_is_allowed() {
    for (keys, source) in [
        ("", "int TILE;\n#define TILES TILE\n#ifdef MY_TILE\n#endif"),
        ("", "// \\\n#define TILE 4\n/*\n#ifndef TILE\n*/\n#if A // TILE\n#endif"),
        ("", "#define TILE(i, n) for (i = 0; i < n; i++)"),
        ("opencl.options = '-DTILES=4'", ""),
        ("steps = [{ kernel = 'k', global = 'TILE' }]", "#define TILE 4"),
        ("buffers.x = { dtype = 'u8', shape = 'TILE' }\nwhere = 'TILE > 0'", "#define TILE 4"),
        (DEFINED, ""),
        (DEFINED, "#ifndef TILE\n#define TILE 4\n#endif"),
        (DEFINED, "#include \"default.h\""),
        (DEFINED, "#ifndef TUNING\n#include \"fixed.h\"\n#endif"),
        (DEFINED, "int a[TILE];\n#undef TILE\n#define TILE 4"),
    ] {
        assert_eq!(folder(source).plan(&job(keys)).task_count(), 2, "{source}");
    }
}

#[test]
fn a_job_that_waits_is_judged_when_it_comes_and_not_again() {
    let text = job("buffers.x.from = { job = 1 }");
    let waiting = parse(text.as_bytes(), Syntax::Toml, &Overrides::default()).unwrap();
    let mut files = folder("#include \"default.h\"");
    assert_eq!(waiting.check_unresolved(&mut files).unwrap_err()[0].path, "sweep.TILE");
    assert_eq!(resolve_accepted(&waiting, &mut files).unwrap().1.task_count(), 2);
}

#[test]
fn a_macro_that_is_undefined_only_to_be_replaced_is_refused() {
    let job = "defines = ['TILE']
        sweep.TILE = [8, 16]
        opencl.code = \"#ifdef TILE\\n#undef TILE\\n#endif\\n#define TILE 4\\nkernel void f() {}\"
        steps = [{ kernel = 'f', global = [1] }]";
    let faults = Folder::default().resolve(job, &crate::Overrides::default()).err().unwrap();
    assert!(faults[0].message.contains("replaces the macro `TILE`"), "{faults:?}");
}
