// One multiply-add of real, complex or integer numbers.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops {

// A real operand costs a complex product half the work. Integers wrap.
template <class A, class B, class Sum> CUTLASS_OPS_INLINE void accumulate(A a, B b, Sum& sum) {
  if constexpr (kIsComplex<A> && kIsComplex<B>) {
    accumulate(a.re, b, sum);
    accumulate(a.im, B{-b.im, b.re}, sum);
  } else if constexpr (kIsComplex<A>) {
    accumulate(b, a, sum);
  } else if constexpr (kIsComplex<B>) {
    sum = {fma(a, b.re, sum.re), fma(a, b.im, sum.im)};
  } else if constexpr (kIsInteger<Sum>) {
    sum = Sum(uint64_t(sum) + uint64_t(a) * uint64_t(b));
  } else {
    sum = fma(a, b, sum);
  }
}

template <class Number> constexpr int kPartsOf = 1 + kIsComplex<Number>;
template <class Number> constexpr int kPartsOf<Number const> = kPartsOf<Number>;

// The real part, or with kPart = 1 the imaginary one. A real number stands for both of its own.
template <int kPart, class Number> CUTLASS_OPS_INLINE auto& part_of(Number& x) {
  if constexpr (kPartsOf<Number> == 1) return x;
  else if constexpr (kPart == 0) return x.re;
  else return x.im;
}

}  // namespace cutlass_ops
