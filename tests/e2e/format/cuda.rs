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
    fails(site.run(Target::Cuda, &job), "build", &["nvcc"]);
    site.run(Target::Cuda, &format!("{job}compiler = 'nvcc'")).ok();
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
