// The portable main loop, for sm_80 and later: all warps fill a ring of stages with cp.async, and
// multiply one slice of a stage while they read the next into registers.
#pragma once

#include "common/split_sum.cuh"
#include "scheduler/groups.cuh"
#include "sm80/collective_epilogue.cuh"
#include "sm80/loader.cuh"
#include "sm80/multipliers.cuh"
#include "transform/bf16x3.cuh"

namespace cutlass_ops::sm80 {

// Unless kStagesPerSum is 0, so many stages are summed by themselves and then added to the total.
// That bounds the error of tensor cores, which truncate, and slows the growth of any other.
// With kBf16x3, a step of the schedule is one stage for each product of components.
template <class Tile, int kStages, class Multiplier, int kStagesPerSum, bool kBf16x3, bool kSwapped, class LoaderA,
          class LoaderB, class Epilogue>
class Kernel {
  using Products = bf16x3::Products<kSwapped>;
  using OperandA = typename LoaderA::Operand;
  using OperandB = typename LoaderB::Operand;
  using Accumulator = typename Multiplier::Accumulator;
  using Accumulators = typename Tile::template Accumulators<Accumulator>;
  using CollectiveEpilogue = sm80::CollectiveEpilogue<Tile, Multiplier, Epilogue>;

  struct alignas(16) Stage {
    char a[OperandA::kBytes], b[OperandB::kBytes];
  };

  union Shared {
    Stage stages[kStages];
    typename CollectiveEpilogue::Buffer buffer;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  // As a rule a block takes one tile: around a loop over tiles, the compiler keeps too much in registers.
  // With kSerialSlices it also takes, one after the other, the slices of K that a Hopper cluster would share out.
  template <bool kPersistent, bool kSerialSlices, class Schedule>
  static CUTLASS_OPS_INLINE void run(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                     Schedule const& schedule, EpilogueParams const& epilogue) {
    extern __shared__ __align__(128) char shared_bytes[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
    typename Schedule::template Scheduler<Tile> scheduler(schedule);
    schedule.pdl.begin();
    for (bool has_work = scheduler.has_work(); has_work; has_work = kPersistent && scheduler.advance()) {
      Accumulators accumulators = {};
      Work const work = scheduler.work();
      auto multiply = [&](Accumulators& sum, Work const& slice) {
        sum_along_k(sum, LoaderA(schedule.a(work, a), work, work.row), LoaderB(schedule.b(work, b), work, work.column),
                    schedule, slice, shared.stages);
        wait_until_in_flight<0>();
      };
      if constexpr (kSerialSlices) sum_of_slices(accumulators, schedule, work, multiply);
      else multiply(accumulators, work);
      CollectiveEpilogue::stage(accumulators, shared.buffer);
      __syncthreads();
      Work const done = scheduler.work();  // again, rather than held in registers through the loop
      CollectiveEpilogue::store(shared.buffer, schedule.epilogue(done, epilogue), done);
      if constexpr (kPersistent) __syncthreads();
    }
    schedule.pdl.end();
  }

 private:
  // Where in a stage this thread's fragments start.
  struct Offsets {
    int a = OperandA::offset(Tile::first_row(), 0) + Multiplier::template lane_offset<OperandA, false>();
    int b = OperandB::offset(Tile::first_column(), 0) + Multiplier::template lane_offset<OperandB, true>();

    // A compiler that knows their bits turns additions of constants into ORs, and then needs a register for each.
    CUTLASS_OPS_INLINE Offsets() { asm("" : "+r"(a), "+r"(b)); }
  };

  struct Fragments {
    decltype(Multiplier::template read<OperandA, false>(nullptr, 0, 0)) a[Tile::kSquaresM];
    decltype(Multiplier::template read<OperandB, true>(nullptr, 0, 0)) b[Tile::kSquaresN];

    CUTLASS_OPS_INLINE void read(Stage const& stage, Offsets own, int slice) {
      static_for<Tile::kSquaresM>(
          [&](auto i) { a[i] = Multiplier::template read<OperandA, false>(stage.a + own.a, i * kSquare, slice); });
      static_for<Tile::kSquaresN>(
          [&](auto j) { b[j] = Multiplier::template read<OperandB, true>(stage.b + own.b, j * kSquare, slice); });
    }

    CUTLASS_OPS_INLINE void multiply(Accumulators& accumulators) const {
      Tile::for_each_square([&](auto i, auto j) { Multiplier::multiply(accumulators[i][j], a[i], b[j]); });
    }
  };

  // The tree of split_sum.cuh, one slice at a time. Like a binary counter, it holds a subtree for each bit that is set.
  template <class Multiply>
  static CUTLASS_OPS_INLINE void sum_of_slices(Accumulators& sum, Schedule const& schedule, Work work,
                                               Multiply multiply) {
    Accumulators subtrees[kTreeLevels] = {};
#pragma unroll 1
    for (int slice = 0; slice < schedule.slices_per_split; ++slice) {
      schedule.set_steps(work, work.split * schedule.slices_per_split + slice);
      multiply(sum, work);
      bool is_held = false;
      static_for<kTreeLevels>([&](auto level) {
        if (is_held) return;
        if (slice >> level & 1) move(subtrees[level], sum);
        else if ((is_held = slice + 1 < schedule.slices_per_split)) move(sum, subtrees[level]);
      });
    }
  }

  template <class Schedule>
  static CUTLASS_OPS_INLINE void sum_along_k(Accumulators& accumulators, LoaderA const a, LoaderB const b,
                                             Schedule const& schedule, Work const& work, Stage* stages) {
    constexpr int kLoadsPerStep = kBf16x3 ? bf16x3::kProducts : 1, kSlices = Multiplier::kSlices;
    int const loads = work.steps * kLoadsPerStep;
    // Issued all at once, the copies would hold up the warps, and with them the tensor cores. So they
    // are spread over the slices, unless there are so few stages that every cycle of their flight counts.
    constexpr int kParts = kStages > 2 && LoaderA::kMaySpread && LoaderB::kMaySpread ? kSlices - 1 : 1;
    auto load = [&](int index, auto part, Stage& stage) {
      int const step = stage_along_k(schedule, work, work.first_step + index / kLoadsPerStep, 1);
      int const product = index % kLoadsPerStep;
      auto k_of = [&](int component) {
        return OperandA::kDepth * (kBf16x3 ? step * bf16x3::kCount + component : step);
      };
      a.template load<part, kParts>(k_of(Products::of_a(product)), index < loads, stage.a);
      b.template load<part, kParts>(k_of(Products::of_b(product)), index < loads, stage.b);
    };

#pragma unroll 1
    for (int index = 0; index < kStages - 1; ++index) {
      if (index < loads) static_for<kParts>([&](auto part) { load(index, part, stages[index]); });
      cute::cp_async_fence();  // even an empty group, so that the count of those in flight is fixed
    }
    wait_until_in_flight<kStages - 2>();
    Offsets const own;
    Fragments fragments[2];
    fragments[0].read(stages[0], own, 0);

    Accumulators partial = {};
    Accumulators& running = kStagesPerSum ? partial : accumulators;
#pragma unroll 1
    for (int index = 0, current = 0, spent = kStages - 1; index < loads; ++index) {
      static_for<kSlices - 1>([&](auto slice) {
        fragments[(slice + 1) % 2].read(stages[current], own, slice + 1);
        if constexpr (slice < kParts) load(index + kStages - 1, slice, stages[spent]);
        fragments[slice % 2].multiply(running);
      });
      cute::cp_async_fence();
      // The last slice is in registers already, so it is multiplied after the barrier, where it
      // hides the wait for the next stage's first fragments.
      wait_until_in_flight<kStages - 2>();
      spent = current, current = current + 1 == kStages ? 0 : current + 1;
      fragments[0].read(stages[current], own, 0);
      fragments[1].multiply(running);
      if constexpr (kStagesPerSum > 0)
        if ((index + 1) % kStagesPerSum == 0 || index + 1 == loads) move(partial, accumulators);
    }
  }

  template <int kGroups> static CUTLASS_OPS_INLINE void wait_until_in_flight() {
    cute::cp_async_wait<kGroups>();
    __syncthreads();
  }

  static CUTLASS_OPS_INLINE void move(Accumulators& partial, Accumulators& accumulators) {
    Tile::for_each_square([&](auto i, auto j) {
      static_for<8>([&](auto n) {
        accumulators[i][j][n / 4][n % 4] += partial[i][j][n / 4][n % 4];
        partial[i][j][n / 4][n % 4] = 0;
      });
    });
  }
};

}  // namespace cutlass_ops::sm80
