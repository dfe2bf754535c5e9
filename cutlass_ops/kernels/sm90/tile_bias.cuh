// A bias that is a vector along the tile's rows or its columns. It is added while the sums are still
// in registers, from a few values fetched once per tile.
#pragma once

#include "common/epilogue.cuh"
#include "sm90/scheduler.cuh"

namespace cutlass_ops::sm90 {

struct NoTileBias {
  static constexpr bool kPresent = false;
  CUTLASS_OPS_INLINE void fetch(EpilogueParams const&, Work const&, int) {}
};

// kTransposed says that the tile's rows are the output's positions.
template <class Tile, class Element, bool kAlongColumns, bool kTransposed> class TileBias {
 public:
  static constexpr bool kPresent = true;

  CUTLASS_OPS_INLINE void fetch(EpilogueParams const& params, Work const& work, int consumer) {
    constexpr bool kAlongPositions = kAlongColumns != kTransposed;
    int const lane = threadIdx.x % 32, last = (kAlongPositions ? params.positions : params.lines) - 1;
    int const first_row = work.row + consumer * Tile::kSlabs * kSlabRows + thread_in_warp_group() / 32 * 16 + lane / 4;
    static_for<kCount>([&](auto i) {
      int const index =
          min(last, kAlongColumns ? work.column + 32 * i + lane : first_row + i / 2 * kSlabRows + i % 2 * 8);
      Place const place = {work.outer_batch, work.inner_batch, kAlongPositions ? 0 : index,
                           kAlongPositions ? index : 0};
      values_[i] = float(*reinterpret_cast<Element const*>(params.bias.at(place)));
    });
  }

  // What belongs to this thread's four sums in a group of columns. The whole warp must call it.
  CUTLASS_OPS_INLINE float4 of(int slab, int group) const {
    if constexpr (kAlongColumns) {
      int const holder = group % 4 * 8 + threadIdx.x % 4 * 2;
      float const left = __shfl_sync(~0u, values_[group / 4], holder),
                  right = __shfl_sync(~0u, values_[group / 4], holder + 1);
      return {left, right, left, right};
    } else {
      return {values_[2 * slab], values_[2 * slab], values_[2 * slab + 1], values_[2 * slab + 1]};
    }
  }

 private:
  // A warp shares out the columns; a thread keeps its own two rows of each slab.
  static constexpr int kCount = kAlongColumns ? ceil_div(Tile::kN, 32) : 2 * Tile::kSlabs;
  float values_[kCount];
};

}  // namespace cutlass_ops::sm90
