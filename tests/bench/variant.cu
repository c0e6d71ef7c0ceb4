// A tunable kernel whose variants take real work to compile, as those of a matrix product do.
__global__ void variant(unsigned *out)
{
    unsigned part[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        part[i] = threadIdx.x + i;
#pragma unroll
    for (int round = 0; round < DEPTH; round++)
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            part[i] = part[i] * (part[(i + 1) % WIDTH] | 1) + round;
    unsigned sum = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        sum += part[i];
    out[threadIdx.x] = sum;
}
