// The portable main loop, for sm_80 and later: all warps fill a ring of stages with cp.async, and
// multiply one slice of a stage while they read the next into registers.
#pragma once

#include "scheduler/groups.cuh"
#include "scheduler/triangle.cuh"
#include "sm80/loader.cuh"
#include "transform/bf16x3_copy.cuh"

namespace cutlass_ops::sm80 {

template <class LoaderA, class LoaderB> struct alignas(16) StageOf {
  char a[LoaderA::Operand::kBytes], b[LoaderB::Operand::kBytes];
};

using bf16x3::Compensation;

struct NoGuard {
  template <class Fragments> CUTLASS_OPS_INLINE void observe(Fragments const&) {}
  template <class Accumulators> CUTLASS_OPS_INLINE uint32_t failed_squares(Accumulators const&, int, int) { return 0; }
};

// Unless kStagesPerSum is 0, so many stages are summed by themselves and then added to the total.
// That bounds the error of tensor cores, which truncate, and slows the growth of any other.
// Unless kSlicesAtOnce is 0, only so many slices are unrolled, and none is read ahead. That saves registers and code,
// and the slices past the end of K are skipped.
// With kBf16x3, a step of the schedule is one stage for each product of components.
// Only BF16x3, in copies or in registers, has a compensation.
template <class Tile_, int kStages_, class LoaderA_, class LoaderB_, class Multiplier_, int kSlicesAtOnce,
          int kStagesPerSum, bool kBf16x3 = false, bool kSwapped = false>
class MainLoop {
 public:
  using Tile = Tile_;
  using LoaderA = LoaderA_;
  using LoaderB = LoaderB_;
  using Multiplier = Multiplier_;
  using Stage = StageOf<LoaderA, LoaderB>;
  using Accumulators = typename Tile::template Accumulators<typename Multiplier::Accumulator>;
  static constexpr int kStages = kStages_;

  // It ends with no copy in flight and the stages free. The guard sees every fragment that is multiplied.
  template <class Schedule, class Guard>
  static CUTLASS_OPS_INLINE void sum_along_k(Accumulators& accumulators, LoaderA const a, LoaderB const b,
                                             Schedule const& schedule, Work const& work, Stage* stages, Guard& guard,
                                             Compensation compensation) {
    constexpr int kLoadsPerStep = kBf16x3 ? bf16x3::kProducts : 1, kSlices = Multiplier::kSlices;
    constexpr bool kReadsAhead = kSlicesAtOnce == 0;
    int const loads = work.steps * kLoadsPerStep;
    // Issued all at once, the copies would hold up the warps, and with them the tensor cores. So they
    // are spread over the slices, unless there are so few stages that every cycle of their flight counts.
    constexpr bool kSpreads = kReadsAhead && kStages > 2 && LoaderA::kMaySpread && LoaderB::kMaySpread;
    // Shared memory sets the pace of small float64 tiles, so their slice after the barrier takes a part too.
    constexpr bool kLoadsEarly =
        kSpreads && kSlices == 2 && Tile::kThreads < 256 && kSame<typename Multiplier::Accumulator, double>;
    constexpr int kParts = kSpreads ? kSlices - 1 + kLoadsEarly : 1;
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
    if constexpr (kReadsAhead) fragments[0].read(stages[0], own, 0);
    if constexpr (kLoadsEarly) load(kStages - 1, Constant<0>{}, stages[kStages - 1]);

    Accumulators partial = {};
    Accumulators& running = kStagesPerSum ? partial : accumulators;
#pragma unroll 1
    for (int index = 0, current = 0, spent = kStages - 1; index < loads; ++index) {
      bool const ends_sum = kStagesPerSum > 0 && ((index + 1) % max(kStagesPerSum, 1) == 0 || index + 1 == loads);
      bool const adds_each_slice = ends_sum && compensation == Compensation::kEachInstruction;
      auto multiply = [&](Fragments const& slice) {
        slice.multiply(running, guard);
        if (adds_each_slice) move_compensated(partial, accumulators);
      };
      if constexpr (kReadsAhead) {
        static_for<kSlices - 1>([&](auto slice) {
          fragments[(slice + 1) % 2].read(stages[current], own, slice + 1);
          if constexpr (slice < kParts) load(index + kStages - 1, Constant<slice + kLoadsEarly>{}, stages[spent]);
          multiply(fragments[slice % 2]);
        });
      } else {
        if (index + kStages - 1 < loads) load(index + kStages - 1, Constant<0>{}, stages[spent]);
        int const k_left = kBf16x3 ? OperandA::kDepth : a.depth() - (work.first_step + index) * OperandA::kDepth;
#pragma unroll(kSlicesAtOnce)
        for (int slice = 0; slice < kSlices; ++slice) {
          if (slice % kSlicesAtOnce == 0 && slice * (OperandA::kDepth / kSlices) >= k_left) break;
          fragments[0].read(stages[current], own, slice);
          multiply(fragments[0]);
        }
      }
      cute::cp_async_fence();
      wait_until_in_flight<kStages - 2>();
      spent = current, current = current + 1 == kStages ? 0 : current + 1;
      // The last slice is in registers already, so it is multiplied after the barrier, where it
      // hides the wait for the next stage's first fragments.
      if constexpr (kReadsAhead) {
        fragments[0].read(stages[current], own, 0);
        if constexpr (kLoadsEarly) load(index + kStages, Constant<0>{}, stages[spent]);
        multiply(fragments[1]);
      }
      if (ends_sum && compensation == Compensation::kNone) move(partial, accumulators);
      if (ends_sum && compensation == Compensation::kEachStep) move_compensated(partial, accumulators);
    }
    if constexpr (kLoadsEarly) cute::cp_async_fence();
    wait_until_in_flight<0>();
  }

  static CUTLASS_OPS_INLINE void move(Accumulators& partial, Accumulators& accumulators) {
    Tile::for_each_square([&](auto i, auto j) {
      static_for<8>([&](auto n) {
        auto &total = accumulators[i][j][n / 4][n % 4], &own = partial[i][j][n / 4][n % 4];
        if constexpr (kBf16x3) total = fma(own, bf16x3::kUnscale, total);
        else total += own;
        own = {};
      });
    });
  }

 private:
  using Products = bf16x3::Products<kSwapped>;
  using OperandA = typename LoaderA::Operand;
  using OperandB = typename LoaderB::Operand;

  static CUTLASS_OPS_INLINE void move_compensated(Accumulators& partial, Accumulators& accumulators) {
    using Accumulator = typename Multiplier::Accumulator;
    if constexpr (kSame<Accumulator, float> || kSame<Accumulator, Complex<float>>)
      Tile::for_each_square([&](auto i, auto j) {
        static_for<8 * kPartsOf<Accumulator>>([&](auto index) {
          constexpr int kPart = index / 8, kN = index % 8;
          float &total = part_of<kPart>(accumulators[i][j][kN / 4][kN % 4]),
                &own = part_of<kPart>(partial[i][j][kN / 4][kN % 4]);
          if constexpr (kBf16x3) bf16x3::add_scaled_compensated(total, own);
          else bf16x3::add_compensated(total, own);
        });
      });
  }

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

    template <class Guard> CUTLASS_OPS_INLINE void multiply(Accumulators& accumulators, Guard& guard) const {
      Tile::for_each_square([&](auto i, auto j) { Multiplier::multiply(accumulators[i][j], a[i], b[j]); });
      guard.observe(*this);
    }
  };

  template <int kGroups> static CUTLASS_OPS_INLINE void wait_until_in_flight() {
    cute::cp_async_wait<kGroups>();
    __syncthreads();
  }
};

}  // namespace cutlass_ops::sm80
