#define FUNCTION static
#define GLOBAL global
#include "median.h"

kernel void median(global const uchar *in, global uchar *out, int width, int height)
{
    int x = get_global_id(0), y = get_global_id(1);
    if (x < width && y < height)
        out[y * width + x] = window_median(in, x, y, width, height);
}
