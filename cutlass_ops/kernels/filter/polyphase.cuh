// Resampling: a filter along one axis, on an image that has zeros put between its pixels. No zero is multiplied.
//
// A thread takes kOutputs outputs that have the same phase, and so read the same taps.
#pragma once

#include "filter/geometry.cuh"

namespace cutlass_ops::filter {

struct PolyphaseParams {
  int upsampling, most_taps;  // of one phase
  Divisor spacing;            // between a thread's outputs
  int64_t pixel_step;         // and between their pixels
  Divisor threads_along, lines;
  uint32_t threads;
};

// kContiguous says that the pixels of a line are neighbours in memory.
template <int kOutputs, class Pixels, class Weights, bool kTransposed, bool kContiguous, class Epilogue>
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
  int64_t const reached = (start + own.upsampling - 1) / own.upsampling, first_pixel = reached - padding_pixels;
  int const first_tap = reached * own.upsampling - start;
  int64_t const pitch = kContiguous ? sizeof(typename Pixels::Stored) : axis.pitch;
  params.pdl.begin();

  if (thread < own.threads) {
    Vector<typename Pixels::Value, 1> sums[kOutputs] = {};
    auto add_taps = [&](auto checks_edges) {
      char const *weight = plane.weights + first_tap * axis.tap_pitch, *sources[kOutputs];
      static_for<kOutputs>([&](auto i) { sources[i] = pixels + (first_pixel + i * own.pixel_step) * pitch; });
      int const count = first_tap < axis.taps ? ceil_div(axis.taps - first_tap, own.upsampling) : 0;
      constexpr int kUnrolled = decltype(checks_edges){} || sizeof(sums) > 32 ? 1 : 4;
#pragma unroll kUnrolled
      for (int n = 0; n < count; ++n, weight += own.upsampling * axis.tap_pitch) {
        auto const tap = Weights::widened(Weights::load(weight));
        static_for<kOutputs>([&](auto i) {
          if (!checks_edges || uint64_t(first_pixel + i * own.pixel_step + n) < uint64_t(axis.size))
            add_product(sums[i][0], tap, Pixels::widened(Pixels::load(sources[i] + n * pitch)));
        });
      }
    };
    int64_t const end = first_pixel + (kOutputs - 1) * own.pixel_step + own.most_taps;
    if (first_pixel >= 0 && end <= axis.size) add_taps(Constant<false>{});
    else add_taps(Constant<true>{});
    static_for<kOutputs>([&](auto i) {
      if (int const along = first + i * own.spacing.value; along < axis.outputs)
        Epilogue::store_sums(epilogue, plane.place<kTransposed>(along, line), sums[i]);
    });
  }
  params.pdl.end();
}

}  // namespace cutlass_ops::filter
