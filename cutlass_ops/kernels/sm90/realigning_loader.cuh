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
    int shift = 0;  // the same for all of a thread's rows, which are a multiple of 16 bytes apart
    this->for_own_chunks(step, [&](int row, char const* source, int bytes) {
      shift = reinterpret_cast<uint64_t>(source) % 16;
      copy(Base::swizzled(stage.tile, row, Base::own_chunk()), source - shift, bytes + shift);
      if (is_last_chunk()) copy(ninth(stage, row), source - shift + 16, bytes + shift - 16);
    });
    shifts_ = shifts_ << 4 | shift;
  }

  CUTLASS_OPS_INLINE void finish(int age, Stage stage) const {
    int const shift = shifts_ >> 4 * age & 15, chunk = Base::own_chunk();
    __syncwarp();  // a row's chunks were copied by neighbours in this warp
    static_for<ceil_div(Operand::kRows, kSlabRows)>([&](auto slab) {
      constexpr int kFirst = slab * kSlabRows, kCount = lesser(kSlabRows, Operand::kRows - kFirst);
      Vector<uint32_t, 8> pairs[kSlabRows / Base::kRowsPerPass];
      Base::template for_own_rows<kFirst, kCount>([&](int row, int pass) {
        pairs[pass].words[0] = Base::swizzled(stage.tile, row, chunk);
        pairs[pass].words[1] = is_last_chunk() ? ninth(stage, row) : Base::swizzled(stage.tile, row, chunk + 1);
      });
      __syncwarp();
      Base::template for_own_rows<kFirst, kCount>(
          [&](int row, int pass) { Base::swizzled(stage.tile, row, chunk) = shifted(pairs[pass], shift); });
    });
    stage.full.arrive();
  }

 private:
  static CUTLASS_OPS_INLINE bool is_last_chunk() { return Base::own_chunk() == Base::kChunksPerRow - 1; }
  static CUTLASS_OPS_INLINE uint4& ninth(Stage stage, int row) { return reinterpret_cast<uint4*>(stage.spare)[row]; }

  // CuTe's zero-filling copy takes all of a chunk or none; this one stops at the end of the line.
  CUTLASS_OPS_INLINE void copy(uint4& target, char const* source, int bytes) const {
    bytes = max(0, min(bytes, 16));
    if (bytes == 0 || source + 16 <= this->params_.end) {
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                   :
                   : "r"(cute::cast_smem_ptr_to_uint(&target)), "l"(source), "r"(bytes)
                   : "memory");
    } else {  // compute-sanitizer counts all 16 bytes as read, so the array's last chunk goes by element
      target = {};
#pragma unroll 1
      for (int i = 0; i < bytes / 2; ++i)
        reinterpret_cast<uint16_t*>(&target)[i] = reinterpret_cast<uint16_t const*>(source)[i];
    }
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
