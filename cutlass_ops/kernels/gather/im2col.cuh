// An image's im2col matrix: a line for each output pixel, and a position for each tap and channel.
// It is never stored. This is the arithmetic by which loaders find its elements in the image.
#pragma once

#include "gather/thread_map.cuh"
#include "scheduler/scheduler.cuh"
#include "transform/bf16x3.cuh"

namespace cutlass_ops {

// Tap t of output i reads the image at i * stride + t * dilation - padding.
struct WindowAxis {
  Divisor outputs, taps;
  int size, stride, dilation, padding;
  int64_t pitch;
};

// Coordinates in the image, and what is left of an index: the image of a window, or the channel of a tap.
template <int kAxes> struct Spot {
  int at[kAxes], rest;
};

struct Im2colGeometry {
  WindowAxis axes[3];  // innermost first
  Divisor depth;       // positions per tap. Those past the last channel are zeros
  int channels, lines, positions;

  template <int kAxes> CUTLASS_OPS_INLINE Spot<kAxes> window(uint32_t line) const {
    Spot<kAxes> spot;
    static_for<kAxes>([&](auto i) { spot.at[i] = axes[i].outputs.split(line) * axes[i].stride - axes[i].padding; });
    spot.rest = line;
    return spot;
  }

  template <int kAxes> CUTLASS_OPS_INLINE Spot<kAxes> tap(uint32_t position) const {
    Spot<kAxes> spot;
    spot.rest = depth.split(position);
    static_for<kAxes>(
        [&](auto i) { spot.at[i] = (i + 1 < kAxes ? axes[i].taps.split(position) : position) * axes[i].dilation; });
    return spot;
  }
};

// When pixels are what is summed over, K takes a block of them once for each BF16x3 component, though in the
// image the components lie along the channels. Without kBf16x3, nothing changes.
template <bool kBf16x3> struct PixelsAlongK {
  int line, channel_offset = 0;

  CUTLASS_OPS_INLINE explicit PixelsAlongK(uint32_t k) : line(k) {
    if constexpr (kBf16x3) {
      uint32_t const block = k / bf16x3::kDepth;
      line = block / bf16x3::kCount * bf16x3::kDepth + k % bf16x3::kDepth;
      channel_offset = block % bf16x3::kCount * bf16x3::kDepth;
    }
  }

  static CUTLASS_OPS_INLINE int channel(int of_pixel) { return kBf16x3 ? bf16x3::first_position(of_pixel) : of_pixel; }
};

struct GatherParams {
  Im2colGeometry geometry;
  char const* image;
  int64_t group_stride, image_stride;
};

// A gather finds the words of a tile for the threads of a ThreadMap. A word lies within one tap. K runs along the
// positions if kKMajor, and else along the lines. A thread works out its share of the other axis once per tile.
template <class ThreadMap, int kElementBytes, bool kKMajor, int kAxes, bool kBf16x3> class Im2col {
  using Pixels = PixelsAlongK<kBf16x3 && !kKMajor>;
  static constexpr int kKept = kKMajor ? ThreadMap::kPasses : ThreadMap::kWordsPerThread;

 public:
  using Params = GatherParams;
  static constexpr int kWordBytes = ThreadMap::kWordBytes;
  static constexpr bool kRereads = true;  // neighbouring taps read the same pixels, so L1 helps

  CUTLASS_OPS_INLINE explicit Im2col(Params const& params) : params_(params) {}

  // Past the end of the matrix it repeats the last line or word, whose products are never stored.
  CUTLASS_OPS_INLINE void seek(Work const& work, int first) {
    Im2colGeometry const& geometry = params_.geometry;
    char const* image = params_.image + work.inner_batch * params_.group_stride;
    int const last_word = geometry.positions - kWordBytes / kElementBytes;
    static_for<kKept>([&](auto i) {
      if constexpr (kKMajor) kept_[i] = window(min(first + ThreadMap::own_line(i), geometry.lines - 1));
      else kept_[i] = tap(min(first + ThreadMap::own_byte(i) / kElementBytes, last_word));
      kept_[i].offset += reinterpret_cast<int64_t>(image);
    });
  }

  // Calls copy(line, byte, source, inside) for one of kParts parts of this thread's words from `k` on.
  template <int kPart = 0, int kParts = 1, class Copy>
  CUTLASS_OPS_INLINE void for_each_word(int k, bool wanted, Copy copy) const {
    Term along_k;
    ThreadMap::template for_each<kKMajor, kPart, kParts>([&](int pass, int word, bool is_fresh) {
      if (is_fresh) along_k = term_along_k(k, kKMajor ? word : pass);
      Term const& kept = kept_[kKMajor ? pass : word];
      bool inside = wanted && along_k.exists && (kKMajor || kept.exists);
      static_for<kAxes>(
          [&](auto axis) { inside &= along_k.at[axis] + kept.at[axis] < params_.geometry.axes[axis].size; });
      if (ThreadMap::has_line(pass))
        copy(ThreadMap::own_line(pass), ThreadMap::own_byte(word),
             reinterpret_cast<char const*>(kept.offset + along_k.offset), inside);
    });
  }

 private:
  // A window or a tap. An element's address and coordinates are the sums of theirs.
  struct Term {
    int64_t offset;
    uint32_t at[kAxes];  // unsigned, so that one comparison checks both edges
    bool exists;
  };

  CUTLASS_OPS_INLINE Term term(Spot<kAxes> spot, int64_t offset, bool exists) const {
    Term term = {offset, {}, exists};
    static_for<kAxes>(
        [&](auto i) { term.at[i] = spot.at[i], term.offset += spot.at[i] * params_.geometry.axes[i].pitch; });
    return term;
  }

  CUTLASS_OPS_INLINE Term window(int line) const {
    auto const spot = params_.geometry.template window<kAxes>(line);
    return term(spot, spot.rest * params_.image_stride, line < params_.geometry.lines);
  }

  CUTLASS_OPS_INLINE Term tap(int position) const {
    auto const spot = params_.geometry.template tap<kAxes>(position);
    bool const exists = position < params_.geometry.positions && spot.rest < params_.geometry.channels;
    return term(spot, int64_t(Pixels::channel(spot.rest)) * kElementBytes, exists);
  }

  CUTLASS_OPS_INLINE Term term_along_k(int k, int index) const {
    if constexpr (kKMajor) return tap(k + ThreadMap::own_byte(index) / kElementBytes);
    Pixels const pixels(k);
    Term term = window(pixels.line + ThreadMap::own_line(index));
    term.offset += pixels.channel_offset * kElementBytes;
    return term;
  }

  GatherParams const& params_;
  Term kept_[kKept];
};

}  // namespace cutlass_ops
