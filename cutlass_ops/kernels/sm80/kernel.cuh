// The portable kernel, for sm_80 and later: each block takes its tiles through the main loop and the epilogue.
#pragma once

#include "common/split_sum.cuh"
#include "reduction/fused.cuh"
#include "residues/common.cuh"
#include "sm80/collective_epilogue.cuh"
#include "sm80/handover.cuh"
#include "sm80/main_loop.cuh"
#include "sm80/split_multiplier.cuh"

namespace cutlass_ops::sm80 {

struct EveryTile {
  static constexpr bool falls_back(int, int) { return true; }
};

template <class Loop, class Epilogue> class Kernel {
  using Tile = typename Loop::Tile;
  using LoaderA = typename Loop::LoaderA;
  using LoaderB = typename Loop::LoaderB;
  using Params = typename Epilogue::Params;
  using Accumulators = typename Loop::Accumulators;
  using CollectiveEpilogue = sm80::CollectiveEpilogue<Tile, typename Loop::Multiplier::Accumulator, Epilogue>;

  union Shared {
    typename Loop::Stage stages[Loop::kStages];
    typename CollectiveEpilogue::Buffer buffer;
  };

 public:
  static constexpr int kSharedBytes = sizeof(Shared);

  // As a rule a block takes one tile: around a loop over tiles, the compiler keeps too much in registers.
  // With kSerialSlices it also takes, one after the other, the slices of K that a Hopper cluster would share out.
  // A kernel that stands by takes only the tiles that its gate's verdict leaves to it.
  template <bool kPersistent, bool kSerialSlices, class Schedule, class Verdict = EveryTile>
  static CUTLASS_OPS_INLINE void run(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                     Schedule const& schedule, Params const& epilogue, Compensation compensation,
                                     Verdict verdict = {}) {
    constexpr bool kIsStreamK = kSame<Schedule, StreamKSchedule>;
    typename Schedule::template Scheduler<Tile> scheduler(schedule);
    schedule.pdl.begin();
    for (bool has_work = scheduler.has_work(); has_work; has_work = kPersistent && scheduler.advance()) {
      Accumulators accumulators = {};
      Work const work = scheduler.work();
      if (!verdict.falls_back(work.row, work.column)) continue;
      auto multiply = [&](Accumulators& sum, Work const& slice) {
        NoGuard none;
        Loop::sum_along_k(sum, LoaderA(schedule.a(work, a), work, work.row),
                          LoaderB(schedule.b(work, b), work, work.column), schedule, slice, shared().stages, none,
                          compensation);
      };
      if constexpr (kIsStreamK)
        if (work.first_step > 0) Handover<Tile>{schedule}.take(accumulators, reinterpret_cast<double2*>(&shared()));
      if constexpr (kSerialSlices) sum_of_slices(accumulators, schedule, work, multiply);
      else multiply(accumulators, work);
      Work const done = scheduler.work();  // again, rather than held in registers through the loop
      if constexpr (kIsStreamK)
        if (schedule.is_unfinished(done)) {
          Handover<Tile>{schedule}.give(accumulators);
          continue;
        }
      CollectiveEpilogue::template stage<typename Loop::Multiplier>(accumulators, shared().buffer);
      __syncthreads();
      CollectiveEpilogue::template store<false>(shared().buffer, schedule.epilogue(done, epilogue), done);
      if constexpr (kPersistent) __syncthreads();
    }
    schedule.pdl.end();
  }

  // Takes the tiles of whole segments. Each warp reduces whole rows of the staged tile.
  template <class Partials>
  static CUTLASS_OPS_INLINE void run_reducing(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                              SegmentSchedule const& schedule,
                                              reduction::FusedParams<Params> const& epilogue,
                                              Compensation compensation) {
    constexpr int kRows = Tile::kM * reduction::kQuad / Tile::kThreads;
    int const first_row = threadIdx.x / 32 * 8 * kRows + threadIdx.x % 32 / reduction::kQuad;
    reduction::TileReduction<Epilogue, Partials, kRows, Tile::kN> rows(epilogue, first_row);
    SegmentScheduler<Tile> scheduler(schedule);
    schedule.pdl.begin();
    do {
      Accumulators accumulators = {};
      Work const work = scheduler.work();
      NoGuard none;
      Loop::sum_along_k(accumulators, LoaderA(a, work, work.row), LoaderB(b, work, work.column), schedule, work,
                        shared().stages, none, compensation);
      auto const vectors = rows.fetch_vectors(work);
      CollectiveEpilogue::template stage<typename Loop::Multiplier>(accumulators, shared().buffer);
      __syncthreads();
      rows.take(work, vectors, [&](int row, int group, int i) {
        return shared().buffer.at[first_row + 8 * row][8 * group + 2 * reduction::lane_in_quad() + i];
      });
      __syncthreads();
    } while (scheduler.advance());
    schedule.pdl.end();
  }

  // For a loop that splits in registers. If the split fails on some squares, the fallback computes the tile again and
  // stores those. No element is stored twice, since `c` may be the output.
  template <class Fallback, class Schedule>
  static CUTLASS_OPS_INLINE void run_guarded(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                             Schedule const& schedule, Params const& epilogue) {
    schedule.pdl.begin();
    uint32_t const failed = compute<Loop, SplitGuard<Tile>>(a, b, schedule, epilogue, ~0u);
    if (__syncthreads_or(failed)) compute<Fallback, NoGuard>(a, b, schedule, epilogue, failed);
    schedule.pdl.end();
  }

 private:
  // Stores those of a warp's `squares` that the guard passes, and returns the others.
  template <class OwnLoop, class Guard, class Schedule>
  static CUTLASS_OPS_INLINE uint32_t compute(typename LoaderA::Params const& a, typename LoaderB::Params const& b,
                                             Schedule const& schedule, Params const& epilogue, uint32_t squares) {
    typename Schedule::template Scheduler<Tile> const scheduler(schedule);
    Accumulators accumulators = {};
    Guard guard;
    // Nothing has seen the data yet, so the split takes every sum for one of few terms.
    auto const compensation = kSame<OwnLoop, Loop> ? Compensation::kEachInstruction : Compensation::kNone;
    Work work = scheduler.work();
    OwnLoop::sum_along_k(accumulators, LoaderA(a, work, work.row), LoaderB(b, work, work.column), schedule, work,
                         shared().stages, guard, compensation);
    work = scheduler.work();
    uint32_t const failed =
        guard.failed_squares(accumulators, LoaderA::rows(a) - work.row, LoaderB::rows(b) - work.column);
    CollectiveEpilogue::select(squares & ~failed, shared().buffer);
    CollectiveEpilogue::template stage<typename OwnLoop::Multiplier>(accumulators, shared().buffer);
    __syncthreads();
    CollectiveEpilogue::template store<true>(shared().buffer, epilogue, work);
    return failed;
  }

  static CUTLASS_OPS_INLINE Shared& shared() {
    extern __shared__ __align__(128) char shared_bytes[];
    return *reinterpret_cast<Shared*>(shared_bytes);
  }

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
        if (slice >> level & 1) Loop::move(subtrees[level], sum);
        else if ((is_held = slice + 1 < schedule.slices_per_split)) Loop::move(sum, subtrees[level]);
      });
    }
  }
};

}  // namespace cutlass_ops::sm80
