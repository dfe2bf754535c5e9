// One consumer's multiplication of one stage, on the tensor cores.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

CUTLASS_OPS_INLINE float& as_register(float& sum) { return sum; }
CUTLASS_OPS_INLINE uint32_t& as_register(int& sum) { return reinterpret_cast<uint32_t&>(sum); }

// Stops the compiler from moving a use of these registers past a wgmma, or past the wait for one.
template <class Accumulator, int kCount> CUTLASS_OPS_INLINE void fence(Accumulator (&accumulators)[kCount]) {
  static_for<kCount>([&](auto i) { cute::warpgroup_fence_operand(as_register(accumulators[i])); });
}

// Atom is one of CuTe's wgmma atoms of 64 x N by 32 bytes of K, with both operands in shared memory.
template <class Tile, class Atom, class OperandA, class OperandB> class Mma {
 public:
  using Accumulators = typename Tile::Accumulators;
  static constexpr int kSlabs = Tile::kSlabs, kAccumulatorsPerSlab = Tile::kGroups * 4, kAtomsPerStage = kRowBytes / 32;

  // The tiles of successive stages follow each other from `a` and from `b`.
  CUTLASS_OPS_INLINE Mma(char const* a, char const* b, int consumer)
      : a_(descriptor_unit(a) + consumer * Tile::kSlabs * kSlabBytes / 16), b_(descriptor_unit(b)) {}

  // Returns at once. Unless `accumulate`, the product replaces the accumulators.
  CUTLASS_OPS_INLINE void start(Accumulators& accumulators, int stage, bool accumulate) const {
    cute::warpgroup_arrive();
    static_for<kAtomsPerStage>([&](auto k) {
      static_for<kSlabs>([&](auto slab) { issue(accumulators[slab], slab, stage, stage, k, accumulate || k > 0); });
    });
    cute::warpgroup_commit_batch();
  }

  // For a caller that forms its own batches.
  CUTLASS_OPS_INLINE void issue_slab(float* accumulators, int slab, int stage_a, int stage_b, bool accumulate) const {
    static_for<kAtomsPerStage>([&](auto k) { issue(accumulators, slab, stage_a, stage_b, k, accumulate || k > 0); });
  }

  CUTLASS_OPS_INLINE void issue(typename Tile::Accumulator* accumulators, int slab, int stage_a, int stage_b, int k,
                                bool accumulate) const {
    uint32_t const a = a_ + stage_a * (OperandA::kBytes / 16), b = b_ + stage_b * (OperandB::kBytes / 16);
    fma(describe<OperandA>(a + slab * kSlabBytes / 16, k), describe<OperandB>(b, k), accumulators, accumulate,
        cute::make_index_sequence<kAccumulatorsPerSlab>{});
  }

 private:
  // Descriptors count shared memory in units of 16 bytes, within the block's own window.
  static CUTLASS_OPS_INLINE uint32_t descriptor_unit(char const* pointer) {
    return cute::cast_smem_ptr_to_uint(pointer) / 16 % (1 << 14);
  }

  template <class Operand> static CUTLASS_OPS_INLINE uint64_t describe(uint32_t tile, int k) {
    constexpr bool kKMajor = Operand::kMajor == Major::K;
    static_assert(kKMajor || Operand::kElementBytes == 2, "wgmma transposes only 16-bit elements");
    constexpr int kAtomBytes = (kKMajor ? kRowBytes : Operand::kDepth * kRowBytes) / kAtomsPerStage;
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.layout_type_ = uint8_t(cute::SM90::GMMA::LayoutType::B128);
    descriptor.bitfield.stride_byte_offset_ = 8 * kRowBytes / 16;
    descriptor.bitfield.leading_byte_offset_ = kKMajor ? 0 : kSlabBytes / 16;
    descriptor.reg32_[0] += tile + k * kAtomBytes / 16;
    return descriptor;
  }

  template <size_t... kIndex>
  static CUTLASS_OPS_INLINE void fma(uint64_t a, uint64_t b, typename Tile::Accumulator* accumulators, bool accumulate,
                                     cute::index_sequence<kIndex...>) {
    Atom::fma(a, b, as_register(accumulators[kIndex])..., cute::SM90::GMMA::ScaleOut(accumulate));
  }

  uint32_t a_, b_;
};

}  // namespace cutlass_ops::sm90
