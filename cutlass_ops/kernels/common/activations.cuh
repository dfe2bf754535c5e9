// Activations, in float32. All keep NaN.
// None uses IEEE division: its slow path is a function call, which would serialise wgmma.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops::activation {

struct identity {
  static CUTLASS_OPS_INLINE float apply(float x) { return x; }
};

struct relu {
  static CUTLASS_OPS_INLINE float apply(float x) {
    asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));  // fmaxf would turn NaN into 0
    return x;
  }
};

struct leaky_relu {
  static CUTLASS_OPS_INLINE float apply(float x) { return x < 0.f ? 0.01f * x : x; }
};

struct sigmoid {
  static CUTLASS_OPS_INLINE float apply(float x) { return __fdividef(1.f, 1.f + expf(-x)); }
};

struct silu {
  static CUTLASS_OPS_INLINE float apply(float x) { return x * sigmoid::apply(x); }
};

struct tanh {
  static CUTLASS_OPS_INLINE float apply(float x) { return tanhf(x); }
};

struct gelu {
  static CUTLASS_OPS_INLINE float apply(float x) {
    constexpr float kSqrtHalf = 0.70710678118654752f;
    return 0.5f * x * (1.f + erff(x * kSqrtHalf));
  }
};

struct gelu_tanh {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative u.
  static CUTLASS_OPS_INLINE float apply(float x) {
    constexpr float kTwiceSqrtTwoOverPi = 1.5957691216057308f;
    return x * sigmoid::apply(kTwiceSqrtTwoOverPi * x * (1.f + 0.044715f * x * x));
  }
};

}  // namespace cutlass_ops::activation
