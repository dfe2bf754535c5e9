// An epilogue's function: a generated expression, with the arrays and the numbers that it reads.
#pragma once

#include "epilogue/ufuncs.cuh"

namespace cutlass_ops {

struct ArgumentParams {
  Strided array;
  Folds folds;
};

// A number is patched only in the forms that the expression reads.
struct NumberParams {
  double wide[2];
  float narrow;

  template <class Real> CUTLASS_OPS_INLINE Real as() const { return kSame<Real, float> ? narrow : Real(wide[0]); }
};

template <class Base, int kArguments, int kNumbers> struct FunctionParams : Base {
  ArgumentParams arguments[greater(1, kArguments)];
  NumberParams numbers[greater(1, kNumbers)];
};

// An array that broadcasts to the result. kVectorised says that it is as contiguous and as aligned as the output.
template <int kIndex_, class Element_, bool kByLine_, bool kByPosition_, bool kVectorised, class Folding>
struct Argument {
  using Element = Element_;
  static constexpr int kIndex = kIndex_;
  static constexpr bool kByLine = kByLine_, kByPosition = kByPosition_;

  template <class Params> static CUTLASS_OPS_INLINE char const* address(Params const& params, Place place) {
    ArgumentParams const& own = params.arguments[kIndex];
    place.line *= kByLine, place.position *= kByPosition;
    return own.array.at(place) + Folding::jumps(own.folds, place);
  }

  template <class Params> static CUTLASS_OPS_INLINE Element at(Params const& params, Place place) {
    return *reinterpret_cast<Element const*>(address(params, place));
  }

  // Its values at kWidth adjacent positions.
  template <int kWidth> class Values {
   public:
    template <class Params> CUTLASS_OPS_INLINE void fetch(Params const& params, Place place) {
      char const* first = address(params, place);
      int64_t const stride = params.arguments[kIndex].array.position_stride;
      if constexpr (kVectorised) values_ = *reinterpret_cast<decltype(values_) const*>(first);
      else static_for<kCount>([&](auto i) { values_[i] = *reinterpret_cast<Element const*>(first + i * stride); });
    }

    CUTLASS_OPS_INLINE Element get(int i) const { return values_[i % kCount]; }

   private:
    static constexpr int kCount = kByPosition ? kWidth : 1;
    Vector<Element, kCount> values_;
  };
};

// One holder for each argument, from which an expression gets its inputs.
template <class Expression, class... Holders> struct Inputs : Holders... {
  template <class... Where> CUTLASS_OPS_INLINE void fetch(Where const&... where) { (Holders::fetch(where...), ...); }
  template <class... Where> CUTLASS_OPS_INLINE void select(Where const&... where) { (Holders::select(where...), ...); }

  template <class Params, class Value, class... Where>
  CUTLASS_OPS_INLINE auto apply(Params const& params, Value value, Where const&... where) const {
    return Expression::apply(params, value, Holders::get(where...)...);
  }
};

template <bool kHasParams, class Base, int kArguments, int kNumbers> struct ParamsOf {
  using Type = Base;
};
template <class Base, int kArguments, int kNumbers> struct ParamsOf<true, Base, kArguments, kNumbers> {
  using Type = FunctionParams<Base, kArguments, kNumbers>;
};

template <class Expression, int kNumbers = 0, class... Arguments> struct Function {
  static constexpr int kArguments = sizeof...(Arguments);

  template <class Base> using Params = typename ParamsOf<(kArguments + kNumbers > 0), Base, kArguments, kNumbers>::Type;
  template <int kWidth> using Vectors = Inputs<Expression, typename Arguments::template Values<kWidth>...>;
  template <template <class> class Holder> using HeldBy = Inputs<Expression, Holder<Arguments>...>;
};

struct Identity {
  template <class Params, class Value> static CUTLASS_OPS_INLINE Value apply(Params const&, Value acc) { return acc; }
};

}  // namespace cutlass_ops
