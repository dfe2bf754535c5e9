// The kernels round a scatter that adds to a 16-bit result. repeats.cuh has the algorithm.
#pragma once

#include "epilogue/repeats.cuh"
#include "gather/indices.cuh"

namespace cutlass_ops::repeated_rows {

struct RowParams {
  Claims claims;
  Indices picks;
  Strided out;
  int* rows;  // of each slot
  char* totals;
  int64_t slot_stride;
  int positions;

  CUTLASS_OPS_INLINE float* totals_of(int slot) const { return reinterpret_cast<float*>(totals + slot * slot_stride); }
};

CUTLASS_OPS_INLINE void claim(RowParams const& params) {
  wait_for_previous_kernel();
  params.claims.start();
  int const place = blockIdx.x * blockDim.x + threadIdx.x, row = params.picks.picked(place);
  if (row >= 0) params.claims.claim(row, place);
}

CUTLASS_OPS_INLINE void find(RowParams const& params) {
  wait_for_previous_kernel();
  int const place = blockIdx.x * blockDim.x + threadIdx.x, row = params.picks.picked(place);
  int const slot = row < 0 ? -1 : params.claims.new_slot(row, place);
  if (slot >= 0) params.rows[slot] = row;
  // The whole warp clears each of its new slots, so that the stores are coalesced.
  for (uint32_t lanes = __ballot_sync(~0u, slot >= 0); lanes; lanes &= lanes - 1) {
    float* totals = params.totals_of(__shfl_sync(~0u, slot, __ffs(lanes) - 1));
    for (int position = threadIdx.x % 32; position < params.positions; position += 32) totals[position] = 0;
  }
}

// A warp takes a slot at a time.
template <class Element> CUTLASS_OPS_INLINE void finish(RowParams const& params) {
  wait_for_previous_kernel();
  int const count = *params.claims.slot_count, warps = gridDim.x * blockDim.x / 32;
  for (int slot = (blockIdx.x * blockDim.x + threadIdx.x) / 32; slot < count; slot += warps) {
    int const row = params.rows[slot];
    float const* totals = params.totals_of(slot);
#pragma unroll 4
    for (int position = threadIdx.x % 32; position < params.positions; position += 32)
      add_and_round(*reinterpret_cast<Element*>(params.out.at({0, 0, row, position})), totals[position]);
  }
}

}  // namespace cutlass_ops::repeated_rows
