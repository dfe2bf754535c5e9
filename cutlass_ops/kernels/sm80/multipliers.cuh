// The ways for a warp to multiply. A multiplier has:
//   Accumulator, kSlices                          its accumulator, and into how many slices it cuts a step
//   row_of_lane(), lane_in_row()                  which of 8 rows a thread has, and which of 4 pairs of columns
//   lane_offset<Operand, kIsB>()                  where in a warp's part of a stage a thread starts to read
//   read<Operand, kIsB>(own, first, slice)        its fragment of one slice of 16 rows or columns, from there
//   multiply(square, a, b)                        adds the product of two fragments
#pragma once

#include "sm80/cutlass.cuh"
#include "sm80/tile.cuh"

namespace cutlass_ops::sm80 {

struct LanesOfMma {
  static CUTLASS_OPS_INLINE int row_of_lane() { return threadIdx.x % 32 / 4; }
  static CUTLASS_OPS_INLINE int lane_in_row() { return threadIdx.x % 4; }
};

// Atom is one of CuTe's 16 x 8 atoms over 32 bytes of K, which lay out their fragments alike, byte for byte.
template <class Atom, class Accumulator_> struct TensorCores : LanesOfMma {
  using Accumulator = Accumulator_;
  static constexpr int kSlices = kStepBytes / 32;

  // One word from each of four blocks of 8 rows by 16 bytes, in the order that the atom takes them.
  struct Fragment {
    uint32_t words[4];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    if constexpr (!kByLdmatrix<Operand>) return Operand::offset(row_of_lane(), lane_in_row());
    // For ldmatrix, each lane names one line of one block.
    return block_offset<Operand, kIsB>(threadIdx.x % 32 / 8) + threadIdx.x % 8 * Operand::kPitch;
  }

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE Fragment read(char const* own, int first, int slice) {
    own += Operand::offset(first, slice * Operand::kDepth / kSlices);
    Fragment fragment;
    auto& w = fragment.words;
    if constexpr (kByLdmatrix<Operand>) {
      using Copy = cute::conditional_t<Operand::kKMajor, cute::SM75_U32x4_LDSM_N, cute::SM75_U16x8_LDSM_T>;
      Copy::copy(*reinterpret_cast<cute::uint128_t const*>(own), w[0], w[1], w[2], w[3]);
    } else {
      static_assert(Operand::kElementBytes == 4, "8-bit operands must be K-major");
      static_for<4>([&](auto i) { w[i] = *reinterpret_cast<uint32_t const*>(own + block_offset<Operand, kIsB>(i)); });
    }
    if constexpr (Operand::kElementBytes == 4) static_for<4>([&](auto i) { round_to_tf32(w[i]); });
    return fragment;
  }

  static CUTLASS_OPS_INLINE void multiply(Square<Accumulator>& square, Fragment const& a, Fragment const& b) {
    static_for<2>([&](auto group) {
      auto& d = reinterpret_cast<typename Atom::DRegisters&>(square[group]);
      Atom::fma(d[0], d[1], d[2], d[3], a.words[0], a.words[1], a.words[2], a.words[3], b.words[2 * group],
                b.words[2 * group + 1], d[0], d[1], d[2], d[3]);
    });
  }

 private:
  template <class Operand> static constexpr bool kByLdmatrix = Operand::kKMajor || Operand::kElementBytes == 2;

  template <class Operand, bool kIsB> static constexpr int block_offset(int block) {
    return Operand::offset(8 * (kIsB ? block / 2 : block % 2),
                           (kIsB ? block % 2 : block / 2) * 16 / Operand::kElementBytes);
  }

  // The atom would truncate, which biases every product towards zero.
  static CUTLASS_OPS_INLINE void round_to_tf32(uint32_t& word) {
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));  // ties go to even, as in TMA
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
  }
};

struct DoubleTensorCores : LanesOfMma {
  using Accumulator = double;
  static constexpr int kSlices = kStepBytes / 32;

  struct Fragment {
    double values[2];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    return Operand::offset(row_of_lane(), lane_in_row());
  }

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE Fragment read(char const* own, int first, int slice) {
    return {Operand::at(own, first, 4 * slice), Operand::at(own, first + 8, 4 * slice)};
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

// Plain float32 multiply-adds. Reading their fragments is what limits them.
struct MultiplyAdds {
  using Accumulator = float;
  static constexpr int kDepth = 4, kSlices = kStepBytes / sizeof(float) / kDepth;

  // Four neighbouring lanes form a square: shared memory serves a wide load at twice the rate if
  // lanes 1 or 2 apart ask for the same address.
  static CUTLASS_OPS_INLINE int row_of_lane() { return threadIdx.x % 32 / 8 * 2 + threadIdx.x / 2 % 2; }
  static CUTLASS_OPS_INLINE int lane_in_row() { return threadIdx.x / 4 % 2 * 2 + threadIdx.x % 2; }

  // A thread's two rows, or its four columns.
  template <int kCount> struct Fragment {
    Vector<float, kDepth> along_k[kCount];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    return Operand::offset(kIsB ? 2 * lane_in_row() : row_of_lane(), 0);
  }

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE auto read(char const* own, int first, int slice) {
    constexpr int kNeighbours = kIsB ? 2 : 1;
    Fragment<2 * kNeighbours> fragment;
    static_for<2>([&](auto half) {
      int const row = first + 8 * half;
      auto* lines = fragment.along_k + half * kNeighbours;
      if constexpr (Operand::kKMajor) {
        static_for<kNeighbours>(
            [&](auto i) { lines[i] = Operand::template at<Vector<float, kDepth>>(own, row + i, kDepth * slice); });
      } else {
        static_for<kDepth>([&](auto k) {
          auto const neighbours = Operand::template at<Vector<float, kNeighbours>>(own, row, kDepth * slice + k);
          static_for<kNeighbours>([&](auto i) { lines[i][k] = neighbours[i]; });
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
