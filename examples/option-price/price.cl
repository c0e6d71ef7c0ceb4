#define FUNCTION static
#include "option.h"

kernel void simulate(global const float2 *draws, global float *payoff, Option option)
{
    int path = get_global_id(0);
    payoff[path] = discounted_payoff(option, draws[path].x, draws[path].y);
}

// Runs as one group.
kernel void mean(global const float *values, global float *result, int n, local float *sums)
{
    int item = get_local_id(0), items = get_local_size(0);
    float sum = 0;
    for (int i = item; i < n; i += items)
        sum += values[i];
    sums[item] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item == 0) {
        for (int other = 1; other < items; other++)
            sum += sums[other];
        *result = sum / n;
    }
}

kernel void standard_error(global const float *values, global const float *centre,
                           global float *result, int n)
{
    float squares = 0;
    for (int i = 0; i < n; i++)
        squares += pown(values[i] - *centre, 2);
    *result = sqrt(squares / (n - 1) / n);
}
