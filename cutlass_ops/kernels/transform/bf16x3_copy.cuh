// The BF16x3 split of whole operands into copies, and the gate that knows where it suffices. See gate.py.
//
// The copies are scaled up, so that every component of a subnormal number is normal, and no product that matters
// underflows. The main loops scale each step's sum back. That leaves only huge numbers to multiply-adds.
#pragma once

#include "transform/bf16x3.cuh"
#include "transform/convert.cuh"

namespace cutlass_ops::bf16x3 {

constexpr float kScale = 0x1p23f, kUnscale = 1 / (kScale * kScale);
constexpr int kMostSummaries = 256;

// Exponents up to which neither a scaled number overflows, nor a step's sum of kDepth products.
constexpr int kHighestExponent = 103, kHighestOfProduct = 72;

// A line's band is one bit of a word. A tile that stands by lies within one band of each operand.
constexpr uint32_t band_of(int line) { return 1u << line / 64 % 32; }

struct alignas(8) Summary {
  uint32_t highest = 0;  // biased exponent among the finite numbers
  uint32_t bands = 0;    // with a number that could overflow against any in another band

  CUTLASS_OPS_INLINE void join(Summary other) { highest = max(highest, other.highest), bands |= other.bands; }

  CUTLASS_OPS_INLINE void join_across_warp() {
    highest = __reduce_max_sync(~0u, highest), bands = __reduce_or_sync(~0u, bands);
  }

  // The whole warp must call it.
  static CUTLASS_OPS_INLINE Summary of(Summary const* summaries, int count) {
    Summary all;
    static_for<kMostSummaries / 32>([&](auto i) {
      if (int const index = 32 * i + threadIdx.x % 32; index < count) {
        uint2 const words = __ldcg(reinterpret_cast<uint2 const*>(summaries + index));
        all.join({words.x, words.y});
      }
    });
    all.join_across_warp();
    return all;
  }
};

// See convert.cuh for what a sink is.
class Sink {
 public:
  using Value = float;
  static constexpr int kWidth = 8;

  CUTLASS_OPS_INLINE void put(Strided const& target, Place place, Vector<float, kWidth> values) {
    Vector<uint32_t, kWidth / 2> components[kCount];
    static_for<kWidth / 2>([&](auto i) {
      SplitPair const pair = SplitPair::of(kScale * values[2 * i], kScale * values[2 * i + 1]);
      static_for<kCount>([&](auto component) { components[component][i] = pair.words[component]; });
    });
    place.position = first_position(place.position);
    auto* first = reinterpret_cast<Vector<uint32_t, kWidth / 2>*>(target.at(place));
    static_for<kCount>([&](auto component) { first[component * kDepth / kWidth] = components[component]; });

    float largest = 0;
    static_for<kWidth>([&](auto i) { largest = fmaxf(largest, fabsf(values[i])); });  // which drops NaN
    if (isinf(largest)) largest = mend_infinities(values, reinterpret_cast<char*>(first));
    uint32_t const exponent = __float_as_uint(largest) >> 23;
    summary_.join({exponent, exponent > kBias + kHighestOfProduct / 2 ? band_of(place.line) : 0});
  }

  CUTLASS_OPS_INLINE void finish(ConvertParams const& params) {
    __shared__ uint2 of_warps[32];
    summary_.join_across_warp();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = {summary_.highest, summary_.bands};
    __syncthreads();
    if (threadIdx.x < blockDim.x / 32) summary_ = {of_warps[threadIdx.x].x, of_warps[threadIdx.x].y};
    summary_.join_across_warp();
    if (threadIdx.x == 0) reinterpret_cast<Summary*>(params.summaries)[blockIdx.x] = summary_;
  }

 private:
  // An infinity becomes the low component, which meets only the other number's high one. That has the number's sign,
  // and is zero only if the number is. So an infinity's own high component is 1. Returns the largest finite magnitude.
  static CUTLASS_OPS_INLINE float mend_infinities(Vector<float, kWidth> const& values, char* first) {
    constexpr uint32_t kSign = 0x8000, kOne = 0x3F80, kInfinity = 0x7F80;
    float largest = 0;
    static_for<kWidth>([&](auto i) {
      uint32_t const sign = __float_as_uint(values[i]) >> 16 & kSign;
      uint16_t const own[kCount] = {uint16_t(sign | kInfinity), 0, uint16_t(sign | kOne)};
      if (!isinf(values[i])) largest = fmaxf(largest, fabsf(values[i]));
      else
        static_for<kCount>([&](auto component) {
          // In assembly, since the compiler may assume that words and halves do not overlap.
          asm volatile("st.global.b16 [%0], %1;"
                       :
                       : "l"(first + 2 * (component * kDepth + i)), "h"(own[component])
                       : "memory");
        });
    });
    return largest;
  }

  Summary summary_;
};

// The kernel on the components stores every tile, and the one that stands by then stores some again.
struct Gate {
  Summary const *of_lines, *of_positions;
  int line_count, position_count;
  int most_bands;  // that may fall back by themselves. Past it, or if it is 0, the whole product does

  struct Verdict {
    bool is_open, has_fallbacks;
    uint32_t lines, positions;

    CUTLASS_OPS_INLINE bool falls_back(int line, int position) const {
      return !is_open || lines & band_of(line) || positions & band_of(position);
    }
  };

  CUTLASS_OPS_INLINE Verdict verdict() const {
    wait_for_previous_kernel();
    Summary const a = Summary::of(of_lines, line_count), b = Summary::of(of_positions, position_count);
    bool const suffices =
        max(a.highest, b.highest) <= kBias + kHighestExponent && a.highest + b.highest <= 2 * kBias + kHighestOfProduct;
    return {suffices || __popc(a.bands) + __popc(b.bands) <= most_bands, !suffices, a.bands, b.bands};
  }
};

}  // namespace cutlass_ops::bf16x3
