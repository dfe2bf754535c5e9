// The BF16x3 split, for float32 on bfloat16 tensor cores. Each number is split, without loss, into three bfloat16
// components. Of their nine products, the three smallest lie below float32's last bit and are left out.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops::bf16x3 {

// Along K, a line holds kDepth elements of each component in turn.
enum Component { kLow, kMiddle, kHigh, kCount };
constexpr int kDepth = 64;

// Of an element's lowest component.
constexpr int first_position(int element) { return element + element / kDepth * kDepth * (kCount - 1); }

// Smallest first, as tensor cores truncate each product to the last bit of the sum so far:
// low x high, high x low, middle x middle, middle x high, high x middle, high x high.
// With kSwapped a kernel's first operand is the product's second, and the order of addition stays the same.
constexpr int kProducts = 6;
template <bool kSwapped> struct Products {
  static constexpr int of_a(int product) { return (kSwapped ? kOfSecond : kOfFirst) >> 4 * product & 3; }
  static constexpr int of_b(int product) { return (kSwapped ? kOfFirst : kOfSecond) >> 4 * product & 3; }

 private:
  static constexpr int kOfFirst = 0x221120, kOfSecond = 0x212102;
};

// Tensor cores truncate as they add, so a main loop keeps only a partial sum on them, which it adds to the total after
// each step. That errs less than multiply-adds, which round once for each term, unless a sum has few terms that matter.
// Such sums are compensated. The shortest are also added after each instruction, which truncates them only once.
enum class Compensation { kNone, kEachStep, kEachInstruction };

// Of the components in a copy, and back from their products. See bf16x3_copy.cuh.
constexpr float kScale = 0x1p23f, kUnscale = 1 / (kScale * kScale);

// Dekker's sum: exactly what the total cannot take stays in the partial sum. A second call changes nothing,
// so the bits do not depend on whether a tile skips a step of zeros.
CUTLASS_OPS_INLINE void add_compensated(float& total, float& partial) {
  bool const grows = fabsf(partial) > fabsf(total);
  float const larger = grows ? partial : total, smaller = grows ? total : partial;
  total = larger + smaller, partial = smaller - (total - larger);
}

// The same for a partial sum of scaled products, by Knuth's TwoSum, whose multiply-adds scale for free.
// Adding up the sum's two parts again leaves the total in its register: wide tiles have none to spare.
CUTLASS_OPS_INLINE void add_scaled_compensated(float& total, float& partial) {
  float const sum = fma(partial, kUnscale, total), of_partial = sum - total, of_total = sum - of_partial;
  partial = fma(total - of_total, 1 / kUnscale, fma(of_partial, -1 / kUnscale, partial));
  total = of_total + of_partial;
}

// The biased exponents between which an operand's numbers lie, zeros aside.
// Both halves of the word grow as the range widens, so ranges are joined by a maximum.
struct ExponentRange {
  uint32_t word = 0;

  CUTLASS_OPS_INLINE int highest() const { return word >> 16; }
  CUTLASS_OPS_INLINE int lowest() const { return 511 - (word & 0xFFFF); }
  CUTLASS_OPS_INLINE void join(uint32_t other) { word = __vmaxu2(word, other); }

  CUTLASS_OPS_INLINE void join_across_warp() {
    word = __reduce_max_sync(~0u, word & 0xFFFF0000) | __reduce_max_sync(~0u, word & 0xFFFF);
  }
};

// Finds the ExponentRange of one thread's numbers.
class Magnitudes {
 public:
  CUTLASS_OPS_INLINE void add(float x) {
    uint32_t const without_sign = __float_as_uint(x) << 1;
    largest_ = max(largest_, without_sign);
    below_smallest_ = min(below_smallest_, without_sign - 1);  // zero wraps round, and so does not count
  }

  // The whole warp must call it.
  CUTLASS_OPS_INLINE ExponentRange of_warp() const {
    ExponentRange range = {largest_ >> 24 << 16 | (below_smallest_ == ~0u ? 0 : 511 - (below_smallest_ >> 24))};
    range.join_across_warp();
    return range;
  }

 private:
  uint32_t largest_ = 0, below_smallest_ = ~0u;
};

constexpr int kBias = 127;

// Neither a high component overflows, nor a product, nor a sum of 2^31 products.
CUTLASS_OPS_INLINE bool stays_finite(ExponentRange a, ExponentRange b) {
  return a.highest() < 254 && b.highest() < 254 && a.highest() + b.highest() - 2 * kBias <= 90;
}

// Whether a split in registers, which is not scaled, is as good as multiply-adds on any operands with these ranges.
CUTLASS_OPS_INLINE bool suffices(ExponentRange a, ExponentRange b) {
  auto fits = [](ExponentRange range) {
    bool const low_component_is_normal = range.lowest() >= 24;
    // Where huge terms cancel, multiply-adds keep a small one that follows. Tensor cores may not.
    bool const is_narrow = range.highest() - range.lowest() <= 64;
    return low_component_is_normal && is_narrow;
  };
  bool const no_product_underflows = a.lowest() + b.lowest() - 2 * kBias >= -100;
  return stays_finite(a, b) && fits(a) && fits(b) && no_product_underflows;
}

// Two numbers, split. Each word holds one component of both, with the first number's in its low half.
struct SplitPair {
  uint32_t words[kCount];

  static CUTLASS_OPS_INLINE SplitPair of(float first, float second) {
    SplitPair split;
    static_for<kCount>([&](auto taken) {
      __nv_bfloat162 const rounded = __floats2bfloat162_rn(first, second);
      uint32_t const word = split.words[kHigh - taken] = reinterpret_cast<uint32_t const&>(rounded);
      first -= __uint_as_float(word << 16), second -= __uint_as_float(word & 0xFFFF0000);
    });
    return split;
  }
};

}  // namespace cutlass_ops::bf16x3
