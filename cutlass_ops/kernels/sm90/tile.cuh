// The shapes that the parts of a Hopper kernel agree on.
#pragma once

#include "scheduler/scheduler.cuh"
#include "sm90/cutlass.cuh"

namespace cutlass_ops::sm90 {

constexpr int kRowBytes = 128;  // of an operand in shared memory: the span of the 128-byte swizzle
constexpr int kSlabRows = 64;   // rows of one wgmma
constexpr int kSlabBytes = kSlabRows * kRowBytes;

// Where a byte of a row lies among swizzled rows.
constexpr int swizzled_offset(int row, int byte) { return row * kRowBytes + (byte ^ row % 8 * 16); }

// One stage of one operand. K-major: a 128-byte row for each of its kExtent rows or columns.
// MN-major: panels of 128 bytes of rows or columns, each with a 128-byte row for each k.
template <int kElementBytes_, int kExtent_, Major kMajor_> struct OperandTile {
  static constexpr int kElementBytes = kElementBytes_, kExtent = kExtent_, kDepth = kRowBytes / kElementBytes;
  static constexpr Major kMajor = kMajor_;
  static constexpr int kRows = kMajor == Major::K ? kExtent : ceil_div(kExtent, kDepth) * kDepth;
  static constexpr int kBytes = kRows * kRowBytes;

  // Where a row of this tile starts in the operand: x is the position and y the line.
  static CUTLASS_OPS_INLINE int2 origin(int row, int first, int step) {
    constexpr int kWords = ceil_div(kElementBytes, 8);  // TMA has no wider type
    if constexpr (kMajor == Major::K) return {step * kDepth * kWords, first + row};
    else return {(first + row / kDepth * kDepth) * kWords, step * kDepth + row % kDepth};
  }
};

// Where a loader puts one step of its operand, and the barrier that it tells.
struct Stage {
  char *tile, *spare;
  TransactionBarrier& full;
};

// The blocks of a cluster that need the same tile of an operand: those along M for B, along N for A.
template <class Cluster, bool kAlongM> struct Sharers {
  static constexpr int kCount = kAlongM ? Cluster::kM : Cluster::kN;
  static_assert(kCount <= 2);

  static CUTLASS_OPS_INLINE int rank() { return kAlongM ? Cluster::rank_m() : Cluster::rank_n(); }

  static CUTLASS_OPS_INLINE uint16_t mask() {
    constexpr int kDistance = kAlongM ? 1 : Cluster::kM;
    int const first = kAlongM ? Cluster::rank_n() * Cluster::kM : Cluster::rank_m();
    return (1 | 1 << kDistance) << (Cluster::rank_k() * Cluster::kPlane + first);
  }
};

// A block's share of the product. Each consumer warp group holds kSlabs slabs of 64 x kN accumulators.
template <int kM_, int kN_, int kConsumers_, class Cluster_, class Accumulator_> struct Tile {
  using Cluster = Cluster_;
  using Accumulator = Accumulator_;
  static constexpr int kM = kM_, kN = kN_, kConsumers = kConsumers_;
  static constexpr int kSlabs = kM / kSlabRows / kConsumers;

  // In each group of 8 columns a thread has 4 accumulators: two neighbours, and the two 8 rows below.
  static constexpr int kGroups = kN / 8;
  using Accumulators = Accumulator[kSlabs][kGroups * 4];
};

// Registers per thread once the producer has given its spare ones away. Zero leaves them as they are.
template <int kProducer_, int kConsumer_> struct Registers {
  static constexpr int kProducer = kProducer_, kConsumer = kConsumer_;
};

// Accumulators leave the registers in pieces: kColumns columns of one slab. A slab's last may be narrower.
template <class Tile, int kColumns_> struct Pieces {
  static constexpr int kColumns = kColumns_, kGroups = kColumns / 8;
  static constexpr int kPerSlab = ceil_div(Tile::kN, kColumns), kCount = Tile::kSlabs * kPerSlab;

  static constexpr int slab(int piece) { return piece / kPerSlab; }
  static constexpr int first_group(int piece) { return piece % kPerSlab * kGroups; }
  static constexpr int groups(int piece) { return lesser(kGroups, Tile::kGroups - first_group(piece)); }
};

}  // namespace cutlass_ops::sm90
