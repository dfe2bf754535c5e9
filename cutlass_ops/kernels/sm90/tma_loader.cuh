// Loads tiles of an aligned matrix with the tensor memory accelerator. See kernel.cuh for what a loader is.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

struct alignas(64) TmaLoaderParams {
  char map[128];                           // its axes: position, line, inner batch, outer batch
  int outer_batch_mask, inner_batch_mask;  // zero where the operand is broadcast
};

// Each of the Sharers loads its part, in boxes of kBoxRows, for all of them.
template <class Operand_, class Sharers, int kBoxRows> class TmaLoader {
 public:
  using Operand = Operand_;
  using Params = TmaLoaderParams;
  static constexpr int kTransactionBytes = Operand::kBytes, kArrivals = 0, kSpareBytes = 0;

  CUTLASS_OPS_INLINE explicit TmaLoader(Params const& params) : params_(params) {}

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    first_ = first;
    outer_batch_ = work.outer_batch & params_.outer_batch_mask;
    inner_batch_ = work.inner_batch & params_.inner_batch_mask;
  }

  static CUTLASS_OPS_INLINE void prepare(Params const& params) {
    cute::prefetch_tma_descriptor(reinterpret_cast<cute::TmaDescriptor const*>(params.map));
  }

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool leader) const {
    if (!leader) return;
    constexpr auto kHint = uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    auto* barrier = reinterpret_cast<uint64_t*>(&stage.full);
    static_for<kOwnRows / kBoxRows>([&](auto index) {
      int const row = Sharers::rank() * kOwnRows + index * kBoxRows;
      int2 const origin = Operand::origin(row, first_, step);
      char* box = stage.tile + row * kRowBytes;
      if constexpr (Sharers::kCount > 1)
        cute::SM90_TMA_LOAD_MULTICAST_4D::copy(params_.map, barrier, Sharers::mask(), kHint, box, origin.x, origin.y,
                                               inner_batch_, outer_batch_);
      else
        cute::SM90_TMA_LOAD_4D::copy(params_.map, barrier, kHint, box, origin.x, origin.y, inner_batch_, outer_batch_);
    });
  }

 private:
  static constexpr int kOwnRows = Operand::kRows / Sharers::kCount;
  static_assert(kOwnRows % kBoxRows == 0 && kBoxRows % 8 == 0, "a box is a whole number of swizzle atoms");

  Params const& params_;
  int first_, outer_batch_, inner_batch_;
};

}  // namespace cutlass_ops::sm90
