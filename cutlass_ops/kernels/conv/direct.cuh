// Convolutions whose groups are too thin for tensor cores, such as depthwise ones, with plain multiply-adds.
//
// A thread takes a strip: kChannels neighbouring channels of kOutputs neighbouring outputs in a row. It reads
// the pixels under kTaps taps of a filter row once, and uses each for every output that it reaches. In a weight
// gradient a strip may have several rows, which share the rows of pixels in the same way. Such strips tile the image
// exactly, and so need no branches.
#pragma once

#include "epilogue/epilogue.cuh"
#include "gather/im2col.cuh"

namespace cutlass_ops::direct {

struct DirectParams {
  WindowAxis axes[3];  // innermost first. Their `outputs` count strips, and their `taps` runs
  int row_outputs, row_taps, column_outputs, column_taps;
  // Between the pixels that a strip reads. Strips with one tap at a time read only those that they use.
  int pixel_step;
  int group_inputs, channels;
  Divisor group_outputs;
  char const* image;
  int64_t image_stride, group_stride, input_stride;
  int64_t own_channel_stride;  // a depthwise convolution is one group, in which each channel reads its own
  Pdl pdl;
};

// Unlike static_for, it instantiates its body once. Nested as they are here, that would take many seconds.
template <int kOuter, int kInner, class Body> CUTLASS_OPS_INLINE void for_each_pair(Body body) {
#pragma unroll
  for (int i = 0; i < kOuter; ++i)
#pragma unroll
    for (int j = 0; j < kInner; ++j) body(i, j);
}

// An output channel, or the first of a strip's.
struct Channel {
  int group, in_group;

  CUTLASS_OPS_INLINE Channel(DirectParams const& params, uint32_t index) {
    in_group = params.group_outputs.split(index), group = index;
  }
};

template <class Element, class Accumulator, int kCount>
CUTLASS_OPS_INLINE void load(Accumulator (&values)[kCount], char const* source, bool exists) {
  Vector<Element, kCount> stored = {};
  if (exists) stored = *reinterpret_cast<Vector<Element, kCount> const*>(source);
  static_for<kCount>([&](auto i) { values[i] = cast<Accumulator>(stored[i]); });
}

// kStride is the convolution's, or 1 if kTaps is 1. A strip's channels lie in one group, and read kInputs
// of its input channels at a time. With kDepthwise, each reads only its own.
template <class Accumulator_, class Pixel, int kChannels_, int kOutputs_, int kTaps_, int kStride_, int kInputs_,
          bool kDepthwise, int kRows_, int kTapRows_>
class Strip {
 public:
  using Accumulator = Accumulator_;
  static constexpr int kChannels = kChannels_, kOutputs = kOutputs_, kTaps = kTaps_, kStride = kStride_,
                       kInputs = kInputs_, kRows = kRows_, kTapRows = kTapRows_;
  using Values = Accumulator[kChannels];

  struct Pixels {
    static constexpr int kSpan = (kOutputs - 1) * kStride + kTaps;
    Accumulator values[kSpan][kDepthwise ? kChannels : kInputs];

    CUTLASS_OPS_INLINE Accumulator at(int output, int tap, int input, int channel) const {
      return values[output * kStride + tap][kDepthwise ? channel : input];
    }
  };

  // Strips are numbered along the row first, and by image last.
  CUTLASS_OPS_INLINE Strip(DirectParams const& params, uint32_t index, Channel channel) : params_(params) {
    uint32_t const x = params.axes[0].outputs.split(index) * kOutputs;
    uint32_t const y = params.axes[1].outputs.split(index) * kRows;
    first_pixel = (index * params.column_outputs + y) * params.row_outputs + x;
    outputs = kRows > 1 ? kOutputs : params.row_outputs - x;
    uint32_t const z = params.axes[2].outputs.split(index);
    uint32_t const at[3] = {x, y, z};
    static_for<3>([&](auto i) { origin_[i] = at[i] * params.axes[i].stride - params.axes[i].padding; });
    image_ = params.image + index * params.image_stride + channel.group * params.group_stride +
             channel.in_group * params.own_channel_stride;
  }

  // Reads the pixels under taps `tap` and following. May return false, having read nothing, if all are padding.
  CUTLASS_OPS_INLINE bool read(Pixels& pixels, int input, int const (&tap)[3]) const {
    uint32_t at[3];
    char const* source = image_ + input * params_.input_stride;
    static_for<3>([&](auto i) {
      at[i] = origin_[i] + tap[i] * params_.axes[i].dilation;
      source += int(at[i]) * params_.axes[i].pitch;
    });
    bool const has_row = at[1] < params_.axes[1].size && at[2] < params_.axes[2].size;
    if (kRows == 1 && (!has_row || (Pixels::kSpan == 1 && at[0] >= params_.axes[0].size))) return false;
    int const step = kTaps > 1 ? 1 : params_.pixel_step;
    static_for<Pixels::kSpan>([&](auto i) {
      load<Pixel>(pixels.values[i], source + i * step * params_.axes[0].pitch,
                  has_row && at[0] + i * step < params_.axes[0].size);
    });
    return true;
  }

  int first_pixel;
  int outputs;  // that are left in its row

 private:
  DirectParams const& params_;
  char const* image_;
  uint32_t origin_[3];
};

struct ForwardParams {
  char const* weights;
  int64_t group_stride, output_stride, input_stride, tap_strides[3];
  uint32_t threads;
  // One of these is 1, so that neighbouring threads read neighbouring memory.
  Divisor inner_channels, outer_channels;
  Divisor strips_per_image;
  int log2_team;
};

// A strip of one channel reads the filter along its inputs instead. A team of neighbouring lanes shares those out,
// so that it reads whole pixels. kByPixel says that the result's positions are pixels, and not channels.
template <class Strip, class Weight, bool kConjugate, bool kByPixel, class Epilogue>
CUTLASS_OPS_INLINE void forward(DirectParams const& params, ForwardParams const& own,
                                typename Epilogue::Params const& epilogue) {
  constexpr int kChannels = Strip::kChannels, kOutputs = Strip::kOutputs, kTaps = Strip::kTaps,
                kInputs = Strip::kInputs;
  constexpr bool kAlongInputs = kChannels == 1 && kInputs > 1;
  int const log2_team = kAlongInputs ? own.log2_team : 0, team = 1 << log2_team, member = threadIdx.x & (team - 1);
  uint32_t const thread = (blockIdx.x * blockDim.x + threadIdx.x) >> log2_team;
  uint32_t rest = thread;
  uint32_t const inner = own.inner_channels.split(rest), in_image = own.strips_per_image.split(rest);
  Channel const channel(params, (inner + own.outer_channels.split(rest)) * kChannels);
  Strip const strip(params, rest * own.strips_per_image.value + in_image, channel);
  char const* weights = own.weights + channel.group * own.group_stride + channel.in_group * own.output_stride;
  params.pdl.begin();

  typename Strip::Values accumulators[kOutputs] = {};
  if (thread < own.threads) {
    auto add_run = [&](int input, int const(&tap)[3]) {
      typename Strip::Pixels pixels;
      typename Strip::Values filter[kTaps][kInputs];
      char const* first = weights + input * own.input_stride;
      static_for<3>([&](auto i) { first += tap[i] * own.tap_strides[i]; });
      if (!strip.read(pixels, input, tap)) return;
      int const taps_left = params.row_taps - tap[0];
      static_for<kTaps>([&](auto t) {
        char const* const of_tap = first + t * own.tap_strides[0];
        if constexpr (kAlongInputs) {
          typename Strip::Accumulator along_inputs[kInputs];
          load<Weight>(along_inputs, of_tap, t < taps_left);
          static_for<kInputs>([&](auto i) { filter[t][i][0] = along_inputs[i]; });
        } else {
          static_for<kInputs>(
              [&](auto i) { load<Weight>(filter[t][i], of_tap + i * own.input_stride, t < taps_left); });
        }
      });
      for_each_pair<kTaps, kInputs>([&](auto t, auto i) {
        if (t >= taps_left) return;  // a zero would turn an infinite pixel beside the window into NaN
        for_each_pair<kOutputs, kChannels>([&](auto o, auto c) {
          auto& sum = accumulators[o][c];
          sum = multiply_add(conjugated_if<kConjugate>(filter[t][i][c]), pixels.at(o, t, i, c), sum);
        });
      });
    };
#pragma unroll 1
    for (int input = member * kInputs; input < params.group_inputs; input += team * kInputs)
#pragma unroll 1
      for (int z = 0; z < params.axes[2].taps.value; ++z)
#pragma unroll 1
        for (int x = 0; x < params.row_taps; x += kTaps)
#pragma unroll 1
          for (int y = 0; y < params.axes[1].taps.value; ++y) add_run(input, {x, y, z});
  }
  for (int distance = 1; distance < team; distance *= 2)
    static_for<kOutputs>([&](auto o) { accumulators[o][0] += from_lane_at(distance, accumulators[o][0]); });

  if (thread < own.threads && member == 0) {
    constexpr int kWidth = Epilogue::kWidth;
    constexpr int kOutputStep = kByPixel ? kWidth : 1, kChannelStep = kByPixel ? 1 : kWidth;
    for_each_pair<kOutputs / kOutputStep, kChannels / kChannelStep>([&](auto i, auto j) {
      int const o = i * kOutputStep, c = j * kChannelStep, pixel = strip.first_pixel + o, own = channel.in_group + c;
      if (o >= strip.outputs) return;
      Vector<typename Strip::Accumulator, kWidth> sums;
      static_for<kWidth>([&](auto k) { sums[k] = kByPixel ? accumulators[o + k][c] : accumulators[o][c + k]; });
      Epilogue::store_sums(epilogue, {0, channel.group, kByPixel ? own : pixel, kByPixel ? pixel : own}, sums);
    });
  }
  params.pdl.end();
}

struct WeightGradientParams {
  Strided gradient;  // [group, pixel, channel]
  Folds gradient_folds;
  int64_t row_pitch;
  Strided partials;  // [split, group, output channel, tap x input channel]
  uint32_t strips, warps, splits;
  Divisor inputs, channel_bands;
  int log2_lanes;  // so many lanes take neighbouring channels, and the others the strips that follow
};

// A warp sums one run of taps over every `splits`-th group of strips, for a band of channels.
template <class Strip, class Gradient, bool kConjugate>
CUTLASS_OPS_INLINE void weight_gradient(DirectParams const& params, WeightGradientParams const& own) {
  constexpr int kChannels = Strip::kChannels, kOutputs = Strip::kOutputs, kTaps = Strip::kTaps,
                kInputs = Strip::kInputs, kRows = Strip::kRows, kTapRows = Strip::kTapRows;
  uint32_t const warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
  uint32_t split = warp;
  int tap[3];
  static_for<3>([&](auto i) { tap[i] = params.axes[i].taps.split(split) * (i == 0 ? kTaps : i == 1 ? kTapRows : 1); });
  int const input = own.inputs.split(split) * kInputs, member = lane >> own.log2_lanes, members = 32 >> own.log2_lanes;
  int const index =
      ((own.channel_bands.split(split) << own.log2_lanes) + lane - (member << own.log2_lanes)) * kChannels;
  bool const works = warp < own.warps && index < params.channels;
  Channel const channel(params, index);
  params.pdl.begin();

  typename Strip::Values accumulators[kTapRows][kTaps][kInputs] = {};
#pragma unroll 1
  for (uint32_t next = split * members + member; works && next < own.strips; next += own.splits * members) {
    Strip const strip(params, next, channel);
    typename Strip::Values gradients[kRows][kOutputs];
    char const* first = own.gradient.at({0, channel.group, strip.first_pixel, channel.in_group}) +
                        own.gradient_folds.jumps<3>(strip.first_pixel);
    for_each_pair<kRows, kOutputs>([&](auto r, auto o) {
      load<Gradient>(gradients[r][o], first + r * own.row_pitch + o * own.gradient.line_stride, o < strip.outputs);
    });
    static_for<kRows + kTapRows - 1>([&](auto y) {
      typename Strip::Pixels pixels;
      if (!strip.read(pixels, input, {tap[0], tap[1] + y, tap[2]})) return;
      for_each_pair<kRows, kOutputs>([&](int r, int o) {
        if (y < r || y - r >= kTapRows || o >= strip.outputs) return;
        for_each_pair<kTaps * kInputs, kChannels>([&](int j, int c) {
          int const t = j / kInputs, i = j % kInputs;
          auto& sum = accumulators[y - r][t][i][c];
          sum = multiply_add(gradients[r][o][c], conjugated_if<kConjugate>(pixels.at(o, t, i, c)), sum);
        });
      });
    });
  }

  auto const for_each_sum = [&](auto body) {
    for_each_pair<kTapRows, kTaps>([&](auto y, auto x) {
      for_each_pair<kInputs, kChannels>([&](auto i, auto c) { body(accumulators[y][x][i][c], y, x, i, c); });
    });
  };
  for (int distance = 1 << own.log2_lanes; distance < 32; distance *= 2)
    for_each_sum([&](auto& sum, auto...) { sum += from_lane_at(distance, sum); });
  if (works && member == 0) {
    int const first_tap = (tap[2] * params.column_taps + tap[1]) * params.row_taps + tap[0];
    char* first =
        own.partials.at({int(split), channel.group, channel.in_group, first_tap * params.group_inputs + input});
    int64_t const tap_pitch = params.group_inputs * own.partials.position_stride;
    for_each_sum([&](auto sum, int y, int x, int i, int c) {
      char* target = first + (y * params.row_taps + x) * tap_pitch + i * own.partials.position_stride +
                     c * own.partials.line_stride;
      if (tap[0] + x < params.row_taps && tap[1] + y < params.column_taps)
        *reinterpret_cast<decltype(sum)*>(target) = sum;
    });
  }
  params.pdl.end();
}

}  // namespace cutlass_ops::direct
