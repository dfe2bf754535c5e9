// The gathers of a sparse convolution, as patches.cuh describes one. Their indices come from our own map, so
// unlike the caller's they are trusted: each is a row, or -1.
#pragma once

#include "common/patches.cuh"
#include "common/sparse_schedules.cuh"

namespace cutlass_ops {

struct MappedRowsParams {
  char const* features;
  int const* indices;  // [tap][places]
  int pitch, channels, taps, places;
  Divisor depth;  // positions per tap. Those past the last channel are zeros
  int taps_per_step;
  Segments segments;
};

// A thread's lines follow each other, so that their indices come in one load. It asks for them a turn ahead.
template <class Deal, int kElementBytes> class RowsAhead {
 public:
  using Params = MappedRowsParams;
  static constexpr int kWordBytes = Deal::kWordBytes;
  static constexpr bool kRereads = false;

  CUTLASS_OPS_INLINE explicit RowsAhead(Params const& params) : params_(params) {}

 protected:
  using Rows = Vector<int, Deal::kPasses>;
  static constexpr int kLines = Deal::kLinesPerPass * Deal::kPasses;

  static CUTLASS_OPS_INLINE int own_line(int pass) { return Deal::own_line(0) * Deal::kPasses + pass; }

  CUTLASS_OPS_INLINE void restart(int64_t first_index) {
    indices_ = params_.indices + first_index + own_line(0);
    turn_ = next_turn_ = -1;
  }

  // `fetch(turn)` calls `request`, and `following()` is the turn that is expected after this one.
  template <class Fetch, class Following>
  CUTLASS_OPS_INLINE void move_to(int turn, Fetch fetch, Following following) const {
    if (turn == turn_) return;
    if (turn != next_turn_) fetch(turn);
    rows_ = next_rows_, turn_ = turn, next_turn_ = following();
    fetch(next_turn_);
  }

  CUTLASS_OPS_INLINE void request(int64_t offset, bool exists) const {
    static_for<Deal::kPasses>([&](auto pass) { next_rows_[pass] = -1; });
    if (exists && Deal::has_line(0)) next_rows_ = *reinterpret_cast<Rows const*>(indices_ + offset);
  }

  template <class Copy>
  CUTLASS_OPS_INLINE void copy_word(int pass, int word, int position, bool wanted, Copy copy) const {
    char const* source = params_.features + position * kElementBytes + int64_t(rows_[pass]) * params_.pitch;
    if (Deal::has_line(pass)) copy(own_line(pass), Deal::own_byte(word), source, wanted && rows_[pass] >= 0);
  }

  Params const& params_;

 private:
  int const* indices_;
  mutable int turn_, next_turn_;
  mutable Rows rows_, next_rows_;
};

template <class Deal, int kElementBytes, bool kKMajor, bool kOfPlanes> class MappedRows;

// A line is an output, with the features of its neighbour at each tap. A turn is the first tap of a step.
template <class Deal, int kElementBytes, bool kOfPlanes>
class MappedRows<Deal, kElementBytes, true, kOfPlanes> : public RowsAhead<Deal, kElementBytes> {
  using Base = RowsAhead<Deal, kElementBytes>;
  using Base::params_;
  static_assert(Deal::kWordsPerThread == 1);

 public:
  using Base::Base;

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    constexpr int kIndicesPerCacheLine = 32, kRuns = ceil_div(Base::kLines, kIndicesPerCacheLine);
    mask_ = work.mask;
    this->restart(first);
    int const tap = threadIdx.x / kRuns, place = first + threadIdx.x % kRuns * kIndicesPerCacheLine;
    if (tap < params_.taps && params_.segments.next_needed(mask_, tap) == tap)
      asm volatile("prefetch.global.L2 [%0];" : : "l"(params_.indices + int64_t(tap) * params_.places + place));
  }

  template <int kPart = 0, int kParts = 1, class Copy>
  CUTLASS_OPS_INLINE void for_each_word(int k, bool wanted, Copy copy) const {
    uint32_t first_tap = k, own_tap = Deal::own_byte(0) / kElementBytes;
    int const channel = params_.depth.split(first_tap) + params_.depth.split(own_tap);
    if constexpr (kPart == 0) {
      auto fetch = [&](int tap) {
        this->request(int64_t(tap + own_tap) * params_.places, tap + own_tap < params_.taps);
      };
      this->move_to(first_tap, fetch,
                    [&] { return params_.segments.next_needed(mask_, first_tap + params_.taps_per_step); });
    }
    Deal::template for_each<true, kPart, kParts>([&](int pass, int word, bool) {
      this->copy_word(pass, word, channel, wanted && channel < params_.channels, copy);
    });
  }

 private:
  uint32_t mask_;
};

// A line is one side of a pair, and K runs along the pairs of a tap. A turn is the first pair of a step.
template <class Deal, int kElementBytes, bool kOfPlanes>
class MappedRows<Deal, kElementBytes, false, kOfPlanes> : public RowsAhead<Deal, kElementBytes> {
  using Base = RowsAhead<Deal, kElementBytes>;
  using Base::params_;
  using Pairs = PixelsOfPlanes<kOfPlanes>;

 public:
  using Base::Base;

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    first_channel_ = first;
    this->restart(int64_t(work.inner_batch) * params_.places);
  }

  template <int kPart = 0, int kParts = 1, class Copy>
  CUTLASS_OPS_INLINE void for_each_word(int k, bool wanted, Copy copy) const {
    Pairs const pairs(k);
    if constexpr (kPart == 0)
      this->move_to(
          pairs.line, [&](int pair) { this->request(pair, pair < params_.places); },
          [&] { return pairs.line + Base::kLines; });
    Deal::template for_each<false, kPart, kParts>([&](int pass, int word, bool) {
      int const channel = first_channel_ + Deal::own_byte(word) / kElementBytes;
      this->copy_word(pass, word, Pairs::channel(channel) + pairs.channel_offset, wanted && channel < params_.channels,
                      copy);
    });
  }

 private:
  int first_channel_;
};

}  // namespace cutlass_ops
