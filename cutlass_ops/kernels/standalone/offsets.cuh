// Replaces the result of a grouped product with NaN if its offsets are out of order or range.
// Offsets on the GPU are never read back, so this is how a bad one shows.
#pragma once

#include "gather/indices.cuh"

namespace cutlass_ops {

struct OffsetCheckParams {
  Indices ends;
  Strided out;
  int positions, element_bytes;
  int is_integer;  // then the most negative number stands in for NaN
};

// One block, which looks at the offsets while the kernel before it still runs: that one found them complete.
CUTLASS_OPS_INLINE void check_offsets(OffsetCheckParams const& params) {
  let_next_kernel_start();
  Indices const& ends = params.ends;
  bool is_bad = false;
  for (int group = threadIdx.x; group < ends.count; group += blockDim.x)
    is_bad |= ends[group] < (group ? ends[group - 1] : 0) || ends[group] > ends.limit;
  is_bad = __syncthreads_or(is_bad);
  wait_for_previous_kernel();
  if (!is_bad) return;

  for (int line = threadIdx.x / 32; line < ends.limit; line += blockDim.x / 32)
    for (int position = threadIdx.x % 32; position < params.positions; position += 32) {
      char* element = params.out.at({0, 0, line, position});
      if (params.is_integer) *reinterpret_cast<uint32_t*>(element) = 1u << 31;
      else
        for (int byte = 0; byte < params.element_bytes; ++byte) element[byte] = -1;  // NaN in every float type
    }
}

}  // namespace cutlass_ops
