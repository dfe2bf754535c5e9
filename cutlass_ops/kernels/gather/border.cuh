// How an image continues past its edges.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops {

enum Border : int { kConstant, kNearest, kReflect, kMirror, kWrap };

// The pixel that stands for a position on an axis, however far outside, or -1 for the constant.
CUTLASS_OPS_INLINE int pixel_for(int position, int size, Border border) {
  if (uint32_t(position) < uint32_t(size)) return position;
  if (border == kConstant) return -1;
  if (border == kNearest || size == 1) return position < 0 ? 0 : size - 1;
  uint32_t const period = border == kWrap ? size : 2u * (size - (border == kMirror));
  uint32_t const phase = position < 0 ? period - 1 - uint32_t(~position) % period : position % period;
  return phase < uint32_t(size) ? phase : period - phase - (border == kReflect);
}

}  // namespace cutlass_ops
