kernel void plain(global const float *a, global const float *b, global float *c, int n)
{
    int column = get_global_id(0), row = get_global_id(1);
    if (row >= n || column >= n)
        return;
    float sum = 0;
    for (int k = 0; k < n; k++)
        sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

#define WIDTH (TX * RX)
#define HEIGHT (TY * RY)
#define AT(m, i, j) ((i) < n && (j) < n ? m[(i) * n + (j)] : 0)
#define OF_A(i, k) left[TURNED ? (k) : (i)][TURNED ? (i) : (k)]
#define COLUMN(j) (STRIDED ? x + (j) * TX : x * RX + (j))

kernel void tiled(global const float *a, global const float *b, global float *c, int n)
{
    local float left[TURNED ? DEPTH : HEIGHT][(TURNED ? HEIGHT : DEPTH) + PAD];
    local float right[DEPTH][WIDTH + PAD];
    int x = get_local_id(0), y = get_local_id(1);
    int top = get_group_id(1) * HEIGHT, first = get_group_id(0) * WIDTH;
    float sums[RY][RX] = {{0}};

    for (int start = 0; start < n; start += DEPTH) {
        for (int e = y * TX + x; e < HEIGHT * DEPTH; e += TX * TY)
            OF_A(e / DEPTH, e % DEPTH) = AT(a, top + e / DEPTH, start + e % DEPTH);
        for (int e = y * TX + x; e < DEPTH * WIDTH; e += TX * TY)
            right[e / WIDTH][e % WIDTH] = AT(b, start + e / WIDTH, first + e % WIDTH);
        barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll UNROLL
        for (int k = 0; k < DEPTH; k++)
            for (int i = 0; i < RY; i++)
                for (int j = 0; j < RX; j++)
                    sums[i][j] += OF_A(y * RY + i, k) * right[k][COLUMN(j)];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int i = 0; i < RY; i++)
        for (int j = 0; j < RX; j++)
            if (top + y * RY + i < n && first + COLUMN(j) < n)
                c[(top + y * RY + i) * n + first + COLUMN(j)] = sums[i][j];
}
