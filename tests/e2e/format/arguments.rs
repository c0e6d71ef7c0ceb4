//! Every kind of argument reaches the kernel as the backend lays it out.

use kernq_tests::{Site, Target, on_every_target};

use super::{output, succeed};

on_every_target!(scalars, vectors_and_structs, buffers, local_memory);

fn scalars(target: Target) {
    let job = r#"
        buffers.whole = { dtype = "i64", shape = [8], output = true }
        buffers.real = { dtype = "f64", shape = [2], output = true }
        [[steps]]
        kernel = "keep"
        global = [1]
        args = [
            "whole", "real",
            { i8 = -128 }, { u8 = 255 }, { i16 = -32768 }, { u16 = 65535 }, { i32 = -7 },
            { u32 = 4294967295 }, { i64 = -9007199254740993 }, { uint64 = "5 * GiB" },
            { f32 = 3 }, { f64 = 0.1 },
        ]
    "#;
    let code = "
        KERNEL keep(GLOBAL long *whole, GLOBAL double *real, signed char a, unsigned char b, short c,
                    unsigned short d, int e, unsigned int f, long g, unsigned long h, float x, double y) {
            long all[] = {a, b, c, d, e, f, g, (long)h};
            for (int i = 0; i < 8; i++) whole[i] = all[i];
            real[0] = x;
            real[1] = y;
        }";
    let site = succeed(target, job, code);
    let want = [-128, 255, -32768, 65535, -7, 4_294_967_295, -9_007_199_254_740_993, 5 << 30];
    assert_eq!(output::<i64>(&site, "whole"), want);
    assert_eq!(output::<f64>(&site, "real"), [3.0, 0.1]);
}

/// A `float3` takes 16 bytes in OpenCL and 12 in CUDA, which moves the field after it.
fn vectors_and_structs(target: Target) {
    let job = r#"
        buffers.out = { dtype = "f64", shape = [9], output = true }
        [[steps]]
        kernel = "keep"
        global = [1]
        args = [
            "out", { f32 = [1, 2, 3] }, { i32 = [4, 5, 6, "3 + 4"] },
            { struct = [{ u8 = 8 }, { f64 = 9.5 }, { f32 = [0, 0, 10] }, { i16 = -11 }] },
            { c64 = 12 }, { i32 = 13 },
        ]
    "#;
    let code = "
        typedef struct { unsigned char tag; double value; float3 place; short last; } Mixed;
        KERNEL keep(GLOBAL double *out, float3 a, int4 b, Mixed m, float2 z, int end) {
            out[0] = a.x; out[1] = a.z; out[2] = b.w;
            out[3] = m.tag; out[4] = m.value; out[5] = m.place.z; out[6] = m.last;
            out[7] = z.x - z.y; out[8] = end;
        }";
    let site = succeed(target, job, code);
    assert_eq!(output::<f64>(&site, "out"), [1.0, 3.0, 7.0, 8.0, 9.5, 10.0, -11.0, 12.0, 13.0]);
}

/// Twice, from an offset, under another type, as vectors, through a typedef, and not at all.
fn buffers(target: Target) {
    let job = r#"
        [buffers]
        x = { dtype = "i32", data = [10, 11, 12, 13] }
        long = { dtype = "i32", shape = [200], output = true }
        ones = { dtype = "f32", shape = [4], fill = 1 }
        out = { dtype = "i32", shape = [5], output = true }
        [[steps]]
        kernel = "read"
        global = [1]
        args = [
            "out", "x", "x", { buffer = "long", offset = 128 }, { buffer = "ones", cast = true },
            "ones", "ones", { null = true },
        ]
    "#;
    let code = "
        typedef float real;
        KERNEL read(GLOBAL int *out, GLOBAL const int *a, GLOBAL const int *b, GLOBAL int *tail,
                    GLOBAL int *bits, GLOBAL float4 *quad, GLOBAL real *named, GLOBAL int *none) {
            out[0] = a[1] + b[3]; out[1] = bits[0]; out[2] = quad[0].w; out[3] = named[2];
            out[4] = none == 0;
            tail[1] = 99;
        }";
    let site = succeed(target, job, code);
    assert_eq!(output::<i32>(&site, "out"), [24, 1.0_f32.to_bits() as i32, 1, 1, 1]);
    assert_eq!(output::<i32>(&site, "long").iter().position(|value| *value == 99), Some(129));
}

fn local_memory(target: Target) {
    let site = Site::new();
    let job = r#"
        opencl.code = '''
            kernel void mirror(global int *y, local int *held) {
                held[get_local_id(0)] = get_global_id(0);
                barrier(CLK_LOCAL_MEM_FENCE);
                y[get_global_id(0)] = held[3 - get_local_id(0)];
            }'''
        cuda.code = '''
            __global__ void mirror(int *y) {
                extern __shared__ int held[];
                held[threadIdx.x] = blockIdx.x * 4 + threadIdx.x;
                __syncthreads();
                y[blockIdx.x * 4 + threadIdx.x] = held[3 - threadIdx.x];
            }'''
        buffers.y = { dtype = "i32", shape = [8], output = true }
        steps = [{ kernel = "mirror", groups = [2], local = [4], args = ["y", { local_bytes = 16 }] }]
    "#;
    site.run(target, job).ok();
    assert_eq!(output::<i32>(&site, "y"), [3, 2, 1, 0, 7, 6, 5, 4]);
}

/// Images of two and three axes are read through samplers, written, swapped and kept.
fn images(target: Target) {
    let site = Site::new();
    let job = r#"
        opencl.code = '''
            constant sampler_t edge = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
            kernel void shift(read_only image2d_t in, write_only image2d_t out) {
                int2 at = (int2)(get_global_id(0), get_global_id(1));
                write_imagef(out, at, read_imagef(in, edge, at + (int2)(1, 0)));
            }
            kernel void probe(read_only image3d_t volume, global uint *out) {
                out[0] = read_imageui(volume, edge, (int4)(2, 0, 1, 0)).x;
                out[1] = get_image_width(volume) * 100 + get_image_height(volume) * 10 + get_image_depth(volume);
            }'''
        steps = [
            { kernel = "shift", global = [3, 2], args = ["flat", "next"] },
            { swap = ["flat", "next"] },
            { kernel = "probe", global = [1], args = ["volume", "seen"] },
        ]
        [buffers]
        flat = { dtype = "f32", data = [[1, 2, 3], [4, 5, 6]], image = true, output = true }
        next = { like = "flat", image = true }
        volume = { dtype = "u16", data = [[[1, 2, 3]], [[4, 5, 600]]], image = true }
        seen = { dtype = "u32", shape = [2], output = true }
    "#;
    site.run(target, job).ok();
    assert_eq!(output::<f32>(&site, "flat"), [2.0, 3.0, 3.0, 5.0, 6.0, 6.0]);
    assert_eq!(output::<u32>(&site, "seen"), [600, 312]);
}

#[test]
fn images_on_cpu() {
    images(Target::Cpu);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn images_on_nvidia() {
    images(Target::NvidiaOpencl);
}
