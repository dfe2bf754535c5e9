// The ring of stages between the producer and the consumers, and the barriers that guard it.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

template <class Tile, int kStages, bool kThreadsLoad> class Pipeline {
  using Cluster = typename Tile::Cluster;

 public:
  struct Barriers {
    TransactionBarrier full[kStages];
    ArrivalBarrier empty[kStages];

    CUTLASS_OPS_INLINE void init(int stage, int producer_arrivals) {
      full[stage].init(producer_arrivals);
      // A multicast writes into every block of the plane, so all of them must free the stage.
      empty[stage].init(Tile::kConsumers * Cluster::kPlane);
    }
  };

  CUTLASS_OPS_INLINE explicit Pipeline(Barriers& barriers) : barriers_(barriers) {}

  // The current stage, or the one `age` steps before it.
  CUTLASS_OPS_INLINE int stage(int age = 0) const { return stage_ - age + (age > 0 && stage_ < age ? kStages : 0); }

  CUTLASS_OPS_INLINE void advance() {
    if (++stage_ == kStages) stage_ = 0, phase_ ^= 1;
  }

  CUTLASS_OPS_INLINE void wait_until_free() const { barriers_.empty[stage_].wait(phase_ ^ 1); }

  // Producer: keeps the block alive until no other block will signal its barriers.
  CUTLASS_OPS_INLINE void close() {
    if constexpr (Cluster::kPlane > 1) {
#pragma unroll 1
      for (int i = 0; i < kStages; ++i, advance()) wait_until_free();
    }
  }

  CUTLASS_OPS_INLINE void wait_until_full() const {
    barriers_.full[stage_].wait(phase_);
    // The tensor cores read through the async proxy, which does not see threads' writes unasked.
    if constexpr (kThreadsLoad) cutlass::arch::fence_view_async_shared();
  }

  // Consumer: frees the stage `age` steps before the current one.
  CUTLASS_OPS_INLINE void release(int age) const {
    ArrivalBarrier const& empty = barriers_.empty[stage(age)];
    int const thread = thread_in_warp_group();
    if constexpr (Cluster::kPlane > 1)
      empty.arrive(Cluster::rank_k() * Cluster::kPlane + thread, thread < Cluster::kPlane);
    else if (thread == 0) empty.arrive();
    __syncwarp();  // or the compiler takes the main loop for divergent, and gives up its uniform registers
  }

 protected:
  Barriers& barriers_;

 private:
  int stage_ = 0, phase_ = 0;
};

}  // namespace cutlass_ops::sm90
