// The element types, and conversion between any two of them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "common/primitives.cuh"

namespace cutlass_ops {

template <class A, class B> constexpr bool kSame = false;
template <class A> constexpr bool kSame<A, A> = true;

template <class Real_> struct alignas(2 * sizeof(Real_)) Complex {
  using Real = Real_;
  Real re, im;

  CUTLASS_OPS_INLINE void operator+=(Complex other) { re += other.re, im += other.im; }

  // A real scale scales each part alone, so that inf in one part does not make NaN of the other.
  friend CUTLASS_OPS_INLINE Complex operator*(Complex scale, Complex x) {
    if (scale.im == 0) return {scale.re * x.re, scale.re * x.im};
    return {fma(scale.re, x.re, -scale.im * x.im), fma(scale.re, x.im, scale.im * x.re)};
  }
};

template <class Number> constexpr bool kIsComplex = false;
template <class Real> constexpr bool kIsComplex<Complex<Real>> = true;

template <class Number, class... Types> constexpr bool kIsOneOf = (kSame<Number, Types> || ...);
template <class Number>
constexpr bool kIsInteger =
    kIsOneOf<Number, bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>;

// The compiler is told to fuse nothing by itself, since it would decide differently from kernel to kernel.
template <class Number> CUTLASS_OPS_INLINE Number multiply_add(Number a, Number b, Number sum) {
  if constexpr (kSame<Number, float> || kSame<Number, double>) return fma(a, b, sum);
  else return sum += a * b, sum;
}

template <bool kConjugate, class Number> CUTLASS_OPS_INLINE Number conjugated_if(Number x) {
  if constexpr (kConjugate) x.im = -x.im;
  return x;
}

// The hardware's conversion saturates infinities too, which would pass them off as finite numbers.
template <class Float8, class Real> CUTLASS_OPS_INLINE Float8 to_float8(Real x) {
  constexpr uint8_t kSign = 0x80, kInfinity = kSame<Float8, __nv_fp8_e5m2> ? 0x7C : 0x7F;  // e4m3 has only NaN
  Float8 result(x);
  if (isinf(x)) result.__x = (result.__x & kSign) | kInfinity;
  return result;
}

// Rounds to nearest, once. A finite number that float8 cannot hold saturates.
template <class To, class From> CUTLASS_OPS_INLINE To cast(From x) {
  constexpr bool kToFloat8 = kSame<To, __nv_fp8_e4m3> || kSame<To, __nv_fp8_e5m2>;
  if constexpr (kSame<To, From>) return x;
  else if constexpr (kToFloat8 && (kSame<From, float> || kSame<From, double>)) return to_float8<To>(x);
  else if constexpr (kIsComplex<From>) return {typename To::Real(x.re), typename To::Real(x.im)};
  else if constexpr (kIsComplex<To>) return {cast<typename To::Real>(x), 0};
  else if constexpr (kIsInteger<From> && kIsInteger<To>) return To(x);
  else if constexpr (sizeof(From) < sizeof(float)) return To(float(x));
  else return To(x);
}

template <class Accumulator> CUTLASS_OPS_INLINE Accumulator from_lane_at(int distance, Accumulator own) {
  if constexpr (kIsComplex<Accumulator>) return {from_lane_at(distance, own.re), from_lane_at(distance, own.im)};
  else return __shfl_xor_sync(~0u, own, distance);
}

// Another lane's value, of any type.
template <class Value> CUTLASS_OPS_INLINE Value from_lane(int lane, Value value) {
  uint32_t words[ceil_div(sizeof(Value), 4)] = {};
  memcpy(words, &value, sizeof(Value));
  for (uint32_t& word : words) word = __shfl_sync(~0u, word, lane);
  memcpy(&value, words, sizeof(Value));
  return value;
}

}  // namespace cutlass_ops
