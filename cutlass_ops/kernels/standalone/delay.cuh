// Keeps a stream busy, so that the host can queue what is to be timed before the GPU reaches it.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops {

struct DelayParams {
  int64_t cycles;
};

// It touches no memory, and never lets the next kernel start early.
CUTLASS_OPS_INLINE void delay(DelayParams const& params) {
  for (int64_t const start = clock64(); clock64() - start < params.cycles;) {
  }
}

}  // namespace cutlass_ops
