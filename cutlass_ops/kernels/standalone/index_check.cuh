// Looks for a bad index, so that the host has to read back one word and not all of them.
#pragma once

#include "gather/indices.cuh"

namespace cutlass_ops {

struct IndexCheckParams {
  Indices picks;
  int* found;      // starts as zero
  uint32_t* seen;  // a zeroed bit for each line, if none may be picked twice
};

CUTLASS_OPS_INLINE void check_indices(IndexCheckParams const& params) {
  int const place = blockIdx.x * blockDim.x + threadIdx.x;
  if (place >= params.picks.count) return;
  int64_t const index = params.picks[place];
  bool is_bad = index < -1 || index >= params.picks.limit;
  if (params.seen && index >= 0 && !is_bad)
    is_bad = atomicOr(params.seen + index / 32, 1u << index % 32) >> index % 32 & 1;
  if (is_bad) *params.found = 1;
}

}  // namespace cutlass_ops
