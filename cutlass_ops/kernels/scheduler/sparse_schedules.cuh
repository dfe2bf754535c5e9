// Schedules whose tiles differ in their steps, as a sparse map says. See scheduler.cuh for what a schedule is.
#pragma once

#include "scheduler/scheduler.cuh"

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

// No tile spans two. A map lists those with the most taps first.
struct RowGroup {
  static constexpr int kRows = 128, kRowsPerMask = 32;

  int first_row;
  uint32_t masks[kRows / kRowsPerMask];
};

template <class Tile> class MaskedScheduler;

// The rows are sorted by their taps, and a tile skips those that none of its rows has.
struct MaskedSchedule : Schedule {
  template <class Tile> using Scheduler = MaskedScheduler<Tile>;

  RowGroup const* groups;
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

// Tiles get ever shorter, and are assigned to the blocks back and forth, so that all finish together.
// Whole warps must use it. Each lane holds one mask of the next tile, so that nobody waits for it.
template <class Tile> class MaskedScheduler {
 public:
  CUTLASS_OPS_INLINE explicit MaskedScheduler(MaskedSchedule const& schedule) : schedule_(schedule) {
    wait_for_previous_kernel();
    fetch();
    take_fetched();
  }

  static constexpr bool has_work() { return true; }

  CUTLASS_OPS_INLINE bool advance() {
    if (next_ >= schedule_.count) return false;
    take_fetched();
    return true;
  }

  CUTLASS_OPS_INLINE Work work() const {
    Work work = BatchScheduler<Tile>(schedule_, index_).work();
    work.row = first_row_ + work.row % RowGroup::kRows;
    work.mask = mask_, work.first_step = 0, work.steps = __popc(mask_) * schedule_.steps_per_segment.value;
    return work;
  }

 private:
  CUTLASS_OPS_INLINE void fetch() {
    constexpr int kMasks = ceil_div(Tile::kM, RowGroup::kRowsPerMask);
    uint32_t const row = BatchScheduler<Tile>(schedule_, next_).work().row;
    RowGroup const& group = schedule_.groups[row / RowGroup::kRows];
    fetched_row_ = group.first_row;
    fetched_mask_ = group.masks[row % RowGroup::kRows / RowGroup::kRowsPerMask + threadIdx.x % kMasks];
  }

  CUTLASS_OPS_INLINE void take_fetched() {
    first_row_ = __shfl_sync(~0u, fetched_row_, 0);
    mask_ = schedule_.segments.needed_for(__reduce_or_sync(~0u, fetched_mask_));
    uint32_t const two_waves_on = index_ + 2 * gridDim.x;
    index_ = next_, next_ = two_waves_on;
    if (next_ < schedule_.count) fetch();
  }

  MaskedSchedule const& schedule_;
  uint32_t index_ = ~blockIdx.x, next_ = blockIdx.x;  // as if a wave had run backwards before the first
  uint32_t first_row_, mask_, fetched_row_, fetched_mask_;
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
