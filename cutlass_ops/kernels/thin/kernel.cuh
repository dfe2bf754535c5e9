// A product in which a team of threads takes a small tile of the result, and each member some of the steps along k.
// Operands go from global memory to registers, since a thin product uses each element only a few times.
#pragma once

#include "common/accumulate.cuh"
#include "epilogue/epilogue.cuh"
#include "thin/loader.cuh"

namespace cutlass_ops::thin {

constexpr int kThreads = 256;

// One digit of a tile's number: a batch axis, with each array's stride, or the tiles along lines or positions.
struct Axis {
  Divisor extent;
  int lines, positions;
  int64_t a, b, out, c, bias, scale_a, scale_b;
};

struct Stride {
  int64_t bytes;
};

template <int kCount, int kArguments> struct Axes : Axes<kCount, kArguments - 1> {
  Stride strides[kCount];  // of one argument of the epilogue's function
};
template <int kCount> struct Axes<kCount, 0> {
  Axis digits[kCount];  // the fastest first
};

// A thread's number in its block has three digits: its lane is the fastest, and its place in the team is the next.
// Neighbouring lanes take neighbouring tiles.
struct Params {
  LoaderParams a, b;
  uint32_t tiles;
  Divisor blocks_per_split;
  int axis_count, steps, steps_per_split, log2_lanes, log2_team;
};

// kUnroll steps are loaded before the first is used. With kRunSteps, so many steps of a thread are added apart from
// its total, which slows the growth of the error.
template <class A, class B, class Accumulator, int kDepth, int kUnroll, int kRunSteps, class Epilogue> struct Kernel {
  static constexpr int kLines = A::kRows, kPositions = B::kRows, kWidth = Epilogue::kWidth;
  static constexpr int kArguments = Epilogue::Function::kArguments;
  using EpilogueParams = typename Epilogue::Params;

  struct Sums {
    Accumulator at[kLines][kPositions];
  };

  template <class Body> static CUTLASS_OPS_INLINE void for_each(Body body) {
    static_for<kLines>([&](auto i) { static_for<kPositions>([&](auto j) { body(i, j); }); });
  }

  // Adds the steps from `step` to `stop` that are `stride` apart.
  static CUTLASS_OPS_INLINE void multiply(A const& a, B const& b, int64_t step, int stop, int stride, Sums& sums) {
    typename A::Fragment of_a[kUnroll] = {};
    typename B::Fragment of_b[kUnroll] = {};
#pragma unroll 1
    for (int left = max(int64_t(0), stop - step); left > 0; left -= kUnroll * stride) {
      static_for<kUnroll>([&](auto u) {
        if (int const own = stop - left; u * stride < left) {
          a.load(of_a[u], own + u * stride);
          b.load(of_b[u], own + u * stride);
        }
      });
      static_for<kUnroll>([&](auto u) {
        if (u * stride < left)
          static_for<kDepth>([&](auto k) {
            for_each([&](auto i, auto j) { accumulate(of_a[u].at(i, k), of_b[u].at(j, k), sums.at[i][j]); });
          });
      });
    }
  }

  static CUTLASS_OPS_INLINE Sums own_sums(A const& a, B const& b, int64_t step, int stop, int stride) {
    Sums totals = {};
    if constexpr (kRunSteps == 0) {
      multiply(a, b, step, stop, stride, totals);
    } else {
#pragma unroll 1
      for (; step < stop; step += kRunSteps * stride) {
        Sums run = {};
        multiply(a, b, step, min(int64_t(stop), step + kRunSteps * stride), stride, run);
        for_each([&](auto i, auto j) { totals.at[i][j] += run.at[i][j]; });
      }
    }
    return totals;
  }

  // Leaves a team's sums with its first member. The whole block must call it.
  static CUTLASS_OPS_INLINE void add_up_team(Sums& sums, int lanes, int team, bool is_first) {
    int const span = lanes * team;
#pragma unroll 1
    for (int distance = lanes; distance < min(span, 32); distance *= 2)
      for_each([&](auto i, auto j) { sums.at[i][j] += from_lane_at(distance, sums.at[i][j]); });
    if (team == 1 || span <= 32) return;

    __shared__ Accumulator line[kPositions][kThreads];
    int const apart = max(lanes, 32);
    static_for<kLines>([&](auto i) {
      if (i > 0) __syncthreads();
      static_for<kPositions>([&](auto j) { line[j][threadIdx.x] = sums.at[i][j]; });
      __syncthreads();
#pragma unroll 1
      for (int other = apart; is_first && other < span; other += apart)
        static_for<kPositions>([&](auto j) { sums.at[i][j] += line[j][threadIdx.x + other]; });
    });
  }

  static CUTLASS_OPS_INLINE void store(EpilogueParams const& epilogue, Place corner, Sums const& sums, int split) {
    static_for<kLines>([&](auto i) {
      static_for<kPositions / kWidth>([&](auto j) {
        Place const place = {0, 0, corner.line + i, corner.position + j * kWidth};
        if (place.line >= epilogue.lines || place.position >= epilogue.positions) return;
        Vector<typename Epilogue::Value, kWidth> scaled;
        static_for<kWidth>([&](auto w) { scaled[w] = Epilogue::times_alpha(epilogue, sums.at[i][j * kWidth + w]); });
        Epilogue::store(epilogue, place, scaled, Epilogue::fetch(epilogue, place), split);
      });
    });
  }

  // The epilogue's parameters are a copy, whose pointers move to this thread's matrix.
  template <int kAxes>
  static CUTLASS_OPS_INLINE void run(Params const& params, Axes<kAxes, kArguments> const& axes,
                                     EpilogueParams epilogue) {
    int const lanes = 1 << params.log2_lanes, team = 1 << params.log2_team;
    int const member = threadIdx.x >> params.log2_lanes & (team - 1);
    uint32_t split = blockIdx.x;
    uint32_t const block = params.blocks_per_split.split(split);
    uint32_t const group = threadIdx.x >> (params.log2_lanes + params.log2_team);
    uint32_t rest = block * (kThreads >> params.log2_team) + group * lanes + (threadIdx.x & (lanes - 1));
    bool const has_tile = rest < params.tiles;

    Place corner = {};
    int64_t a_offset = 0, b_offset = 0;
#pragma unroll(kAxes <= 4 ? kAxes : 1)
    for (int i = 0; i < kAxes; ++i) {
      if (i == params.axis_count) break;
      Axis const& axis = axes.digits[i];
      uint32_t const index = axis.extent.split(rest);
      corner.line += index * axis.lines, corner.position += index * axis.positions;
      a_offset += index * axis.a, b_offset += index * axis.b;
      epilogue.out.base += index * axis.out, epilogue.c.base += index * axis.c, epilogue.bias.base += index * axis.bias;
      epilogue.scale_a.base += index * axis.scale_a, epilogue.scale_b.base += index * axis.scale_b;
      if constexpr (kArguments > 0)
        static_for<kArguments>([&](auto j) {
          epilogue.arguments[j].array.base += index * static_cast<Axes<kAxes, j + 1> const&>(axes).strides[i].bytes;
        });
    }
    A const a(params.a, a_offset, corner.line);
    B const b(params.b, b_offset, corner.position);
    int64_t const first = int64_t(split) * params.steps_per_split;
    int const stop = has_tile ? min(int64_t(params.steps), first + params.steps_per_split) : 0;
    wait_for_previous_kernel();

    Sums sums = own_sums(a, b, first + member, stop, team);
    add_up_team(sums, lanes, team, member == 0);
    if (has_tile && member == 0) store(epilogue, corner, sums, split);
  }
};

}  // namespace cutlass_ops::thin
