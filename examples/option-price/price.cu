#define FUNCTION __device__
#include "option.h"

__global__ void simulate(const float2 *draws, float *payoff, Option option)
{
    int path = blockIdx.x * blockDim.x + threadIdx.x;
    payoff[path] = discounted_payoff(option, draws[path].x, draws[path].y);
}

// Runs as one block.
__global__ void mean(const float *values, float *result, int n)
{
    extern __shared__ float sums[];
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        sum += values[i];
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int other = 1; other < blockDim.x; other++)
            sum += sums[other];
        *result = sum / n;
    }
}

__global__ void standard_error(const float *values, const float *centre, float *result, int n)
{
    float squares = 0;
    for (int i = 0; i < n; i++)
        squares += (values[i] - *centre) * (values[i] - *centre);
    *result = sqrtf(squares / (n - 1) / n);
}
