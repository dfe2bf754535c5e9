// Passes the accumulators of a tile that stream-K cuts from one block to the next, warp by warp.
#pragma once

#include "common/async_copy.cuh"
#include "scheduler/stream_k.cuh"
#include "sm80/cutlass.cuh"
#include "sm80/tile.cuh"

namespace cutlass_ops::sm80 {

template <class Tile> class Handover {
  using Accumulators = typename Tile::template Accumulators<double>;

 public:
  CUTLASS_OPS_INLINE explicit Handover(StreamKSchedule const& schedule) : schedule_(schedule) {}

  CUTLASS_OPS_INLINE void give(Accumulators& accumulators) const {
    for_each_pair(accumulators, [&](int index, double* own) { pairs(blockIdx.x)[index] = {own[0], own[1]}; });
    __syncwarp();
    if (threadIdx.x % 32 == 0) schedule_.set_flag(flag(blockIdx.x));
  }

  // It goes through shared memory: ptxas schedules the main loop worse in a kernel with so many plain loads.
  CUTLASS_OPS_INLINE void take(Accumulators& accumulators, double2* shared) const {
    schedule_.wait_for_flag(flag(blockIdx.x - 1));
    for_each_pair(accumulators,
                  [&](int index, double*) { copy_or_zero<16>(pairs(blockIdx.x - 1) + index, shared + index, true); });
    cute::cp_async_fence();
    cute::cp_async_wait<0>();
    __syncthreads();
    for_each_pair(accumulators, [&](int index, double* own) { own[0] = shared[index].x, own[1] = shared[index].y; });
    __syncthreads();
  }

 private:
  static CUTLASS_OPS_INLINE uint32_t flag(uint32_t block) { return (block * Tile::kThreads + threadIdx.x) / 32; }

  CUTLASS_OPS_INLINE double2* pairs(uint32_t block) const {
    return schedule_.accumulators + block * (Tile::kM * Tile::kN / 2);
  }

  template <class Body> static CUTLASS_OPS_INLINE void for_each_pair(Accumulators& accumulators, Body body) {
    Tile::for_each_square([&](auto i, auto j) {
      static_for<4>([&](auto n) {
        body(((i * Tile::kSquaresN + j) * 4 + n) * Tile::kThreads + threadIdx.x, accumulators[i][j][n / 2] + n % 2 * 2);
      });
    });
  }

  StreamKSchedule const& schedule_;
};

}  // namespace cutlass_ops::sm80
