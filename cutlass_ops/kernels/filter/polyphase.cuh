// Resampling: a filter along one axis, on an image that has zeros put between its pixels. No zero is multiplied.
//
// A thread takes kOutputs outputs that have the same phase, and so read the same taps.
#pragma once

#include "filter/geometry.cuh"

namespace cutlass_ops::filter {

struct PolyphaseParams {
  int upsampling;
  Divisor spacing;     // between a thread's outputs
  int64_t pixel_step;  // and between their pixels
  Divisor threads_along, lines;
  uint32_t threads;
};

template <int kOutputs, class Pixels, class Weights, bool kTransposed, class Epilogue>
CUTLASS_OPS_INLINE void polyphase(FilterParams const& params, PolyphaseParams const& own,
                                  typename Epilogue::Params const& epilogue) {
  FilterAxis const& axis = params.axes[kAlong];
  uint32_t const thread = blockIdx.x * blockDim.x + threadIdx.x;
  uint32_t index = thread, run, line;
  if constexpr (kTransposed) line = own.lines.split(index), run = own.threads_along.split(index);
  else run = own.threads_along.split(index), line = own.lines.split(index);
  int const in_run = own.spacing.split(run), first = run * own.spacing.value * kOutputs + in_run;
  Plane const plane(params, index);
  char const* pixels = plane.volume + plane.depth * params.axes[kDeep].pitch + line * params.axes[kAcross].pitch;

  // The first tap that meets a pixel. The padding is made whole pixels, which keeps the dividend positive.
  int const padding_pixels = ceil_div(axis.padding, own.upsampling);
  int64_t const start = int64_t(first) * axis.stride + (padding_pixels * own.upsampling - axis.padding);
  int64_t const first_pixel = (start + own.upsampling - 1) / own.upsampling;
  int tap = first_pixel * own.upsampling - start;
  uint32_t at[kOutputs];  // unsigned, so that one comparison checks both edges
  static_for<kOutputs>(
      [&](auto i) { at[i] = min(first_pixel + i * own.pixel_step - padding_pixels, int64_t(axis.size)); });
  params.pdl.begin();

  if (thread < own.threads) {
    Vector<typename Pixels::Value, 1> sums[kOutputs] = {};
#pragma unroll 2
    for (; tap < axis.taps; tap += own.upsampling) {
      auto const weight = Weights::widened(Weights::load(plane.weights + tap * axis.tap_pitch));
      static_for<kOutputs>([&](auto i) {
        typename Pixels::Stored pixel = {};
        if (at[i] < axis.size) pixel = Pixels::load(pixels + at[i] * axis.pitch);
        add_product(sums[i][0], weight, Pixels::widened(pixel));
        ++at[i];
      });
    }
    static_for<kOutputs>([&](auto i) {
      if (int const along = first + i * own.spacing.value; along < axis.outputs)
        Epilogue::store_sums(epilogue, plane.place<kTransposed>(along, line), sums[i]);
    });
  }
  params.pdl.end();
}

}  // namespace cutlass_ops::filter
