// Brings the pixels under a tile of outputs into shared memory, with the border, for one chunk of the taps at a time.
//
// With a stride, the taps of a chunk are a stride apart and so are its pixels. The multipliers never see a stride.
#pragma once

#include "filter/geometry.cuh"

namespace cutlass_ops::filter {

constexpr int kThreads = 256;

// A tile, and how its taps are cut. Each pair is along and across.
struct Tiling {
  int outputs[2];
  int taps[2];        // of a whole chunk
  Divisor phases[2];  // of the stride
  Divisor chunks[2];
  int patch[2];             // the pixels that a chunk reads
  Divisor patch_inner;      // that side of the patch which lies along memory
  Divisor tile_inner;       // and that of the tile, in the epilogue's vectors
  Divisor tap_pitch;        // between the lines of a chunk's weights, in shared memory
  int pitch, result_pitch;  // between the lines of the patch, and of the finished tile
  int weights_offset;       // in bytes
};

// The outputs that a block computes.
struct Region {
  int first[2], end[2];
};

template <class Pixels, class Weights, bool kTransposed> class Loader {
 public:
  CUTLASS_OPS_INLINE Loader(FilterParams const& params, Tiling const& tiling, Plane const& plane, Region region,
                            uint32_t chunk)
      : params_(params), tiling_(tiling), weights_(plane.weights) {
    static_for<2>([&](auto i) {
      FilterAxis const& axis = params.axes[i];
      uint32_t in_phase = tiling.chunks[i].split(chunk);
      int const phase = tiling.phases[i].split(in_phase), first = phase + in_phase * tiling.taps[i] * axis.stride;
      taps[i] = first < axis.taps ? min(tiling.taps[i], ceil_div(axis.taps - first, axis.stride)) : 0;
      origin_[i] = region.first[i] * axis.stride + first - axis.padding;
      weights_ += first * axis.tap_pitch;
    });
    FilterAxis const& deep = params.axes[kDeep];
    int const depth = pixel_for(plane.depth * deep.stride + int(chunk) - deep.padding, deep.size, params.border);
    plane_ = depth < 0 ? nullptr : plane.volume + depth * deep.pitch;
    weights_ += chunk * deep.tap_pitch;
  }

  static CUTLASS_OPS_INLINE int chunks(FilterParams const& params, Tiling const& tiling) {
    return tiling.chunks[kAlong].value * tiling.chunks[kAcross].value * params.axes[kDeep].taps;
  }

  // Calls put(along, across, value) for this thread's share of the patch.
  template <class Put> CUTLASS_OPS_INLINE void load_pixels(Put put) const {
    if (is_inside()) load_pixels<kLongestBatch, false>(put);
    else load_pixels<kLongestBatch / 2, true>(put);
  }

  // The same into lines of shared memory. Pixels that need no change are all in flight until `wait_for_copies`.
  CUTLASS_OPS_INLINE void copy_pixels(typename Pixels::Value* lines) const {
    auto put = [&](int along, int across, Value value) { lines[across * tiling_.pitch + along] = value; };
    if constexpr (!Pixels::kAreUnchanged) {
      load_pixels(put);
    } else if (!is_inside()) {
      load_pixels<kLongestBatch / 2, true>(put);
    } else {
      int64_t const steps[2] = {step(kAlong), step(kAcross)};
      char const* first =
          plane_ + origin_[kAlong] * params_.axes[kAlong].pitch + origin_[kAcross] * params_.axes[kAcross].pitch;
#pragma unroll 4
      for (uint32_t index = threadIdx.x; index < pixel_count(); index += kThreads) {
        uint32_t outer = index;
        uint32_t const inner = tiling_.patch_inner.split(outer);
        uint32_t const along = kTransposed ? outer : inner, across = kTransposed ? inner : outer;
        uint32_t const target = __cvta_generic_to_shared(lines + across * tiling_.pitch + along);
        char const* source = first + along * steps[kAlong] + across * steps[kAcross];
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(target), "l"(source), "n"(sizeof(Value)));
      }
    }
  }

  static CUTLASS_OPS_INLINE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

  // It is zero outside the chunk.
  CUTLASS_OPS_INLINE typename Weights::Value weight(int along, int across) const {
    if (uint32_t(along) >= uint32_t(taps[kAlong])) return {};
    FilterAxis const* axes = params_.axes;
    return Weights::widened(Weights::load(weights_ + along * axes[kAlong].stride * axes[kAlong].tap_pitch +
                                          across * axes[kAcross].stride * axes[kAcross].tap_pitch));
  }

  int taps[2];

 private:
  using Value = typename Pixels::Value;
  static constexpr int kLongestBatch = lesser(8, 32 / sizeof(typename Pixels::Stored));

  CUTLASS_OPS_INLINE uint32_t pixel_count() const { return tiling_.patch[kAlong] * tiling_.patch[kAcross]; }
  CUTLASS_OPS_INLINE int64_t step(int axis) const { return params_.axes[axis].stride * params_.axes[axis].pitch; }

  CUTLASS_OPS_INLINE bool is_inside() const {
    auto fits = [&](int i) { return origin_[i] >= 0 && position(i, tiling_.patch[i] - 1) < params_.axes[i].size; };
    return plane_ && fits(kAlong) && fits(kAcross);
  }

  CUTLASS_OPS_INLINE int position(int axis, int index) const {
    return origin_[axis] + index * params_.axes[axis].stride;
  }

  CUTLASS_OPS_INLINE Value constant() const {
    if constexpr (kIsComplex<Value>) return cast<Value>(Complex<double>{params_.constant[0], params_.constant[1]});
    else return Value(params_.constant[0]);
  }

  // A thread starts kBatch loads before it uses any.
  template <int kBatch, bool kHasBorder, class Put> CUTLASS_OPS_INLINE void load_pixels(Put put) const {
    uint32_t const count = pixel_count();
#pragma unroll 1
    for (uint32_t first = threadIdx.x; first < count; first += kBatch * kThreads) {
      typename Pixels::Stored stored[kBatch] = {};
      int at[kBatch][2];
      bool exists[kBatch];
      static_for<kBatch>([&](auto n) {
        uint32_t outer = min(first + n * kThreads, count - 1);
        at[n][kTransposed] = tiling_.patch_inner.split(outer), at[n][!kTransposed] = outer;
        char const* source = plane_;
        exists[n] = !kHasBorder || plane_;
        static_for<2>([&](auto i) {
          int pixel = position(i, at[n][i]);
          if constexpr (kHasBorder) pixel = pixel_for(pixel, params_.axes[i].size, params_.border);
          exists[n] &= !kHasBorder || pixel >= 0;
          source += pixel * params_.axes[i].pitch;
        });
        if (exists[n]) stored[n] = Pixels::load(source);
      });
      static_for<kBatch>([&](auto n) {
        if (first + n * kThreads < count)
          put(at[n][kAlong], at[n][kAcross], exists[n] ? Pixels::widened(stored[n]) : constant());
      });
    }
  }

  FilterParams const& params_;
  Tiling const& tiling_;
  char const *plane_, *weights_;
  int origin_[2];
};

}  // namespace cutlass_ops::filter
