// out = activation(alpha * scale_a * scale_b * sum + beta * c + bias), one vector at a time, rounded once.
#pragma once

#include "common/activations.cuh"
#include "common/numbers.cuh"

namespace cutlass_ops {

// Everything is in the output's memory order, whichever way the product is tiled.
struct EpilogueParams {
  Strided out, c, bias;
  int64_t split_stride;  // between the partial results of split-K, when `out` is the workspace
  float alpha, beta;
  int lines, positions;
  Strided scale_a, scale_b;
  double wide_alpha[2], wide_beta[2];  // real and imaginary parts, for epilogues that do not compute in float
  Folds out_folds, c_folds;
};

struct Absent {
  static constexpr bool kPresent = false;
  template <int kWidth> struct Values {};

  template <int kWidth> static CUTLASS_OPS_INLINE Values<kWidth> fetch(Strided const&, Place, int64_t = 0) {
    return {};
  }
};

// c, the bias or a scale. kVectorised says that it is as contiguous and as aligned as the output.
template <class Element_, bool kVectorised> struct Term {
  using Element = Element_;
  static constexpr bool kPresent = true;
  template <int kWidth> using Values = Vector<Element, kWidth>;

  template <int kWidth>
  static CUTLASS_OPS_INLINE Values<kWidth> fetch(Strided const& array, Place place, int64_t jumps = 0) {
    char const* first = array.at(place) + jumps;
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

// It computes in Value. kWidth divides `positions`, so a vector is wholly inside the output or wholly outside,
// and it never spans a fold.
template <class Output_, class Value_, int kWidth_, class Activation_, class C_, class Bias, class ScaleA, class ScaleB,
          class OutFolding = Folding<>, class CFolding = Folding<>>
struct Epilogue {
  using Output = Output_;
  using Value = Value_;
  using C = C_;
  using Activation = Activation_;
  static constexpr int kWidth = kWidth_;

  struct Terms {
    typename C::template Values<kWidth> c;
    typename Bias::template Values<kWidth> bias;
    typename ScaleA::template Values<kWidth> scale_a;
    typename ScaleB::template Values<kWidth> scale_b;
  };

  static CUTLASS_OPS_INLINE int64_t out_jumps(EpilogueParams const& params, Place place) {
    return OutFolding::jumps(params.out_folds, place);
  }

  static CUTLASS_OPS_INLINE int64_t c_jumps(EpilogueParams const& params, Place place) {
    return CFolding::jumps(params.c_folds, place);
  }

  static CUTLASS_OPS_INLINE Vector<Output, kWidth>& target(EpilogueParams const& params, Place place, int split = 0) {
    char* first = params.out.at(place) + out_jumps(params, place) + split * params.split_stride;
    return *reinterpret_cast<Vector<Output, kWidth>*>(first);
  }

  // Apart from `finish` so that callers can have several loads in flight: c may be the output,
  // so the compiler cannot move a load above a store.
  static CUTLASS_OPS_INLINE Terms fetch(EpilogueParams const& params, Place place) {
    return {C::template fetch<kWidth>(params.c, place, c_jumps(params, place)),
            Bias::template fetch<kWidth>(params.bias, place), ScaleA::template fetch<kWidth>(params.scale_a, place),
            ScaleB::template fetch<kWidth>(params.scale_b, place)};
  }

  template <class Sum> static CUTLASS_OPS_INLINE Value times_alpha(EpilogueParams const& params, Sum sum) {
    return scalar(params.alpha, params.wide_alpha) * cast<Value>(sum);
  }

  // `scaled` comes from `times_alpha`.
  static CUTLASS_OPS_INLINE Vector<Output, kWidth> finish(EpilogueParams const& params, Vector<Value, kWidth> scaled,
                                                          Terms const& terms) {
    Vector<Output, kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      Value value = scaled[i];
      if constexpr (ScaleA::kPresent) value = cast<Value>(terms.scale_a[i]) * value;
      if constexpr (ScaleB::kPresent) value = cast<Value>(terms.scale_b[i]) * value;
      if constexpr (C::kPresent) value += scalar(params.beta, params.wide_beta) * cast<Value>(terms.c[i]);
      if constexpr (Bias::kPresent) value += cast<Value>(terms.bias[i]);
      results[i] = cast<Output>(Activation::apply(value));
    }
    return results;
  }

 private:
  static CUTLASS_OPS_INLINE Value scalar(float narrow, double const (&wide)[2]) {
    if constexpr (kSame<Value, float>) return narrow;
    else if constexpr (kSame<Value, double>) return wide[0];
    else if constexpr (kSame<Value, int>) return 1;  // an integer result is never scaled
    else return cast<Value>(Complex<double>{wide[0], wide[1]});
  }
};

}  // namespace cutlass_ops
