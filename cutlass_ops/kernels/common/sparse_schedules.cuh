// Schedules whose tiles differ in their steps, as a sparse map says. See scheduler.cuh for what a schedule is.
#pragma once

#include "common/scheduler.cuh"

namespace cutlass_ops {

// K is skipped in segments, each the fewest taps that are both whole bits of a mask and whole steps.
// A tile's mask has the first bit of each segment that it needs.
struct Segments {
  int log2_taps_per_bit, log2_bits;
  uint32_t first_bits;

  CUTLASS_OPS_INLINE uint32_t needed_for(uint32_t mask_of_rows) const {
    static_for<3>([&](auto i) { mask_of_rows |= i < log2_bits ? mask_of_rows >> (1 << i) : 0; });
    return max(mask_of_rows & first_bits, 1u);  // there is always a step
  }

  // The first tap from `tap` on that a tile needs, or else one past all.
  CUTLASS_OPS_INLINE int next_needed(uint32_t mask, int tap) const {
    int const bit = min(tap >> log2_taps_per_bit, 32) >> log2_bits << log2_bits;
    uint32_t const from_there = __funnelshift_rc(mask, 0, bit);
    return max(tap, min(bit + __clz(__brev(from_there)), 32) << log2_taps_per_bit);
  }
};

template <class Tile> class MaskedScheduler;

// The rows are sorted by their taps, and a tile skips those that none of its rows has.
struct MaskedSchedule : Schedule {
  template <class Tile> using Scheduler = MaskedScheduler<Tile>;
  static constexpr int kRowsPerMask = 32;

  uint32_t const* masks;
  Segments segments;
  Divisor steps_per_segment;
};

// The whole warp must call it.
CUTLASS_OPS_INLINE int stage_along_k(MaskedSchedule const& schedule, Work const& work, int stage, int stages_per_step) {
  uint32_t const lane = threadIdx.x % 32, earlier = schedule.steps_per_segment.divide(stage / stages_per_step);
  bool const is_own_bit = work.mask >> lane & 1 && __popc(work.mask & ((1u << lane) - 1)) == earlier;
  int const segment = __clz(__brev(__ballot_sync(~0u, is_own_bit))) >> schedule.segments.log2_bits;
  return stage + (segment - earlier) * schedule.steps_per_segment.value * stages_per_step;
}

// Whole warps must use it. Each lane holds one mask of the next tile, so that nobody waits for it.
template <class Tile> class MaskedScheduler {
 public:
  CUTLASS_OPS_INLINE explicit MaskedScheduler(MaskedSchedule const& schedule) : schedule_(schedule), tiles_(schedule) {
    wait_for_previous_kernel();
    fetch(tiles_);
    take_fetched();
  }

  static constexpr bool has_work() { return true; }

  CUTLASS_OPS_INLINE bool advance() {
    if (!tiles_.advance()) return false;
    take_fetched();
    return true;
  }

  CUTLASS_OPS_INLINE Work work() const {
    Work work = tiles_.work();
    work.mask = mask_, work.first_step = 0, work.steps = __popc(mask_) * schedule_.steps_per_segment.value;
    return work;
  }

 private:
  CUTLASS_OPS_INLINE void fetch(BatchScheduler<Tile> const& tile) {
    constexpr int kRows = MaskedSchedule::kRowsPerMask;
    fetched_ = schedule_.masks[tile.work().row / kRows + threadIdx.x % ceil_div(Tile::kM, kRows)];
  }

  CUTLASS_OPS_INLINE void take_fetched() {
    mask_ = schedule_.segments.needed_for(__reduce_or_sync(~0u, fetched_));
    if (BatchScheduler<Tile> next = tiles_; next.advance()) fetch(next);
  }

  MaskedSchedule const& schedule_;
  BatchScheduler<Tile> tiles_;
  uint32_t mask_, fetched_;
};

template <class Tile> class PairScheduler;

// The batch is the taps, and a split is a slice of a tap's pairs: see sparse/pairs.cuh.
struct PairSchedule : Schedule {
  template <class Tile> using Scheduler = PairScheduler<Tile>;

  int const* counts;
  int log2_pairs_per_step, steps_between_slices;
};

template <class Tile> class PairScheduler : public BatchScheduler<Tile> {
 public:
  CUTLASS_OPS_INLINE explicit PairScheduler(PairSchedule const& schedule)
      : BatchScheduler<Tile>(schedule), pairs_(schedule) {
    wait_for_previous_kernel();
  }

  CUTLASS_OPS_INLINE Work work() const {
    Work work = BatchScheduler<Tile>::work();
    int const count = pairs_.counts[work.inner_batch * pairs_.splits.value + work.split];
    work.first_step = work.split * pairs_.steps_between_slices;
    work.steps = (max(count - 1, 0) >> pairs_.log2_pairs_per_step) + 1;
    return work;
  }

 private:
  PairSchedule const& pairs_;
};

}  // namespace cutlass_ops
