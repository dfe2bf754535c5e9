// The arrays of a filter of one channel, as all its kernels see them.
#pragma once

#include "epilogue/epilogue.cuh"
#include "gather/border.cuh"

namespace cutlass_ops::filter {

// Tap t of output i reads the image at i * stride + t - padding.
struct FilterAxis {
  int size, outputs, taps, stride, padding;
  int64_t pitch, tap_pitch;
};

// A line lies along the axis with the most taps. A plane has lines, and a volume has planes.
enum AxisName { kAlong, kAcross, kDeep, kAxes };

struct FilterParams {
  FilterAxis axes[kAxes];
  char const *image, *weights;
  int64_t group_pitch, volume_pitch, weights_group_pitch;
  Divisor planes, volumes;
  Border border;
  int skips_zeros;
  double constant[2];  // its real and imaginary parts
  Pdl pdl;
};

// One plane of outputs, and where its arrays start.
struct Plane {
  int group, in_group, depth;
  char const *volume, *weights;

  CUTLASS_OPS_INLINE Plane(FilterParams const& params, uint32_t index) {
    depth = params.planes.split(index);
    int const own_volume = params.volumes.split(index);
    group = index, in_group = own_volume * params.planes.value + depth;
    volume = params.image + group * params.group_pitch + own_volume * params.volume_pitch;
    weights = params.weights + group * params.weights_group_pitch;
  }

  // kTransposed says that neighbouring lines are nearer in memory than neighbours in a line.
  template <bool kTransposed> CUTLASS_OPS_INLINE Place place(int along, int across) const {
    return {group, in_group, kTransposed ? along : across, kTransposed ? across : along};
  }
};

// An array's elements, and the type in which they are multiplied.
template <class Stored_, class Value_, bool kConjugate> struct Elements {
  using Stored = Stored_;
  using Value = Value_;
  static constexpr bool kAreUnchanged = kSame<Stored, Value> && !kConjugate;

  static CUTLASS_OPS_INLINE Stored load(char const* address) { return *reinterpret_cast<Stored const*>(address); }
  static CUTLASS_OPS_INLINE Value widened(Stored stored) { return conjugated_if<kConjugate>(cast<Value>(stored)); }
};

template <class Weight, class Value> CUTLASS_OPS_INLINE void add_product(Value& sum, Weight weight, Value pixel) {
  if constexpr (kIsComplex<Weight>) {
    add_product(sum, weight.re, pixel);
    add_product(sum, weight.im, Value{-pixel.im, pixel.re});
  } else if constexpr (kIsComplex<Value>) {
    sum = {fma(weight, pixel.re, sum.re), fma(weight, pixel.im, sum.im)};
  } else {
    sum = multiply_add(weight, pixel, sum);
  }
}

}  // namespace cutlass_ops::filter
