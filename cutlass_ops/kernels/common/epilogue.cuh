// out = activation(alpha * sum + beta * c + bias), one vector at a time, rounded once.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common/activations.cuh"
#include "common/primitives.cuh"

namespace cutlass_ops {

// Everything is in the output's memory order, whichever way the product is tiled.
struct EpilogueParams {
  Strided out, c, bias;
  int64_t split_stride;  // between the partial results of split-K, when `out` is the workspace
  float alpha, beta;
  int lines, positions;
};

struct NoAddend {
  static constexpr bool kPresent = false;
  template <int kWidth> struct Values {};

  template <int kWidth> static CUTLASS_OPS_INLINE Values<kWidth> fetch(Strided const&, Place) { return {}; }
};

// c or the bias. kVectorised says that it is as contiguous and as aligned as the output.
template <class Element_, bool kVectorised> struct Addend {
  using Element = Element_;
  static constexpr bool kPresent = true;
  template <int kWidth> using Values = Vector<Element, kWidth>;

  template <int kWidth> static CUTLASS_OPS_INLINE Values<kWidth> fetch(Strided const& array, Place place) {
    char const* first = array.at(place);
    if constexpr (kVectorised) {
      return *reinterpret_cast<Values<kWidth> const*>(first);
    } else {
      Values<kWidth> values;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) values[i] = *reinterpret_cast<Element const*>(first + i * array.position_stride);
      return values;
    }
  }
};

// kWidth divides `positions`, so a vector is wholly inside the output or wholly outside.
template <class Output_, int kWidth_, class C_, class Bias, class Activation_> struct Epilogue {
  using Output = Output_;
  using C = C_;
  using Activation = Activation_;
  static constexpr int kWidth = kWidth_;

  struct Addends {
    typename C::template Values<kWidth> c;
    typename Bias::template Values<kWidth> bias;
  };

  // Apart from `finish` so that callers can have several loads in flight: c may be the output,
  // so the compiler cannot move a load above a store.
  static CUTLASS_OPS_INLINE Addends fetch(EpilogueParams const& params, Place place) {
    return {C::template fetch<kWidth>(params.c, place), Bias::template fetch<kWidth>(params.bias, place)};
  }

  // `scaled` has been multiplied by alpha already.
  static CUTLASS_OPS_INLINE Vector<Output, kWidth> finish(EpilogueParams const& params, Vector<float, kWidth> scaled,
                                                          Addends const& addends) {
    Vector<Output, kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      float value = scaled[i];
      if constexpr (C::kPresent) value += params.beta * float(addends.c[i]);
      if constexpr (Bias::kPresent) value += float(addends.bias[i]);
      results[i] = Output(Activation::apply(value));
    }
    return results;
  }
};

}  // namespace cutlass_ops
