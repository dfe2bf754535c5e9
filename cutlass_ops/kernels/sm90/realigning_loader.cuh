// Loads tiles of a matrix whose lines may start on any element, which no asynchronous copy can do.
// It copies the nine aligned chunks that a row touches, and shifts them into place once they land.
// See kernel.cuh for what a loader is.
#pragma once

#include "sm90/thread_loader.cuh"

namespace cutlass_ops::sm90 {

template <class Operand> class RealigningLoader : public ChunkedLoader<Operand, 16> {
  using Base = ChunkedLoader<Operand, 16>;

 public:
  static constexpr int kSpareBytes = Operand::kRows * sizeof(uint4);  // each row's ninth chunk
  using Base::Base;

  // It may read up to 14 bytes before the array. They share an aligned chunk with its first
  // element, so they are in the same allocation.
  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool) {
    // compute-sanitizer counts a partial copy as a whole one, so the array's last chunk goes by element.
    // Half of its address is enough to tell: by element is right for any chunk.
    uint32_t const last_chunk = low_word(this->params_->end) & ~15u;
    bool met_last_chunk = false;
    int const shift =
        for_own_aligned_chunks(step, stage, [&](bool wanted, uint4& target, char const* source, int bytes) {
          bool const is_last = low_word(source) == last_chunk;
          met_last_chunk |= is_last;
          copy_if(wanted && !is_last, target, source, bytes);
        });
    if (met_last_chunk) {
      for_own_aligned_chunks(step, stage, [&](bool wanted, uint4& target, char const* source, int bytes) {
        if (wanted && low_word(source) == last_chunk) copy_by_element(target, source, bytes);
      });
    }
    shifts_ = shifts_ << 4 | shift;
  }

  CUTLASS_OPS_INLINE void finish(int age, Stage stage) const {
    int const shift = shifts_ >> 4 * age & 15, chunk = Base::own_chunk();
    __syncwarp();  // a row's chunks were copied by neighbours in this warp
    static_for<ceil_div(Operand::kRows, kSlabRows)>([&](auto slab) {
      using Share = typename Base::template Share<slab * kSlabRows>;
      Vector<uint32_t, 8> pairs[Share::kPasses];
      static_for<Share::kPasses>([&](auto pass) {
        if (!Share::has_row(pass)) return;
        int const row = Share::row(pass);
        pairs[pass].words[0] = Base::swizzled(stage.tile, row, chunk);
        pairs[pass].words[1] = chunk == 7 ? ninth(stage, row) : Base::swizzled(stage.tile, row, chunk + 1);
      });
      __syncwarp();
      static_for<Share::kPasses>([&](auto pass) {
        if (Share::has_row(pass)) Base::swizzled(stage.tile, Share::row(pass), chunk) = shifted(pairs[pass], shift);
      });
    });
    stage.full.arrive();
  }

 private:
  static CUTLASS_OPS_INLINE uint32_t low_word(char const* pointer) { return reinterpret_cast<uint64_t>(pointer); }
  static CUTLASS_OPS_INLINE uint4& ninth(Stage stage, int row) { return reinterpret_cast<uint4*>(stage.spare)[row]; }

  // Calls body(wanted, target, source, bytes), and returns how far the chunks must be shifted. That is
  // the same for all of a thread's rows, which are a multiple of 16 bytes apart.
  template <class Body> CUTLASS_OPS_INLINE int for_own_aligned_chunks(int step, Stage stage, Body body) const {
    int const chunk = Base::own_chunk();
    int shift;
    this->for_each_share(step, [&](auto share) {
      constexpr int kPasses = decltype(share)::kPasses;
      shift = low_word(share.source) % 16;
      auto visit = [&](bool wanted, int pass, uint4& target, int offset) {
        int const bytes = max(0, min(share.bytes_left + shift - offset, 16));
        body(wanted && share.has_row(pass), target, share.source - shift + offset + pass * share.pass_stride,
             share.has_line(pass) ? bytes : 0);
      };
      static_for<kPasses>([&](auto pass) { visit(true, pass, Base::swizzled(stage.tile, share.row(pass), chunk), 0); });
      // The first threads of a row each take the ninth chunk of one pass.
      visit(chunk < kPasses, chunk, ninth(stage, share.row(chunk)), kRowBytes - chunk * 16);
    });
    return shift;
  }

  // CuTe's zero-filling copy takes all of a chunk or none; this one stops at the end of the line.
  // It is predicated because a branch per chunk would take longer than the copy.
  static CUTLASS_OPS_INLINE void copy_if(bool wanted, uint4& target, char const* source, int bytes) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                 :
                 : "r"(cute::cast_smem_ptr_to_uint(&target)), "l"(source), "r"(bytes), "r"(int(wanted))
                 : "memory");
  }

  static CUTLASS_OPS_INLINE void copy_by_element(uint4& target, char const* source, int bytes) {
    target = {};
#pragma unroll 1
    for (int i = 0; i < bytes / 2; ++i)
      reinterpret_cast<uint16_t*>(&target)[i] = reinterpret_cast<uint16_t const*>(source)[i];
  }

  static CUTLASS_OPS_INLINE uint4 shifted(Vector<uint32_t, 8> words, int bytes) {
    static_for<6>([&](auto i) { words[i] = bytes & 8 ? words[i + 2] : words[i]; });
    static_for<5>([&](auto i) { words[i] = bytes & 4 ? words[i + 1] : words[i]; });
    static_for<4>([&](auto i) { words[i] = __funnelshift_r(words[i], words[i + 1], bytes % 4 * 8); });
    return words.words[0];
  }

  uint64_t shifts_ = 0;  // of the last 16 loads, four bits each
};

}  // namespace cutlass_ops::sm90
