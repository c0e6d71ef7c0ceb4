// <type_traits>: the common ones. libcu++ has all, but takes most of a second to compile.
#pragma once
#include <stdint.h>

#if defined(KERNQ_LENIENT) && __has_include(<cuda/std/type_traits>)
#include <cuda/std/type_traits>
namespace std { using namespace ::cuda::std; }
#else
namespace std {
template <class T, T v> struct integral_constant {
    static constexpr T value = v;
    __device__ constexpr operator T() const { return v; }
};
template <bool v> using bool_constant = integral_constant<bool, v>;
using true_type = bool_constant<true>;
using false_type = bool_constant<false>;
template <class...> using void_t = void;

template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool c, class T = void> using enable_if_t = typename enable_if<c, T>::type;
template <bool, class T, class F> struct conditional { using type = T; };
template <class T, class F> struct conditional<false, T, F> { using type = F; };
template <bool c, class T, class F> using conditional_t = typename conditional<c, T, F>::type;
template <class T> struct remove_cv { using type = T; };
template <class T> struct remove_cv<const T> { using type = T; };
template <class T> struct remove_cv<volatile T> { using type = T; };
template <class T> struct remove_cv<const volatile T> { using type = T; };
template <class T> using remove_cv_t = typename remove_cv<T>::type;

template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class T, class U> constexpr bool is_same_v = is_same<T, U>::value;
template <class T, class... U> constexpr bool kernq_among = (is_same_v<remove_cv_t<T>, U> || ...);
#define KERNQ_TRAIT(name, ...)                              \
    template <class T> constexpr bool name##_v = __VA_ARGS__; \
    template <class T> struct name : bool_constant<name##_v<T>> {};
KERNQ_TRAIT(is_floating_point, kernq_among<T, float, double>)
KERNQ_TRAIT(is_unsigned, kernq_among<T, bool, uint8_t, uint16_t, uint32_t, unsigned long, uint64_t>)
KERNQ_TRAIT(is_signed, kernq_among<T, char, int8_t, int16_t, int32_t, long, int64_t, float, double>)
KERNQ_TRAIT(is_arithmetic, is_signed_v<T> || is_unsigned_v<T>)
KERNQ_TRAIT(is_integral, is_arithmetic_v<T> && !is_floating_point_v<T>)
}
#endif
