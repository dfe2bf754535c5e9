// One consumer's multiplication of one stage, on the tensor cores.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

// Atom is one of CuTe's 64 x N x 16 wgmma atoms with both operands in shared memory.
template <class Tile, class Atom, class OperandA, class OperandB> class Mma {
  using Sums = typename Tile::Sums;

 public:
  // The tiles of successive stages follow each other from `a` and from `b`.
  CUTLASS_OPS_INLINE Mma(char const* a, char const* b, int consumer)
      : a_(descriptor_unit(a) + consumer * Tile::kSlabs * kSlabBytes / 16), b_(descriptor_unit(b)) {}

  // Returns at once. Unless `accumulate`, the product replaces the sums.
  CUTLASS_OPS_INLINE void start(Sums& sums, int stage, bool accumulate) const {
    uint32_t const a = a_ + stage * (OperandA::kBytes / 16), b = b_ + stage * (OperandB::kBytes / 16);
    cute::warpgroup_arrive();
    static_for<kStepDepth / kAtomDepth>([&](auto k) {
      static_for<Tile::kSlabs>([&](auto slab) {
        issue(describe<OperandA>(a + slab * kSlabBytes / 16, k), describe<OperandB>(b, k), sums[slab],
              accumulate || k > 0, cute::make_index_sequence<Tile::kGroups * 4>{});
      });
    });
    cute::warpgroup_commit_batch();
  }

  static CUTLASS_OPS_INLINE void wait_for_all_but_last() { cute::warpgroup_wait<1>(); }

  static CUTLASS_OPS_INLINE void wait_for_all(Sums& sums) {
    cute::warpgroup_wait<0>();
    // Stops the compiler from reading a sum before that wait.
#pragma unroll
    for (auto& slab : sums)
#pragma unroll
      for (float& sum : slab) cute::warpgroup_fence_operand(sum);
  }

 private:
  static constexpr int kAtomDepth = 16;

  // Descriptors count shared memory in units of 16 bytes, within the block's own window.
  static CUTLASS_OPS_INLINE uint32_t descriptor_unit(char const* pointer) {
    return cute::cast_smem_ptr_to_uint(pointer) / 16 % (1 << 14);
  }

  template <class Operand> static CUTLASS_OPS_INLINE uint64_t describe(uint32_t tile, int k) {
    constexpr bool kKMajor = Operand::kMajor == Major::K;
    constexpr int kAtomBytes = kAtomDepth * (kKMajor ? kElementBytes : kRowBytes);
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.layout_type_ = uint8_t(cute::SM90::GMMA::LayoutType::B128);
    descriptor.bitfield.stride_byte_offset_ = 8 * kRowBytes / 16;
    descriptor.bitfield.leading_byte_offset_ = kKMajor ? 0 : kSlabBytes / 16;
    descriptor.reg32_[0] += tile + k * kAtomBytes / 16;
    return descriptor;
  }

  template <size_t... kIndex>
  static CUTLASS_OPS_INLINE void issue(uint64_t a, uint64_t b, float* sums, bool accumulate,
                                       cute::index_sequence<kIndex...>) {
    Atom::fma(a, b, sums[kIndex]..., cute::SM90::GMMA::ScaleOut(accumulate));
  }

  uint32_t a_, b_;
};

}  // namespace cutlass_ops::sm90
