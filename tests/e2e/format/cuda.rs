//! What only CUDA has: C++ names, symbols, the toolkit's headers, nvcc and compiled modules.

use kernq_tests::{Outcome, Site, Target};

use super::{fails, output};

/// Launches `fill(y)` on four threads. The program's keys follow.
const FILL: &str = r#"
    buffers.y = { dtype = "i32", shape = [4], output = true }
    steps = [{ kernel = "fill", groups = [1], local = [4], args = ["y"] }]
    [cuda]
"#;

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_kernels_go_by_their_names_in_the_source() {
    let site = Site::new();
    let job = r#"
        cuda.code = '''
            template <typename T, int N> __global__ void add(T *y) { *y += N; }
            namespace tools { __global__ void twice(float *y) { *y *= 2; } }
            extern "C" __global__ void negate(float *y) { *y = -*y; }'''
        buffers.y = { dtype = "f32", shape = [1], output = true }
        steps = [
            { kernel = "add<float, 256>", global = [1], args = ["y"] },
            { kernel = "tools::twice", global = [1], args = ["y"] },
            { kernel = "add<float,1>", global = [1], args = ["y"] },
            { kernel = "negate", global = [1], args = ["y"] },
        ]
    "#;
    site.run(Target::Cuda, job).ok();
    assert_eq!(output::<f32>(&site, "y"), [-513.0]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_symbols_are_set_for_each_task() {
    let site = Site::new();
    let job = r#"
        cuda.code = '''
            __constant__ int weights[2];
            __device__ int counter;
            __global__ void weigh(int *y) { *y = weights[0] * weights[1] + counter++; }'''
        sweep.n = [3, 4]
        steps = [{ kernel = "weigh", global = [1], args = ["y"] }]
        [buffers]
        y = { dtype = "i32", shape = [1], output = true }
        w = { dtype = "i32", shape = [2], fill = "n", symbol = "weights" }
        start = { dtype = "i32", data = [100], symbol = "counter" }
    "#;
    site.run(Target::Cuda, job).ok();
    assert_eq!(["0/y", "1/y"].map(|name| output::<i32>(&site, name)[0]), [109, 116]);
    fails(
        site.run(Target::Cuda, &job.replace("shape = [2]", "shape = [3]")),
        "argument",
        &["weights"],
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU and the CUDA toolkit"]
fn nvidia_toolkit_headers_resolve() {
    let site = Site::new();
    let code = "
        #include <cooperative_groups.h>
        #include <cub/block/block_scan.cuh>
        #include <cuda_fp16.h>
        __global__ void fill(int *y) {
            using Scan = cub::BlockScan<int, 4>;
            __shared__ Scan::TempStorage storage;
            int rank = cooperative_groups::this_thread_block().thread_rank();
            Scan(storage).InclusiveSum(__half2int_rn(__float2half(rank + 1.0f)), y[rank]);
        }";
    site.run(Target::Cuda, &format!("{FILL}code = '''{code}'''")).ok();
    assert_eq!(output::<i32>(&site, "y"), [1, 3, 6, 10]);
}

#[test]
#[ignore = "needs an NVIDIA GPU and nvcc"]
fn nvidia_nvcc_takes_a_whole_host_program() {
    let site = Site::new();
    site.write("scale.cuh", "constexpr int SCALE = 3;\n");
    let program = r#"
        #include <cstdio>
        #include <vector>
        #include <cuda_runtime.h>
        #include "scale.cuh"
        __global__ void fill(int *y) { y[threadIdx.x] = SCALE * threadIdx.x + OFFSET; }
        int main() {
            std::vector<int> host(4);
            int *y;
            cudaMalloc(&y, 16);
            fill<<<1, 4>>>(y);
            cudaMemcpy(host.data(), y, 16, cudaMemcpyDeviceToHost);
            std::printf("%d\n", host[3]);
        }"#;
    site.write("program.cu", program);
    let job = format!("{FILL}sources = ['program.cu']\noptions = ['-DOFFSET=1']\n");
    fails(site.run(Target::Cuda, &format!("{job}compiler = 'nvrtc'")), "build", &["nvcc"]);
    site.run(Target::Cuda, &format!("{job}compiler = 'nvcc'")).ok();
    site.run(Target::Cuda, &job).ok();
    assert_eq!(output::<i32>(&site, "y"), [1, 4, 7, 10]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_ptx_is_loaded_as_it_is() {
    let site = Site::new();
    let ptx = "
        .version 7.0
        .target sm_75
        .address_size 64
        .visible .entry fill(.param .u64 y) {
            .reg .u32 %n;
            .reg .u64 %at;
            ld.param.u64 %at, [y];
            mov.u32 %n, %tid.x;
            mad.wide.u32 %at, %n, 4, %at;
            st.u32 [%at], %n;
            ret;
        }";
    site.write("fill.ptx", ptx);
    site.run(Target::Cuda, &format!("{FILL}sources = ['fill.ptx']")).ok();
    assert_eq!(output::<i32>(&site, "y"), [0, 1, 2, 3]);
}

#[test]
#[ignore = "needs an NVIDIA GPU, and nvcc on the PATH"]
fn nvidia_cubin_is_loaded_as_it_is() {
    let site = Site::new();
    site.write("fill.cu", "__global__ void fill(int *y) { y[threadIdx.x] = 9; }");
    Outcome::of(site.program("nvcc").args(["-cubin", "-arch=native", "fill.cu"])).ok();
    site.run(Target::Cuda, &format!("{FILL}sources = ['fill.cubin']")).ok();
    assert_eq!(output::<i32>(&site, "y"), [9; 4]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_grids_and_clusters_synchronize() {
    let site = Site::new();
    let job = r#"
        cuda.code = """
        #include <cooperative_groups.h>
        namespace cg = cooperative_groups;
        __global__ void turn(int *y) {
            y[blockIdx.x] = blockIdx.x;
            cg::this_grid().sync();
            y[4 + blockIdx.x] = y[3 - blockIdx.x];
        }
        __global__ void pair(int *y) { y[blockIdx.x] = 10 * cg::this_cluster().num_blocks() + cg::this_cluster().block_rank(); }"""
        buffers.y = { dtype = "i32", shape = [8], output = true }
        steps = [
            { kernel = "turn", groups = [4], local = [1], args = ["y"], cooperative = true },
            { kernel = "pair", groups = [4], local = [1], args = ["y"], cluster = [2, 1, 1] },
        ]"#;
    site.run(Target::Cuda, job).ok();
    assert_eq!(output::<i32>(&site, "y"), [20, 21, 20, 21, 3, 2, 1, 0]);
    fails(
        site.run(Target::Cuda, &job.replace(", cooperative = true", "")),
        "crash",
        &["`turn`", "cooperative = true"],
    );
    fails(site.run(Target::Cuda, &job.replacen("[4]", "[1000000]", 1)), "limit", &["use fewer"]);
    fails(site.run(Target::Cuda, &job.replace("[2, 1, 1]", "[3]")), "limit", &["cluster"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_a_grid_that_a_kernels_own_cluster_does_not_divide_fails_alone() {
    let cluster = kernq_tests::Cluster::with_agent(&[]);
    let job = r#"
        sweep.k = { end = 900 }
        cuda.code = "__global__ void __cluster_dims__(2, 1, 1) pair(int *y, int k) { y[blockIdx.x] = k; }"
        buffers.y = { dtype = "i32", shape = [4], output = true }
        steps = [{ kernel = "pair", groups = ["k == 700 ? 3 : 4"], local = [1], args = ["y", { i32 = "k" }] }]"#;
    let id = super::finish(&cluster, Target::Cuda, job, "failed");
    assert_eq!(cluster.tasks(id)[700]["error"]["kind"], "limit");
    cluster.kernq(&["fetch", &id.to_string(), "--stack"]).ok();
    let expected = (0..900).filter(|k| *k != 700).flat_map(|k| [k; 4]);
    assert_eq!(output::<i32>(&cluster, "y"), Vec::from_iter(expected));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_structs_hold_pointers_and_narrow_floats_are_cudas_own() {
    let site = Site::new();
    let job = r#"
        cuda.code = """
        #include <cuda_bf16.h>
        #include <cuda_fp8.h>
        struct Params { char tag; float taps[4]; const __nv_bfloat16 *x; float *y; void *none; };
        __global__ void k(Params p, const __nv_fp8_e4m3 *e, __nv_fp8_e5m2 *f, __nv_bfloat16 scale) {
            p.y[0] = p.tag + p.taps[3] * float(p.x[0]) * float(scale) + float(*e) + (p.none != nullptr);
            *f = __nv_fp8_e5m2(0.3f);
        }"""
        [buffers]
        x = { dtype = "bf16", data = [0, 1.5] }
        e = { dtype = "f8e4m3", data = [448] }
        f = { dtype = "f8e5m2", shape = [1], output = true }
        y = { dtype = "f32", shape = [1], output = true }
        [[steps]]
        kernel = "k"
        global = [1]
        args = [
            { struct = [{ i8 = 1 }, { array = { f32 = [1, 2, 3, 4] } }, { buffer = "x", offset = 1 }, { buffer = "y" }, { null = true }] },
            "e", "f", { bf16 = 2 },
        ]"#;
    site.run(Target::Cuda, job).ok();
    assert_eq!([output::<f32>(&site, "y"), output(&site, "f")], [[461.0], [0.3125]]);
    fails(
        site.run(Target::Cuda, &job.replace("{ bf16 = 2 }", "{ f16 = 2 }")),
        "argument",
        &["bf16"],
    );
    fails(
        site.run(Target::Cuda, &job.replace("\"f8e4m3\"", "\"f8e5m2\"")),
        "argument",
        &["f8e4m3"],
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn nvidia_textures_have_one_to_three_dimensions() {
    let site = Site::new();
    let job = r#"
        cuda.code = """
        typedef cudaTextureObject_t Volume;
        __global__ void k(cudaTextureObject_t line, Volume cube, float *y) {
            y[0] = tex1D<float>(line, 1.5f);
            y[1] = tex3D<int>(cube, 0, 1, 1);
            y[2] = tex3D<int>(cube, 5, 0, 0);
        }"""
        steps = [{ kernel = "k", global = [1], args = ["line", "cube", "y"] }]
        [buffers]
        line = { dtype = "f32", data = [2, 4], image = { filter = "linear", address = "wrap", normalized_coordinates = true } }
        cube = { dtype = "i32", data = [[[1, 2], [3, 4]], [[5, 6], [7, 8]]], image = { address = "border" } }
        y = { dtype = "f32", shape = [3], output = true }"#;
    site.run(Target::Cuda, job).ok();
    assert_eq!(output::<f32>(&site, "y"), [3.0, 7.0, 0.0]);
}
