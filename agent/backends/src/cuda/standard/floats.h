// <math.h> and <float.h>. NVRTC has the functions, but outside `std`.
#pragma once

// libcu++ defines some of these macros too, in other words.
#pragma nv_diag_suppress 47
// An infinity is a division by zero.
#pragma nv_diag_suppress 39
#define INFINITY (1.0f / 0.0f)
#define HUGE_VALF INFINITY
#define HUGE_VAL ((double)INFINITY)
#define NAN (0.0f / 0.0f)
#define FLT_MAX 3.40282346638528859812e+38F
#define FLT_MIN 1.17549435082228750797e-38F
#define FLT_EPSILON 1.1920928955078125e-7F
#define FLT_MANT_DIG 24
#define DBL_MAX 1.79769313486231570815e+308
#define DBL_MIN 2.22507385850720138309e-308
#define DBL_EPSILON 2.22044604925031308085e-16
#define DBL_MANT_DIG 53
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LOG10E 0.43429448190325182765
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440

namespace std {
#define KERNQ_REAL(name) using ::name; using ::name##f;
KERNQ_REAL(acos) KERNQ_REAL(acosh) KERNQ_REAL(asin) KERNQ_REAL(asinh) KERNQ_REAL(atan) KERNQ_REAL(atan2)
KERNQ_REAL(atanh) KERNQ_REAL(cbrt) KERNQ_REAL(ceil) KERNQ_REAL(copysign) KERNQ_REAL(cos) KERNQ_REAL(cosh)
KERNQ_REAL(erf) KERNQ_REAL(erfc) KERNQ_REAL(exp) KERNQ_REAL(exp2) KERNQ_REAL(expm1) KERNQ_REAL(fabs)
KERNQ_REAL(fdim) KERNQ_REAL(floor) KERNQ_REAL(fma) KERNQ_REAL(fmax) KERNQ_REAL(fmin) KERNQ_REAL(fmod)
KERNQ_REAL(frexp) KERNQ_REAL(hypot) KERNQ_REAL(ilogb) KERNQ_REAL(ldexp) KERNQ_REAL(lgamma) KERNQ_REAL(llrint)
KERNQ_REAL(llround) KERNQ_REAL(log) KERNQ_REAL(log10) KERNQ_REAL(log1p) KERNQ_REAL(log2) KERNQ_REAL(logb)
KERNQ_REAL(lrint) KERNQ_REAL(lround) KERNQ_REAL(modf) KERNQ_REAL(nearbyint) KERNQ_REAL(nextafter) KERNQ_REAL(pow)
KERNQ_REAL(remainder) KERNQ_REAL(rint) KERNQ_REAL(round) KERNQ_REAL(scalbn) KERNQ_REAL(sin) KERNQ_REAL(sinh)
KERNQ_REAL(sqrt) KERNQ_REAL(tan) KERNQ_REAL(tanh) KERNQ_REAL(tgamma) KERNQ_REAL(trunc)
using ::abs; using ::isfinite; using ::isinf; using ::isnan; using ::signbit;
}
