// The portable main loop, for sm_80 and later: all warps fill a ring of stages with cp.async, and
// multiply one slice of a stage while they read the next into registers.
#pragma once

#include "common/planes.cuh"
#include "sm80/loader.cuh"
#include "sm80/multipliers.cuh"
#include "sm80/writer.cuh"

namespace cutlass_ops::sm80 {

// Unless kStagesPerSum is 0, so many stages are summed by themselves and then added to the total.
// That bounds the error of tensor cores, which truncate, and slows the growth of any other.
// With kOfPlanes, a step of the schedule is one stage for each product of planes.
template <class Tile, int kStages, class Multiplier, int kStagesPerSum, bool kOfPlanes, class LoaderA, class LoaderB,
          class Epilogue>
class Kernel {
  using OperandA = typename LoaderA::Operand;
  using OperandB = typename LoaderB::Operand;
  using Sum = typename Multiplier::Sum;
  using Sums = typename Tile::template Sums<Sum>;
  using Writer = sm80::Writer<Tile, Sum, Epilogue>;

  struct alignas(16) Stage {
    char a[OperandA::kBytes], b[OperandB::kBytes];
  };

  union Shared {
    Stage stages[kStages];
    typename Writer::Buffer buffer;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static CUTLASS_OPS_INLINE void run(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                     Schedule const& schedule, EpilogueParams const& epilogue) {
    extern __shared__ __align__(128) char shared_bytes[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
    Scheduler<Tile> scheduler(schedule);
    wait_for_previous_kernel();
    do {
      Sums sums = {};
      Work const work = scheduler.work();
      sum_along_k(sums, LoaderA(a, work, work.row), LoaderB(b, work, work.column), work, shared.stages);
      __syncthreads();
      Writer::stage(sums, shared.buffer);
      __syncthreads();
      Writer::store(shared.buffer, epilogue, scheduler.work());
      __syncthreads();
    } while (scheduler.advance());
  }

 private:
  struct Fragments {
    decltype(Multiplier::template read<OperandA, false>(nullptr, 0, 0)) a[Tile::kSquaresM];
    decltype(Multiplier::template read<OperandB, true>(nullptr, 0, 0)) b[Tile::kSquaresN];

    CUTLASS_OPS_INLINE void read(Stage const& stage, int slice) {
      static_for<Tile::kSquaresM>(
          [&](auto i) { a[i] = Multiplier::template read<OperandA, false>(stage.a, Tile::row_of(i), slice); });
      static_for<Tile::kSquaresN>(
          [&](auto j) { b[j] = Multiplier::template read<OperandB, true>(stage.b, Tile::column_of(j), slice); });
    }

    CUTLASS_OPS_INLINE void multiply(Sums& sums) const {
      Tile::for_each_square([&](auto i, auto j) { Multiplier::multiply(sums[i][j], a[i], b[j]); });
    }
  };

  static CUTLASS_OPS_INLINE void sum_along_k(Sums& sums, LoaderA const a, LoaderB const b, Work const& work,
                                             Stage* stages) {
    constexpr int kLoadsPerStep = kOfPlanes ? planes::kProducts : 1, kSlices = Multiplier::kSlices;
    int const loads = work.steps * kLoadsPerStep;
    auto load = [&](int index, Stage& stage) {
      if (index < loads) {
        int const step = work.first_step + index / kLoadsPerStep, product = index % kLoadsPerStep;
        a.load(OperandA::kDepth * (kOfPlanes ? step * planes::kCount + planes::of_a(product) : step), stage.a);
        b.load(OperandB::kDepth * (kOfPlanes ? step * planes::kCount + planes::of_b(product) : step), stage.b);
      }
      cute::cp_async_fence();  // even an empty group, so that the count of those in flight is fixed
    };

#pragma unroll 1
    for (int index = 0; index < kStages; ++index) load(index, stages[index]);
    wait_until_in_flight<kStages - 1>();
    Fragments fragments[2];
    fragments[0].read(stages[0], 0);

    Sums partial = {};
    Sums& running = kStagesPerSum ? partial : sums;
#pragma unroll 1
    for (int index = 0, current = 0; index < loads; ++index) {
      static_for<kSlices - 1>([&](auto slice) {
        fragments[(slice + 1) % 2].read(stages[current], slice + 1);
        fragments[slice % 2].multiply(running);
      });
      // The last slice is in registers already, so it is multiplied after the barrier, where it
      // hides the wait for the next stage's first fragments.
      wait_until_in_flight<kStages - 2>();
      Stage& spent = stages[current];
      current = current + 1 == kStages ? 0 : current + 1;
      fragments[0].read(stages[current], 0);
      fragments[1].multiply(running);
      load(index + kStages, spent);
      if constexpr (kStagesPerSum > 0)
        if ((index + 1) % kStagesPerSum == 0 || index + 1 == loads) move(partial, sums);
    }
  }

  template <int kGroups> static CUTLASS_OPS_INLINE void wait_until_in_flight() {
    cute::cp_async_wait<kGroups>();
    __syncthreads();
  }

  static CUTLASS_OPS_INLINE void move(Sums& partial, Sums& sums) {
    Tile::for_each_square([&](auto i, auto j) {
      static_for<8>([&](auto n) {
        sums[i][j][n / 4][n % 4] += partial[i][j][n / 4][n % 4];
        partial[i][j][n / 4][n % 4] = 0;
      });
    });
  }
};

}  // namespace cutlass_ops::sm80
