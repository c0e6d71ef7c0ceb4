#define FUNCTION __device__
#define GLOBAL
#include "median.h"

__global__ void median(const unsigned char *in, unsigned char *out, int width, int height)
{
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < width && y < height)
        out[y * width + x] = window_median(in, x, y, width, height);
}
