// The ring of stages, for consumers that read a stage by plain loads.
#pragma once

#include "sm90/pipeline.cuh"

namespace cutlass_ops::dmma {

template <class Tile, int kStages> struct Pipeline : sm90::Pipeline<Tile, kStages, false> {
  using sm90::Pipeline<Tile, kStages, false>::Pipeline;

  CUTLASS_OPS_INLINE sm90::TransactionBarrier& full() const { return this->barriers_.full[this->stage()]; }

  // Producer: readies the current stage for so many bytes.
  CUTLASS_OPS_INLINE void acquire(uint32_t bytes) const {
    this->wait_until_free();
    // TMA writes through the async proxy, which would overtake the consumers' last loads.
    cutlass::arch::fence_view_async_shared();
    full().arrive_and_expect_tx(bytes);
  }

  // For a whole consumer warp.
  CUTLASS_OPS_INLINE void release_and_advance() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) this->barriers_.empty[this->stage()].arrive();
    __syncwarp();  // as in the base's release
    this->advance();
  }
};

}  // namespace cutlass_ops::dmma
