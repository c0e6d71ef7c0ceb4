// What kernels use of <algorithm>.
#pragma once
#include <stdlib.h>

namespace std {
template <class T> __device__ constexpr const T &min(const T &a, const T &b) { return b < a ? b : a; }
template <class T> __device__ constexpr const T &max(const T &a, const T &b) { return a < b ? b : a; }
template <class T> __device__ constexpr const T &clamp(const T &x, const T &low, const T &high) {
    return x < low ? low : high < x ? high : x;
}
template <class T> __device__ void swap(T &a, T &b) { T kept = a; a = b; b = kept; }
}
