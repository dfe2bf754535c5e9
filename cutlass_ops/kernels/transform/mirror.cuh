// Completes symmetric or Hermitian matrices in place, from the elements whose position is at most their line.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops {

struct MirrorParams {
  Strided matrices;
  Divisor squares_per_side, inner_batches;
  int side;
};

// A block takes one square of 32 x 32 through shared memory, so that its reads and its writes are both coalesced.
template <class Element, bool kConjugate, int kThreads> CUTLASS_OPS_INLINE void mirror(MirrorParams const& params) {
  constexpr int kSquare = 32, kLinesPerPass = kThreads / kSquare;
  __shared__ Word<sizeof(Element)> words[kSquare][kSquare + 1];
  uint32_t rest = blockIdx.x;
  int const first_position = params.squares_per_side.split(rest) * kSquare;
  int const first_line = params.squares_per_side.split(rest) * kSquare;
  int const inner_batch = params.inner_batches.split(rest);
  wait_for_previous_kernel();
  if (first_position > first_line) return;

  auto at = [&](int line, int position) -> Element& {
    return *reinterpret_cast<Element*>(params.matrices.at({int(rest), inner_batch, line, position}));
  };
  // Calls body(staged, line, position) for this thread's elements of the triangle, with lanes along one axis or the
  // other.
  auto for_each = [&](bool lanes_are_lines, auto body) {
    static_for<kSquare / kLinesPerPass>([&](auto pass) {
      int const lane = threadIdx.x % kSquare, other = threadIdx.x / kSquare + pass * kLinesPerPass;
      int const i = lanes_are_lines ? lane : other, j = lanes_are_lines ? other : lane;
      if (first_line + i < params.side && first_position + j <= first_line + i)
        body(reinterpret_cast<Element&>(words[i][j]), first_line + i, first_position + j);
    });
  };
  for_each(false, [&](Element& staged, int line, int position) { staged = at(line, position); });
  __syncthreads();
  for_each(true, [&](Element value, int line, int position) {
    if constexpr (kConjugate) value.im = line == position ? value.im - value.im : -value.im;  // NaN stays NaN
    at(position, line) = value;
  });
}

}  // namespace cutlass_ops
