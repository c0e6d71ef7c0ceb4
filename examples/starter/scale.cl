kernel void scale(global const float *x, global float *y, float gain, int n)
{
    int i = get_global_id(0);
    if (i < n)
        y[i] = gain * x[i];
}
