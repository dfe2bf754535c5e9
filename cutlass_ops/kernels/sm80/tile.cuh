// The shapes that the parts of a portable kernel agree on.
#pragma once

#include "common/accumulate.cuh"
#include "scheduler/scheduler.cuh"

namespace cutlass_ops::sm80 {

// One stage of one operand, in the operand's own type and memory order. It is read as Values.
// Lines are padded by kPadding bytes, which spreads a fragment's loads over all banks.
template <class Element_, int kExtent, bool kKMajor_, int kDepth_, int kPadding, class Value_ = Element_,
          bool kConjugate = false>
struct OperandTile {
  using Element = Element_;
  using Value = Value_;
  static constexpr bool kKMajor = kKMajor_;
  static constexpr int kElementBytes = sizeof(Element), kDepth = kDepth_;
  static constexpr int kLines = kKMajor ? kExtent : kDepth, kLineBytes = (kKMajor ? kDepth : kExtent) * kElementBytes;
  static constexpr int kPitch = kLineBytes + kPadding, kBytes = kLines * kPitch;

  static constexpr int offset(int row, int k) {
    return (kKMajor ? row : k) * kPitch + (kKMajor ? k : row) * kElementBytes;
  }

  // Reads kRows x kAlongK values. Those that are neighbours in memory take one access.
  template <int kRows, int kAlongK>
  static CUTLASS_OPS_INLINE void read(Value (*values)[kAlongK], char const* origin, int row, int k) {
    constexpr int kNeighbours = kKMajor ? kAlongK : kRows;
    static_for<kRows * kAlongK / kNeighbours>([&](auto line) {
      auto const elements =
          *reinterpret_cast<Vector<Element, kNeighbours> const*>(origin + offset(row, k) + line * kPitch);
      static_for<kNeighbours>([&](auto i) {
        values[kKMajor ? int(line) : i][kKMajor ? int(i) : line] = conjugated_if<kConjugate>(cast<Value>(elements[i]));
      });
    });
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

  // A set of a warp's squares has this bit for each.
  static constexpr uint32_t bit(int i, int j) { return 1u << (i * kSquaresN + j); }

  // Calls body(i, j) for each of a warp's squares.
  template <class Body> static CUTLASS_OPS_INLINE void for_each_square(Body body) {
    static_for<kSquaresM>([&](auto i) { static_for<kSquaresN>([&](auto j) { body(i, j); }); });
  }
};

}  // namespace cutlass_ops::sm80
