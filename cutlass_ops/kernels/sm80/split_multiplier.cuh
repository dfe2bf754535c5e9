// float32 and complex64 on bfloat16 tensor cores, with the BF16x3 split made in registers. See multipliers.cuh.
#pragma once

#include "sm80/multipliers.cuh"
#include "transform/bf16x3.cuh"

namespace cutlass_ops::sm80 {

// A word of the atom holds kRun values. They are neighbours along K, or if both operands are complex the two parts of
// one value, which makes each part of the product a real dot product.
template <class Accumulator_, int kRun> struct SplitTensorCores : LanesOfMma {
  using Accumulator = Accumulator_;
  static constexpr int kSlices = 2;

  // The values behind four words: two rows, and two halves of the slice.
  template <class Value> struct Fragment {
    Value words[4][kRun];

    CUTLASS_OPS_INLINE void add_to(bf16x3::Magnitudes& magnitudes) const {
      static_for<4 * kRun>([&](auto i) {
        static_for<kPartsOf<Value>>([&](auto part) { magnitudes.add(part_of<part>(words[i / kRun][i % kRun])); });
      });
    }
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    return Operand::offset(row_of_lane(), kRun * lane_in_row());
  }

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE auto read(char const* own, int first, int slice) {
    Fragment<typename Operand::Value> fragment;
    static_for<4>([&](auto i) {
      Operand::template read<1>(fragment.words + i, own, first + i % 2 * 8, (2 * slice + i / 2) * 4 * kRun);
    });
    return fragment;
  }

  // The compiler splits each fragment once, however many squares ask for it.
  template <class A, class B>
  static CUTLASS_OPS_INLINE void multiply(Square<Accumulator>& square, Fragment<A> const& a, Fragment<B> const& b) {
    static_for<kPartsOf<Accumulator>>([&](auto part) {
      constexpr int kPart = part;
      bf16x3::SplitPair of_a[4], of_b[4];
      static_for<4>(
          [&](auto i) { of_a[i] = split<kPart, false>(a.words[i]), of_b[i] = split<kPart, true>(b.words[i]); });
      static_for<bf16x3::kProducts * 2>([&](auto index) {
        constexpr int kGroup = index % 2, kOfA = Products::of_a(index / 2), kOfB = Products::of_b(index / 2);
        auto d = [&](int i) -> float& { return part_of<kPart>(square[kGroup][i]); };
        Atom::fma(d(0), d(1), d(2), d(3), of_a[0].words[kOfA], of_a[1].words[kOfA], of_a[2].words[kOfA],
                  of_a[3].words[kOfA], of_b[kGroup].words[kOfB], of_b[kGroup + 2].words[kOfB], d(0), d(1), d(2), d(3));
      });
    });
  }

 private:
  using Atom = cute::SM80_16x8x16_F32BF16BF16F32_TN;
  using Products = bf16x3::Products<false>;

  // The word that an operand gives to one part of the product.
  template <int kPart, bool kIsB, class Value>
  static CUTLASS_OPS_INLINE bf16x3::SplitPair split(Value const (&values)[kRun]) {
    if constexpr (kRun == 2) {
      return bf16x3::SplitPair::of(part_of<kPart>(values[0]), part_of<kPart>(values[1]));
    } else {
      auto pair = bf16x3::SplitPair::of(values[0].re, values[0].im);
      // b gives (re, -im) to the real part, and (im, re) to the imaginary one.
      if constexpr (kIsB)
        for (uint32_t& word : pair.words) word = kPart == 0 ? word ^ 0x80000000 : __byte_perm(word, 0, 0x1032);
      return pair;
    }
  }
};

// Finds the squares of a warp whose data the split cannot take. They lie on the same grid for every tile.
template <class Tile> class SplitGuard {
 public:
  template <class Fragments> CUTLASS_OPS_INLINE void observe(Fragments const& fragments) {
    static_for<Tile::kSquaresM>([&](auto i) { fragments.a[i].add_to(a_[i]); });
    static_for<Tile::kSquaresN>([&](auto j) { fragments.b[j].add_to(b_[j]); });
  }

  // `rows` and `columns` count from the tile's corner to the product's edge.
  template <class Accumulators>
  CUTLASS_OPS_INLINE uint32_t failed_squares(Accumulators const& accumulators, int rows, int columns) const {
    rows -= Tile::first_row() + LanesOfMma::row_of_lane();
    columns -= Tile::first_column() + 2 * LanesOfMma::lane_in_row();
    bf16x3::ExponentRange a[Tile::kSquaresM], b[Tile::kSquaresN];
    static_for<Tile::kSquaresM>([&](auto i) { a[i] = a_[i].of_warp(); });
    static_for<Tile::kSquaresN>([&](auto j) { b[j] = b_[j].of_warp(); });
    uint32_t failed = 0;
    Tile::for_each_square([&](auto i, auto j) {
      if (bf16x3::suffices(a[i], b[j])) return;
      bool is_sound = true;
      static_for<8>([&](auto n) {
        if (i * kSquare + n % 4 / 2 * 8 < rows && j * kSquare + n / 4 * 8 + n % 2 < columns)
          is_sound &= outweighs_losses(accumulators[i][j][n / 4][n % 4], a[i], b[j]);
      });
      if (!__all_sync(~0u, is_sound)) failed |= Tile::bit(i, j);
    });
    return failed;
  }

 private:
  // Tiny values, as in a softmax, lose what lies below bfloat16's last subnormal: 2^-134 each. Times the other operand
  // and over 2^31 terms, that stays under the last bit of a result that passes this test.
  template <class Accumulator>
  static CUTLASS_OPS_INLINE bool outweighs_losses(Accumulator sum, bf16x3::ExponentRange a, bf16x3::ExponentRange b) {
    if (!bf16x3::stays_finite(a, b) || min(a.highest(), b.highest()) < bf16x3::kBias - 30) return false;
    float const least = __uint_as_float((a.highest() + b.highest() - bf16x3::kBias - 40) << 23);
    return fmaxf(fabsf(part_of<0>(sum)), fabsf(part_of<1>(sum))) >= least;
  }

  bf16x3::Magnitudes a_[Tile::kSquaresM], b_[Tile::kSquaresN];
};

}  // namespace cutlass_ops::sm80
