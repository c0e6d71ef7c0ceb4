__global__ void multiply(const float *a, const float *b, float *c, int n)
{
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const int x = threadIdx.x, column = blockIdx.x * TILE + x;
    const int top = threadIdx.y * ROWS, row = blockIdx.y * TILE + top;
    auto at = [n](const float *m, int i, int j) { return i < n && j < n ? m[i * n + j] : 0; };
    float sums[ROWS] = {};

    for (int start = 0; start < n; start += TILE) {
        for (int r = 0; r < ROWS; r++) {
            left[top + r][x] = at(a, row + r, start + x);
            right[top + r][x] = at(b, start + top + r, column);
        }
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            for (int r = 0; r < ROWS; r++)
                sums[r] += left[top + r][k] * right[k][x];
        __syncthreads();
    }
    for (int r = 0; r < ROWS; r++)
        if (row + r < n && column < n)
            c[(row + r) * n + column] = sums[r];
}

__global__ void take_diagonal(const float *c, float *diagonal, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    diagonal[i] = c[i * n + i];
}
