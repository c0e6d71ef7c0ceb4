// The contents of `random` buffers, for both CUDA and OpenCL. `jobs/src/array/random.rs` defines them.
#ifdef __OPENCL_VERSION__
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
typedef ulong u64;
#define KERNEL kernel
#define GLOBAL global
#define ITEM get_global_id(0)
#define HIGH_PRODUCT mul_hi
#define SCALE(low, unit, width) (low + unit * width)
#define STORE_HALF(value, to) vstore_half_rte(value, 0, (global half *)(to))
#else
typedef unsigned long long u64;
#define KERNEL extern "C" __global__
#define GLOBAL
#define ITEM ((u64)blockIdx.x * blockDim.x + threadIdx.x)
#define HIGH_PRODUCT __umul64hi
#define SCALE(low, unit, width) __dadd_rn(low, __dmul_rn(unit, width))
#define STORE_HALF(value, to) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(*(unsigned short *)(to)) : "f"(value))
#define as_double(bits) __longlong_as_double(bits)
#define as_ulong(value) ((u64)__double_as_longlong(value))
#define as_uint __float_as_uint
#endif

KERNEL void uniform_draws(GLOBAL unsigned char *out, u64 count, u64 seed, unsigned kind, unsigned size, u64 a, u64 b, u64 c)
{
    const u64 block = ITEM;
    unsigned w0 = block, w1 = block >> 32, w2 = 0, w3 = 0, k0 = seed, k1 = seed >> 32;
    for (int round = 0; round < 10; round++, k0 += 0x9e3779b9u, k1 += 0xbb67ae85u) {
        const u64 first = (u64)0xd2511f53u * w0, second = (u64)0xcd9e8d57u * w2;
        w0 = (unsigned)(second >> 32) ^ w1 ^ k0;
        w1 = second;
        w2 = (unsigned)(first >> 32) ^ w3 ^ k1;
        w3 = first;
    }
    for (u64 at = 2 * block; at < 2 * block + 2 && at < count; at++) {
        const u64 draw = at % 2 ? w2 | (u64)w3 << 32 : w0 | (u64)w1 << 32;
        u64 bits = a + (b ? HIGH_PRODUCT(draw, b) : draw);
        if (kind > 0) {
            const double value = fmin(SCALE(as_double(a), (double)(draw >> 11) * 0x1p-53, as_double(b)), as_double(c));
            // The host rounds to 16 bits from the upper word alone.
            const float upper = as_double(as_ulong(value) >> 32 << 32);
            if (kind == 1) {
                STORE_HALF(upper, out + 2 * at);
                continue;
            }
            const unsigned single = as_uint(kind == 2 ? upper : (float)value);
            bits = kind == 2 ? (single + 0x7fff + (single >> 16 & 1)) >> 16 : kind == 3 ? single : as_ulong(value);
        }
        if (size == 1)
            out[at] = bits;
        else if (size == 2)
            ((GLOBAL unsigned short *)out)[at] = bits;
        else if (size == 4)
            ((GLOBAL unsigned *)out)[at] = bits;
        else
            ((GLOBAL u64 *)out)[at] = bits;
    }
}
