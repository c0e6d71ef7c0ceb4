__global__ void plain(const float *a, const float *b, float *c, int n)
{
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (row >= n || column >= n)
        return;
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__global__ void __launch_bounds__(TX * TY) tiled(const float *a, const float *b, float *c, int n)
{
    constexpr int WIDTH = TX * RX, HEIGHT = TY * RY, STEPS = UNROLL;
    __shared__ float left[TURNED ? DEPTH : HEIGHT][(TURNED ? HEIGHT : DEPTH) + PAD];
    __shared__ float right[DEPTH][WIDTH + PAD];
    const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * HEIGHT, first = blockIdx.x * WIDTH;
    auto at = [n](const float *m, int i, int j) { return i < n && j < n ? m[i * n + j] : 0; };
    auto of_a = [&](int i, int k) -> float & { return TURNED ? left[k][i] : left[i][k]; };
    auto column = [x](int j) { return STRIDED ? x + j * TX : x * RX + j; };
    float sums[RY][RX] = {};

    for (int start = 0; start < n; start += DEPTH) {
        for (int e = y * TX + x; e < HEIGHT * DEPTH; e += TX * TY)
            of_a(e / DEPTH, e % DEPTH) = at(a, top + e / DEPTH, start + e % DEPTH);
        for (int e = y * TX + x; e < DEPTH * WIDTH; e += TX * TY)
            right[e / WIDTH][e % WIDTH] = at(b, start + e / WIDTH, first + e % WIDTH);
        __syncthreads();
#pragma unroll STEPS
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < RY; i++)
                for (int j = 0; j < RX; j++)
                    sums[i][j] += of_a(y * RY + i, k) * right[k][column(j)];
        __syncthreads();
    }
    for (int i = 0; i < RY; i++)
        for (int j = 0; j < RX; j++)
            if (top + y * RY + i < n && first + column(j) < n)
                c[(top + y * RY + i) * n + first + column(j)] = sums[i][j];
}
