// Loads tiles of a matrix that is too misaligned for TMA, with all of the producer's threads.
// See kernel.cuh for what a loader is.
#pragma once

#include "sm90/scheduler.cuh"

namespace cutlass_ops::sm90 {

struct ThreadLoaderParams {
  Strided matrix;
  int lines, positions;
};

// Every line starts and ends on a multiple of kWordBytes.
template <class Operand_, int kWordBytes> class ThreadLoader {
 public:
  using Operand = Operand_;
  using Params = ThreadLoaderParams;
  static constexpr int kTransactionBytes = 0, kArrivals = kWarpGroupThreads;

  CUTLASS_OPS_INLINE explicit ThreadLoader(Params const& params) : params_(params) {}

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    first_ = first;
    matrix_ = params_.matrix.at({work.outer_batch, work.inner_batch, 0, 0});
  }

  static CUTLASS_OPS_INLINE void prepare(Params const&) {}
  CUTLASS_OPS_INLINE void prefetch(int, bool) const {}

  CUTLASS_OPS_INLINE void load(int step, char* tile, TransactionBarrier& full, bool) const {
    static_for<ceil_div(Operand::kRows, kSlabRows)>([&](auto slab) {
      constexpr int kFirstRow = slab * kSlabRows;
      load_rows<lesser(kSlabRows, Operand::kRows - kFirstRow)>(Operand::origin(kFirstRow, first_, step),
                                                               tile + slab * kSlabBytes);
    });
    if constexpr (kAsynchronous) cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(&full));
    else full.arrive();
  }

 private:
  using Word = cutlass_ops::Word<kWordBytes>;
  static constexpr bool kAsynchronous = kWordBytes >= 4;  // the least that cp.async moves
  static constexpr int kElementBytes = kRowBytes / kStepDepth;
  static constexpr int kWordsPerRow = kRowBytes / kWordBytes, kRowsPerPass = kWarpGroupThreads / kWordsPerRow;

  template <int kRows> CUTLASS_OPS_INLINE void load_rows(int2 origin, char* rows) const {
    constexpr int kPasses = kRows / kRowsPerPass;
    int const row = thread_in_warp_group() / kWordsPerRow, byte = thread_in_warp_group() % kWordsPerRow * kWordBytes;
    int const line = origin.y + row, position = origin.x + byte / kElementBytes;
    int const lines_left = position < params_.positions ? params_.lines - line : 0;
    char const* source = matrix_ + line * params_.matrix.line_stride + int64_t(position) * kElementBytes;
    int64_t const pass_stride = kRowsPerPass * params_.matrix.line_stride;
    auto target = [&](int pass) -> Word& {
      int const target_row = row + pass * kRowsPerPass;
      return *reinterpret_cast<Word*>(rows + target_row * kRowBytes + (byte ^ target_row % 8 * 16));
    };

    if constexpr (kAsynchronous) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass, source += pass_stride)
        cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<Word>::copy(*reinterpret_cast<Word const*>(source), target(pass),
                                                          pass * kRowsPerPass < lines_left);
    } else {
      Word words[kPasses];  // all loads are in flight before the first store waits for one
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass, source += pass_stride)
        words[pass] = pass * kRowsPerPass < lines_left ? *reinterpret_cast<Word const*>(source) : 0;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) target(pass) = words[pass];
    }
  }

  Params const& params_;
  char const* matrix_;
  int first_;
};

}  // namespace cutlass_ops::sm90
