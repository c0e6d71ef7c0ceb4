#define FUNCTION static
#include "paint.h"

kernel void render(global uchar *picture, int width, int height, float x, float y, float span,
                   int rounds)
{
    int column = get_global_id(0), row = get_global_id(1);
    if (column >= width || row >= height)
        return;
    float pixel = span / width, right = column - width / 2, down = row - height / 2;
    Colour c = paint(x + right * pixel, y - down * pixel, pixel, rounds);
    vstore3(convert_uchar3_sat((float3)(c.red, c.green, c.blue)), row * width + column, picture);
}
