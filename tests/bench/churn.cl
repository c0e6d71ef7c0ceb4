// Arithmetic that no compiler can shorten: each round of xorshift needs the one before.
kernel void churn(global uint *out, uint rounds)
{
    uint x = get_global_id(0) + 1;
    for (uint i = 0; i < rounds; i++) {
        x ^= x << 13;
        x ^= x >> 17;
        x ^= x << 5;
    }
    out[get_global_id(0)] = x;
}
