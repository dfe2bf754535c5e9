// Copies an array of any number of axes into another order of them, with both sides coalesced.
//
// The axes fall into two groups, and each group counts as one axis: x has those that are nearest in the source, and y
// those that are nearest in the target. A block copies one tile of x by y.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops::permutation {

constexpr int kThreads = 256, kMostAxes = 32;

struct Axis {
  Divisor extent;
  int64_t source, target;
};

struct Group {
  uint32_t size;
  int axis_count, log2_side;  // a tile's side is at most kThreads
  Axis axes[kMostAxes];       // the fastest first
};

struct Params {
  char const* source;
  char* target;
  Divisor tiles_along_x;
  Group x, y;
};

// Where one side of a tile lies in the source and in the target.
struct Side {
  int64_t source[kThreads], target[kThreads];

  // Returns how much of the side lies inside the array.
  CUTLASS_OPS_INLINE int locate(Group const& group, uint32_t tile) {
    uint32_t rest = (tile << group.log2_side) + threadIdx.x;
    int const length = min(1u << group.log2_side, group.size - (tile << group.log2_side));
    if (threadIdx.x < length) {
      int64_t in_source = 0, in_target = 0;
#pragma unroll 1
      for (int i = 0; i < group.axis_count; ++i) {
        uint32_t const index = group.axes[i].extent.split(rest);
        in_source += index * group.axes[i].source, in_target += index * group.axes[i].target;
      }
      source[threadIdx.x] = in_source, target[threadIdx.x] = in_target;
    }
    return length;
  }
};

// Calls body(turn, fast, slow) for this thread's elements of a tile. Neighbouring threads are neighbours along `fast`.
template <int kTurns, class Body>
CUTLASS_OPS_INLINE void for_own_elements(int log2_fast_side, int fast_length, int slow_length, Body body) {
  int const fast = threadIdx.x & ((1 << log2_fast_side) - 1);
  if (fast >= fast_length) return;
  static_for<kTurns>([&](auto turn) {
    if (int const slow = (turn * kThreads + threadIdx.x) >> log2_fast_side; slow < slow_length) body(turn, fast, slow);
  });
}

// A tile has at most kTurns words for each thread. Without kTransposes, x is nearest in the target too.
template <int kBytes, int kTurns, bool kTransposes> CUTLASS_OPS_INLINE void permute(Params const& params) {
  __shared__ Side xs, ys;
  uint32_t y_tile = blockIdx.x;
  uint32_t const x_tile = params.tiles_along_x.split(y_tile);
  int const width = xs.locate(params.x, x_tile), height = ys.locate(params.y, y_tile);
  __syncthreads();
  wait_for_previous_kernel();

  auto const along_x = [&](auto body) { for_own_elements<kTurns>(params.x.log2_side, width, height, body); };
  auto const target = [&](int x, int y) -> Word<kBytes>& {
    return *reinterpret_cast<Word<kBytes>*>(params.target + xs.target[x] + ys.target[y]);
  };
  Word<kBytes> words[kTurns];
  along_x([&](auto turn, int x, int y) {
    words[turn] = *reinterpret_cast<Word<kBytes> const*>(params.source + xs.source[x] + ys.source[y]);
  });
  if constexpr (kTransposes) {
    __shared__ Word<kBytes> tile[(kTurns + 1) * kThreads];
    int const pitch = (1 << params.x.log2_side) + 1;  // odd, so that a column meets every bank
    along_x([&](auto turn, int x, int y) { tile[y * pitch + x] = words[turn]; });
    __syncthreads();
    for_own_elements<kTurns>(params.y.log2_side, height, width,
                             [&](auto, int y, int x) { target(x, y) = tile[y * pitch + x]; });
  } else {
    along_x([&](auto turn, int x, int y) { target(x, y) = words[turn]; });
  }
}

}  // namespace cutlass_ops::permutation
