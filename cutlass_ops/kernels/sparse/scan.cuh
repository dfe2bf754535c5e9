// Running sums, by which threads find their places in a list, in the same order on every run.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops::sparse {

struct Scanned {
  int before, total;
};

// The whole block must call it.
CUTLASS_OPS_INLINE Scanned scan_block(int own) {
  __shared__ int of_warps[32];
  int const lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  int up_to_own = own;
  static_for<5>([&](auto i) {
    int const lower = __shfl_up_sync(~0u, up_to_own, 1 << i);
    if (lane >= 1 << i) up_to_own += lower;
  });
  __syncthreads();  // the last scan's sums have been read
  if (lane == 31) of_warps[warp] = up_to_own;
  __syncthreads();
  int const of_warp = lane < blockDim.x / 32 ? of_warps[lane] : 0;
  return {up_to_own - own + __reduce_add_sync(~0u, lane < warp ? of_warp : 0), __reduce_add_sync(~0u, of_warp)};
}

// A scan over a thread for each index takes three steps: `report`, `add_up` in one block, and `place`.
struct GridScan {
  int* of_blocks;
  int blocks;

  CUTLASS_OPS_INLINE void report(int index, int own) const {
    int const total = scan_block(own).total;
    if (threadIdx.x == 0) of_blocks[index / blockDim.x] = total;
  }

  CUTLASS_OPS_INLINE int place(int index, int own) const {
    return of_blocks[index / blockDim.x] + scan_block(own).before;
  }
};

CUTLASS_OPS_INLINE void add_up(GridScan const& scan) {
  for (int first = 0, so_far = 0; first < scan.blocks; first += blockDim.x) {
    int const block = first + threadIdx.x;
    auto const [before, total] = scan_block(block < scan.blocks ? scan.of_blocks[block] : 0);
    if (block < scan.blocks) scan.of_blocks[block] = so_far + before;
    so_far += total;
  }
}

}  // namespace cutlass_ops::sparse
