// Loads tiles of a matrix that is too misaligned for TMA, with all of the producer's threads.
// See kernel.cuh for what a loader is.
#pragma once

#include "sm90/scheduler.cuh"

namespace cutlass_ops::sm90 {

struct ThreadLoaderParams {
  Strided matrix;
  char const* end;  // of the highest element
  int lines, positions;
};

// Deals a tile out to the threads: each takes the same chunk of every kRowsPerPass-th row.
template <class Operand_, int kChunkBytes> class ChunkedLoader {
 public:
  using Operand = Operand_;
  using Params = ThreadLoaderParams;
  static constexpr int kTransactionBytes = 0, kArrivals = kWarpGroupThreads;

  CUTLASS_OPS_INLINE explicit ChunkedLoader(Params const& params) : params_(params) {}

  static CUTLASS_OPS_INLINE void prepare(Params const&) {}

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    first_ = first;
    matrix_ = params_.matrix.at({work.outer_batch, work.inner_batch, 0, 0});
  }

 protected:
  using Chunk = Word<kChunkBytes>;
  static constexpr int kChunksPerRow = kRowBytes / kChunkBytes, kRowsPerPass = kWarpGroupThreads / kChunksPerRow;

  static CUTLASS_OPS_INLINE int own_row() { return thread_in_warp_group() / kChunksPerRow; }
  static CUTLASS_OPS_INLINE int own_chunk() { return thread_in_warp_group() % kChunksPerRow; }

  static CUTLASS_OPS_INLINE Chunk& swizzled(char* tile, int row, int chunk) {
    return *reinterpret_cast<Chunk*>(tile + row * kRowBytes + (chunk * kChunkBytes ^ row % 8 * 16));
  }

  // Calls body(row) for this thread's rows among kCount from kFirst. A warp takes part whole or not at all.
  template <int kFirst, int kCount, class Body> static CUTLASS_OPS_INLINE void for_own_rows(Body body) {
    static_for<ceil_div(kCount, kRowsPerPass)>([&](auto pass) {
      int const offset = own_row() + pass * kRowsPerPass;
      if ((pass + 1) * kRowsPerPass <= kCount || offset < kCount) body(kFirst + offset, pass);
    });
  }

  // Calls body(row, source, bytes) for this thread's chunks. `bytes` is what is left of the line from
  // `source` on, up to two rows' worth; it is far below zero where there is no line.
  template <class Body> CUTLASS_OPS_INLINE void for_own_chunks(int step, Body body) const {
    static_for<ceil_div(Operand::kRows, kSlabRows)>([&](auto slab) {
      constexpr int kFirst = slab * kSlabRows;
      int2 const origin = Operand::origin(kFirst, first_, step);
      int const line = origin.y + own_row(), lines_left = params_.lines - line;
      int const bytes = max(-kStepDepth, min(params_.positions - origin.x, 2 * kStepDepth)) * kElementBytes;
      int64_t const stride = params_.matrix.line_stride;
      char const* source = matrix_ + line * stride + int64_t(origin.x) * kElementBytes + own_chunk() * kChunkBytes;
      for_own_rows<kFirst, lesser(kSlabRows, Operand::kRows - kFirst)>([&](int row, int pass) {
        body(row, source, pass * kRowsPerPass < lines_left ? bytes - own_chunk() * kChunkBytes : -kRowBytes);
        source += kRowsPerPass * stride;
      });
    });
  }

  Params const& params_;

 private:
  char const* matrix_;
  int first_;
};

// For lines that all start and end on a multiple of kWordBytes, which is 4 or 8.
template <class Operand, int kWordBytes> class ThreadLoader : public ChunkedLoader<Operand, kWordBytes> {
  using Base = ChunkedLoader<Operand, kWordBytes>;
  using Chunk = typename Base::Chunk;

 public:
  static constexpr int kSpareBytes = 0;
  using Base::Base;

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool) const {
    this->for_own_chunks(step, [&](int row, char const* source, int bytes) {
      Chunk& target = Base::swizzled(stage.tile, row, Base::own_chunk());
      cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<Chunk>::copy(*reinterpret_cast<Chunk const*>(source), target, bytes > 0);
    });
    cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(&stage.full));
  }
};

}  // namespace cutlass_ops::sm90
