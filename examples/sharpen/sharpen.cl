constant sampler_t smooth = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;

// An unsharp mask. A linear read at each corner of a pixel averages the four pixels that meet there.
kernel void sharpen(read_only image2d_t photo, write_only image2d_t sharp, int2 size, float amount)
{
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    if (any(at >= size))
        return;
    float4 pixel = read_imagef(photo, smooth, convert_float2(at) + 0.5f), blurred = 0;
    for (int corner = 0; corner < 4; corner++)
        blurred += read_imagef(photo, smooth, convert_float2(at + (int2)(corner % 2, corner / 2))) / 4;
    write_imagef(sharp, at, (float4)(pixel.xyz + amount * (pixel - blurred).xyz, pixel.w));
}
