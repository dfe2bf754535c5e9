// Loads tiles of an aligned matrix with the tensor memory accelerator. See kernel.cuh for what a loader is.
#pragma once

#include "common/numbers.cuh"
#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

// Each of the Sharers loads its part of a tile, in boxes of kBoxRows, for all of them.
template <class Operand_, class Params_, class Sharers, int kBoxRows> class BoxLoader {
 public:
  using Operand = Operand_;
  using Params = Params_;
  static constexpr int kTransactionBytes = Operand::kBytes, kArrivals = 0, kSpareBytes = 0;

  CUTLASS_OPS_INLINE explicit BoxLoader(Params const& params) : params_(&params) {}

  CUTLASS_OPS_INLINE void aim(Params const& params) { params_ = &params; }

  static CUTLASS_OPS_INLINE void prepare(Params const& params) {
    cute::prefetch_tma_descriptor(reinterpret_cast<cute::TmaDescriptor const*>(params.map));
  }

 protected:
  static constexpr int kOwnRows = Operand::kRows / Sharers::kCount;
  static_assert(kOwnRows % kBoxRows == 0 && kBoxRows % 8 == 0, "a box is a whole number of swizzle atoms");

  // Calls body(box, origin), with the box's place in shared memory and in the operand.
  template <class Body> CUTLASS_OPS_INLINE void for_each_box(int step, Stage stage, Body body) const {
    static_for<kOwnRows / kBoxRows>([&](auto index) {
      int const row = Sharers::rank() * kOwnRows + index * kBoxRows;
      body(stage.tile + row * kRowBytes, Operand::origin(row, first_, step));
    });
  }

  CUTLASS_OPS_INLINE void copy(Stage stage, char* box, int x, int y, int z, int w) const {
    constexpr auto kHint = uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    auto* barrier = reinterpret_cast<uint64_t*>(&stage.full);
    if constexpr (Sharers::kCount > 1)
      cute::SM90_TMA_LOAD_MULTICAST_4D::copy(params_->map, barrier, Sharers::mask(), kHint, box, x, y, z, w);
    else cute::SM90_TMA_LOAD_4D::copy(params_->map, barrier, kHint, box, x, y, z, w);
  }

  Params const* params_;
  int first_;
};

struct alignas(64) TmaLoaderParams {
  char map[128];                           // its axes: position, line, inner batch, outer batch
  int outer_batch_mask, inner_batch_mask;  // zero where the operand is broadcast
};

// All that a single matrix needs, which lets a table hold more of them.
struct alignas(64) MapAlone {
  char map[128];
};

template <class Operand, class Sharers, int kBoxRows, class Params = TmaLoaderParams>
class TmaLoader : public BoxLoader<Operand, Params, Sharers, kBoxRows> {
 public:
  using TmaLoader::BoxLoader::BoxLoader;

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    this->first_ = first;
    if constexpr (kSame<Params, TmaLoaderParams>) {
      outer_batch_ = work.outer_batch & this->params_->outer_batch_mask;
      inner_batch_ = work.inner_batch & this->params_->inner_batch_mask;
    }
  }

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool leader) const {
    if (!leader) return;
    this->for_each_box(step, stage, [&](char* box, int2 origin) {
      this->copy(stage, box, origin.x, origin.y, inner_batch_, outer_batch_);
    });
  }

 private:
  int outer_batch_ = 0, inner_batch_ = 0;
};

}  // namespace cutlass_ops::sm90
