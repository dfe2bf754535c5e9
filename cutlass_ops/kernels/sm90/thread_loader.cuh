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

  CUTLASS_OPS_INLINE void load(int step, char* tile, TransactionBarrier& full, bool) const {
    static_for<ceil_div(Operand::kRows, kSlabRows)>([&](auto slab) {
      constexpr int kFirstRow = slab * kSlabRows, kRows = lesser(kSlabRows, Operand::kRows - kFirstRow);
      int2 const origin = Operand::origin(kFirstRow, first_, step);
      Share const share = share_of(origin, kRows);
      if constexpr (kAsynchronous) copy<kRows>(share, tile + slab * kSlabBytes);
      else realign<kRows>(share, lookahead_bytes(origin), tile + slab * kSlabBytes);
    });
    if constexpr (kAsynchronous) cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(&full));
    else full.arrive();
  }

 private:
  static constexpr bool kAsynchronous = kWordBytes >= 4;  // the least that cp.async moves
  static constexpr int kElementBytes = kRowBytes / kStepDepth;
  static constexpr int kChunkBytes = kAsynchronous ? kWordBytes : 16, kChunkElements = kChunkBytes / kElementBytes;
  static constexpr int kChunksPerRow = kRowBytes / kChunkBytes, kRowsPerPass = kWarpGroupThreads / kChunksPerRow;
  using Chunk = Word<kChunkBytes>;

  // A thread's part of a slab: the chunk at `position` of every kRowsPerPass-th line.
  struct Share {
    char const* source;
    int64_t pass_stride;
    int position, lines_left;

    CUTLASS_OPS_INLINE bool has(int pass) const { return pass * kRowsPerPass < lines_left; }
    CUTLASS_OPS_INLINE char const* at(int pass) const { return source + pass * pass_stride; }
  };

  static CUTLASS_OPS_INLINE int own_row() { return thread_in_warp_group() / kChunksPerRow; }
  static CUTLASS_OPS_INLINE int own_chunk() { return thread_in_warp_group() % kChunksPerRow; }

  CUTLASS_OPS_INLINE Share share_of(int2 origin, int rows) const {
    int const line = origin.y + own_row(), position = origin.x + own_chunk() * kChunkElements;
    int64_t const stride = params_.matrix.line_stride;
    return {matrix_ + line * stride + int64_t(position) * kElementBytes, kRowsPerPass * stride, position,
            position < params_.positions ? min(params_.lines - line, rows - own_row()) : 0};
  }

  static CUTLASS_OPS_INLINE Chunk& swizzled(char* slab, int pass) {
    int const row = own_row() + pass * kRowsPerPass;
    return *reinterpret_cast<Chunk*>(slab + row * kRowBytes + (own_chunk() * kChunkBytes ^ row % 8 * 16));
  }

  template <int kRows> static CUTLASS_OPS_INLINE void copy(Share const& share, char* slab) {
    static_for<kRows / kRowsPerPass>([&](auto pass) {
      auto const& source = *reinterpret_cast<Chunk const*>(share.at(pass));
      cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<Chunk>::copy(source, swizzled(slab, pass), share.has(pass));
    });
  }

  // Loads the two aligned chunks that a chunk straddles, and shifts them together in registers.
  template <int kRows> CUTLASS_OPS_INLINE void realign(Share const& share, int64_t lookahead, char* slab) const {
    constexpr int kPasses = ceil_div(kRows, kRowsPerPass);
    int const elements_left = params_.positions - share.position;
    Vector<uint16_t, kChunkElements> chunks[kPasses] = {};

    if (share.position >= kChunkElements && elements_left >= 2 * kChunkElements) {
      int const offset = reinterpret_cast<uint64_t>(share.source) % kChunkBytes;  // the same in every pass
      Vector<uint32_t, 8> pairs[kPasses] = {};
      static_for<kPasses>([&](auto pass) {
        if (!share.has(pass)) return;
        pairs[pass] = *reinterpret_cast<Vector<uint32_t, 8> const*>(share.at(pass) - offset);
        if (own_chunk() % 4 == 1) asm volatile("prefetch.global.L2 [%0];" : : "l"(share.at(pass) + lookahead));
      });
      static_for<kPasses>([&](auto pass) { chunks[pass].words[0] = shifted(pairs[pass], offset); });
    } else {  // at either end of a line, where those two chunks may reach outside the array
      static_for<kPasses * kChunkElements>([&](auto i) {
        constexpr int kPass = i / kChunkElements, kElement = i % kChunkElements;
        if (share.has(kPass) && kElement < elements_left)
          chunks[kPass][kElement] = reinterpret_cast<uint16_t const*>(share.at(kPass))[kElement];
      });
    }
    static_for<kPasses>([&](auto pass) {
      if (own_row() + pass * kRowsPerPass < kRows) swizzled(slab, pass) = chunks[pass].words[0];
    });
  }

  static CUTLASS_OPS_INLINE uint4 shifted(Vector<uint32_t, 8> words, int bytes) {
    static_for<6>([&](auto i) { words[i] = bytes & 8 ? words[i + 2] : words[i]; });
    static_for<5>([&](auto i) { words[i] = bytes & 4 ? words[i + 1] : words[i]; });
    static_for<4>([&](auto i) { words[i] = __funnelshift_r(words[i], words[i + 1], bytes % 4 * 8); });
    return words.words[0];
  }

  // Loads into registers cannot run stages ahead, so L2 hides the memory's latency instead.
  // Returns how far ahead to prefetch: nowhere, if that would leave the array.
  CUTLASS_OPS_INLINE int64_t lookahead_bytes(int2 origin) const {
    constexpr int kDepth = 2 * kStepDepth;
    if constexpr (Operand::kMajor == Major::K)
      return params_.positions - origin.x >= kDepth + kStepDepth ? kDepth * kElementBytes : 0;
    else
      return params_.lines - origin.y >= kDepth + kStepDepth ? kDepth * params_.matrix.line_stride : 0;
  }

  Params const& params_;
  char const* matrix_;
  int first_;
};

}  // namespace cutlass_ops::sm90
