// Sums the partial products of split-K in the order of split_sum.cuh, and applies the epilogue.
// It also finishes the epilogues that no product kernel can, and with no partial products serves K = 0.
#pragma once

#include "common/split_sum.cuh"
#include "epilogue/epilogue.cuh"

namespace cutlass_ops {

struct ReduceParams {
  Strided partials;
  Folds partial_folds;
  int64_t split_stride;
  VectorGrid grid;
  int splits;
  int splits_per_group;  // fewer than kSlicesPerGroup if clusters have added some already
  int log2_team;         // a team of threads shares one vector, so that a small output still fills the GPU
  Pdl pdl;
  Indices group_ends;  // if there are any, they say which batch index a line has
};

// Each partial product of int8 operands fits 32 bits, but their total may not.
template <class Accumulator> struct TotalOf {
  using Type = Accumulator;
};
template <> struct TotalOf<int> {
  using Type = long long;
};

template <class Accumulator, class PartialFolding, class Epilogue>
CUTLASS_OPS_INLINE void reduce(ReduceParams const& params, typename Epilogue::Params const& epilogue) {
  constexpr int kWidth = Epilogue::kWidth;
  constexpr bool kMayHavePartials = kWidth <= 4;  // wider vectors only fill, and are quicker with fewer registers
  using Accumulators = Vector<Accumulator, kWidth>;
  using Totals = Vector<typename TotalOf<Accumulator>::Type, kWidth>;

  // Neighbouring lanes take neighbouring vectors, for coalescing; a team's members are strided.
  int const team = 1 << params.log2_team, log2_vectors = 5 - params.log2_team, lane = threadIdx.x % 32;
  int const member = lane >> log2_vectors, per_group = params.splits_per_group;
  uint64_t const warp = (uint64_t(blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  uint64_t const index = (warp << log2_vectors) + lane - (member << log2_vectors);
  bool const inside = index < params.grid.count;
  Place place = params.grid.place(index, kWidth);
  char const* partials = params.partials.at(place) + PartialFolding::jumps(params.partial_folds, place);
  params.pdl.begin();

  Totals totals = {};
#pragma unroll 1
  for (int first = member * per_group; kMayHavePartials && inside && first < params.splits; first += team * per_group) {
    int const count = min(per_group, params.splits - first);
    Accumulators loaded[kSlicesPerGroup] = {};
    static_for<kSlicesPerGroup>([&](auto i) {
      if (i < count) loaded[i] = *reinterpret_cast<Accumulators const*>(partials + (first + i) * params.split_stride);
    });
    Totals const group = tree_sum<kSlicesPerGroup>([&](auto slice) {
      Totals widened;
      static_for<kWidth>([&](auto i) { widened[i] = loaded[slice][i]; });
      return widened;
    });
    static_for<kWidth>([&](auto i) { totals[i] += group[i]; });
  }
  for (int distance = 1 << log2_vectors; distance < 32; distance *= 2)
    static_for<kWidth>([&](auto i) { totals[i] += from_lane_at(distance, totals[i]); });
  Vector<typename Epilogue::Value, kWidth> scaled;
  static_for<kWidth>([&](auto i) { scaled[i] = Epilogue::times_alpha(epilogue, totals[i]); });

  if (inside && member == 0) {
    if (params.group_ends.count) place.inner_batch = params.group_ends.range_of(place.line);
    Epilogue::store(epilogue, place, scaled, Epilogue::fetch(epilogue, place));
  }
  params.pdl.end();
}

}  // namespace cutlass_ops
