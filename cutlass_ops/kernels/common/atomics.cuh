// Additions to global memory that may meet each other.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops {

template <class Element> CUTLASS_OPS_INLINE void add_atomically(Element& target, Element value) {
  if constexpr (kIsComplex<Element>) atomicAdd(&target.re, value.re), atomicAdd(&target.im, value.im);
  else atomicAdd(&target, value);
}

CUTLASS_OPS_INLINE __half2 pair_of(__half low, __half high) { return {low, high}; }
CUTLASS_OPS_INLINE __nv_bfloat162 pair_of(__nv_bfloat16 low, __nv_bfloat16 high) { return {low, high}; }

// Each element is added atomically, but not the word as a whole.
template <class Element> CUTLASS_OPS_INLINE void add_word(uint4& target, uint4 word) {
#define CUTLASS_OPS_ADD(type)                                                     \
  asm volatile("red.global.add" type " [%0], {%1, %2, %3, %4};"                   \
               :                                                                  \
               : "l"(&target), "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w) \
               : "memory")
  if constexpr (kSame<Element, __half>) CUTLASS_OPS_ADD(".noftz.v4.f16x2");
  else if constexpr (kSame<Element, __nv_bfloat16>) CUTLASS_OPS_ADD(".noftz.v4.bf16x2");
  else CUTLASS_OPS_ADD(".v4.f32");
#undef CUTLASS_OPS_ADD
}

template <class Element, int kCount>
CUTLASS_OPS_INLINE void add_atomically(Vector<Element, kCount>& target, Vector<Element, kCount> values) {
  constexpr bool kHasWords = sizeof(Element) == 2 || kSame<Element, float> || kSame<Element, Complex<float>>;
  if constexpr (__CUDA_ARCH__ >= 900 && kHasWords && sizeof(values) >= 16) {
    static_for<sizeof(values) / 16>([&](auto i) { add_word<Element>(target.words[i], values.words[i]); });
  } else if constexpr (sizeof(Element) == 2 && kCount > 1) {
    using Pair = decltype(pair_of(values[0], values[1]));
    static_for<kCount / 2>(
        [&](auto i) { atomicAdd(reinterpret_cast<Pair*>(&target) + i, pair_of(values[2 * i], values[2 * i + 1])); });
  } else {
    static_for<kCount>([&](auto i) { add_atomically(target[i], values[i]); });
  }
}

}  // namespace cutlass_ops
