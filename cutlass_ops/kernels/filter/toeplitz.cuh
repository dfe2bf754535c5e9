// Filters a float32 patch on bfloat16 tensor cores, by the BF16x3 split.
//
// For one line of taps, 16 neighbouring outputs are a banded Toeplitz matrix times the pixels under them, and the same
// matrix serves every line of the tile. A tile of a single line is cut into pieces that take the place of lines.
#pragma once

#include "filter/loader.cuh"
#include "transform/bf16x3.cuh"

namespace cutlass_ops::filter {

class Toeplitz {
 public:
  using Accumulator = float;

  CUTLASS_OPS_INLINE Toeplitz(FilterParams const&, Tiling const& tiling, char* shared)
      : tiling_(tiling), shared_(shared) {}

  template <class Loader> CUTLASS_OPS_INLINE void load(Loader const& loader) {
    bf16x3::Magnitudes of_pixels, of_weights;
    loader.load_pixels([&](int along, int across, float value) {
      of_pixels.add(value);
      auto const split = bf16x3::SplitPair::of(value, 0);
      static_for<bf16x3::kCount>([&](auto part) { *pixel(part, along, across) = split.words[part]; });
    });
    for (uint32_t index = threadIdx.x; index < loader.taps[kAcross] * tiling_.tap_pitch.value; index += kThreads) {
      uint32_t across = index;
      int const along = tiling_.tap_pitch.split(across) - kStep;
      float const weight = loader.weight(along, across);
      of_weights.add(weight);
      pairs()[index] = bf16x3::SplitPair::of(weight, loader.weight(along + 1, across));
    }
    Ranges const own = {of_pixels.of_warp(), of_weights.of_warp()};
    if (lane() == 0) ranges()[threadIdx.x / 32] = own;
  }

  // Not if a pixel is inf or NaN, which the zeros of the band would spread, nor if the split would lose bits.
  CUTLASS_OPS_INLINE bool can_multiply() const {
    Ranges all = ranges()[lane() % kWarps];
    all.pixels.join_across_warp(), all.weights.join_across_warp();
    return bf16x3::suffices(all.pixels, all.weights);
  }

  CUTLASS_OPS_INLINE void multiply(int const (&taps)[2]) {
    int const steps = ceil_div(taps[kAlong] + kStep - 1, kStep);
#pragma unroll 1
    for (int across = 0; across < taps[kAcross]; ++across) {
      // Tensor cores truncate as they add, so they keep only the small products from step to step.
      Squares small = {};
      bf16x3::SplitPair const* diagonals = pairs() + across * tiling_.tap_pitch.value + kStep + column() - row();
#pragma unroll 1
      for (int step = 0; step <= steps; ++step) {
        Lines lines;
        read(lines, first_output() + step * kStep, first_line() + across);
        if (step < steps) add_step(sums_[0], small[0], diagonals + step * kStep, lines);
        if (step > 0) add_step(sums_[1], small[1], diagonals + (step - 1) * kStep, lines);
      }
      for_each_sum([&](auto band, auto group, auto i) { sums_[band][group][i] += small[band][group][i]; });
    }
  }

  CUTLASS_OPS_INLINE void stage() const {
    float* own = reinterpret_cast<float*>(shared_) + (first_line() + column()) * tiling_.result_pitch + first_output();
    for_each_sum([&](auto band, auto group, auto i) {
      own[(8 * group + i % 2) * tiling_.result_pitch + band * kStep + i / 2 * 8 + row()] = sums_[band][group][i];
    });
  }

 private:
  static constexpr int kWarps = kThreads / 32, kStep = 16, kLineOutputs = 128, kBands = 2, kGroups = 4;

  using Band = float[kGroups][4];  // 16 outputs of 8 lines in each group
  using Squares = Band[kBands];
  using Lines = uint32_t[bf16x3::kCount][kGroups][2];

  struct Ranges {
    bf16x3::ExponentRange pixels, weights;
  };

  static CUTLASS_OPS_INLINE int lane() { return threadIdx.x % 32; }
  static CUTLASS_OPS_INLINE int row() { return lane() / 4; }
  static CUTLASS_OPS_INLINE int column() { return lane() % 4 * 2; }
  static CUTLASS_OPS_INLINE int first_output() { return threadIdx.x / 32 * kBands * kStep % kLineOutputs; }
  static CUTLASS_OPS_INLINE int first_line() { return threadIdx.x / 32 * kBands * kStep / kLineOutputs * kGroups * 8; }

  template <class Body> static CUTLASS_OPS_INLINE void for_each_sum(Body body) {
    static_for<kBands>([&](auto band) {
      static_for<kGroups>([&](auto group) { static_for<4>([&](auto i) { body(band, group, i); }); });
    });
  }

  CUTLASS_OPS_INLINE Ranges* ranges() const { return reinterpret_cast<Ranges*>(shared_ + tiling_.weights_offset); }

  // Each weight with the next one.
  CUTLASS_OPS_INLINE bf16x3::SplitPair* pairs() const {
    return reinterpret_cast<bf16x3::SplitPair*>(ranges() + kWarps);
  }

  // A gap of 16 bytes after each piece of a line puts the pieces in different banks.
  CUTLASS_OPS_INLINE uint16_t* pixel(int part, int along, int across) const {
    auto* plane = reinterpret_cast<uint16_t*>(shared_ + part * (uint32_t(tiling_.weights_offset) / bf16x3::kCount));
    return plane + across * tiling_.pitch + along + uint32_t(along) / kLineOutputs * 8;
  }

  CUTLASS_OPS_INLINE void read(Lines& lines, int along, int across) const {
    static_for<bf16x3::kCount * kGroups / 2>([&](auto i) {
      constexpr int kPart = i / (kGroups / 2), kGroup = i % (kGroups / 2) * 2;
      auto const own = pixel(kPart, along, across + 8 * kGroup + lane() / 16 * 8 + lane() % 8) + (lane() & 8);
      auto &first = lines[kPart][kGroup], &second = lines[kPart][kGroup + 1];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(first[0]), "=r"(first[1]), "=r"(second[0]), "=r"(second[1])
                   : "r"(uint32_t(__cvta_generic_to_shared(own))));
    });
  }

  static CUTLASS_OPS_INLINE void mma(float (&sum)[4], uint32_t const (&a)[4], uint32_t const (&b)[2]) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }

  // `diagonal` is that of this lane's first element. The square's last quarter repeats its first.
  static CUTLASS_OPS_INLINE void add_step(Band& sums, Band& small, bf16x3::SplitPair const* diagonal,
                                          Lines const& lines) {
    using Products = bf16x3::Products<false>;
    Band large = {};
    static_for<bf16x3::kProducts>([&](auto product) {
      constexpr int kOfA = Products::of_a(product), kOfB = Products::of_b(product);
      uint32_t const own = diagonal->words[kOfA];
      uint32_t const square[4] = {own, diagonal[-8].words[kOfA], diagonal[8].words[kOfA], own};
      Band& target = kOfA == bf16x3::kHigh && kOfB == bf16x3::kHigh ? large : small;
      static_for<kGroups>([&](auto group) { mma(target[group], square, lines[kOfB][group]); });
    });
    static_for<kGroups * 4>([&](auto i) { sums[i / 4][i % 4] += large[i / 4][i % 4]; });
  }

  Tiling const& tiling_;
  char* const shared_;
  Squares sums_ = {};
};

}  // namespace cutlass_ops::filter
