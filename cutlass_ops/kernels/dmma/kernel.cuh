// Hopper's kernel for float64 and complex128: one thread loads stages by TMA, and each consumer warp multiplies and
// stores its part of the tile. No consumer waits for another, so one's epilogue runs beside another's products.
#pragma once

#include "dmma/handover.cuh"
#include "dmma/main_loop.cuh"
#include "dmma/pipeline.cuh"
#include "residues/common.cuh"
#include "scheduler/triangle.cuh"
#include "sm80/collective_epilogue.cuh"
#include "sm90/tma_loader.cuh"

namespace cutlass_ops::dmma {

template <class Loop, int kStages, class Registers, class LoaderA, class LoaderB, class Epilogue, class Schedule>
class Kernel {
  using Tile = typename Loop::Tile;
  using Handover = dmma::Handover<Loop>;
  using Pipeline = dmma::Pipeline<Tile, kStages>;
  using Scheduler = typename Schedule::template Scheduler<Tile>;
  // A warp stores one row of its squares at a time.
  using WarpEpilogue = sm80::CollectiveEpilogue<sm80::Tile<kSquare, Tile::kSquaresN * kSquare, 1, 1>,
                                                typename Loop::Accumulator, Epilogue>;

  static constexpr bool kIsStreamK = kSame<Schedule, StreamKSchedule>;

  struct Shared {
    typename Loop::Stage stages[kStages];  // first, since the swizzle needs 1024-byte alignment
    typename WarpEpilogue::Buffer buffers[Tile::kConsumers];
    typename Pipeline::Barriers barriers;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  static CUTLASS_OPS_INLINE void run(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                     Schedule const& schedule, typename Epilogue::Params const& epilogue) {
    if (threadIdx.x == Tile::kThreads) LoaderA::prepare(a), LoaderB::prepare(b);
    if (threadIdx.x < kStages) shared().barriers.init(threadIdx.x, 1), cutlass::arch::fence_barrier_init();
    __syncthreads();

    if (warp() < Tile::kConsumers) {
      cutlass::arch::warpgroup_reg_alloc<Registers::kConsumer>();
      consume(schedule, epilogue);
      return;
    }
    cutlass::arch::warpgroup_reg_dealloc<Registers::kProducer>();
    if (warp() == Tile::kConsumers && cute::elect_one_sync()) produce(LoaderA(a), LoaderB(b), schedule);
    if constexpr (kIsStreamK)
      if (warp() == Tile::kConsumers + 1)
        for_each_tile(schedule, [&](Scheduler const& scheduler) {
          if (schedule.is_unfinished(scheduler.work())) Handover(schedule).publish();
        });
  }

 private:
  // The shuffle tells the compiler that a warp agrees on this.
  static CUTLASS_OPS_INLINE int warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

  static CUTLASS_OPS_INLINE Shared& shared() {
    extern __shared__ __align__(1024) char shared_bytes[];
    return *reinterpret_cast<Shared*>(shared_bytes);
  }

  template <class Body> static CUTLASS_OPS_INLINE void for_each_tile(Schedule const& schedule, Body body) {
    Scheduler scheduler(schedule);
    schedule.pdl.begin();
    do body(scheduler);
    while (scheduler.advance());
  }

  static CUTLASS_OPS_INLINE void produce(LoaderA a, LoaderB b, Schedule const& schedule) {
    Pipeline pipeline(shared().barriers);
    for_each_tile(schedule, [&](Scheduler const& scheduler) {
      Work const work = scheduler.work();
      a.seek(work, work.row), b.seek(work, work.column);
      if constexpr (kIsStreamK)
        if (work.first_step > 0) Handover(schedule).load(shared().stages, pipeline);
#pragma unroll 1
      for (int step = work.first_step; step < work.first_step + work.steps; ++step, pipeline.advance()) {
        auto& stage = shared().stages[pipeline.stage()];
        pipeline.acquire(sizeof(stage));
        a.load(step, {stage.a, nullptr, pipeline.full()}, true);
        b.load(step, {stage.b, nullptr, pipeline.full()}, true);
      }
    });
    schedule.pdl.end();
  }

  static CUTLASS_OPS_INLINE void consume(Schedule const& schedule, typename Epilogue::Params const& epilogue) {
    Pipeline pipeline(shared().barriers);
    Loop const loop;
    for_each_tile(schedule, [&](Scheduler const& scheduler) {
      typename Loop::Accumulators accumulators = {};
      if constexpr (kIsStreamK)
        if (scheduler.work().first_step > 0) Handover::take(accumulators, shared().stages, pipeline);
      loop.sum_along_k(accumulators, shared().stages, pipeline, scheduler.work().steps);
      if constexpr (kIsStreamK)
        if (schedule.is_unfinished(scheduler.work())) return Handover(schedule).give(accumulators);
      store(accumulators, epilogue, scheduler.work());
    });
  }

  static CUTLASS_OPS_INLINE void store(typename Loop::Accumulators const& accumulators,
                                       typename Epilogue::Params const& epilogue, Work work) {
    auto& buffer = shared().buffers[threadIdx.x / 32];
    int const lane = threadIdx.x % 32;
    work.row += Tile::first_row(), work.column += Tile::first_column();
    // One copy of the epilogue's code serves all rows. Registers have no index, hence the test of i.
#pragma unroll 1
    for (int row = 0; row < Tile::kSquaresM; ++row, work.row += kSquare) {
      Tile::for_each_square([&](auto i, auto j) {
        if (i == row)
          static_for<8>([&](auto n) {
            buffer.at[Loop::OperandA::place(n % 4 / 2, lane / 4)]
                     [j * kSquare + Loop::OperandB::place(n / 4, lane % 4 * 2 + n % 2)] =
                accumulators[i][j][n / 4][n % 4];
          });
      });
      __syncwarp();
      WarpEpilogue::template store<false>(buffer, epilogue, work, lane);
      __syncwarp();
    }
  }
};

}  // namespace cutlass_ops::dmma
