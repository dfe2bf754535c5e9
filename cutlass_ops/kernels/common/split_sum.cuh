// The one order in which the slices of split-K are added, so that a result's bits do not depend on its tile.
//
// Each group of kSlicesPerGroup neighbouring slices is added as a binary tree, and the groups are then added in an
// order that only their number and the result's size decide. A cluster adds all slices, or a subtree of a group.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops {

constexpr int kTreeLevels = 3, kSlicesPerGroup = 1 << kTreeLevels;

// The sum of slice(Constant<i>) for kCount values of i from kFirst on. Each is a Vector.
template <int kCount, int kFirst = 0, class Slice> CUTLASS_OPS_INLINE auto tree_sum(Slice slice) {
  static_assert(kCount <= kSlicesPerGroup);
  if constexpr (kCount == 1) {
    return slice(Constant<kFirst>{});
  } else {
    constexpr int kLeft = kCount > 4 ? 4 : kCount > 2 ? 2 : 1;
    auto left = tree_sum<kLeft, kFirst>(slice);
    auto const right = tree_sum<kCount - kLeft, kFirst + kLeft>(slice);
    static_for<sizeof(left) / sizeof(left[0])>([&](auto i) { left[i] += right[i]; });
    return left;
  }
}

}  // namespace cutlass_ops
