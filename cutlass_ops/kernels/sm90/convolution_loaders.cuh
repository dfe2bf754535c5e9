// The loaders that make the main loop a convolution. See kernel.cuh for what a loader is.
#pragma once

#include "gather/im2col.cuh"
#include "sm90/tma_loader.cuh"

namespace cutlass_ops::sm90 {

struct alignas(64) Im2colLoaderParams {
  char map[128];  // its axes: channel, the spatial ones, image
  Im2colGeometry geometry;
};

// Loads an im2col matrix by TMA's im2col mode. A box is a run of windows, at one tap.
template <class Operand, class Sharers, int kBoxRows, int kAxes, bool kBf16x3>
class Im2colLoader : public BoxLoader<Operand, Im2colLoaderParams, Sharers, kBoxRows> {
  static constexpr bool kKMajor = Operand::kMajor == Major::K;
  using Pixels = PixelsAlongK<kBf16x3 && !kKMajor>;

 public:
  using Im2colLoader::BoxLoader::BoxLoader;

  CUTLASS_OPS_INLINE void seek(Work const&, int first) {
    this->first_ = first;
    if constexpr (kKMajor) window_ = this->params_->geometry.template window<kAxes>(first + Sharers::rank() * kBoxRows);
  }

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool leader) const {
    if (!leader) return;
    Im2colGeometry const& geometry = this->params_->geometry;
    this->for_each_box(step, stage, [&](char* box, int2 origin) {
      Pixels const pixels(origin.y);
      // A tile may reach past the last tap, whose offset need not fit the instruction.
      auto const tap = geometry.tap<kAxes>(kKMajor ? origin.x : min(origin.x, geometry.positions - Operand::kDepth));
      copy_windows(stage, box, Pixels::channel(tap.rest) + pixels.channel_offset,
                   kKMajor ? window_ : geometry.window<kAxes>(pixels.line), tap, cute::make_index_sequence<kAxes>{});
    });
  }

 private:
  template <size_t... kAxis>
  CUTLASS_OPS_INLINE void copy_windows(Stage stage, char* box, int channel, Spot<kAxes> window, Spot<kAxes> tap,
                                       cute::index_sequence<kAxis...>) const {
    auto* barrier = reinterpret_cast<uint64_t*>(&stage.full);
    if constexpr (Sharers::kCount > 1)
      cute::SM90_TMA_LOAD_IM2COL_MULTICAST::copy(this->params_->map, barrier, Sharers::mask(), box, channel,
                                                 window.at[kAxis]..., window.rest, uint16_t(tap.at[kAxis])...);
    else
      cute::SM90_TMA_LOAD_IM2COL::copy(this->params_->map, barrier, box, channel, window.at[kAxis]..., window.rest,
                                       uint16_t(tap.at[kAxis])...);
  }

  Spot<kAxes> window_;
};

struct alignas(64) TapLoaderParams {
  char map[128];  // its axes: the filter's contiguous channels, its other channels, tap, group
  Folds folds;    // from a tap's number to its coordinate, with `first_tap` and `tap_step`
  Divisor depth;
  int first_tap, tap_step;
};

// A filter whose taps are flipped, skipped or padded, where it lies. A stage lies within one tap.
template <class Operand, class Sharers, int kBoxRows>
class TapLoader : public BoxLoader<Operand, TapLoaderParams, Sharers, kBoxRows> {
 public:
  using TapLoader::BoxLoader::BoxLoader;

  CUTLASS_OPS_INLINE void seek(Work const& work, int first) { this->first_ = first, group_ = work.inner_batch; }

  CUTLASS_OPS_INLINE void load(int step, Stage stage, bool leader) const {
    if (!leader) return;
    TapLoaderParams const& params = *this->params_;
    uint32_t tap = step * Operand::kDepth;
    int const step_in_tap = params.depth.split(tap) / Operand::kDepth;
    int const coordinate = params.first_tap + tap * params.tap_step + params.folds.jumps<2>(tap);
    this->for_each_box(step_in_tap, stage,
                       [&](char* box, int2 origin) { this->copy(stage, box, origin.x, origin.y, coordinate, group_); });
  }

 private:
  int group_;
};

}  // namespace cutlass_ops::sm90
