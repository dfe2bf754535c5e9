// The caller's indices, which no kernel trusts.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops {

struct Indices {
  char const* base;
  int64_t stride;
  int count;
  int limit;    // the number of things that they index
  int is_wide;  // 64 bits each, or else 32

  // By halves, so that several can be in flight without a branch on their width.
  CUTLASS_OPS_INLINE int64_t operator[](int place) const {
    auto const* words = reinterpret_cast<int const*>(base + place * stride);
    int const low = words[0], high = words[is_wide];
    return int64_t(is_wide ? high : low >> 31) << 32 | uint32_t(low);
  }

  // -1 for an index that is out of range, and for a place past the last.
  CUTLASS_OPS_INLINE int picked(int place) const {
    uint64_t const index = (*this)[min(place, count - 1)];
    return place < count && index < uint32_t(limit) ? int(index) : -1;
  }

  CUTLASS_OPS_INLINE void prefetch(int place) const {
    if (place < count) asm volatile("prefetch.global.L2 [%0];" : : "l"(base + place * stride));
  }

  // For indices that are the ends of ranges: the range in which `index` lies, or else the last.
  CUTLASS_OPS_INLINE int range_of(int index) const {
    int low = 0;
    for (int high = count - 1; low < high;) {
      int const middle = low + (high - low) / 2;
      if ((*this)[middle] > index) high = middle;
      else low = middle + 1;
    }
    return low;
  }
};

}  // namespace cutlass_ops
