__device__ unsigned char to_byte(float value)
{
    return __float2int_rn(255 * __saturatef(value));
}

// An unsharp mask. A linear read at each corner of a pixel averages the four pixels that meet there.
__global__ void sharpen(cudaTextureObject_t photo, cudaSurfaceObject_t sharp, int2 size, float amount)
{
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= size.x || y >= size.y)
        return;
    const float4 pixel = tex2D<float4>(photo, x + 0.5f, y + 0.5f);
    float3 sum = {pixel.x, pixel.y, pixel.z};
    for (int corner = 0; corner < 4; corner++) {
        const float4 around = tex2D<float4>(photo, x + corner % 2, y + corner / 2);
        sum.x += amount * (pixel.x - around.x) / 4;
        sum.y += amount * (pixel.y - around.y) / 4;
        sum.z += amount * (pixel.z - around.z) / 4;
    }
    surf2Dwrite(make_uchar4(to_byte(sum.x), to_byte(sum.y), to_byte(sum.z), to_byte(pixel.w)), sharp, 4 * x, y);
}
