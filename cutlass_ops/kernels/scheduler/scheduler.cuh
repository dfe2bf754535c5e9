// Hands tiles to persistent blocks, in an order that keeps their operands in L2.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops {

// Blocks along M share their tile of B, blocks along N their tile of A, and blocks along K add up.
template <int kM_, int kN_, int kK_> struct Cluster {
  static constexpr int kM = kM_, kN = kN_, kK = kK_;
  static constexpr int kPlane = kM * kN, kSize = kPlane * kK;

  static CUTLASS_OPS_INLINE int rank_in_plane() { return blockIdx.x % kPlane; }
  static CUTLASS_OPS_INLINE int rank_m() { return blockIdx.x % kM; }
  static CUTLASS_OPS_INLINE int rank_n() { return blockIdx.x / kM % kN; }
  static CUTLASS_OPS_INLINE int rank_k() { return blockIdx.x / kPlane % kK; }
};

// There is always a step: an empty slice gets one past the end of K, which loads as zeros.
struct Work {
  int row, column, outer_batch, inner_batch, split, first_step, steps;
  int end_row;        // of its group, if there are groups
  uint32_t mask;      // of the taps that it needs, if it skips some
  bool ends_segment;  // if its rows are reduced
};

// A schedule is a kernel's argument. It has a Scheduler, a `pdl`, and the arguments that a tile is computed
// from. As a rule those are the kernel's own.
struct SharedArguments {
  static constexpr bool kSharesArguments = true;

  template <class Params> CUTLASS_OPS_INLINE Params const& a(Work const&, Params const& shared) const { return shared; }
  template <class Params> CUTLASS_OPS_INLINE Params const& b(Work const&, Params const& shared) const { return shared; }
  template <class Params> CUTLASS_OPS_INLINE Params const& epilogue(Work const&, Params const& shared) const {
    return shared;
  }
};

// Where along K a tile's stage lies. Only a schedule that skips some has an overload.
template <class Schedule> CUTLASS_OPS_INLINE int stage_along_k(Schedule const&, Work const&, int stage, int) {
  return stage;
}

template <class Tile> class BatchScheduler;

// For products of one size. Tiles are counted in whole clusters. A band is a few rows of tiles, walked column by
// column.
struct Schedule : SharedArguments {
  template <class Tile> using Scheduler = BatchScheduler<Tile>;

  uint32_t count;  // batches x splits x tiles
  Divisor tiles, splits, inner_batches;
  Divisor band_tiles, band_rows, last_band_rows;
  uint32_t last_band, columns;
  int slices_per_split, steps_per_slice, longer_slices;
  Pdl pdl;

  CUTLASS_OPS_INLINE void set_steps(Work& work, int slice) const {
    work.first_step = slice * steps_per_slice + min(slice, longer_slices);
    work.steps = max(1, steps_per_slice + (slice < longer_slices));
  }
};

template <class Tile> class BatchScheduler {
  using Cluster = typename Tile::Cluster;

 public:
  CUTLASS_OPS_INLINE explicit BatchScheduler(Schedule const& schedule, uint32_t index = blockIdx.x / Cluster::kSize)
      : schedule_(schedule), index_(index) {}

  static constexpr bool has_work() { return true; }  // no block is launched without a tile

  CUTLASS_OPS_INLINE bool advance() {
    // A cluster that adds up along K can use its inbox only once, so it gets one tile.
    if constexpr (Cluster::kK > 1) return false;
    index_ += gridDim.x / Cluster::kSize;
    return index_ < schedule_.count;
  }

  CUTLASS_OPS_INLINE Work work() const {
    Work work;
    uint32_t rest = index_;
    uint32_t band = schedule_.tiles.split(rest);
    work.split = schedule_.splits.split(rest);
    work.inner_batch = schedule_.inner_batches.split(rest);
    work.outer_batch = rest;

    uint32_t column = schedule_.band_tiles.split(band);
    Divisor const rows = band == schedule_.last_band ? schedule_.last_band_rows : schedule_.band_rows;
    uint32_t const row = band * schedule_.band_rows.value + rows.split(column);
    if (band % 2) column = schedule_.columns - 1 - column;  // start on the columns just used
    work.row = (row * Cluster::kM + Cluster::rank_m()) * Tile::kM;
    work.column = (column * Cluster::kN + Cluster::rank_n()) * Tile::kN;

    schedule_.set_steps(work, work.split * Cluster::kK + Cluster::rank_k());
    return work;
  }

 private:
  Schedule const& schedule_;
  uint32_t index_;
};

}  // namespace cutlass_ops
