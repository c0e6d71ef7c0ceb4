__global__ void scale(const float *x, float *y, float gain, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = gain * x[i];
}
