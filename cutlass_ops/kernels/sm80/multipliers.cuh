// The ways for a warp to multiply. A multiplier has:
//   Sum, kSlices                                  its accumulator, and into how many slices it cuts a step
//   read<Operand, kIsB>(stage, first, slice)      a thread's fragment of one slice of 16 rows or columns
//   multiply(square, a, b)                        adds the product of two fragments
#pragma once

#include "sm80/cutlass.cuh"
#include "sm80/tile.cuh"

namespace cutlass_ops::sm80 {

// Atom is one of CuTe's 16 x 8 atoms over 32 bytes of K, which lay out their fragments alike, byte for byte.
template <class Atom, class Sum_> struct TensorCores {
  using Sum = Sum_;
  static constexpr int kSlices = kStepBytes / 32;

  // One word from each of four blocks of 8 rows by 16 bytes, in the order that the atom takes them.
  struct Fragment {
    uint32_t words[4];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE Fragment read(char const* stage, int first, int slice) {
    constexpr int kBlockDepth = 16 / Operand::kElementBytes;
    auto row_of = [&](int block) { return first + 8 * (kIsB ? block / 2 : block % 2); };
    auto k_of = [&](int block) { return kBlockDepth * (2 * slice + (kIsB ? block % 2 : block / 2)); };
    int const block = threadIdx.x % 32 / 8, line = threadIdx.x % 8;

    Fragment fragment;
    auto& w = fragment.words;
    if constexpr (Operand::kKMajor) {
      auto const& source = Operand::template at<cute::uint128_t>(stage, row_of(block) + line, k_of(block));
      cute::SM75_U32x4_LDSM_N::copy(source, w[0], w[1], w[2], w[3]);
    } else if constexpr (Operand::kElementBytes == 2) {
      auto const& source = Operand::template at<cute::uint128_t>(stage, row_of(block), k_of(block) + line);
      cute::SM75_U16x8_LDSM_T::copy(source, w[0], w[1], w[2], w[3]);
    } else {
      static_assert(Operand::kElementBytes == 4, "8-bit factors must be K-major");
      static_for<4>([&](auto i) {
        w[i] = Operand::template at<uint32_t>(stage, row_of(i) + row_of_lane(), k_of(i) + lane_in_row());
      });
    }
    if constexpr (Operand::kElementBytes == 4) static_for<4>([&](auto i) { round_to_tf32(w[i]); });
    return fragment;
  }

  static CUTLASS_OPS_INLINE void multiply(Square<Sum>& square, Fragment const& a, Fragment const& b) {
    static_for<2>([&](auto group) {
      auto& d = reinterpret_cast<typename Atom::DRegisters&>(square[group]);
      Atom::fma(d[0], d[1], d[2], d[3], a.words[0], a.words[1], a.words[2], a.words[3], b.words[2 * group],
                b.words[2 * group + 1], d[0], d[1], d[2], d[3]);
    });
  }

 private:
  // The atom would truncate, which biases every product towards zero.
  static CUTLASS_OPS_INLINE void round_to_tf32(uint32_t& word) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  }
};

struct DoubleTensorCores {
  using Sum = double;
  static constexpr int kSlices = kStepBytes / 32;

  struct Fragment {
    double values[2];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE Fragment read(char const* stage, int first, int slice) {
    int const row = first + row_of_lane(), k = 4 * slice + lane_in_row();
    return {Operand::at(stage, row, k), Operand::at(stage, row + 8, k)};
  }

  static CUTLASS_OPS_INLINE void multiply(Square<double>& square, Fragment const& a, Fragment const& b) {
    static_for<2>([&](auto group) {
      auto& d = square[group];
#if __CUDA_ARCH__ >= 900
      // Twice the rate of 8 x 8. CuTe has this atom only in a header that brings all of wgmma with it.
      asm volatile(
          "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
          : "d"(a.values[0]), "d"(a.values[1]), "d"(b.values[group]));
#else
      cute::SM80_8x8x4_F64F64F64F64_TN::fma(d[0], d[1], a.values[0], b.values[group], d[0], d[1]);
      cute::SM80_8x8x4_F64F64F64F64_TN::fma(d[2], d[3], a.values[1], b.values[group], d[2], d[3]);
#endif
    });
  }
};

// Plain float32 multiply-adds, on the same sums that a thread would have with tensor cores.
struct MultiplyAdds {
  using Sum = float;
  static constexpr int kDepth = 4, kSlices = kStepBytes / sizeof(float) / kDepth;

  // A thread's two rows, or its four columns.
  template <int kCount> struct Fragment {
    Vector<float, kDepth> along_k[kCount];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE auto read(char const* stage, int first, int slice) {
    constexpr int kNeighbours = kIsB ? 2 : 1;
    Fragment<2 * kNeighbours> fragment;
    static_for<2>([&](auto half) {
      int const row = first + 8 * half + (kIsB ? 2 * lane_in_row() : row_of_lane());
      auto* own = fragment.along_k + half * kNeighbours;
      if constexpr (Operand::kKMajor) {
        static_for<kNeighbours>(
            [&](auto i) { own[i] = Operand::template at<Vector<float, kDepth>>(stage, row + i, kDepth * slice); });
      } else {
        static_for<kDepth>([&](auto k) {
          auto const neighbours = Operand::template at<Vector<float, kNeighbours>>(stage, row, kDepth * slice + k);
          static_for<kNeighbours>([&](auto i) { own[i][k] = neighbours[i]; });
        });
      }
    });
    return fragment;
  }

  static CUTLASS_OPS_INLINE void multiply(Square<float>& square, Fragment<2> const& a, Fragment<4> const& b) {
    static_for<kDepth>([&](auto k) {
      static_for<2>([&](auto row) {
        static_for<4>([&](auto column) {
          float& sum = square[column / 2][2 * row + column % 2];
          sum = fmaf(a.along_k[row][k], b.along_k[column][k], sum);
        });
      });
    });
  }
};

}  // namespace cutlass_ops::sm80
