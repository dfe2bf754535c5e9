// Stream-K: the steps of the last tiles are shared evenly among the blocks, so that none idles through a last wave.
//
// A share is at least a tile long, so it cuts a tile in two at most. A block takes its share backwards: it starts the
// tile that the next block finishes, and ends on the one that the block before it started. So it need not wait, and it
// goes on from that block's accumulators, which gives the bits of an uncut tile.
#pragma once

#include "scheduler/scheduler.cuh"

namespace cutlass_ops {

template <class Tile> class StreamKScheduler;

struct StreamKSchedule : Schedule {
  template <class Tile> using Scheduler = StreamKScheduler<Tile>;

  uint32_t whole_tiles;  // the first ones, in whole waves
  uint32_t steps_per_share, longer_shares;
  Divisor steps;    // of a tile
  uint32_t* flags;  // each says that a warp or a block has stored its accumulators
  double2* accumulators;

  CUTLASS_OPS_INLINE bool is_unfinished(Work const& work) const {
    return work.first_step + work.steps < steps_per_slice;
  }

  CUTLASS_OPS_INLINE void set_flag(uint32_t index) const {
    asm volatile("st.release.gpu.global.u32 [%0], 1;" : : "l"(flags + index) : "memory");
  }

  // Blocks start in order, and none waits before it gives. So this ends even if they do not all fit the GPU at once.
  CUTLASS_OPS_INLINE void wait_for_flag(uint32_t index) const {
    for (uint32_t is_set = 0; !is_set;)
      asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(is_set) : "l"(flags + index) : "memory");
  }
};

template <class Tile> class StreamKScheduler {
 public:
  CUTLASS_OPS_INLINE explicit StreamKScheduler(StreamKSchedule const& schedule)
      : schedule_(schedule), index_(blockIdx.x), end_(start_of_share(blockIdx.x + 1)) {}

  static constexpr bool has_work() { return true; }

  CUTLASS_OPS_INLINE bool advance() {
    if (index_ < schedule_.whole_tiles) index_ += gridDim.x;
    else end_ -= work().steps;
    return index_ < schedule_.whole_tiles || end_ > start_of_share(blockIdx.x);
  }

  CUTLASS_OPS_INLINE Work work() const {
    bool const is_whole = index_ < schedule_.whole_tiles;
    uint32_t tile = end_ - 1;
    int const steps_so_far = schedule_.steps.split(tile) + 1;
    Work work = BatchScheduler<Tile>(schedule_, is_whole ? index_ : schedule_.whole_tiles + tile).work();
    if (!is_whole) {
      work.steps = min(steps_so_far, int(end_ - start_of_share(blockIdx.x)));
      work.first_step = steps_so_far - work.steps;
    }
    return work;
  }

 private:
  CUTLASS_OPS_INLINE uint32_t start_of_share(uint32_t block) const {
    return block * schedule_.steps_per_share + min(block, schedule_.longer_shares);
  }

  StreamKSchedule const& schedule_;
  uint32_t index_, end_;  // of the whole tile, and of the steps that are left of the share
};

struct ClearFlagsParams {
  uint32_t* flags;
  int count;
};

CUTLASS_OPS_INLINE void clear_flags(ClearFlagsParams const& params) {
  wait_for_previous_kernel();
  for (int index = threadIdx.x; index < params.count; index += blockDim.x) params.flags[index] = 0;
}

}  // namespace cutlass_ops
