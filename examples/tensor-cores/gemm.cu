// One warpgroup computes a 64 x 64 tile of C. Bulk tensor copies keep STAGES tiles of A and B ahead of it.
#include <cstdint>
#include <cuda.h>

constexpr int TILE = 64;
constexpr uint32_t TILE_BYTES = TILE * TILE * 2;

__device__ uint32_t shared_address(const void *pointer)
{
    return __cvta_generic_to_shared(pointer);
}

__device__ void load_tile(uint32_t to, const CUtensorMap *map, int row, int column, uint32_t barrier)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 :: "r"(to), "l"(map), "r"(column), "r"(row), "r"(barrier) : "memory");
}

__device__ void wait_for(uint32_t barrier, uint32_t parity)
{
    for (uint32_t done = 0; !done;)
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                     : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
}

// A tile with 128-byte rows, swizzled, whose groups of eight rows lie 1,024 bytes apart.
__device__ uint64_t descriptor(uint32_t tile)
{
    return (tile & 0x3ffff) >> 4 | 1ull << 16 | 64ull << 32 | 1ull << 62;
}

#define EIGHT(d, i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])

__device__ __forceinline__ void multiply_tiles(float (&sums)[32], uint32_t a, uint32_t b)
{
    asm volatile("wgmma.fence.sync.aligned;" : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16), EIGHT(sums, 24) :: "memory");
#pragma unroll
    for (int bytes = 0; bytes < 2 * TILE; bytes += 32)
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
                     "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
                     "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, %32, %33, 1, 1, 1, 0, 0;"
                     : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16), EIGHT(sums, 24)
                     : "l"(descriptor(a + bytes)), "l"(descriptor(b + bytes)));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : EIGHT(sums, 0), EIGHT(sums, 8), EIGHT(sums, 16), EIGHT(sums, 24) :: "memory");
}

template <int STAGES>
__global__ void gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float *c, int m, int n, int k)
{
    extern __shared__ char room[];
    __shared__ uint64_t barriers[STAGES];
    const uint32_t tiles = (shared_address(room) + 1023) & ~1023u;
    const int top = blockIdx.y * TILE, left = blockIdx.x * TILE, rounds = (k + TILE - 1) / TILE;

    auto tile = [&](int round) { return tiles + round % STAGES * 2 * TILE_BYTES; };
    auto barrier = [&](int round) { return shared_address(&barriers[round % STAGES]); };
    auto load = [&](int round) {
        if (threadIdx.x > 0 || round >= rounds)
            return;
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier(round)), "r"(2 * TILE_BYTES) : "memory");
        load_tile(tile(round), &a, top, round * TILE, barrier(round));
        load_tile(tile(round) + TILE_BYTES, &b, left, round * TILE, barrier(round));
    };

    if (threadIdx.x < STAGES)
        asm volatile("mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async;" :: "r"(barrier(threadIdx.x)) : "memory");
    __syncthreads();
    for (int round = 0; round < STAGES; round++)
        load(round);

    float sums[32] = {};
    for (int round = 0; round < rounds; round++) {
        wait_for(barrier(round), round / STAGES % 2);
        multiply_tiles(sums, tile(round), tile(round) + TILE_BYTES);
        __syncthreads();
        load(round + STAGES);
    }

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < 32; i++) {
        const int row = top + 16 * warp + lane / 4 + i / 2 % 2 * 8, column = left + i / 4 * 8 + lane % 4 * 2 + i % 2;
        if (row < m && column < n)
            c[row * n + column] = sums[i];
    }
}
