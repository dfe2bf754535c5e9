// A matrix whose lines an array of indices picks from another. It is never stored.
#pragma once

#include "gather/indices.cuh"
#include "gather/thread_map.cuh"
#include "scheduler/scheduler.cuh"

namespace cutlass_ops {

struct PickedLinesParams {
  Strided stored;
  Indices picks;
  int positions;
};

// A gather, as im2col.cuh describes one. Where a word is a single element, the matrix may have any strides.
template <class ThreadMap, int kElementBytes, bool kKMajor> class PickedLines {
 public:
  using Params = PickedLinesParams;
  static constexpr int kWordBytes = ThreadMap::kWordBytes;
  static constexpr bool kRereads = false;

  CUTLASS_OPS_INLINE explicit PickedLines(Params const& params) : params_(params) {}

  CUTLASS_OPS_INLINE void seek(Work const&, int first) {
    first_ = first;
    if constexpr (kKMajor) {
      wait_for_previous_kernel();  // which may have written the indices
      pick(lines_, first);
    }
  }

  template <int kPart = 0, int kParts = 1, class Copy>
  CUTLASS_OPS_INLINE void for_each_word(int k, bool wanted, Copy copy) const {
    int along_k[ThreadMap::kPasses] = {};
    if constexpr (!kKMajor) {
      pick(along_k, k);
      // Or every step would wait for memory twice: for its indices, and then for its lines.
      if constexpr (kPart == 0) params_.picks.prefetch(k + kPrefetchDistance + threadIdx.x % 64);
    }
    int64_t const position_stride = kWordBytes > kElementBytes ? kElementBytes : params_.stored.position_stride;
    ThreadMap::template for_each<kKMajor, kPart, kParts>([&](int pass, int word, bool) {
      int const line = kKMajor ? lines_[pass] : along_k[pass];
      int const position = (kKMajor ? k : first_) + ThreadMap::own_byte(word) / kElementBytes;
      char const* source = params_.stored.base + line * params_.stored.line_stride + position * position_stride;
      if (ThreadMap::has_line(pass))
        copy(ThreadMap::own_line(pass), ThreadMap::own_byte(word), source,
             wanted && line >= 0 && position < params_.positions);
    });
  }

 private:
  static constexpr int kPrefetchDistance = 128;

  CUTLASS_OPS_INLINE void pick(int (&lines)[ThreadMap::kPasses], int first) const {
    static_for<ThreadMap::kPasses>(
        [&](auto pass) { lines[pass] = params_.picks.picked(first + ThreadMap::own_line(pass)); });
  }

  Params const& params_;
  int first_;
  int lines_[ThreadMap::kPasses];
};

}  // namespace cutlass_ops
