// Loads picked or mapped lines, and im2col matrices that TMA cannot, with all of the producer's threads.
// See kernel.cuh for what a loader is.
#pragma once

#include "gather/im2col.cuh"
#include "gather/mapped_rows.cuh"
#include "gather/picked_lines.cuh"
#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

template <class Operand, int kWordBytes, int kLines = Operand::kMajor == Major::K ? Operand::kExtent : Operand::kDepth>
using ThreadMapOf = ThreadMap<kWarpGroupThreads, kLines, Operand::kBytes / kLines, kWordBytes>;

template <class Operand_, class Gather> class GatherLoader {
 public:
  using Operand = Operand_;
  using Params = typename Gather::Params;
  static constexpr int kTransactionBytes = 0, kArrivals = kWarpGroupThreads, kSpareBytes = 0;

  CUTLASS_OPS_INLINE explicit GatherLoader(Params const& params) : gather_(params) {}

  static CUTLASS_OPS_INLINE void prepare(Params const&) {}

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) { gather_.seek(work, first); }

  CUTLASS_OPS_INLINE void move_to(int step) const { gather_.move_to(step * Operand::kDepth); }

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool) const {
    gather_.for_each_word(step * Operand::kDepth, true, [&](int line, int byte, char const* source, bool inside) {
      char* target = stage.tile + byte / kRowBytes * kSlabBytes + swizzled_offset(line, byte % kRowBytes);
      copy_or_zero<Gather::kWordBytes, Gather::kRereads>(source, target, inside);
    });
    cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(&stage.full));
  }

 private:
  Gather gather_;
};

}  // namespace cutlass_ops::sm90
