// Scales and a bias that are vectors along the tile's rows or its columns. They are applied while the
// accumulators are still in registers, from a few values fetched once per tile.
#pragma once

#include "epilogue/epilogue.cuh"
#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

// kTransposed says that the tile's rows are the output's positions.
template <class Tile, class Element, bool kAlongColumns, bool kTransposed> class TileVector {
 public:
  static constexpr bool kPresent = true;

  CUTLASS_OPS_INLINE void fetch(Strided const& array, EpilogueParams const& params, Work const& work, int consumer) {
    constexpr bool kAlongPositions = kAlongColumns != kTransposed;
    int const lane = threadIdx.x % 32, last = (kAlongPositions ? params.positions : params.lines) - 1;
    int const first_row = work.row + consumer * Tile::kSlabs * kSlabRows + thread_in_warp_group() / 32 * 16 + lane / 4;
    static_for<kCount>([&](auto i) {
      int const index =
          min(last, kAlongColumns ? work.column + 32 * i + lane : first_row + i / 2 * kSlabRows + i % 2 * 8);
      Place const place = {work.outer_batch, work.inner_batch, kAlongPositions ? 0 : index,
                           kAlongPositions ? index : 0};
      values_[i] = cast<float>(*reinterpret_cast<Element const*>(array.at(place)));
    });
  }

  // What belongs to this thread's four accumulators in a group of columns. The whole warp must call it.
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

// Each is a TileVector, or Absent.
template <class Bias, class ScaleA, class ScaleB> class TileVectors {
 public:
  CUTLASS_OPS_INLINE void fetch(EpilogueParams const& params, Work const& work, int consumer) {
    if constexpr (Bias::kPresent) bias_.fetch(params.bias, params, work, consumer);
    if constexpr (ScaleA::kPresent) scale_a_.fetch(params.scale_a, params, work, consumer);
    if constexpr (ScaleB::kPresent) scale_b_.fetch(params.scale_b, params, work, consumer);
  }

  CUTLASS_OPS_INLINE void apply(float (&values)[4], int slab, int group) const {
    auto scale = [&](float4 by) { values[0] *= by.x, values[1] *= by.y, values[2] *= by.z, values[3] *= by.w; };
    auto shift = [&](float4 by) { values[0] += by.x, values[1] += by.y, values[2] += by.z, values[3] += by.w; };
    if constexpr (ScaleA::kPresent) scale(scale_a_.of(slab, group));
    if constexpr (ScaleB::kPresent) scale(scale_b_.of(slab, group));
    if constexpr (Bias::kPresent) shift(bias_.of(slab, group));
  }

 private:
  Bias bias_;
  ScaleA scale_a_;
  ScaleB scale_b_;
};

}  // namespace cutlass_ops::sm90
