// The shapes that the parts of a DMMA kernel agree on.
#pragma once

#include "sm80/tile.cuh"
#include "sm90/tile.cuh"

namespace cutlass_ops::dmma {

using sm80::kSquare;

// wgmma has no float64, so each warp is a consumer by itself. kThreads counts only them, and they come first.
template <int kM, int kN, int kWarpsM, int kWarpsN> struct Tile : sm80::Tile<kM, kN, kWarpsM, kWarpsN> {
  static constexpr int kConsumers = kWarpsM * kWarpsN;
};

// One stage of one operand, as TMA swizzles it. A square's 16 rows or columns take 16 rows of shared memory.
template <class Layout, class Element_, bool kConjugate> struct OperandTile : Layout {
  using Element = Element_;
  static constexpr bool kKMajor = Layout::kMajor == sm90::Major::K;

  // Which row or column of a square stands for `index` of the 8 in one half of a fragment.
  // In this order, the lanes that shared memory serves together read different banks.
  static constexpr int place(int half, int index) {
    if constexpr (sizeof(Element) == 16) return 8 * half + index % 2 * 4 + index / 2;
    else if constexpr (kKMajor) return 8 * half + index % 4 * 2 + index / 4;
    else return 4 * half + index % 2 + index / 2 % 2 * 8 + index / 4 * 2;
  }

  static constexpr int offset(int row, int k) {
    if constexpr (kKMajor) return sm90::swizzled_offset(row, k * sizeof(Element));
    else return sm90::swizzled_offset(row - row % Layout::kDepth + k, row % Layout::kDepth * sizeof(Element));
  }

  // The element at the sum of two offsets, whose rows and k have no bit in common.
  template <bool kByParts> static CUTLASS_OPS_INLINE Element read(char const* tile, int own, int constant) {
    auto at = [&](int bytes) { return tile + (own ^ bytes % sm90::kRowBytes) + (bytes - bytes % sm90::kRowBytes); };
    Element element;
    if constexpr (kByParts)
      static_for<kPartsOf<Element>>(
          [&](auto part) { part_of<part>(element) = *reinterpret_cast<double const*>(at(constant + 8 * part)); });
    else element = *reinterpret_cast<Element const*>(at(constant));
    return conjugated_if<kConjugate>(element);
  }
};

}  // namespace cutlass_ops::dmma
