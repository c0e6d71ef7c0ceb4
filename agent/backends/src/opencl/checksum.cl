// Each step can be undone, so one changed word always changes the sum. The rotation keeps changes
// to the top bits of two words, as from two changed signs, from cancelling.
kernel void checksum(global const uint8 *data, global uint *sums, ulong pieces, ulong each) {
    ulong first = get_global_id(0) * each;
    uint8 lanes = 0;
    for (ulong at = first; at < first + each && at < pieces; at++)
        lanes = rotate(lanes ^ data[at], (uint8)13) * 0x9e3779b1u;
    uint4 fours = rotate(lanes.lo, (uint4)13) * 0x9e3779b1u ^ lanes.hi;
    uint2 twos = rotate(fours.lo, (uint2)13) * 0x9e3779b1u ^ fours.hi;
    sums[get_global_id(0)] = rotate(twos.lo, 13u) * 0x9e3779b1u ^ twos.hi;
}
