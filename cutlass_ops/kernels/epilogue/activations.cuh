// Activations, in float and in double. All keep NaN.
// None uses IEEE division on floats, which needs a function call for its slow path.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops::activation {

struct identity {
  template <class Number> static CUTLASS_OPS_INLINE Number apply(Number x) { return x; }
};

struct relu {
  static CUTLASS_OPS_INLINE float apply(float x) {
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));  // fmaxf would turn NaN into 0
    return x;
  }
  static CUTLASS_OPS_INLINE double apply(double x) { return x < 0 ? 0 : x; }
};

struct leaky_relu {
  template <class Real> static CUTLASS_OPS_INLINE Real apply(Real x) { return x < 0 ? Real(0.01) * x : x; }
};

struct sigmoid {
  static CUTLASS_OPS_INLINE float apply(float x) { return __fdividef(1.f, 1.f + expf(-x)); }
  static CUTLASS_OPS_INLINE double apply(double x) { return 1 / (1 + exp(-x)); }
};

struct silu {
  template <class Real> static CUTLASS_OPS_INLINE Real apply(Real x) { return x * sigmoid::apply(x); }
};

struct tanh {
  template <class Real> static CUTLASS_OPS_INLINE Real apply(Real x) { return ::tanh(x); }
};

struct gelu {
  template <class Real> static CUTLASS_OPS_INLINE Real apply(Real x) {
    constexpr Real kSqrtHalf = 0.70710678118654752;
    return Real(0.5) * x * (1 + erf(x * kSqrtHalf));
  }
};

struct gelu_tanh {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative u.
  template <class Real> static CUTLASS_OPS_INLINE Real apply(Real x) {
    constexpr Real kTwiceSqrtTwoOverPi = 1.5957691216057308;
    return x * sigmoid::apply(kTwiceSqrtTwoOverPi * x * fma(Real(0.044715) * x, x, Real(1)));
  }
};

}  // namespace cutlass_ops::activation
