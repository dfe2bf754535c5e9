// The BF16x3 split of whole operands into copies, and the gate that knows where it suffices. See gate.py.
//
// The copies are scaled up, so that every component of a subnormal number is normal, and no product that matters
// underflows. The main loops scale each step's sum back. That leaves only huge numbers and inf to multiply-adds.
#pragma once

#include "transform/bf16x3.cuh"
#include "transform/convert.cuh"

namespace cutlass_ops::bf16x3 {

constexpr int kMostSummaries = 256;

// Exponents up to which neither a scaled number overflows, nor a step's sum of kDepth products.
constexpr int kHighestExponent = 103, kHighestOfProduct = 72;

// A vector's leading numbers lie within 3 bits of its largest. They are dominant if that lies within 4 bits of the
// largest that a block of the split sees. They are significant within 20, which still reaches the last bit of a sum.
constexpr int kLeadingBits = 3, kDominantBits = 4, kSignificantBits = 20;

// A line's band is one bit of a word. A tile that stands by lies within one band of each operand.
constexpr uint32_t band_of(int line) { return 1u << line / 64 % 32; }

struct alignas(16) Summary {
  uint32_t highest;             // biased exponent, NaN aside
  uint32_t bands;               // with a number that could overflow against any in another band
  float dominant, significant;  // how many numbers are, or in an operand's summary what share
};

// What the blocks of a split have found in an operand.
struct Summaries {
  Summary const* of_blocks;
  int64_t elements;
  int count;

  // The whole warp must call it.
  CUTLASS_OPS_INLINE Summary joined() const {
    Summary own = {};
    static_for<kMostSummaries / 32>([&](auto i) {
      if (int const index = 32 * i + threadIdx.x % 32; index < count) {
        uint4 const words = __ldca(reinterpret_cast<uint4 const*>(of_blocks + index));
        own = {max(own.highest, words.x), own.bands | words.y, own.dominant + __uint_as_float(words.z),
               own.significant + __uint_as_float(words.w)};
      }
    });
    // In fixed point, the warp's sum takes one instruction, and the compiler knows that all lanes agree on it.
    auto share = [&](float part) {
      return 0x1p-30f * __reduce_add_sync(~0u, uint32_t(0x1p30f * __fdividef(part, elements)));
    };
    return {__reduce_max_sync(~0u, own.highest), __reduce_or_sync(~0u, own.bands), share(own.dominant),
            share(own.significant)};
  }
};

// See convert.cuh for what a sink is.
class Sink {
 public:
  using Value = float;
  static constexpr int kWidth = 8;

  CUTLASS_OPS_INLINE Sink() {
    if (threadIdx.x < kExponents) block().leading[threadIdx.x] = 0;
    if (threadIdx.x == 0) block().highest = block().bands = 0;
    __syncthreads();
  }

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
    uint32_t const exponent = __float_as_uint(largest) >> 23;
    highest_ = max(highest_, exponent);
    if (exponent > kBias + kHighestOfProduct / 2) atomicOr(&block().bands, band_of(place.line));
    uint32_t leading = 0;
    static_for<kWidth>([&](auto i) { leading += fabsf(values[i]) > largest / (1 << kLeadingBits); });
    atomicAdd(block().leading + exponent, leading);
  }

  CUTLASS_OPS_INLINE void finish(ConvertParams const& params) {
    highest_ = __reduce_max_sync(~0u, highest_);
    if (threadIdx.x % 32 == 0) atomicMax(&block().highest, highest_);
    __syncthreads();
    if (threadIdx.x >= 32) return;
    uint32_t const highest = block().highest, own = threadIdx.x <= highest ? block().leading[highest - threadIdx.x] : 0;
    auto count_within = [&](int bits) -> float { return __reduce_add_sync(~0u, threadIdx.x < bits ? own : 0); };
    Summary const summary = {highest, block().bands, count_within(kDominantBits), count_within(kSignificantBits)};
    if (threadIdx.x == 0) reinterpret_cast<Summary*>(params.summaries)[blockIdx.x] = summary;
  }

 private:
  static constexpr int kExponents = 256;

  struct Block {
    uint32_t highest, bands;
    uint32_t leading[kExponents];  // how many numbers are, by the exponent of their vector's largest
  };

  static CUTLASS_OPS_INLINE Block& block() {
    __shared__ Block shared;
    return shared;
  }

  uint32_t highest_ = 0;
};

// The kernel on the components stores every tile, and the one that stands by then stores some again.
struct Gate {
  Summaries of_lines, of_positions;
  int k;
  int most_bands;  // that may fall back by themselves. Past it, or if it is 0, the whole product does

  struct Verdict {
    bool is_open, has_fallbacks;
    Compensation compensation;
    uint32_t lines, positions;

    CUTLASS_OPS_INLINE bool falls_back(int line, int position) const {
      return !is_open || lines & band_of(line) || positions & band_of(position);
    }
  };

  CUTLASS_OPS_INLINE Verdict verdict() const {
    wait_for_previous_kernel();
    Summary const a = of_lines.joined(), b = of_positions.joined();
    bool const suffices =
        max(a.highest, b.highest) <= kBias + kHighestExponent && a.highest + b.highest <= 2 * kBias + kHighestOfProduct;
    return {suffices || __popc(a.bands) + __popc(b.bands) <= most_bands, !suffices, compensation_for(a, b), a.bands,
            b.bands};
  }

  // By the mean number of terms that matter in a sum. The limits leave a margin to where errors overtake cuBLAS's.
  // The shorter K is, the more of them share a step, in which each is truncated.
  // In a sum of two steps or fewer, multiply-adds round too seldom to lose as much as a step with dominant terms.
  CUTLASS_OPS_INLINE Compensation compensation_for(Summary a, Summary b) const {
    float const dominant = a.dominant * b.dominant * k, significant = a.significant * b.significant * k;
    if (k <= 16 || significant == 0) return Compensation::kNone;  // one instruction, or nothing to add
    if (k < 3 * kDepth ? dominant < 8 : significant < 5 + 2048 / k) return Compensation::kEachInstruction;
    return k > kDepth && significant < 24 + k / kDepth ? Compensation::kEachStep : Compensation::kNone;
  }
};

}  // namespace cutlass_ops::bf16x3
