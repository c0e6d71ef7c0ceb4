kernel void self_test(global uint *x) {
    uint i = get_global_id(0);
    x[i] = x[i] * 3 + i;
}
