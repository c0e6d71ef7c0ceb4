//! Options and defines reach every compiler as they are written.

use kernq_tests::{Site, Target, on_every_target};

use super::{CUDA_WORDS, OPENCL_WORDS, output};

on_every_target!(macros_keep_their_quotes_and_spaces, folders_may_hold_spaces);

const SHOW: &str = r#"
    buffers.y = { dtype = "i32", shape = [8], output = true }
    steps = [{ kernel = "show", global = [1], args = ["y"] }]
"#;

/// Runs `show(y)` with the program's `keys`.
fn show(site: &Site, target: Target, job: &str, keys: &str, code: &str) -> Vec<i32> {
    let (backend, words) =
        if target == Target::Cuda { ("cuda", CUDA_WORDS) } else { ("opencl", OPENCL_WORDS) };
    site.run(target, &format!("{job}{SHOW}[{backend}]\ncode = '''{words}{code}'''\n{keys}")).ok();
    output(site, "y")
}

fn check_macros(target: Target, more_keys: &str) {
    let job = r#"defines = ["DEFINED"]
        params.DEFINED = '"a  // b"'"#;
    let options = r#"options = [
        '-DWORD="word"', '-D SPACED="a  -b" -DESCAPED="\"\\"', "-DLETTER='x'", "-DPAIR=3,4",
        "-DMINUS(a, b)=(a -b)", '-DGONE="$HOME"', "-UGONE", "-DGONE=6",
    ]"#;
    let code = "KERNEL show(GLOBAL int *y) {
        int all[] = {sizeof(WORD), sizeof(SPACED), sizeof(ESCAPED), LETTER, PAIR, MINUS(9, GONE),
                     sizeof(DEFINED)};
        for (int i = 0; i < 8; i++) y[i] = all[i];
    }";
    let shown = show(&Site::new(), target, job, &format!("{more_keys}\n{options}"), code);
    assert_eq!(shown, [5, 6, 3, 120, 3, 4, 3, 8]);
}

fn macros_keep_their_quotes_and_spaces(target: Target) {
    check_macros(target, "");
}

#[test]
#[ignore = "needs an NVIDIA GPU and nvcc"]
fn nvidia_nvcc_macros_keep_their_quotes_and_spaces() {
    check_macros(Target::Cuda, "compiler = 'nvcc'");
}

/// One folder is the node's, and the other is sent with the job.
fn folders_may_hold_spaces(target: Target) {
    let mut site = Site::new();
    let include = super::readable_folder(&mut site).join("Ada's  headers");
    site.write("env/include/Ada's  headers/far.h", "#define FAR 1\n");
    site.write("my headers/near.h", "#define NEAR 2\n");
    let keys = format!("options = [\"-I {} -Imy headers\"]", include.display());
    let code = "#include <far.h>\n#include <near.h>
        KERNEL show(GLOBAL int *y) { y[0] = FAR; y[1] = NEAR; }";
    assert_eq!(show(&site, target, "", &keys, code)[..2], [1, 2]);
}

/// PoCL and NVIDIA's OpenCL have no fp16.
#[test]
fn halves_that_are_only_stored_need_no_fp16() {
    let job = r#"
        opencl.code = '''
            kernel void twice(global const half *h, global half *same, global float *wide) {
                int i = get_global_id(0);
                wide[i] = 2 * vload_half(i, h);
                vstore_half(wide[i], i, same);
            }'''
        buffers.h = { dtype = "f16", data = [1.5, -2, 0.25] }
        buffers.same = { like = "h", output = true }
        buffers.wide = { dtype = "f32", shape = [3], output = true }
        steps = [{ kernel = "twice", global = [3], args = ["h", "same", "wide"] }]
    "#;
    let site = Site::new();
    site.run(Target::Cpu, job).ok();
    assert_eq!(output::<f32>(&site, "wide"), [3.0, -4.0, 0.5]);
    assert_eq!(output::<u16>(&site, "same"), [0x4200, 0xc400, 0x3800]);
}
