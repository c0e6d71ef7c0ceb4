kernel void multiply(global const float *a, global const float *b, global float *c, int n)
{
    local float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = get_local_id(0), top = get_local_id(1) * ROWS;
    int column = get_global_id(0), first_row = get_group_id(1) * TILE;
    float sums[ROWS] = {0};

    for (int start = 0; start < n; start += TILE) {
        for (int y = top; y < top + ROWS; y++) {
            int row = first_row + y;
            a_tile[y][x] = row < n && start + x < n ? a[row * n + start + x] : 0;
            b_tile[y][x] = start + y < n && column < n ? b[(start + y) * n + column] : 0;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++)
            for (int r = 0; r < ROWS; r++)
                sums[r] += a_tile[top + r][k] * b_tile[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int r = 0; r < ROWS; r++)
        if (first_row + top + r < n && column < n)
            c[(first_row + top + r) * n + column] = sums[r];
}

kernel void take_diagonal(global const float *c, global float *diagonal, int n)
{
    int i = get_global_id(0);
    diagonal[i] = c[i * n + i];
}
