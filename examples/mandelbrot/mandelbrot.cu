#define FUNCTION __device__
#include "paint.h"

__global__ void render(uchar3 *picture, int width, int height, float x, float y, float span,
                       int rounds)
{
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y;
    if (column >= width || row >= height)
        return;
    float pixel = span / width, right = column - width / 2, down = row - height / 2;
    Colour c = paint(x + right * pixel, y - down * pixel, pixel, rounds);
    picture[row * width + column] = make_uchar3(c.red, c.green, c.blue);
}
