// Shared by both backends, which define FUNCTION and GLOBAL in their own words.

#define SIDE (2 * RADIUS + 1)

// Past the edge, the nearest pixel repeats.
#define INSIDE(i, length) min(max(i, 0), length - 1)

// Finds the median bit by bit, so that the window needs no storage and no sorting.
FUNCTION int window_median(GLOBAL const unsigned char *in, int x, int y, int width, int height)
{
    int median = 0;
    for (int bit = 128; bit > 0; bit /= 2) {
        int below = 0;
        for (int row = y - RADIUS; row <= y + RADIUS; row++)
            for (int column = x - RADIUS; column <= x + RADIUS; column++)
                below += in[INSIDE(row, height) * width + INSIDE(column, width)] < median + bit;
        if (below <= SIDE * SIDE / 2)
            median += bit;
    }
    return median;
}
