// Loads tiles of a matrix that is too misaligned for TMA, with all of the producer's threads.
// See kernel.cuh for what a loader is.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

struct ThreadLoaderParams {
  Strided matrix;
  char const* end;  // of the highest element
  int lines, positions;
};

// Maps a tile to the threads: each takes the same chunk of every kRowsPerPass-th row.
template <class Operand_, int kChunkBytes> class ChunkedLoader {
 public:
  using Operand = Operand_;
  using Params = ThreadLoaderParams;
  static constexpr int kTransactionBytes = 0, kArrivals = kWarpGroupThreads;

  CUTLASS_OPS_INLINE explicit ChunkedLoader(Params const& params) : params_(&params) {}

  CUTLASS_OPS_INLINE void aim(Params const& params) { params_ = &params; }

  static CUTLASS_OPS_INLINE void prepare(Params const&) {}

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    first_ = first;
    matrix_ = params_->matrix.at({work.outer_batch, work.inner_batch, 0, 0});
  }

 protected:
  using Chunk = Word<kChunkBytes>;
  static constexpr int kChunksPerRow = kRowBytes / kChunkBytes, kRowsPerPass = kWarpGroupThreads / kChunksPerRow;

  static CUTLASS_OPS_INLINE int own_row() { return thread_in_warp_group() / kChunksPerRow; }
  static CUTLASS_OPS_INLINE int own_chunk() { return thread_in_warp_group() % kChunksPerRow; }

  static CUTLASS_OPS_INLINE Chunk& swizzled(char* tile, int row, int chunk) {
    return *reinterpret_cast<Chunk*>(tile + swizzled_offset(row, chunk * kChunkBytes));
  }

  // A thread's part of one slab of the tile: a chunk in each pass, of the rows that the slab has.
  template <int kFirst> struct Share {
    static constexpr int kRows = lesser(kSlabRows, Operand::kRows - kFirst), kPasses = ceil_div(kRows, kRowsPerPass);
    char const* source;
    int64_t pass_stride;
    int lines_left;
    int bytes_left;  // of a line, from `source` on; capped at two rows' worth

    static CUTLASS_OPS_INLINE int row(int pass) { return kFirst + own_row() + pass * kRowsPerPass; }
    static CUTLASS_OPS_INLINE bool has_row(int pass) { return kRows % kRowsPerPass == 0 || row(pass) < kFirst + kRows; }
    CUTLASS_OPS_INLINE bool has_line(int pass) const { return pass * kRowsPerPass < lines_left; }
  };

  template <class Body> CUTLASS_OPS_INLINE void for_each_share(int step, Body body) const {
    static_for<ceil_div(Operand::kRows, kSlabRows)>([&](auto slab) {
      int2 const origin = Operand::origin(slab * kSlabRows, first_, step);
      int const line = origin.y + own_row(), byte = own_chunk() * kChunkBytes;
      int const positions_left = max(-Operand::kDepth, min(params_->positions - origin.x, 2 * Operand::kDepth));
      int64_t const stride = params_->matrix.line_stride;
      body(Share<slab * kSlabRows>{matrix_ + line * stride + int64_t(origin.x) * Operand::kElementBytes + byte,
                                   kRowsPerPass * stride, params_->lines - line,
                                   positions_left * Operand::kElementBytes - byte});
    });
  }

  Params const* params_;

 private:
  char const* matrix_;
  int first_;
};

// For lines that all start and end on a multiple of kWordBytes, which is 4 or 8.
template <class Operand, int kWordBytes> class ThreadLoader : public ChunkedLoader<Operand, kWordBytes> {
  using Base = ChunkedLoader<Operand, kWordBytes>;

 public:
  static constexpr int kSpareBytes = 0;
  using Base::Base;

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool) const {
    this->for_each_share(step, [&](auto share) {
      static_for<decltype(share)::kPasses>([&](auto pass) {
        copy_or_zero<kWordBytes>(share.source, &Base::swizzled(stage.tile, share.row(pass), Base::own_chunk()),
                                 share.bytes_left > 0 && share.has_line(pass));
        share.source += share.pass_stride;
      });
    });
    cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(&stage.full));
  }
};

}  // namespace cutlass_ops::sm90
