// Ping-pong for short main loops: the consumers take turns on the tensor cores, so that one's epilogue runs beside
// another's main loop. Left to themselves they keep in step, and the tensor cores idle through every epilogue.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

// Only a tile of up to kMostSteps takes turns. A longer one needs stages that a waiting consumer has yet to free.
template <class Tile, int kMostSteps> class Turns {
 public:
  CUTLASS_OPS_INLINE explicit Turns(int consumer) : consumer_(consumer) {
    if (consumer == Tile::kConsumers - 1) pass(1);
  }

  CUTLASS_OPS_INLINE void wait(int steps) const {
    if (kMostSteps > 0 && steps <= kMostSteps) Barrier::sync(kThreads, kFirstBarrier + consumer_);
  }

  CUTLASS_OPS_INLINE void pass(int steps) const {
    if (kMostSteps > 0 && steps <= kMostSteps)
      Barrier::arrive(kThreads, kFirstBarrier + (consumer_ + 1) % Tile::kConsumers);
  }

  // Takes the turn that was passed last, so that no barrier is left waiting.
  CUTLASS_OPS_INLINE void close() const {
    if (consumer_ == 0) wait(1);
  }

 private:
  using Barrier = cutlass::arch::NamedBarrier;
  static constexpr int kThreads = 2 * kWarpGroupThreads;
  static constexpr int kFirstBarrier = Tile::kConsumers;  // after those of the epilogue

  int const consumer_;
};

}  // namespace cutlass_ops::sm90
