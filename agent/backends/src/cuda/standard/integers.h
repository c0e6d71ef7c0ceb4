// <stdint.h>, <stddef.h> and <limits.h>. The types agree with those that libcu++ declares for NVRTC.
#pragma once

#define KERNQ_INTEGERS(bits, type)                                                    \
    typedef signed type int##bits##_t, int_least##bits##_t, int_fast##bits##_t;       \
    typedef unsigned type uint##bits##_t, uint_least##bits##_t, uint_fast##bits##_t;  \
    namespace std {                                                                   \
    using ::int##bits##_t; using ::int_least##bits##_t; using ::int_fast##bits##_t;   \
    using ::uint##bits##_t; using ::uint_least##bits##_t; using ::uint_fast##bits##_t; \
    }
KERNQ_INTEGERS(8, char)
KERNQ_INTEGERS(16, short)
KERNQ_INTEGERS(32, int)
KERNQ_INTEGERS(64, long long)
typedef int64_t intptr_t, intmax_t;
typedef uint64_t uintptr_t, uintmax_t;
namespace std {
using ::intmax_t; using ::intptr_t; using ::ptrdiff_t; using ::size_t; using ::uintmax_t; using ::uintptr_t;
typedef decltype(nullptr) nullptr_t;
}

// libcu++ defines these macros too, in other words.
#pragma nv_diag_suppress 47
#define CHAR_BIT 8
#define INT8_MAX 127
#define INT16_MAX 32767
#define INT32_MAX 2147483647
#define INT64_MAX 9223372036854775807LL
#define INT8_MIN (-INT8_MAX - 1)
#define INT16_MIN (-INT16_MAX - 1)
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#define UINT8_MAX 255
#define UINT16_MAX 65535
#define UINT32_MAX 4294967295U
#define UINT64_MAX 18446744073709551615ULL
#define SCHAR_MIN (-128)
#define SCHAR_MAX 127
#define UCHAR_MAX 255
#define SHRT_MIN (-32768)
#define SHRT_MAX 32767
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 4294967295U
#define ULONG_MAX (~0UL)
#define LONG_MAX ((long)(ULONG_MAX >> 1))
#define LONG_MIN (-LONG_MAX - 1)
#define LLONG_MAX 9223372036854775807LL
#define LLONG_MIN (-LLONG_MAX - 1)
#define ULLONG_MAX 18446744073709551615ULL
#define SIZE_MAX 18446744073709551615ULL
#define INT32_C(x) x
#define UINT32_C(x) x##U
#define INT64_C(x) x##LL
#define UINT64_C(x) x##ULL
#ifndef offsetof
#define offsetof(type, member) ((size_t)&((type *)0)->member)
#endif
