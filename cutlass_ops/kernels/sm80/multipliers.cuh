// The ways for a warp to multiply. A multiplier has:
//   Accumulator, kSlices                          its accumulator, and into how many slices it cuts a stage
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
  static constexpr int kSlices = 4;

  // One word from each of four blocks of 8 rows by 16 bytes, in the order that the atom takes them.
  struct Fragment {
    uint32_t words[4];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    if constexpr (!kByLdmatrix<Operand>) return Operand::offset(row_of_lane(), kPerWord<Operand> * lane_in_row());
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
      static_assert(kPerWord<Operand> <= 2, "8-bit values must be K-major");
      static_for<4>([&](auto i) {
        alignas(4) typename Operand::Value values[1][kPerWord<Operand>];
        Operand::template read<1>(values, own + block_offset<Operand, kIsB>(i), 0, 0);
        w[i] = reinterpret_cast<uint32_t&>(values);
      });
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
  template <class Operand> static constexpr int kPerWord = 4 / sizeof(typename Operand::Value);
  template <class Operand>
  static constexpr bool kByLdmatrix =
      kSame<typename Operand::Element, typename Operand::Value> && (Operand::kKMajor || Operand::kElementBytes == 2);

  template <class Operand, bool kIsB> static constexpr int block_offset(int block) {
    return Operand::offset(8 * (kIsB ? block / 2 : block % 2), (kIsB ? block % 2 : block / 2) * 4 * kPerWord<Operand>);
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

// For float64, and for complex128 as two or four real products.
template <class Accumulator_, int kStageDepth, int kDepth> struct DoubleTensorCores : LanesOfMma {
  using Accumulator = Accumulator_;
  static constexpr int kSlices = kStageDepth / kDepth, kSteps = kDepth / 4;

  template <class Value> struct Fragment {
    Value rows[kSteps][2][1];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    return Operand::offset(row_of_lane(), lane_in_row());
  }

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE auto read(char const* own, int first, int slice) {
    Fragment<typename Operand::Value> fragment;
    static_for<2 * kSteps>([&](auto i) {
      Operand::template read<1>(fragment.rows[i / 2] + i % 2, own, first + i % 2 * 8, kDepth * slice + i / 2 * 4);
    });
    return fragment;
  }

  template <class A, class B>
  static CUTLASS_OPS_INLINE void multiply(Square<Accumulator>& square, Fragment<A> const& a, Fragment<B> const& b) {
    static_for<kPartsOf<A> * kPartsOf<B> * 2>([&](auto index) {
      constexpr int kGroup = index % 2, kOfB = index / 2 % kPartsOf<B>, kOfA = index / 2 / kPartsOf<B>;
      auto sum = [&](int i) -> double& { return part_of<kOfA ^ kOfB>(square[kGroup][i]); };
      double of_a[kSteps][2], of_b[kSteps];
      static_for<kSteps>([&](auto step) {
        static_for<2>([&](auto half) { of_a[step][half] = part_of<kOfA>(a.rows[step][half][0]); });
        double const own = part_of<kOfB>(b.rows[step][kGroup][0]);
        of_b[step] = kOfA && kOfB ? -own : own;
      });
      add_product(sum(0), sum(1), sum(2), sum(3), of_a, of_b);
    });
  }

 private:
  static CUTLASS_OPS_INLINE void add_product(double& d0, double& d1, double& d2, double& d3,
                                             double const (&a)[kSteps][2], double const (&b)[kSteps]) {
#if __CUDA_ARCH__ >= 900
    // Twice the rate of 8 x 8. CuTe has these atoms only in a header that brings all of wgmma with it.
    if constexpr (kSteps == 1)
      asm volatile(
          "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+d"(d0), "+d"(d1), "+d"(d2), "+d"(d3)
          : "d"(a[0][0]), "d"(a[0][1]), "d"(b[0]));
    else
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
          "{%0, %1, %2, %3};"
          : "+d"(d0), "+d"(d1), "+d"(d2), "+d"(d3)
          : "d"(a[0][0]), "d"(a[0][1]), "d"(a[1][0]), "d"(a[1][1]), "d"(b[0]), "d"(b[1]));
#else
    static_for<kSteps>([&](auto step) {
      cute::SM80_8x8x4_F64F64F64F64_TN::fma(d0, d1, a[step][0], b[step], d0, d1);
      cute::SM80_8x8x4_F64F64F64F64_TN::fma(d2, d3, a[step][1], b[step], d2, d3);
    });
#endif
  }
};

// Plain multiply-adds, kDepth along K in each slice. Reading their fragments is what limits them.
template <class Accumulator_, int kStageDepth, int kDepth> struct MultiplyAdds {
  using Accumulator = Accumulator_;
  static constexpr int kSlices = kStageDepth / kDepth;

  // Four neighbouring lanes form a square: shared memory serves a wide load at twice the rate if
  // lanes 1 or 2 apart ask for the same address.
  static CUTLASS_OPS_INLINE int row_of_lane() { return threadIdx.x % 32 / 8 * 2 + threadIdx.x / 2 % 2; }
  static CUTLASS_OPS_INLINE int lane_in_row() { return threadIdx.x / 4 % 2 * 2 + threadIdx.x % 2; }

  // A thread's two rows, or its four columns.
  template <class Value, int kCount> struct Fragment {
    Value rows[kCount][kDepth];
  };

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE int lane_offset() {
    return Operand::offset(kIsB ? 2 * lane_in_row() : row_of_lane(), 0);
  }

  template <class Operand, bool kIsB> static CUTLASS_OPS_INLINE auto read(char const* own, int first, int slice) {
    constexpr int kNeighbours = kIsB ? 2 : 1;
    Fragment<typename Operand::Value, 2 * kNeighbours> fragment;
    static_for<2>([&](auto half) {
      Operand::template read<kNeighbours>(fragment.rows + half * kNeighbours, own, first + 8 * half, kDepth * slice);
    });
    return fragment;
  }

  template <class A, class B>
  static CUTLASS_OPS_INLINE void multiply(Square<Accumulator>& square, Fragment<A, 2> const& a,
                                          Fragment<B, 4> const& b) {
    static_for<kDepth>([&](auto k) {
      static_for<2>([&](auto row) {
        static_for<4>([&](auto column) {
          accumulate(a.rows[row][k], b.rows[column][k], square[column / 2][2 * row + column % 2]);
        });
      });
    });
  }
};

}  // namespace cutlass_ops::sm80
