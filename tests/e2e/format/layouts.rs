//! An argument runs only if it lies in memory as the kernel's type does, whatever that is called.

use kernq_tests::{Cluster, Outcome, Site, Target, on_every_target};

use super::{fails, output, with_code};

on_every_target!(typedefs_are_seen_through, structs_are_checked_by_member, so_are_elements);

const BUFFERS: &str = "
    [buffers]
    y = { dtype = 'f32', shape = [4], output = true }
    singles = { dtype = 'f32', data = [[1, 2, 3], [4, 5, 6], [7, 8, 9], [10, 11, 12]] }
    doubles = { dtype = 'f64', shape = [4, 3], fill = 1 }
    integers = { dtype = 'i32', shape = [4, 3], fill = 1 }
    records = { dtype = 'u8', data = [[0, 0, 128, 63, 7, 0, 0, 0]] }
    scratch = { dtype = 'f32', shape = [4, 2] }
";

/// The program has every kernel of a test, and is compiled once.
struct Bench {
    cluster: Cluster,
    target: Target,
    code: &'static str,
}

impl Bench {
    fn new(target: Target, code: &'static str) -> Self {
        Self { cluster: Cluster::with_agent(&[]), target, code }
    }

    fn launch(&self, kernel: &str, args: &str) -> Outcome {
        let step =
            format!("steps = [{{ kernel = '{kernel}', global = [1], args = ['y', {args}] }}]");
        self.cluster.run(self.target, &with_code(&format!("{step}{BUFFERS}"), self.code))
    }

    #[track_caller]
    fn gives(&self, kernel: &str, args: &str, values: &[f32]) {
        self.launch(kernel, args).ok();
        assert_eq!(&output::<f32>(&self.cluster, "y")[..values.len()], values);
    }

    #[track_caller]
    fn refuses(&self, kernel: &str, args: &str, words: &[&str]) {
        fails(self.launch(kernel, args), "argument", words);
    }
}

fn typedefs_are_seen_through(target: Target) {
    let code = "
        #define PRECISION float
        typedef PRECISION real;
        typedef real real_arg;
        typedef float4 realV;
        typedef void untyped;
        typedef enum { OFF, ON } Mode;
        struct Opaque;
        KERNEL scale(GLOBAL real *y, GLOBAL const realV *x, real_arg by, Mode mode) {
            y[0] = x[1].y * by + mode;
        }
        KERNEL view(GLOBAL real *y, GLOBAL untyped *a, GLOBAL struct Opaque *b) {
            y[0] = *(GLOBAL int *)a + *(GLOBAL float *)b;
        }";
    let bench = Bench::new(target, code);
    bench.refuses("scale", "'doubles', { f32 = 2 }, { i32 = 1 }", &["args[1]", "dtype = \"f32\""]);
    bench.refuses("scale", "'integers', { f32 = 2 }, { i32 = 1 }", &["args[1]", "i32"]);
    bench.refuses("scale", "'singles', { i32 = 2 }, { i32 = 1 }", &["args[2]", "f32 ="]);
    bench.refuses("scale", "'singles', { f64 = 2 }, { i32 = 1 }", &["args[2]", "f32 ="]);
    bench.refuses("scale", "'singles', { f32 = 2 }, { f32 = 1 }", &["args[3]", "32 ="]);
    bench.gives("scale", "'singles', { f32 = 2 }, { i32 = 1 }", &[13.0]);
    bench.gives("view", "'integers', 'singles'", &[2.0]);
}

fn structs_are_checked_by_member(target: Target) {
    let code = "
        #define MEMBER(type, name) type name
        typedef struct { MEMBER(short, low); double high; } Range;
        struct Options { unsigned char tag; float3 at; Range range; float weights[4]; };
        typedef struct { int kind; union { int whole; float real; } as; } Tagged;
        KERNEL show(GLOBAL float *y, struct Options o) {
            y[0] = o.tag; y[1] = o.at.z; y[2] = o.range.high; y[3] = o.weights[3];
        }
        KERNEL pick(GLOBAL float *y, Tagged t) { y[0] = t.kind ? t.as.real : t.as.whole; }";
    let bench = Bench::new(target, code);
    let range = "{ struct = [{ i16 = 0 }, { f64 = 3 }] }";
    let weights = "{ f32 = 0 }, { f32 = 0 }, { f32 = 0 }, { f32 = 4 }";
    let options =
        format!("{{ struct = [{{ u8 = 1 }}, {{ f32 = [0, 0, 2] }}, {range}, {weights}] }}");
    for (right, wrong) in [
        (", { f32 = 4 }", ", { f32 = 4 }, { f64 = [0, 0] }"),
        ("{ f64 = 3 }", "{ i64 = 3 }"),
        ("{ f32 = 4 }", "{ i32 = 4 }"),
        (range, "{ struct = [{ f64 = 3 }, { i16 = 0 }] }"),
        ("{ i16 = 0 }, ", ""),
    ] {
        bench.refuses("show", &options.replace(right, wrong), &["args[1]", "bytes", "f64 at"]);
    }
    bench.gives("show", &options, &[1.0, 2.0, 3.0, 4.0]);

    bench.refuses("pick", "{ struct = [{ i32 = 1 }, { f64 = 5 }] }", &["8 bytes"]);
    bench.gives("pick", "{ struct = [{ i32 = 1 }, { f32 = 5 }] }", &[5.0]);
    bench.gives("pick", "{ struct = [{ i32 = 0 }, { i32 = 6 }] }", &[6.0]);
}

fn so_are_elements(target: Target) {
    let code = "
        typedef struct { float x, y, z; } Point;
        typedef struct { float mass; int id; } Body;
        KERNEL points(GLOBAL float *y, GLOBAL const Point *p) { y[0] = p[1].z; }
        KERNEL rows(GLOBAL float *y, GLOBAL const float (*p)[3]) { y[0] = p[2][0]; }
        KERNEL vectors(GLOBAL float *y, GLOBAL const float3 *p) { y[0] = p[1].z; }
        KERNEL bodies(GLOBAL float *y, GLOBAL Body *b) { y[0] = b->mass + b->id; }";
    let bench = Bench::new(target, code);
    bench.refuses("points", "'doubles'", &["args[1]", "dtype = \"f32\""]);
    bench.refuses("points", "'y'", &["args[1]", "12 bytes"]);
    bench.gives("points", "'singles'", &[6.0]);
    bench.refuses("rows", "'integers'", &["args[1]", "dtype = \"f32\""]);
    bench.gives("rows", "'singles'", &[7.0]);
    if target == Target::Cuda {
        bench.gives("vectors", "'singles'", &[6.0]);
    } else {
        bench.refuses("vectors", "'singles'", &["args[1]", "16 bytes", "padding"]);
        bench.gives("vectors", "{ buffer = 'singles', cast = true }", &[7.0]);
    }
    bench.refuses("bodies", "'singles'", &["args[1]", "f32 at 0, i32 at 4"]);
    bench.gives("bodies", "'records'", &[8.0]);
    bench.gives("bodies", "'scratch'", &[0.0]);
}

#[test]
fn halves_are_known_through_a_typedef_without_fp16() {
    let job = r#"
        opencl.code = "typedef half stored; kernel void k(global stored *h) { vstore_half(1.f, 0, h); }"
        buffers.h = { dtype = "f16", shape = [1], output = true }
        steps = [{ kernel = "k", global = [1], args = ["h"] }]
    "#;
    let site = Site::new();
    fails(site.run(Target::Cpu, &job.replace("f16", "f32")), "argument", &["dtype = \"f16\""]);
    site.run(Target::Cpu, job).ok();
    assert_eq!(output::<u16>(&site, "h"), [0x3c00]);
}
