// The BF16x3 split, for float32 on bfloat16 tensor cores. Each number is split, without loss, into three bfloat16
// components. Of their nine products, the three smallest lie below float32's last bit and are left out.
#pragma once

#include "transform/convert.cuh"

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

constexpr int kMostSummaries = 256;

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

  // The whole warp must call it.
  static CUTLASS_OPS_INLINE ExponentRange of(uint32_t const* summaries, int count) {
    ExponentRange range;
    static_for<kMostSummaries / 32>([&](auto i) {
      if (int const index = 32 * i + threadIdx.x % 32; index < count) range.join(__ldcg(summaries + index));
    });
    range.join_across_warp();
    return range;
  }
};

// See convert.cuh for what a sink is. Each block's summary is an ExponentRange.
class Sink {
 public:
  using Value = float;
  static constexpr int kWidth = 8;

  CUTLASS_OPS_INLINE void put(Strided const& target, Place place, Vector<float, kWidth> rest) {
    static_for<kWidth>([&](auto i) {
      uint32_t const magnitude = __float_as_uint(rest[i]) & 0x7FFFFFFF;
      largest_ = max(largest_, magnitude);
      below_smallest_ = min(below_smallest_, magnitude - 1);  // zero wraps round, and so does not count
    });
    place.position = first_position(place.position);
    auto* first = reinterpret_cast<Vector<__nv_bfloat162, kWidth / 2>*>(target.at(place));
    static_for<kCount>([&](auto taken) {
      Vector<__nv_bfloat162, kWidth / 2> pairs;
      static_for<kWidth / 2>([&](auto i) {
        pairs[i] = __floats2bfloat162_rn(rest[2 * i], rest[2 * i + 1]);
        rest[2 * i] -= __low2float(pairs[i]), rest[2 * i + 1] -= __high2float(pairs[i]);
      });
      first[(kHigh - taken) * kDepth / kWidth] = pairs;
    });
  }

  CUTLASS_OPS_INLINE void finish(ConvertParams const& params) {
    __shared__ uint32_t of_warps[32];
    ExponentRange range = {largest_ >> 23 << 16 | (511 - (below_smallest_ >> 23))};
    range.join_across_warp();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = range.word;
    __syncthreads();
    range = {threadIdx.x < blockDim.x / 32 ? of_warps[threadIdx.x] : 0};
    range.join_across_warp();
    if (threadIdx.x == 0) params.summaries[blockIdx.x] = range.word;
  }

 private:
  uint32_t largest_ = 0, below_smallest_ = ~0u;
};

// Two kernels are launched for one product, one on the components and one on the operands themselves.
// Both ask this which of them is to work, so the host never waits for the answer.
struct Gate {
  uint32_t const *a_summaries, *b_summaries;
  int a_count, b_count;

  CUTLASS_OPS_INLINE bool split_suffices() const {
    wait_for_previous_kernel();
    ExponentRange const a = ExponentRange::of(a_summaries, a_count), b = ExponentRange::of(b_summaries, b_count);
    constexpr int kBias = 127;
    bool const no_product_overflows = a.highest() + b.highest() - 2 * kBias <= 90;  // nor a sum of 2^31 of them
    bool const no_product_underflows = a.lowest() + b.lowest() - 2 * kBias >= -100;
    return fits(a) && fits(b) && no_product_overflows && no_product_underflows;
  }

 private:
  static CUTLASS_OPS_INLINE bool fits(ExponentRange range) {
    bool const high_component_is_finite = range.highest() < 254, low_component_is_normal = range.lowest() >= 24;
    // Where huge terms cancel, multiply-adds keep a small one that follows. Tensor cores may not.
    bool const is_narrow = range.highest() - range.lowest() <= 64;
    return high_component_is_finite && low_component_is_normal && is_narrow;
  }
};

}  // namespace cutlass_ops::bf16x3
