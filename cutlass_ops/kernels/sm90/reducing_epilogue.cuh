// Stands in the place of CollectiveEpilogue where a tile is reduced. All happens in registers, with no barrier.
#pragma once

#include "reduction/fused.cuh"
#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

template <class Tile, class Epilogue, class Partials>
class ReducingEpilogue : public reduction::TileReduction<Epilogue, Partials, 2, Tile::kN> {
  using Base = reduction::TileReduction<Epilogue, Partials, 2, Tile::kN>;
  static_assert(Tile::kSlabs == 1);

 public:
  using Schedule = SegmentSchedule;
  using Pieces = sm90::Pieces<Tile, reduction::kChunk>;
  struct Buffer {};
  static constexpr bool kIsLong = true;

  CUTLASS_OPS_INLINE ReducingEpilogue(Schedule const&, typename Base::Params const& params, Buffer&, int consumer)
      : Base(params, consumer * kSlabRows + thread_in_warp_group() / 32 * 16 + threadIdx.x % 32 / 4) {}

  CUTLASS_OPS_INLINE void prefetch(Work const&) const {}
  CUTLASS_OPS_INLINE void keep_up(int, int) const {}

  CUTLASS_OPS_INLINE void take(typename Tile::Accumulators const& accumulators, typename Base::Vectors const& vectors,
                               Work const& work, bool) {
    Base::take(work, vectors, [&](int row, int group, int i) { return accumulators[0][4 * group + 2 * row + i]; });
  }
};

}  // namespace cutlass_ops::sm90
