//! Sources, headers and options, and what compilers and kernels print.

use kernq_tests::{Cluster, Site, Target, on_every_target};

use super::{CUDA_WORDS, OPENCL_WORDS, fails, finish, output, succeed, with_code};

on_every_target!(many_files, saved_on_windows, build_logs_name_the_users_line, printf);

/// Programs that start with the words of [`with_code`] and go on with `sources`.
fn programs(site: &Site, sources: &str, more: &str) -> String {
    site.write("words.cl", OPENCL_WORDS);
    site.write("words.cu", CUDA_WORDS);
    format!(
        "[opencl]\nsources = ['words.cl', {sources}]\n{more}\n\
         [cuda]\nsources = ['words.cu', {sources}]\n{more}\n"
    )
}

/// One header is listed, and two are found: beside the source, and beside the header that names it.
fn many_files(target: Target) {
    let site = Site::new();
    site.write("first.h", "#define FIRST 1 // This file has no final newline.");
    site.write("lib/listed.h", "#define LISTED 2\n");
    site.write("src/parts/found.h", "#pragma once\n#include \"deeper.h\"\n");
    site.write("src/parts/deeper.h", "enum { FOUND = 3 };\n");
    let main = "
        #include <lib/listed.h>
        #include \"parts/found.h\"
        #include \"parts/found.h\"
        KERNEL show(GLOBAL float *y) {
            y[0] = FIRST; y[1] = LISTED; y[2] = FOUND; y[3] = OPTION;
            y[4] = COUNT; y[5] = 1 / SCALE; y[6] = ON_OR_OFF; y[7] = sizeof(TYPE);
        }";
    site.write("src/main.c", main);
    let job = r#"
        defines = ["COUNT", "SCALE", "ON_OR_OFF", "TYPE"]
        params = { COUNT = -5, SCALE = 2.0, ON_OR_OFF = true }
        sweep.TYPE = ["short", "unsigned int"]
        buffers.y = { dtype = "f32", shape = [8], output = true }
        steps = [{ kernel = "show", global = [1], args = ["y"] }]
    "#;
    let more = "headers = ['lib/listed.h']\noptions = ['-DOPTION=4']";
    site.run(target, &format!("{job}{}", programs(&site, "'first.h', 'src/main.c'", more))).ok();
    assert_eq!(output::<f32>(&site, "0/y"), [1.0, 2.0, 3.0, 4.0, -5.0, 0.5, 1.0, 2.0]);
    assert_eq!(output::<f32>(&site, "1/y")[7], 4.0);
}

fn saved_on_windows(target: Target) {
    let site = Site::new();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    site.write("seven.h", b"// \xa9 in an old code page\r\n#define SEVEN \\\r\n 7\r\n");
    site.write(
        "main.c",
        windows("#include \"seven.h\"\nKERNEL show(GLOBAL int *y) { *y = SEVEN; }\n"),
    );
    let job = r#"
        buffers.y = { dtype = "i32", shape = [1], output = true }
        steps = [{ kernel = "show", global = [1], args = ["y"] }]
    "#;
    let job = windows(&format!("{job}{}", programs(&site, "'main.c'", "")));
    site.write("UTF-8.TOML", &job);
    site.write("utf-16.toml", job.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for file in ["UTF-8.TOML", "utf-16.toml"] {
        site.run_file(target, file).ok();
        assert_eq!(output::<i32>(&site, "y"), [7]);
        std::fs::remove_dir_all(site.path("out")).unwrap();
    }
}

fn build_logs_name_the_users_line(target: Target) {
    let site = Site::new();
    let place = |file: &str, line: u32| match target {
        Target::Cuda => format!("{file}({line})"),
        _ => format!("{file}:{line}:"),
    };
    let steps = "steps = [{ kernel = 'k', global = [1], args = [] }]\n";
    site.write("broken.c", "KERNEL k()\n{\n    int a = unheard_of;\n}\n");
    let outcome = site.run(target, &format!("{steps}{}", programs(&site, "'broken.c'", "")));
    fails(outcome, "build", &[&place("broken.c", 3), "unheard_of"]);

    site.write("broken.h", "\nnonsense here;\n");
    site.write("main.c", "#include \"broken.h\"\nKERNEL k() {}\n");
    let outcome = site.run(target, &format!("{steps}{}", programs(&site, "'main.c'", "")));
    fails(outcome, "build", &[&place("broken.h", 2)]);

    let job = with_code(steps, "KERNEL k() { int a = unheard_of; }");
    let mut faulty = (1..).zip(job.lines()).filter(|(_, line)| line.contains("unheard_of"));
    let (line, _) = faulty.nth(usize::from(target == Target::Cuda)).unwrap();
    fails(site.run(target, &job), "build", &[&place("job.toml", line)]);
}

/// Task 7 fails, and keeps its log.
fn printf(target: Target) {
    let cluster = Cluster::with_agent(&[]);
    let job = r#"
        sweep.n = { start = 0, end = 12 }
        [[steps]]
        for = "once"
        end = 1
        until = "n != 7"
        steps = [{ kernel = "greet", global = [1], args = [{ i32 = "n" }] }]
    "#;
    let code = r#"KERNEL greet(int n) { if (n % 3) printf("hello from <%d>\n", n); }"#;
    let id = finish(&cluster, target, &with_code(job, code), "failed").to_string();
    for n in 0..12 {
        let log = cluster.kernq(&["logs", &id, &n.to_string()]).ok().stdout;
        let greetings: Vec<_> = log.lines().filter(|line| line.contains("hello")).collect();
        assert_eq!(greetings, Vec::from_iter((n % 3 != 0).then(|| format!("hello from <{n}>"))));
    }
}

/// As in a median filter with a wide window: 4 KiB for each of 4,096 work-items.
#[test]
fn large_private_arrays_fit_on_the_cpu() {
    let job = r#"
        buffers.y = { dtype = "i32", shape = [4096], fill = 5, output = true }
        steps = [{ kernel = "pick", global = [4096], local = [4096], args = ["y"] }]
    "#;
    let code = "KERNEL pick(GLOBAL int *y) {
        int window[1024];
        for (int i = 0; i < 1024; i++) window[i] = i * y[ID(0)];
        barrier(CLK_GLOBAL_MEM_FENCE);
        y[ID(0)] = window[y[ID(0)]];
    }";
    assert_eq!(output::<i32>(&succeed(Target::Cpu, job, code), "y"), [25; 4096]);
}
