// Runs the steps of an algorithm in one launch, since a launch costs the host more than most steps cost the GPU.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops::sparse {

// Counts of tasks. They lie in different cache lines, so that polling one does not hold up the other.
struct Progress {
  int taken[32], done[32];
};

struct ProgressParams {
  Progress* progress;
};

CUTLASS_OPS_INLINE void reset_progress(ProgressParams const& params) {
  if (threadIdx.x == 0) params.progress->taken[0] = params.progress->done[0] = 0;
}

// A queue of tasks, each for a whole block. All blocks make the same calls, and each runs the tasks that it draws.
// A task waits only for earlier ones, which running blocks hold. So unlike the barrier of a cooperative launch, this
// needs no two blocks to be resident together, and any size of grid works.
class Tasks {
 public:
  static constexpr int kThreads = 512;

  CUTLASS_OPS_INLINE explicit Tasks(Progress* progress) : progress_(progress), held_(draw()) {}

  // Adds a task body(i) for each i in [0, count).
  template <class Body> CUTLASS_OPS_INLINE void add(int count, Body body) {
    int const first = added_;
    if (held_ >= (added_ += count)) return;
    wait();
    int finished = 0;
    for (; held_ < added_; held_ = draw(), ++finished) body(held_ - first);
    if (threadIdx.x == 0)
      asm volatile("red.release.gpu.global.add.s32 [%0], %1;" ::"l"(progress_->done), "r"(finished) : "memory");
  }

  // Adds tasks whose threads call body(index). The last one's threads go on past `count`.
  template <class Body> CUTLASS_OPS_INLINE void add_threads(int count, Body body) {
    add(ceil_div(count, kThreads), [&](int task) { body(task * kThreads + int(threadIdx.x)); });
  }

  // Tasks that are added after this see all that earlier ones wrote.
  CUTLASS_OPS_INLINE void barrier() { before_barrier_ = added_; }

 private:
  CUTLASS_OPS_INLINE int draw() const {
    __shared__ int drawn;
    __syncthreads();
    if (threadIdx.x == 0) drawn = atomicAdd(progress_->taken, 1);
    __syncthreads();
    return drawn;
  }

  CUTLASS_OPS_INLINE void wait() const {
    for (int done = 0; threadIdx.x == 0 && done < before_barrier_;)
      asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(done) : "l"(progress_->done) : "memory");
    __syncthreads();
  }

  Progress* const progress_;
  int held_, added_ = 0, before_barrier_ = 0;
};

}  // namespace cutlass_ops::sparse
