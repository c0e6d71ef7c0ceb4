// Shared by both backends, which define FUNCTION as they mark a helper of a kernel.

typedef struct { float red, green, blue; } Colour;

// A ring of colours: night blue, azure, ivory, amber, wine, and round again.
FUNCTION Colour palette(float place)
{
    const Colour stops[5] = {
        {0.01f, 0.03f, 0.20f}, {0.05f, 0.45f, 0.80f}, {0.96f, 0.98f, 0.92f},
        {1.00f, 0.62f, 0.08f}, {0.35f, 0.03f, 0.12f},
    };
    float at = 5 * (place - floor(place)), part = at - floor(at);
    float t = part * part * (3 - 2 * part);
    Colour a = stops[(int)at % 5], b = stops[((int)at + 1) % 5];
    Colour mixed = {a.red + t * (b.red - a.red), a.green + t * (b.green - a.green),
                    a.blue + t * (b.blue - a.blue)};
    return mixed;
}

// Iterates z = z * z + c, and its derivative d, from c = (x, y). Points of the set are black.
FUNCTION Colour shade(float x, float y, int rounds)
{
    float zx = 0, zy = 0, dx = 0, dy = 0;
    for (int n = 0; n < rounds; n++) {
        float next_dx = 2 * (zx * dx - zy * dy) + 1, next_zx = zx * zx - zy * zy + x;
        dy = 2 * (zx * dy + zy * dx);
        dx = next_dx;
        zy = 2 * zx * zy + y;
        zx = next_zx;
        float size = zx * zx + zy * zy;
        if (size > 1e4f) {
            // A fractional count leaves no bands, and z / d points down the slope to be lit.
            float count = n + 5 - log2(log2(size));
            float slope = atan2(zy, zx) - atan2(dy, dx);
            float light = isnan(slope) ? 0.85f : 0.85f + 0.15f * cos(slope - 2.2f);
            Colour base = palette(0.62f * log(count) + 0.6f);
            Colour lit = {light * base.red, light * base.green, light * base.blue};
            return lit;
        }
    }
    Colour black = {0, 0, 0};
    return black;
}

// The mean of four samples within the pixel, whose centre is at (x, y), from 0 to 255.
FUNCTION Colour paint(float x, float y, float pixel, int rounds)
{
    Colour sum = {0, 0, 0};
    for (int i = 0; i < 4; i++) {
        Colour part = shade(x + pixel * (i % 2 - 0.5f) / 2, y + pixel * (i / 2 - 0.5f) / 2, rounds);
        sum.red += part.red * (255.0f / 4);
        sum.green += part.green * (255.0f / 4);
        sum.blue += part.blue * (255.0f / 4);
    }
    return sum;
}
