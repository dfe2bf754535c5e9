// Finds the targets, such as rows, that several additions meet in, and gives each a slot of float32 totals.
//
// Atomic additions to a 16-bit array would round at every step, and stop growing at 256 or 2048. So one kernel lets
// every addition claim its targets, and a second finds the claims that were lost. The additions to a repeated target
// then go to its slot, which a last kernel adds to the array. All others need no atomics.
#pragma once

#include "common/atomics.cuh"

namespace cutlass_ops {

struct Claims {
  int* table;  // for each target a claimant's number, or the complement of its slot. Unclaimed entries are never read
  int* slot_count;

  CUTLASS_OPS_INLINE void start() const {
    if (blockIdx.x == 0 && threadIdx.x == 0) *slot_count = 0;
  }

  // Of several claimants, any one wins.
  CUTLASS_OPS_INLINE void claim(int64_t target, int claimant) const { table[target] = claimant; }

  // For one of the claimants that lost a target, its new slot. -1 for all others.
  CUTLASS_OPS_INLINE int new_slot(int64_t target, int claimant) const {
    int const winner = table[target];
    if (winner < 0 || winner == claimant || atomicCAS(table + target, winner, -1) != winner) return -1;
    int const slot = atomicAdd(slot_count, 1);
    table[target] = ~slot;
    return slot;
  }

  // Negative for a target that does not repeat.
  CUTLASS_OPS_INLINE int slot_of(int64_t target) const { return ~table[target]; }
};

template <class Element> CUTLASS_OPS_INLINE void add_and_round(Element& target, float total) {
  target = cast<Element>(cast<float>(target) + total);
}

}  // namespace cutlass_ops
