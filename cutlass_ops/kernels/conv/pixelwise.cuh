// The steps around a convolution in which each pixel gathers from a few others: a border is added, or a gradient is
// summed from its columns (col2im) and from its border. The order of a sum is fixed, so none needs atomics.
#pragma once

#include "epilogue/epilogue.cuh"
#include "gather/border.cuh"

namespace cutlass_ops::pixelwise {

// Tap t of window i lies at i * stride + t - padding.
struct SourceAxis {
  Divisor pixels, stride;
  int windows, taps, padding;
  int64_t pitch, tap_pitch;
};

struct PixelwiseParams {
  SourceAxis axes[3];  // innermost first
  char const* source;
  int64_t image_stride, group_stride, channel_stride;
  Divisor group_channels;
  VectorGrid grid;
  Border border;
  Pdl pdl;
};

// The source is an image, and the result that image with its border.
struct Pad {
  template <class Body>
  static CUTLASS_OPS_INLINE void for_each_source(SourceAxis const& axis, Border border, int pixel, Body body) {
    body(pixel_for(pixel - axis.padding, axis.windows, border) * axis.pitch);
  }
};

// The source has a value for each tap of each window. A border is no longer than the axis.
template <bool kHasBorder> struct Col2im {
  template <class Body>
  static CUTLASS_OPS_INLINE void for_each_source(SourceAxis const& axis, Border border, int pixel, Body body) {
    int const size = axis.pixels.value;
#pragma unroll 1
    for (int side = -kHasBorder; side <= kHasBorder; ++side) {
      int first = pixel, last = pixel;  // the positions on that side which stand for the pixel
      if (side != 0) {
        int const edge = side < 0 ? 0 : size - 1;
        if (border == kWrap) first = last = pixel + side * size;
        else if (border == kMirror && pixel != edge) first = last = 2 * edge - pixel;
        else if (border != kNearest || pixel != edge) continue;
        else if (side < 0) first = -axis.padding, last = -1;
        else first = size, last = (axis.windows - 1) * axis.stride.value + axis.taps - 1 - axis.padding;
      }
#pragma unroll 1
      for (int position = max(0, first + axis.padding); position <= last + axis.padding; ++position) {
        int window = min(int(axis.stride.divide(position)), axis.windows - 1);
#pragma unroll 1
        for (int tap = position - window * axis.stride.value; window >= 0 && tap < axis.taps;
             --window, tap += axis.stride.value)
          body(window * axis.pitch + tap * axis.tap_pitch);
      }
    }
  }
};

// kByPixel says that the result's positions are pixels, and not channels. A thread takes kVectors vectors of
// neighbouring channels, so that it finds their sources once and has several loads in flight.
template <class Gather, class Source, class Accumulator, int kAxes, bool kByPixel, int kVectors, class Epilogue>
class Pixelwise {
 public:
  static CUTLASS_OPS_INLINE void run(PixelwiseParams const& params, typename Epilogue::Params const& epilogue) {
    uint64_t const index = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    Place place = params.grid.place(index, kWidth);
    int& channel = kByPixel ? place.line : place.position;
    channel *= kVectors;
    int const channels_left = (kByPixel ? epilogue.lines : epilogue.positions) - channel;
    uint32_t pixel = kByPixel ? place.position : place.line;
    int at[kAxes];
    static_for<kAxes>([&](auto i) { at[i] = params.axes[i].pixels.split(pixel); });
    char const* sources[kVectors];
    static_for<kVectors>([&](auto v) {
      uint32_t group = channel + (v * kStep < channels_left ? v * kStep : 0);
      int const in_group = params.group_channels.split(group);
      sources[v] = params.source + place.inner_batch * params.image_stride + group * params.group_stride +
                   in_group * params.channel_stride;
    });
    params.pdl.begin();
    if (index < params.grid.count) {
      Vector<Accumulator, kWidth> sums[kVectors] = {};
      for_each_source<kAxes - 1>(params, at, 0, [&](int64_t offset) {
        static_for<kVectors>([&](auto v) {
          auto const values = *reinterpret_cast<Vector<Source, kWidth> const*>(sources[v] + offset);
          static_for<kWidth>([&](auto i) { sums[v][i] += cast<Accumulator>(values[i]); });
        });
      });
      static_for<kVectors>([&](auto v) {
        if (v * kStep < channels_left) Epilogue::store_sums(epilogue, place, sums[v]);
        channel += kStep;
      });
    }
    params.pdl.end();
  }

 private:
  static constexpr int kWidth = Epilogue::kWidth, kStep = kByPixel ? 1 : kWidth;

  template <int kAxis, class Body>
  static CUTLASS_OPS_INLINE void for_each_source(PixelwiseParams const& params, int const (&at)[kAxes], int64_t outer,
                                                 Body body) {
    if constexpr (kAxis < 0) body(outer);
    else
      Gather::for_each_source(params.axes[kAxis], params.border, at[kAxis],
                              [&](int64_t own) { for_each_source<kAxis - 1>(params, at, outer + own, body); });
  }
};

}  // namespace cutlass_ops::pixelwise
