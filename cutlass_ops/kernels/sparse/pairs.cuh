// Lists the pairs of rows that each tap joins, for a weight gradient. A block packs one slice of one tap's
// neighbours towards the start of that slice, so no block needs another's count.
#pragma once

#include "sparse/scan.cuh"

namespace cutlass_ops::sparse {

struct PairsParams {
  int const *neighbours, *order;
  int *sources, *targets;  // [tap][slice][slice_length]
  int* counts;             // [tap][slice]
  int capacity, slices, slice_length, longest_step;
};

CUTLASS_OPS_INLINE void list_pairs(PairsParams const& params) {
  using Four = Vector<int, 4>;
  int const* const neighbours = params.neighbours + int64_t(blockIdx.x / params.slices) * params.capacity;
  int const start = blockIdx.x % params.slices * params.slice_length;
  int const end = min(start + params.slice_length, params.capacity);
  int* const sources = params.sources + int64_t(blockIdx.x) * params.slice_length;
  int* const targets = params.targets + int64_t(blockIdx.x) * params.slice_length;

  int count = 0;
  for (int first = start; first < end; first += 4 * blockDim.x) {
    Four found = {{{~0u, ~0u, ~0u, ~0u}}}, rows = {};
    if (int const place = first + 4 * threadIdx.x; place < end) {
      found = *reinterpret_cast<Four const*>(neighbours + place);
      rows = *reinterpret_cast<Four const*>(params.order + place);
    }
    Scanned scanned = scan_block((found[0] >= 0) + (found[1] >= 0) + (found[2] >= 0) + (found[3] >= 0));
    static_for<4>([&](auto i) {
      if (found[i] >= 0) sources[count + scanned.before] = found[i], targets[count + scanned.before++] = rows[i];
    });
    count += scanned.total;
  }

  // There is always a step, and it is whole.
  int const padded = max(1, ceil_div(count, params.longest_step)) * params.longest_step;
  if (int const place = count + threadIdx.x; place < padded) sources[place] = targets[place] = -1;
  if (threadIdx.x == 0) params.counts[blockIdx.x] = count;
}

}  // namespace cutlass_ops::sparse
