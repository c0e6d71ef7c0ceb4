use super::BASE;
use crate::device::Backend;
use crate::digest::Digest;
use crate::dtype::DType;
use crate::job::Source;
use crate::resolve::names;
use crate::testing::Folder;
use crate::{Overrides, Plan, Syntax, parse};

const STEPS: &str = "steps = [{ kernel = 'k', global = 1 }]\n";

fn texts(sources: &[Source]) -> Vec<(&str, &str)> {
    sources.iter().map(|source| (source.name.as_str(), source.text.as_str())).collect()
}

#[test]
fn includes_are_found_as_a_compiler_finds_them_and_stay_in_their_folder() {
    let main = "\u{feff}#include \"a.h\"\r\n # include \"../../up/a.h\" // x\r\n#include <b.h>\r\n\
                #include <a.h>\r\n#include \"/etc/x.h\"\r\n#include \"none.h\"";
    let mut folder = Folder::default()
        .with("src/k.cl", main)
        .with("src/a.h", "#include \"a.h\"")
        .with("../up/a.h", b"// caf\xe9")
        .with("inc/b.h", "")
        .with("/etc/x.h", "");
    let job =
        folder.job(&format!("{STEPS}opencl = {{ sources = 'src/k.cl', options = ['-I', 'inc'] }}"));
    let program = job.opencl.unwrap();
    let want = "#include \"src/a.h\"\n # include \"up/a.h\" // x\n#include <inc/b.h>\n\
                #include <a.h>\n#include \"/etc/x.h\"\n#include \"none.h\"";
    assert_eq!(texts(&program.sources), [("src/k.cl", want)]);
    let headers =
        [("src/a.h", "#include \"src/a.h\""), ("up/a.h", "// caf\u{fffd}"), ("inc/b.h", "")];
    assert_eq!(texts(&program.headers), headers);
}

#[test]
fn declared_headers_get_safe_and_distinct_names() {
    let mut folder = Folder::default().with("one", "1").with("two", "2");
    let headers = r#"{ "../x.h" = "one", "/x.h" = "two", 'C:\y.h' = "one", ".. /z.h" = "two" }"#;
    let job =
        folder.job(&format!("{STEPS}cuda = {{ code = '#include </x.h>', headers = {headers} }}"));
    let program = job.cuda.unwrap();
    assert_eq!(
        texts(&program.headers),
        [("z.h", "2"), ("x.h", "1"), ("_x.h", "2"), ("C_/y.h", "1")]
    );
    assert_eq!(program.sources[0].text, "#include <_x.h>");
}

#[test]
fn a_build_names_the_users_files_and_lines() {
    let text = format!(
        "{STEPS}defines = ['T', 'ON', 'W']\nparams = {{ T = 'unsigned int', ON = true, W = 2.0 }}\n\
         cuda.sources = ['a.cu', 'b.cu']\nopencl.code = '''\nfirst'''"
    );
    let overrides = Overrides { file: Some("jobs/blur.toml".into()), ..Overrides::default() };
    let job =
        Folder::default().with("a.cu", "A").with("b.cu", "B").resolve(&text, &overrides).unwrap();
    assert_eq!(job.name, "blur");
    let plan = Plan::new(&job).unwrap();
    let defines = "#define T unsigned int\n#define ON 1\n#define W 2.0\n";
    let built = |backend| plan.build(0, backend).unwrap().text;
    assert_eq!(built(Backend::Opencl), format!("{defines}#line 6 \"blur.toml\"\nfirst\n"));
    assert_eq!(
        built(Backend::Cuda),
        format!("{defines}#line 1 \"a.cu\"\nA\n#line 1 \"b.cu\"\nB\n")
    );
}

#[test]
fn a_cubin_keeps_its_bytes() {
    let job = Folder::default()
        .with("k.CUBIN", b"\xff\r\n\0")
        .job(&format!("{STEPS}cuda.sources = 'k.CUBIN'"));
    assert_eq!(job.cuda.unwrap().binary.as_deref(), Some(&b"\xff\r\n\0"[..]));
}

#[test]
fn globs_are_sorted_axes_that_pass_over_hidden_files_and_subfolders() {
    let mut folder = Folder::default().with("in/._a.npy", "").with("in/old/c.npy", "");
    folder =
        folder.with_zeros("in/b.npy", DType::U8, &[3]).with_zeros("in/a.npy", DType::F64, &[2]);
    let plan = folder.plan(&format!("{BASE}buffers = {{ x.files = './in/*.npy', y.like = 'x' }}"));
    assert_eq!(plan.task_count(), 2);
    for (index, name, layout) in [(0, "in/a.npy", "f64[2]"), (1, "in/b.npy", "u8[3]")] {
        let task = plan.task(index).unwrap().unwrap();
        assert_eq!(plan.params(index), [("x", name.into())]);
        assert_eq!(task.buffers()[1].layout.to_string(), layout);
        assert!(task.blobs().eq([Digest::of(name.as_bytes())]));
    }
    assert!(plan.needs().fp64 && !plan.needs().fp16);
    assert_eq!((plan.memory().least, plan.memory().most), (6, 32));
}

#[test]
fn a_file_takes_the_layout_of_what_it_is_like() {
    let mut folder =
        Folder::default().with("a.bin", [0; 24]).with_zeros("z.npy", DType::I32, &[2, 3]);
    let buffers = "a = { file = 'a.bin', like = 'z', expect = 'a.bin' }, z.file = 'z.npy'";
    let plan = folder.plan(&format!("{BASE}buffers = {{ {buffers} }}"));
    let task = plan.task(0).unwrap().unwrap();
    assert_eq!(task.buffers()[0].layout.to_string(), "i32[2, 3]");
    assert_eq!(task.buffers()[0].expect.unwrap().input().unwrap().layout.to_string(), "i32[6]");
}

#[test]
fn other_jobs_outputs_are_one_input_an_axis_or_a_stack() {
    for (from, axes, tasks, layout) in [
        ("job = 1", 0, 1, "f32[4]"),
        ("job = 3", 1, 3, "f32[4]"),
        ("job = 3, gather = true", 0, 1, "f32[3, 4]"),
    ] {
        let job = Folder::default().job(&format!("{BASE}after = 9\nbuffers.x.from = {{ {from} }}"));
        let plan = Plan::new(&job).unwrap();
        assert_eq!((job.after.len(), job.axes.len(), plan.task_count()), (2, axes, tasks));
        assert_eq!(plan.task(0).unwrap().unwrap().buffers()[0].layout.to_string(), layout);
    }
}

#[test]
fn command_inputs_land_inside_the_folder() {
    let names = ["../lib/a.py", "/home/me/b.py", "data/c.csv", "a[1].txt", "b.py"];
    let mut folder = names.iter().fold(Folder::default(), |folder, name| folder.with(name, ""));
    let text = "command = ['x']\ninputs = ['../lib/*.py', '/home/me/b.py', 'data/*', 'data/c.csv', 'a[1].txt']";
    let command = folder.job(text).command.unwrap();
    let paths: Vec<_> = command.inputs.iter().map(|input| input.path.as_str()).collect();
    assert_eq!(paths, ["a[1].txt", "b.py", "data/c.csv", "lib/a.py"]);
    let clash = folder.faults("command = ['x']\ninputs = ['/home/me/b.py', 'b.py']");
    assert!(clash[0].contains("would both be `b.py`"), "{clash:?}");
}

#[test]
fn the_files_to_send_are_all_but_those_uploaded() {
    let text = format!(
        "{STEPS}opencl.sources = 'k.cl'\nblobs.'big.npy' = '{}'\n\
         buffers = {{ a.file = 'big.npy', b = {{ files = '*.png', expect = 'want.csv' }} }}",
        Digest::of(b"")
    );
    let submission = parse(text.as_bytes(), Syntax::Toml, &Overrides::default()).unwrap();
    let mut folder =
        Folder::default().with("k.cl", "#include \"k.h\"").with("k.h", "").with("x", "");
    let missing = submission.file_names(&mut folder).unwrap_err();
    assert_eq!(missing.iter().map(|fault| fault.line).collect::<Vec<_>>(), [Some(4); 2]);
    let names = submission.file_names(&mut folder.with("a.png", "").with("want.csv", "")).unwrap();
    assert_eq!(names, ["a.png", "k.cl", "k.h", "want.csv"]);
}

#[test]
fn globs_match_part_by_part() {
    let stalling = format!("{}/x", "a".repeat(200));
    for (pattern, name, want) in [
        ("**/*.png", "a.png", true),
        ("in/**/b/*.png", "in/a/b/b/c.png", true),
        ("in/**/*.png", "in/.git/c.png", false),
        ("in/**/*.png", "out/c.png", false),
        ("../in/?[0-9].png", r"..\in\a1.png", true),
        ("/in/*", "in/a", false),
        ("*", "in/a", false),
        ("*a*a*a*a*a*a*a*a*b", &stalling, false),
    ] {
        let found = names::matches_any(pattern, [name.to_owned()].iter());
        assert_eq!(found, want, "{pattern} on {name}");
    }
}

#[test]
fn a_declared_header_is_found_by_the_end_of_its_name() {
    let text = format!("{STEPS}cuda = {{ code = '#include <a.h>', headers = ['lib/a.h'] }}");
    let job = Folder::default().with("lib/a.h", "").job(&text);
    assert_eq!(job.cuda.unwrap().sources[0].text, "#include <lib/a.h>");
}

#[test]
fn options_become_one_word_each() {
    let options = "[' -D A=1  -w -DT=unsigned int', '-D', 'B=2 - 1 -1', '--std c++17']";
    let job = Folder::default().job(&format!("{BASE}opencl.options = {options}"));
    let program = job.opencl.unwrap();
    assert_eq!(program.options, ["-DA=1", "-w", "--std", "c++17"]);
    let macros = [("options", "#define T unsigned int"), ("options", "#define B 2 - 1 -1")];
    assert_eq!(texts(&program.sources)[..2], macros);
}
