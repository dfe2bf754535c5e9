// The shapes that the parts of a portable kernel agree on.
#pragma once

#include "scheduler/scheduler.cuh"

namespace cutlass_ops::sm80 {

constexpr int kStepBytes = 128;  // of K in one pipeline stage

// One stage of one operand, in the operand's own memory order.
template <class Element_, int kExtent, bool kKMajor_> struct OperandTile {
  using Element = Element_;
  static constexpr bool kKMajor = kKMajor_;
  static constexpr int kElementBytes = sizeof(Element), kDepth = kStepBytes / kElementBytes;
  static constexpr int kLines = kKMajor ? kExtent : kDepth, kLineBytes = (kKMajor ? kDepth : kExtent) * kElementBytes;

  // Lines are padded by what a fragment takes from each, which spreads its loads over all banks.
  static constexpr int kPitch = kLineBytes + (kElementBytes == 8 || (kElementBytes == 4 && !kKMajor) ? 32 : 16);
  static constexpr int kBytes = kLines * kPitch;

  static constexpr int offset(int row, int k) {
    return (kKMajor ? row : k) * kPitch + (kKMajor ? k : row) * kElementBytes;
  }

  template <class As = Element> static CUTLASS_OPS_INLINE As const& at(char const* origin, int row, int k) {
    return *reinterpret_cast<As const*>(origin + offset(row, k));
  }
};

// Of a square of 16 x 16 accumulators, a thread has two groups of 8 columns, and in each of them two
// neighbours and the two 8 rows below.
constexpr int kSquare = 16;
template <class Accumulator> using Square = Accumulator[2][4];

// A block's share of the product, and each warp's share of that.
template <int kM_, int kN_, int kWarpsM, int kWarpsN> struct Tile {
  using Cluster = cutlass_ops::Cluster<1, 1, 1>;
  static constexpr int kM = kM_, kN = kN_, kThreads = 32 * kWarpsM * kWarpsN;
  static constexpr int kSquaresM = kM / kWarpsM / kSquare, kSquaresN = kN / kWarpsN / kSquare;

  template <class Accumulator> using Accumulators = Square<Accumulator>[kSquaresM][kSquaresN];

  // Of this thread's warp.
  static CUTLASS_OPS_INLINE int first_row() { return threadIdx.x / 32 % kWarpsM * kSquaresM * kSquare; }
  static CUTLASS_OPS_INLINE int first_column() { return threadIdx.x / 32 / kWarpsM * kSquaresN * kSquare; }

  // Calls body(i, j) for each of a warp's squares.
  template <class Body> static CUTLASS_OPS_INLINE void for_each_square(Body body) {
    static_for<kSquaresM>([&](auto i) { static_for<kSquaresN>([&](auto j) { body(i, j); }); });
  }
};

}  // namespace cutlass_ops::sm80
