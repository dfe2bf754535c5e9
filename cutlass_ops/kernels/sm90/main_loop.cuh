// A consumer's walk along K, in two kinds. `begin` calls `started` once the first stage is under way and
// `each_step(steps_left)` while the tensor cores are busy. The accumulators are complete only after `end`.
#pragma once

#include "sm90/mma.cuh"
#include "transform/bf16x3_copy.cuh"

namespace cutlass_ops::sm90 {

// The tensor cores keep the accumulators from the first step to the last.
struct RunningSum {
  static constexpr int kStagesPerStep = 1;

  template <class Mma, class Pipeline, class Started, class EachStep>
  static CUTLASS_OPS_INLINE void begin(typename Mma::Accumulators& accumulators, Mma const& mma, Pipeline& pipeline,
                                       int steps, Started started, EachStep each_step) {
    // The first step stands apart so that the compiler can see that the last tile's accumulators are dead.
    pipeline.wait_until_full();
    mma.start(accumulators, pipeline.stage(), false);
    started();
#pragma unroll 1
    for (int steps_left = steps - 1;; --steps_left) {
      pipeline.advance();
      each_step(steps_left);
      if (steps_left == 0) break;
      pipeline.wait_until_full();
      mma.start(accumulators, pipeline.stage(), true);
      cute::warpgroup_wait<1>();
      pipeline.release(1);
    }
  }

  template <class Accumulators, class Pipeline>
  static CUTLASS_OPS_INLINE void end(Accumulators& accumulators, Pipeline& pipeline) {
    cute::warpgroup_wait<0>();
    for (auto& slab : accumulators) fence(slab);
    pipeline.release(1);
  }
};

// Tensor cores truncate as they add, and for float8 keep only 14 bits. So each step is summed by itself
// and then added in registers, while another consumer has the tensor cores.
// With kBf16x3, a step is one stage for each component of float32 operands.
template <bool kBf16x3, bool kSwapped> struct StepwiseSum {
  using Products = bf16x3::Products<kSwapped>;
  static constexpr int kStagesPerStep = kBf16x3 ? bf16x3::kCount : 1;

  template <class Mma, class Pipeline, class Started, class EachStep>
  static CUTLASS_OPS_INLINE void begin(typename Mma::Accumulators& accumulators, Mma const& mma, Pipeline& pipeline,
                                       int steps, Started started, EachStep each_step) {
    static_for<Mma::kSlabs>(
        [&](auto slab) { static_for<Mma::kAccumulatorsPerSlab>([&](auto i) { accumulators[slab][i] = 0; }); });
    started();
#pragma unroll 1
    for (int steps_left = steps - 1; steps_left >= 0; --steps_left) {
      static_for<kStagesPerStep>([&](auto) { pipeline.wait_until_full(), pipeline.advance(); });
      auto stage_of = [&](int component) { return pipeline.stage(kStagesPerStep - component); };
      static_for<Mma::kSlabs>([&](auto slab) {
        float partial[Mma::kAccumulatorsPerSlab];
        cute::warpgroup_arrive();
        if constexpr (kBf16x3) {
          static_for<bf16x3::kProducts>([&](auto i) {
            mma.issue_slab(partial, slab, stage_of(Products::of_a(i)), stage_of(Products::of_b(i)), i > 0);
            // A batch ends with the last use of a component, so that its stage can be freed before the others.
            if constexpr (i == 1 || i == 4) cute::warpgroup_commit_batch();
          });
        } else {
          mma.issue_slab(partial, slab, stage_of(0), stage_of(0), false);
        }
        cute::warpgroup_commit_batch();
        if constexpr (slab == 0) each_step(steps_left);
        static_for<kStagesPerStep>([&](auto component) {
          cute::warpgroup_wait<kStagesPerStep - 1 - component>();
          if (slab == Mma::kSlabs - 1) pipeline.release(kStagesPerStep - component);
        });
        fence(partial);
        static_for<Mma::kAccumulatorsPerSlab>([&](auto i) {
          accumulators[slab][i] = fma(partial[i], kBf16x3 ? bf16x3::kUnscale : 1.f, accumulators[slab][i]);
        });
        // Without this the additions sink below the next slab's product, which then needs more registers.
        fence(accumulators[slab]);
      });
    }
  }

  template <class Accumulators, class Pipeline> static CUTLASS_OPS_INLINE void end(Accumulators&, Pipeline&) {}
};

}  // namespace cutlass_ops::sm90
