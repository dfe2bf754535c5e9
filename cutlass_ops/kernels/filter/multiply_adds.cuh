// Filters a patch with plain multiply-adds. A thread takes a strip of neighbouring outputs in a line.
//
// A strip and the pitch of a line are both an odd number of 16-byte words, so that no load has a bank conflict.
#pragma once

#include "filter/loader.cuh"

namespace cutlass_ops::filter {

template <class Accumulator_, class Weight> class MultiplyAdds {
 public:
  using Accumulator = Accumulator_;

  CUTLASS_OPS_INLINE MultiplyAdds(FilterParams const& params, Tiling const& tiling, char* shared)
      : tiling_(tiling),
        skips_zeros_(params.skips_zeros),
        pixels_(reinterpret_cast<Accumulator*>(shared)),
        weights_(reinterpret_cast<Weight*>(shared + tiling.weights_offset)) {}

  template <class Loader> CUTLASS_OPS_INLINE void load(Loader const& loader) {
    loader.copy_pixels(pixels_);
    for (uint32_t index = threadIdx.x; index < loader.taps[kAcross] * tiling_.tap_pitch.value; index += kThreads) {
      uint32_t across = index;
      int const along = tiling_.tap_pitch.split(across);
      weights_[index] = loader.weight(along, across);
    }
    loader.wait_for_copies();
  }

  CUTLASS_OPS_INLINE bool can_multiply() const { return true; }

  CUTLASS_OPS_INLINE void multiply(int const (&taps)[2]) {
    Accumulator const* strip = strip_in(tiling_.pitch);
#pragma unroll 1
    for (int across = 0; across < taps[kAcross]; ++across) {
#pragma unroll 1
      for (int along = 0; along < taps[kAlong]; along += kRunWords * kPerWord)
        add_run(strip + across * tiling_.pitch + along, weights_ + across * tiling_.tap_pitch.value + along,
                taps[kAlong] - along);
    }
  }

  CUTLASS_OPS_INLINE void stage() const {
    static_for<kStripWords>([&](auto i) { reinterpret_cast<Word*>(strip_in(tiling_.result_pitch))[i] = sums_[i]; });
  }

 private:
  static constexpr int kPerWord = 16 / sizeof(Accumulator), kStripWords = 5, kRunWords = 4;
  static constexpr int kStrip = kStripWords * kPerWord;
  using Word = Vector<Accumulator, kPerWord>;

  CUTLASS_OPS_INLINE Accumulator* strip_in(int pitch) const {
    int const lines = tiling_.outputs[kAcross];  // a power of two
    return pixels_ + (threadIdx.x & lines - 1) * pitch + (threadIdx.x >> __ffs(lines) - 1) * kStrip;
  }

  static CUTLASS_OPS_INLINE bool is_zero(Weight weight) {
    if constexpr (kIsComplex<Weight>) return weight.re == 0 && weight.im == 0;
    else return weight == 0;
  }

  // No tap past the last is multiplied, since a zero would turn an infinite pixel beside the window into NaN.
  CUTLASS_OPS_INLINE void add_run(Accumulator const* pixels, Weight const* weights, int taps) {
    Word window[kStripWords + kRunWords];
    static_for<kStripWords>([&](auto i) { window[i] = reinterpret_cast<Word const*>(pixels)[i]; });
    static_for<kRunWords>([&](auto word) {
      if (word * kPerWord >= taps) return;
      window[kStripWords + word] = reinterpret_cast<Word const*>(pixels)[kStripWords + word];
      auto const own = reinterpret_cast<Vector<Weight, kPerWord> const*>(weights)[word];
      static_for<kPerWord>([&](auto in_word) {
        int const tap = word * kPerWord + in_word;
        if (skips_zeros_ ? is_zero(own[in_word]) : tap >= taps) return;
        static_for<kStrip>([&](auto i) {
          add_product(sums_[i / kPerWord][i % kPerWord], own[in_word],
                      window[(tap + i) / kPerWord][(tap + i) % kPerWord]);
        });
      });
    });
  }

  Tiling const& tiling_;
  bool const skips_zeros_;
  Accumulator* const pixels_;
  Weight* const weights_;
  Word sums_[kStripWords] = {};
};

}  // namespace cutlass_ops::filter
