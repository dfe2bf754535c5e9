// The Hopper main loop: persistent blocks, each with one producer warp group that loads stages and
// up to three consumer warp groups that multiply them and write the result.
//
// A loader is what makes this a matrix product, a convolution or a gather. It has:
//   Operand, Params          its OperandTile, and its kernel argument
//   kTransactionBytes        what TMA will deliver to a stage's barrier
//   kArrivals                how many threads arrive there by themselves; if any, all 128 call it
//   kSpareBytes              shared memory that it needs per stage, besides the tile
//   prepare(params)          called once, before anything else
//   aim(params)              only for lists: called for each tile, with its own argument
//   seek(work, first)        called for each tile, with its first row or column
//   move_to(step)            only for pairs: called for both loaders before either loads
//   load(step, stage, leader)   starts to fill a stage, with zeros outside the operand
//   finish(age, stage)       only with spare bytes: called once the copies of `age` loads ago have landed
#pragma once

#include "residues/common.cuh"
#include "scheduler/groups.cuh"
#include "scheduler/triangle.cuh"
#include "sm90/cluster_sum.cuh"
#include "sm90/collective_epilogue.cuh"
#include "sm90/convolution_loaders.cuh"
#include "sm90/gather_loader.cuh"
#include "sm90/main_loop.cuh"
#include "sm90/pipeline.cuh"
#include "sm90/realigning_loader.cuh"
#include "sm90/reducing_epilogue.cuh"
#include "sm90/thread_loader.cuh"
#include "sm90/tma_loader.cuh"
#include "sm90/turns.cuh"

namespace cutlass_ops::sm90 {

template <class Tile, int kStages, class Registers, class Atom, class MainLoop, class LoaderA, class LoaderB,
          class CollectiveEpilogue>
class Kernel {
  using Cluster = typename Tile::Cluster;
  using OperandA = typename LoaderA::Operand;
  using OperandB = typename LoaderB::Operand;
  using Schedule = typename CollectiveEpilogue::Schedule;
  using Params = typename CollectiveEpilogue::Params;
  using Scheduler = typename Schedule::template Scheduler<Tile>;
  using Mma = sm90::Mma<Tile, Atom, OperandA, OperandB>;
  using ClusterSum = sm90::ClusterSum<Tile, typename CollectiveEpilogue::Pieces>;

  static constexpr int kTransactionBytes = LoaderA::kTransactionBytes + LoaderB::kTransactionBytes;
  static constexpr int kThreadArrivals = LoaderA::kArrivals + LoaderB::kArrivals;
  static constexpr int kSpareBytes = LoaderA::kSpareBytes + LoaderB::kSpareBytes;
  using Pipeline = sm90::Pipeline<Tile, kStages, (kThreadArrivals > 0)>;

  // Loads that may be unfinished. A free stage needs the next one multiplied, which rules out more
  // than kStages - 2; one fewer lets finishing and multiplying overlap.
  static constexpr int kUnfinished = kStages > 3 ? kStages - 3 : kStages - 2;

  // The tiles of a segment share A. If a whole number of them fill the ring, each stage keeps its part for the next.
  static constexpr bool kMayKeepA = kSame<Schedule, SegmentSchedule> && kThreadArrivals == 0;

  static constexpr bool kTakesTurns =
      CollectiveEpilogue::kIsLong && Tile::kConsumers > 1 && Cluster::kK == 1 && kSpareBytes == 0;
  using Turns = sm90::Turns<Tile, kTakesTurns ? kStages / MainLoop::kStagesPerStep : 0, (MainLoop::kStagesPerStep > 1)>;

  struct NoInbox {
    CUTLASS_OPS_INLINE void init() {}
  };

  struct Shared {
    char a[kStages][OperandA::kBytes];  // first, since the swizzle needs 1024-byte alignment
    char b[kStages][OperandB::kBytes];
    typename CollectiveEpilogue::Buffer buffers[Tile::kConsumers];
    typename Pipeline::Barriers barriers;
    cute::conditional_t<(Cluster::kK > 1), typename ClusterSum::Inbox, NoInbox> inbox;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared) + kStages * kSpareBytes;

  static CUTLASS_OPS_INLINE void run(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                     Schedule const& schedule, Params const& epilogue, MainLoop main_loop) {
    extern __shared__ __align__(1024) char shared_bytes[];
    Shared& shared = *reinterpret_cast<Shared*>(shared_bytes);
    // The shuffle tells the compiler that a warp agrees on this.
    int const warp_group = __shfl_sync(~0u, threadIdx.x / kWarpGroupThreads, 0);

    if (Schedule::kSharesArguments && threadIdx.x == 0) LoaderA::prepare(a), LoaderB::prepare(b);
    if (warp_group == 1) {
      int const thread = thread_in_warp_group();
      if (thread < kStages) shared.barriers.init(thread, kThreadArrivals + (kTransactionBytes > 0));
      if (thread == 0) shared.inbox.init();
      cutlass::arch::fence_barrier_init();
    }
    __syncthreads();
    if constexpr (Cluster::kSize > 1) cute::cluster_arrive_relaxed(), cute::cluster_wait();

    if (warp_group == 0) {
      if constexpr (Registers::kProducer > 0) cutlass::arch::warpgroup_reg_dealloc<Registers::kProducer>();
      bool const leader = __shfl_sync(~0u, threadIdx.x / 32, 0) == 0 && cute::elect_one_sync();
      if constexpr (kThreadArrivals > 0) produce(a, b, schedule, shared, leader);
      else if (leader) produce(a, b, schedule, shared, true);
    } else {
      if constexpr (Registers::kConsumer > 0) cutlass::arch::warpgroup_reg_alloc<Registers::kConsumer>();
      consume(schedule, epilogue, main_loop, shared, warp_group - 1);
    }
  }

 private:
  static CUTLASS_OPS_INLINE void produce(typename LoaderA::Params const& params_a,
                                         typename LoaderB::Params const& params_b, Schedule const& schedule,
                                         Shared& shared, bool leader) {
    LoaderA a(params_a);
    LoaderB b(params_b);
    Scheduler scheduler(schedule);
    Pipeline pipeline(shared.barriers);
    Work work;
    auto seek = [&] {
      work = scheduler.work();
      if constexpr (!Schedule::kSharesArguments) a.aim(schedule.a(work, params_a)), b.aim(schedule.b(work, params_b));
      a.seek(work, work.row), b.seek(work, work.column);
    };
    if (scheduler.has_work()) seek();
    schedule.pdl.begin();

    auto spare = [&](int stage) { return reinterpret_cast<char*>(&shared + 1) + stage * kSpareBytes; };
    auto of_a = [&](int stage) { return Stage{shared.a[stage], spare(stage), shared.barriers.full[stage]}; };
    auto of_b = [&](int stage) {
      return Stage{shared.b[stage], spare(stage) + LoaderA::kSpareBytes, shared.barriers.full[stage]};
    };
    auto finish = [&](int age) {
      if constexpr (LoaderA::kSpareBytes > 0) a.finish(age, of_a(pipeline.stage(age + 1)));
      if constexpr (LoaderB::kSpareBytes > 0) b.finish(age, of_b(pipeline.stage(age + 1)));
    };

    int unfinished = 0, stages_with_a = 0;
    while (scheduler.has_work()) {
      constexpr int kPerStep = MainLoop::kStagesPerStep;
#pragma unroll 1
      for (int step = work.first_step * kPerStep; step < (work.first_step + work.steps) * kPerStep; ++step) {
        int const along_k = stage_along_k(schedule, work, step, kPerStep);
        if constexpr (kSame<Schedule, PairSchedule>) a.move_to(along_k), b.move_to(along_k);
        pipeline.wait_until_free();
        bool const has_a = kMayKeepA && stages_with_a == kStages;
        if (kTransactionBytes > 0 && leader)
          shared.barriers.full[pipeline.stage()].arrive_and_expect_tx(has_a ? LoaderB::kTransactionBytes
                                                                            : kTransactionBytes);
        if (!has_a) a.load(along_k, of_a(pipeline.stage()), leader);
        b.load(along_k, of_b(pipeline.stage()), leader);
        if (kMayKeepA && !has_a && kStages % (work.steps * kPerStep) == 0) ++stages_with_a;
        pipeline.advance();
        if constexpr (kSpareBytes > 0) {
          cute::cp_async_fence();
          cute::cp_async_wait<kUnfinished>();
          if (unfinished == kUnfinished) finish(kUnfinished);
          else ++unfinished;
        }
      }
      if (kMayKeepA && work.ends_segment) stages_with_a = 0;
      if (!scheduler.advance()) break;
      seek();
    }
    if constexpr (kThreadArrivals > 0) cute::cp_async_wait<0>();
#pragma unroll 1
    while (unfinished > 0) finish(--unfinished);
    pipeline.close();
    schedule.pdl.end();
  }

  static CUTLASS_OPS_INLINE void consume(Schedule const& schedule, Params const& epilogue, MainLoop main_loop,
                                         Shared& shared, int consumer) {
    Scheduler scheduler(schedule);
    Pipeline pipeline(shared.barriers);
    Mma const mma(shared.a[0], shared.b[0], consumer);
    CollectiveEpilogue collective(schedule, epilogue, shared.buffers[consumer], consumer);
    Turns const turns(consumer);
    schedule.pdl.begin();

    for (bool tile_follows = scheduler.has_work(); tile_follows;) {
      typename Tile::Accumulators accumulators;
      int const steps = scheduler.work().steps;
      typename CollectiveEpilogue::Vectors vectors;
      if constexpr (kTakesTurns) vectors = collective.fetch_vectors(scheduler.work());
      turns.wait(steps);
      main_loop.begin(
          accumulators, mma, pipeline, turns, steps, [&] { collective.prefetch(scheduler.work()); },
          [&](int steps_left) {
            if (steps_left == 0) turns.pass(steps);
            collective.keep_up(steps_left, steps);
          });
      Work const work = scheduler.work();  // again, rather than held in registers through the loop
      tile_follows = scheduler.advance();
      if constexpr (!kTakesTurns) vectors = collective.fetch_vectors(work);
      main_loop.end(accumulators, pipeline);

      if constexpr (Cluster::kK > 1) ClusterSum::exchange(accumulators, shared.inbox, consumer);
      collective.take(accumulators, vectors, work, tile_follows && main_loop.calls_each_step());
    }
    turns.close();
  }
};

}  // namespace cutlass_ops::sm90
