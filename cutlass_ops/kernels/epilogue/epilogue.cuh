// out = function(sum * alpha * scale_a * scale_b + bias + beta * c), one vector at a time, rounded once to its type.
// Every kernel keeps to that order from left to right, and fuses only the last term, so all give the same bits.
#pragma once

#include "epilogue/function.cuh"
#include "epilogue/repeats.cuh"
#include "gather/indices.cuh"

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
  Indices picks;  // the lines of `out` and `c` that belong to those of the product
  Claims claims;  // these three are for a scatter that adds to a 16-bit result
  char* totals;
  int64_t slot_stride;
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

// What the output holds already, if an epilogue has to read that.
template <class Output, bool kIsRead> struct Addend {
  using Type = Absent;
};
template <class Output> struct Addend<Output, true> {
  using Type = Term<Output, true>;
};

// How results reach the output: on the lines that indices pick, and added to what is there.
template <bool kScatters_ = false, bool kAdds_ = false> struct Delivery {
  static constexpr bool kScatters = kScatters_, kAdds = kAdds_;
};

// It computes in Value. kWidth divides `positions`, so a vector is wholly inside the output or wholly outside,
// and it never spans a fold.
template <class Output_, class Value_, int kWidth_, class Function_, class C_, class Bias, class ScaleA, class ScaleB,
          class Delivery = Delivery<>, class OutFolding = Folding<>, class CFolding = Folding<>>
struct Epilogue {
  using Output = Output_;
  using Value = Value_;
  using C = C_;
  using Function = Function_;
  using Params = typename Function::template Params<EpilogueParams>;
  static constexpr int kWidth = kWidth_;
  static constexpr bool kScatters = Delivery::kScatters;
  static constexpr bool kAddsBeforeRounding = Delivery::kAdds && sizeof(Output) == 2;
  using Before = typename Addend<Output, kAddsBeforeRounding>::Type;

  struct Terms {
    int stored_line;  // negative if there is none
    typename C::template Values<kWidth> c;
    typename Bias::template Values<kWidth> bias;
    typename ScaleA::template Values<kWidth> scale_a;
    typename ScaleB::template Values<kWidth> scale_b;
    typename Before::template Values<kWidth> before;
    int slot;  // of a repeated line's totals, or negative
    typename Function::template Vectors<kWidth> arguments;
  };

  static CUTLASS_OPS_INLINE int64_t out_jumps(EpilogueParams const& params, Place place) {
    return OutFolding::jumps(params.out_folds, place);
  }

  static CUTLASS_OPS_INLINE int64_t c_jumps(EpilogueParams const& params, Place place) {
    return CFolding::jumps(params.c_folds, place);
  }

  // Apart from `finish` so that callers can have several loads in flight: c may be the output,
  // so the compiler cannot move a load above a store.
  static CUTLASS_OPS_INLINE Terms fetch(Params const& params, Place place) {
    Terms terms = {kScatters ? params.picks.picked(place.line) : place.line};
    Place const stored = {place.outer_batch, place.inner_batch, terms.stored_line, place.position};
    if (!kScatters || stored.line >= 0) {
      terms.c = C::template fetch<kWidth>(params.c, stored, c_jumps(params, place));
      terms.before = Before::template fetch<kWidth>(params.out, stored);
      if constexpr (kScatters && kAddsBeforeRounding) terms.slot = params.claims.slot_of(stored.line);
    }
    terms.bias = Bias::template fetch<kWidth>(params.bias, place);
    terms.scale_a = ScaleA::template fetch<kWidth>(params.scale_a, place);
    terms.scale_b = ScaleB::template fetch<kWidth>(params.scale_b, place);
    terms.arguments.fetch(params, place);
    return terms;
  }

  template <class Accumulator>
  static CUTLASS_OPS_INLINE Value times_alpha(EpilogueParams const& params, Accumulator sum) {
    // Adding zero costs nothing, and drops the sign of a zero, which depends on whether a reduction made the sum.
    return multiply_add(scalar(params.alpha, params.wide_alpha), cast<Value>(sum), Value{});
  }

  // `evenly` is where the place would lie without folds and indices.
  static CUTLASS_OPS_INLINE void deliver(EpilogueParams const& params, Place place, char* evenly, Terms const& terms,
                                         Vector<Output, kWidth> results) {
    if (kScatters && terms.stored_line < 0) return;
    if constexpr (kScatters) evenly += (terms.stored_line - place.line) * params.out.line_stride;
    auto& target = *reinterpret_cast<Vector<Output, kWidth>*>(evenly + out_jumps(params, place));
    if constexpr (Delivery::kAdds && !kAddsBeforeRounding) add_atomically(target, results);
    else target = results;
  }

  // Applies the rest of the epilogue to values from `times_alpha`, and delivers them.
  static CUTLASS_OPS_INLINE void finish(Params const& params, Place place, char* evenly, Terms const& terms,
                                        Vector<Value, kWidth> scaled) {
    if constexpr (kScatters && kAddsBeforeRounding) {
      if (terms.stored_line >= 0 && terms.slot >= 0) {
        Vector<float, kWidth> values;
        static_for<kWidth>([&](auto i) { values[i] = applied(params, terms, scaled[i], i); });
        char* totals = params.totals + terms.slot * params.slot_stride + place.position * sizeof(float);
        add_atomically(*reinterpret_cast<Vector<float, kWidth>*>(totals), values);
        return;
      }
    }
    Vector<Output, kWidth> results;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      auto value = applied(params, terms, scaled[i], i);
      if constexpr (kAddsBeforeRounding) value += cast<Value>(terms.before[i]);
      results[i] = cast<Output>(value);
    }
    deliver(params, place, evenly, terms, results);
  }

  static CUTLASS_OPS_INLINE void store(Params const& params, Place place, Vector<Value, kWidth> scaled,
                                       Terms const& terms, int split = 0) {
    finish(params, place, params.out.at(place) + split * params.split_stride, terms, scaled);
  }

  // The whole epilogue, for a kernel that has one vector at a time.
  template <class Accumulator>
  static CUTLASS_OPS_INLINE void store_sums(Params const& params, Place place, Vector<Accumulator, kWidth> sums) {
    Vector<Value, kWidth> scaled;
    static_for<kWidth>([&](auto i) { scaled[i] = times_alpha(params, sums[i]); });
    store(params, place, scaled, fetch(params, place));
  }

 private:
  static CUTLASS_OPS_INLINE auto applied(Params const& params, Terms const& terms, Value value, int i) {
    if constexpr (ScaleA::kPresent) value = cast<Value>(terms.scale_a[i]) * value;
    if constexpr (ScaleB::kPresent) value = cast<Value>(terms.scale_b[i]) * value;
    if constexpr (Bias::kPresent) value += cast<Value>(terms.bias[i]);
    if constexpr (C::kPresent)
      value = multiply_add(scalar(params.beta, params.wide_beta), cast<Value>(terms.c[i]), value);
    return terms.arguments.apply(params, value, i);
  }

  static CUTLASS_OPS_INLINE Value scalar(float narrow, double const (&wide)[2]) {
    if constexpr (kSame<Value, float>) return narrow;
    else if constexpr (kSame<Value, double>) return wide[0];
    else if constexpr (kIsInteger<Value>) return 1;  // an integer result is never scaled
    else return cast<Value>(Complex<double>{wide[0], wide[1]});
  }
};

}  // namespace cutlass_ops
