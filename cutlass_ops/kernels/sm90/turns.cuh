// Ping-pong: the consumers take turns on the tensor cores, so that one's other work runs beside another's products.
// Left to themselves they keep in step, and the tensor cores idle through that work.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

// A tile of up to kMostSteps is one turn, which hides its epilogue. A longer one needs stages that a waiting consumer
// has yet to free. With kByStep, its main loop may take a turn for each step.
template <class Tile, int kMostSteps, bool kByStep> class Turns {
 public:
  CUTLASS_OPS_INLINE explicit Turns(int consumer) : consumer_(consumer) {
    if (consumer == Tile::kConsumers - 1) pass_if(kMostSteps > 0 || kByStep);
  }

  CUTLASS_OPS_INLINE void wait(int steps) const { wait_if(is_one_turn(steps)); }
  CUTLASS_OPS_INLINE void pass(int steps) const { pass_if(is_one_turn(steps)); }

  CUTLASS_OPS_INLINE void wait_for_step(int steps) const { wait_if(!is_one_turn(steps)); }
  CUTLASS_OPS_INLINE void pass_step(int steps) const { pass_if(!is_one_turn(steps)); }

  // Takes the turn that was passed last, so that no barrier is left waiting.
  CUTLASS_OPS_INLINE void close() const {
    if (consumer_ == 0) wait_if(kMostSteps > 0 || kByStep);
  }

 private:
  using Barrier = cutlass::arch::NamedBarrier;
  static constexpr int kThreads = 2 * kWarpGroupThreads;
  static constexpr int kFirstBarrier = Tile::kConsumers;  // after those of the epilogue

  static constexpr bool is_one_turn(int steps) { return kMostSteps > 0 && steps <= kMostSteps; }

  CUTLASS_OPS_INLINE void wait_if(bool condition) const {
    if (Tile::kConsumers > 1 && condition) Barrier::sync(kThreads, kFirstBarrier + consumer_);
  }

  CUTLASS_OPS_INLINE void pass_if(bool condition) const {
    if (Tile::kConsumers > 1 && condition)
      Barrier::arrive(kThreads, kFirstBarrier + (consumer_ + 1) % Tile::kConsumers);
  }

  int const consumer_;
};

}  // namespace cutlass_ops::sm90
