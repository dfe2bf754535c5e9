// Fails each region in which rounding the operands could add more than a unit of roundoff times |a| @ |b|, or in which
// plain arithmetic could overflow. Each part of a complex result is held to its own terms.
#pragma once

#include "residues/common.cuh"

namespace cutlass_ops::residues {

struct GuardParams {
  Strided sums;  // [plane, line, position]: the products of the magnitudes
  Line const *of_lines, *of_positions;
  int least_shifts;  // with less between two lines, their dot product could overflow
};

// A block takes one region.
template <int kParts> CUTLASS_OPS_INLINE void guard(GuardParams const& params, Gate const& gate) {
  constexpr int kWidth = 4, kThreadsAcross = kRegion / kWidth;
  int const first_line = blockIdx.x / gate.regions_across * kRegion;
  int const position = blockIdx.x % gate.regions_across * kRegion + threadIdx.x % kThreadsAcross * kWidth;
  wait_for_previous_kernel();
  Line columns[kWidth];
  static_for<kWidth>([&](auto i) { columns[i] = params.of_positions[position + i]; });

  bool passes = true;
#pragma unroll 4
  for (int line = threadIdx.x / kThreadsAcross; line < kRegion; line += kThreads / kThreadsAcross) {
    Line const a = params.of_lines[first_line + line];
    Vector<int, kWidth> sums[kParts];
    static_for<kParts>([&](auto plane) {
      sums[plane] =
          *reinterpret_cast<Vector<int, kWidth> const*>(params.sums.at({0, plane, first_line + line, position}));
    });
    static_for<kWidth>([&](auto i) {
      Line const& b = columns[i];
      passes &= a.shift + b.shift >= params.least_shifts;
      static_for<kParts>([&](auto part) {
        float error = 0;
        static_for<kParts>(
            [&](auto own) { error += a.errors[own] * b.norms[own ^ part] + a.norms[own] * b.errors[own ^ part]; });
        uint32_t const first = sums[0][i], last = sums[kParts - 1][i];
        passes &= error <= float((part ? first - last : first + last) / 2);
      });
    });
  }
  passes = __syncthreads_and(passes);
  if (threadIdx.x > 0) return;
  gate.has_failed[blockIdx.x] = !passes;
  if (!passes) atomicAdd(gate.failures, 1);
}

}  // namespace cutlass_ops::residues
