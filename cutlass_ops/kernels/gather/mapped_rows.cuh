// The gathers of a sparse convolution, as im2col.cuh describes one. Their indices come from our own map, so
// unlike the caller's they are trusted: each is a row, or -1.
#pragma once

#include "gather/im2col.cuh"
#include "scheduler/sparse_schedules.cuh"

namespace cutlass_ops {

struct MappedRowsParams {
  char const* features;
  int const* indices;  // [tap][places]
  int pitch, channels, taps, places;
  Divisor depth;  // positions per tap. Those past the last channel are zeros
  int taps_per_step;
  Segments segments;
};

// A thread's lines follow each other, so that their indices come in one load. It asks for the next ones early.
template <class ThreadMap, int kElementBytes> class RowsAhead {
 public:
  using Params = MappedRowsParams;
  static constexpr int kWordBytes = ThreadMap::kWordBytes;
  static constexpr bool kRereads = false;

  CUTLASS_OPS_INLINE explicit RowsAhead(Params const& params) : params_(params) {}

 protected:
  using Rows = Vector<int, ThreadMap::kPasses>;
  static constexpr int kLines = ThreadMap::kLinesPerPass * ThreadMap::kPasses;

  static CUTLASS_OPS_INLINE int own_line(int pass) { return ThreadMap::own_line(0) * ThreadMap::kPasses + pass; }

  CUTLASS_OPS_INLINE void restart(int64_t first_index) {
    indices_ = params_.indices + first_index + own_line(0);
    step_ = -1, next_rows_ = {};
  }

  CUTLASS_OPS_INLINE void request(uint64_t offset, bool exists) const {
    if (exists && ThreadMap::has_line(0)) next_rows_ = *reinterpret_cast<Rows const*>(indices_ + offset);
  }

  // The rows are kept counted from 1: a plain move would end up behind the next request, and wait for it.
  CUTLASS_OPS_INLINE void take_requested() const {
    static_for<ThreadMap::kPasses>([&](auto pass) {
      asm volatile("add.s32 %0, %1, 1;" : "=r"(rows_[pass]) : "r"(next_rows_[pass]) : "memory");
    });
  }

  CUTLASS_OPS_INLINE bool starts(int step) const {
    bool const is_new = step != step_;
    step_ = step;
    return is_new;
  }

  template <class Copy>
  CUTLASS_OPS_INLINE void copy_word(int pass, int word, int position, bool wanted, Copy copy) const {
    char const* source;  // by hand, or the compiler multiplies in 64 bits
    asm("mad.wide.s32 %0, %1, %2, %3;"
        : "=l"(source)
        : "r"(rows_[pass]), "r"(params_.pitch), "l"(params_.features - params_.pitch + position * kElementBytes));
    if (ThreadMap::has_line(pass)) copy(own_line(pass), ThreadMap::own_byte(word), source, wanted && rows_[pass] > 0);
  }

  Params const& params_;

 private:
  int const* indices_;
  mutable int step_;
  mutable Rows rows_, next_rows_;
};

template <class ThreadMap, int kElementBytes, bool kKMajor, bool kBf16x3> class MappedRows;

// A line is an output, with the features of its neighbour at each tap. A step is known by its first tap.
template <class ThreadMap, int kElementBytes, bool kBf16x3>
class MappedRows<ThreadMap, kElementBytes, true, kBf16x3> : public RowsAhead<ThreadMap, kElementBytes> {
  using Base = RowsAhead<ThreadMap, kElementBytes>;
  using Base::params_;
  static_assert(ThreadMap::kWordsPerThread == 1);

 public:
  CUTLASS_OPS_INLINE explicit MappedRows(MappedRowsParams const& params)
      : Base(params), own_tap_(ThreadMap::own_byte(0) / kElementBytes), own_channel_(params.depth.split(own_tap_)) {}

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    constexpr int kIndicesPerCacheLine = 32, kRuns = ceil_div(Base::kLines, kIndicesPerCacheLine);
    mask_ = work.mask;
    this->restart(first);
    request_from(0);
    int const tap = threadIdx.x / kRuns, place = first + threadIdx.x % kRuns * kIndicesPerCacheLine;
    if (tap < params_.taps && params_.segments.next_needed(mask_, tap) == tap)
      asm volatile("prefetch.global.L2 [%0];" : : "l"(params_.indices + int64_t(tap) * params_.places + place));
  }

  template <int kPart = 0, int kParts = 1, class Copy>
  CUTLASS_OPS_INLINE void for_each_word(int k, bool wanted, Copy copy) const {
    uint32_t first_tap = k;
    int const channel = params_.depth.split(first_tap) + own_channel_;
    if (kPart == 0 && this->starts(first_tap)) this->take_requested(), request_from(first_tap + params_.taps_per_step);
    wanted &= channel < params_.channels && first_tap + own_tap_ < params_.taps;
    ThreadMap::template for_each<true, kPart, kParts>(
        [&](int pass, int word, bool) { this->copy_word(pass, word, channel, wanted, copy); });
  }

 private:
  CUTLASS_OPS_INLINE void request_from(int tap) const {
    uint32_t const own = params_.segments.next_needed(mask_, tap) + own_tap_;
    this->request(uint64_t(own) * uint32_t(params_.places), own < params_.taps);
  }

  uint32_t own_tap_, own_channel_, mask_;
};

// A line is one side of a pair, and K runs along the pairs of a tap. A step is known by its first pair.
template <class ThreadMap, int kElementBytes, bool kBf16x3>
class MappedRows<ThreadMap, kElementBytes, false, kBf16x3> : public RowsAhead<ThreadMap, kElementBytes> {
  using Base = RowsAhead<ThreadMap, kElementBytes>;
  using Base::params_;
  using Pairs = PixelsAlongK<kBf16x3>;
  static constexpr int kPairsPerStep = 128 / kElementBytes;  // a step is 128 bytes deep

 public:
  using Base::Base;

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    first_channel_ = first;
    this->restart(int64_t(work.inner_batch) * params_.places);
    request_from(work.first_step * kPairsPerStep);
  }

  // Best called for both operands before either loads, as a wait for one's indices is a wait for all in flight.
  CUTLASS_OPS_INLINE void move_to(int k) const {
    if (this->starts(Pairs(k).line)) this->take_requested(), is_request_due_ = true;
  }

  template <int kPart = 0, int kParts = 1, class Copy>
  CUTLASS_OPS_INLINE void for_each_word(int k, bool wanted, Copy copy) const {
    Pairs const pairs(k);
    if constexpr (kPart == 0) {
      move_to(k);
      if (is_request_due_) request_from(pairs.line + kPairsPerStep);
      is_request_due_ = false;
    }
    ThreadMap::template for_each<false, kPart, kParts>([&](int pass, int word, bool) {
      int const channel = first_channel_ + ThreadMap::own_byte(word) / kElementBytes;
      this->copy_word(pass, word, Pairs::channel(channel) + pairs.channel_offset, wanted && channel < params_.channels,
                      copy);
    });
  }

 private:
  CUTLASS_OPS_INLINE void request_from(int pair) const { this->request(pair, pair < params_.places); }

  int first_channel_;
  mutable bool is_request_due_ = false;
};

}  // namespace cutlass_ops
