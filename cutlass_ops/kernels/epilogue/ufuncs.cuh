// The operations of an epilogue's expression that CUDA lacks, or defines otherwise than numpy does.
// None uses IEEE division or roots on floats, whose slow paths are function calls, which would serialise wgmma.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops::ufunc {

// fmax and fmin would drop a NaN.
template <class Number> CUTLASS_OPS_INLINE Number maximum(Number x, Number y) {
  if constexpr (kSame<Number, float>) asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  else x = x < y || y != y ? y : x;
  return x;
}

template <class Number> CUTLASS_OPS_INLINE Number minimum(Number x, Number y) {
  if constexpr (kSame<Number, float>) asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  else x = y < x || y != y ? y : x;
  return x;
}

CUTLASS_OPS_INLINE float roughly_divided(float x, float y) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// A Newton step makes the quotient exact where it can be, as floor and comparisons need.
CUTLASS_OPS_INLINE float divide(float x, float y) {
  float const rough = roughly_divided(x, y), refined = fma(fma(-y, rough, x), roughly_divided(1, y), rough);
  return isfinite(refined) && rough != 0 ? refined : rough;
}
CUTLASS_OPS_INLINE double divide(double x, double y) { return x / y; }

CUTLASS_OPS_INLINE float sqrt(float x) {
  float rough;
  asm("sqrt.approx.f32 %0, %1;" : "=f"(rough) : "f"(x));
  float const refined = fma(fma(-rough, rough, x), __fdividef(0.5f, rough), rough);
  return isfinite(refined) ? refined : rough;
}
CUTLASS_OPS_INLINE double sqrt(double x) { return ::sqrt(x); }

CUTLASS_OPS_INLINE float expit(float x) { return __fdividef(1.f, 1.f + expf(-x)); }
CUTLASS_OPS_INLINE double expit(double x) { return 1 / (1 + exp(-x)); }

// It has the sign of y, as Python's has.
template <class Real> CUTLASS_OPS_INLINE Real remainder(Real x, Real y) {
  Real const rest = fmod(x, y);
  return rest == 0 ? copysign(rest, y) : (rest < 0) != (y < 0) ? rest + y : rest;
}

template <class Real> CUTLASS_OPS_INLINE Real logaddexp(Real x, Real y) {
  return maximum(x, y) + log1p(exp(x == y ? Real(0) : -abs(x - y)));  // equal infinities have no difference
}

// A signed fraction of 2^32 times a whole number, rounded. If the fraction is near x / p, that is x's residue by p.
// Half of its bits are enough for that.
CUTLASS_OPS_INLINE int rounded_multiple(int fraction, int whole) {
  return ((fraction >> 16) * whole + (1 << 15)) >> 16;
}

// A fixed multiple of an int32's residue. The reducer's halves are a multiplier and a modulus: see moduli.py.
CUTLASS_OPS_INLINE int residue(int64_t x, int64_t reducer) {
  return rounded_multiple(uint32_t(x) * uint32_t(reducer), reducer >> 32);
}

}  // namespace cutlass_ops::ufunc
