// A consumer's walk along K, in three kinds. `begin` calls `started` once the first stage is under way and
// `each_step(steps_left)` while the tensor cores are busy, if it `calls_each_step()`. The accumulators are complete
// only after `end`.
#pragma once

#include "sm90/mma.cuh"
#include "transform/bf16x3_copy.cuh"

namespace cutlass_ops::sm90 {

// The tensor cores keep the accumulators from the first step to the last.
struct RunningSum {
  static constexpr int kStagesPerStep = 1;
  static constexpr bool calls_each_step() { return true; }

  template <class Mma, class Pipeline, class Turns, class Started, class EachStep>
  static CUTLASS_OPS_INLINE void begin(typename Mma::Accumulators& accumulators, Mma const& mma, Pipeline& pipeline,
                                       Turns const&, int steps, Started started, EachStep each_step) {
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

template <class Mma> CUTLASS_OPS_INLINE void clear(typename Mma::Accumulators& accumulators) {
  static_for<Mma::kSlabs>(
      [&](auto slab) { static_for<Mma::kAccumulatorsPerSlab>([&](auto i) { accumulators[slab][i] = 0; }); });
}

// Tensor cores keep only 14 bits of a sum of float8 products. So each step is summed by itself and then added in
// registers, while another consumer has the tensor cores.
struct StepwiseSum {
  static constexpr int kStagesPerStep = 1;
  static constexpr bool calls_each_step() { return true; }

  template <class Mma, class Pipeline, class Turns, class Started, class EachStep>
  static CUTLASS_OPS_INLINE void begin(typename Mma::Accumulators& accumulators, Mma const& mma, Pipeline& pipeline,
                                       Turns const&, int steps, Started started, EachStep each_step) {
    clear<Mma>(accumulators);
    started();
#pragma unroll 1
    for (int steps_left = steps - 1; steps_left >= 0; --steps_left) {
      pipeline.wait_until_full(), pipeline.advance();
      static_for<Mma::kSlabs>([&](auto slab) {
        float partial[Mma::kAccumulatorsPerSlab];
        cute::warpgroup_arrive();
        mma.issue_slab(partial, slab, pipeline.stage(1), pipeline.stage(1), false);
        cute::warpgroup_commit_batch();
        if constexpr (slab == 0) each_step(steps_left);
        cute::warpgroup_wait<0>();
        if (slab == Mma::kSlabs - 1) pipeline.release(1);
        fence(partial);
        static_for<Mma::kAccumulatorsPerSlab>([&](auto i) { accumulators[slab][i] += partial[i]; });
        // Without this the additions sink below the next slab's product, which then needs more registers.
        fence(accumulators[slab]);
      });
    }
  }

  template <class Accumulators, class Pipeline> static CUTLASS_OPS_INLINE void end(Accumulators&, Pipeline&) {}
};

// A stepwise sum whose step is one stage for each component of float32 operands.
template <bool kSwapped> struct Bf16x3Sum {
  static constexpr int kStagesPerStep = bf16x3::kCount;

  bf16x3::Compensation compensation;

  CUTLASS_OPS_INLINE bool calls_each_step() const { return compensation != bf16x3::Compensation::kEachInstruction; }

  template <class Mma, class Pipeline, class Turns, class Started, class EachStep>
  CUTLASS_OPS_INLINE void begin(typename Mma::Accumulators& accumulators, Mma const& mma, Pipeline& pipeline,
                                Turns const& turns, int steps, Started started, EachStep each_step) const {
    clear<Mma>(accumulators);
    started();
    auto for_each_step = [&](auto body) {
      typename Mma::Accumulators partials;
      clear<Mma>(partials);
#pragma unroll 1
      for (int steps_left = steps - 1; steps_left >= 0; --steps_left) {
        static_for<kStagesPerStep>([&](auto) { pipeline.wait_until_full(), pipeline.advance(); });
        static_for<Mma::kSlabs>([&](auto slab) {
          body(Step<Mma, Pipeline, slab>{accumulators[slab], partials[slab], mma, pipeline}, slab, steps_left);
        });
      }
    };
    if (calls_each_step()) {
      bool const compensates = compensation == bf16x3::Compensation::kEachStep;
      for_each_step([&](auto step, auto slab, int steps_left) {
        step.start(compensates);
        if constexpr (slab == 0) each_step(steps_left);
        step.finish(compensates);
      });
    } else {
      for_each_step([&](auto step, int, int) { step.add_each_instruction(turns, steps); });
      turns.pass(steps);
    }
  }

  template <class Accumulators, class Pipeline> static CUTLASS_OPS_INLINE void end(Accumulators&, Pipeline&) {}

 private:
  using Products = bf16x3::Products<kSwapped>;

  // Of one slab.
  template <class Mma, class Pipeline, int kSlab> struct Step {
    float (&totals)[Mma::kAccumulatorsPerSlab], (&partials)[Mma::kAccumulatorsPerSlab];
    Mma const& mma;
    Pipeline const& pipeline;

    CUTLASS_OPS_INLINE void start(bool compensates) {
      cute::warpgroup_arrive();
      static_for<bf16x3::kProducts>([&](auto product) {
        issue(product, product > 0 || compensates);
        // A batch ends with the last use of a component, so that its stage can be freed before the others.
        if constexpr (product == kLastWithLow || product >= kLastWithMiddle) cute::warpgroup_commit_batch();
      });
    }

    CUTLASS_OPS_INLINE void finish(bool compensates) {
      static_for<bf16x3::kCount>([&](auto component) {
        cute::warpgroup_wait<bf16x3::kHigh - component>();
        release(component);
      });
      if (compensates) add_partials<true>();
      else add_partials<false>();
    }

    // The consumers take turns at the small products, so that one's additions run beside another's products.
    template <class Turns> CUTLASS_OPS_INLINE void add_each_instruction(Turns const& turns, int steps) {
      turns.wait_for_step(steps);
      cute::warpgroup_arrive();
      static_for<kLastWithMiddle + 1>([&](auto product) {
        issue(product, true);
        if constexpr (product >= kLastWithLow) cute::warpgroup_commit_batch();
        if constexpr (product == kLastWithLow + 1) cute::warpgroup_wait<1>(), release(bf16x3::kLow);
      });
      turns.pass_step(steps);
      cute::warpgroup_wait<0>();
      release(bf16x3::kMiddle);
#pragma unroll 1
      for (int k = 0; k < Mma::kAtomsPerStage; ++k) {
        cute::warpgroup_arrive();
        mma.issue(partials, kSlab, stage_of(bf16x3::kHigh), stage_of(bf16x3::kHigh), k, true);
        cute::warpgroup_commit_batch();
        cute::warpgroup_wait<0>();
        if (k + 1 == Mma::kAtomsPerStage) release(bf16x3::kHigh);
        add_partials<true>();
      }
    }

   private:
    static constexpr int kLastWithLow = 1, kLastWithMiddle = 4;

    CUTLASS_OPS_INLINE int stage_of(int component) const { return pipeline.stage(kStagesPerStep - component); }

    CUTLASS_OPS_INLINE void issue(int product, bool accumulate) {
      mma.issue_slab(partials, kSlab, stage_of(Products::of_a(product)), stage_of(Products::of_b(product)), accumulate);
    }

    CUTLASS_OPS_INLINE void release(int component) const {
      if constexpr (kSlab == Mma::kSlabs - 1) pipeline.release(kStagesPerStep - component);
    }

    template <bool kCompensated> CUTLASS_OPS_INLINE void add_partials() {
      fence(partials);
      static_for<Mma::kAccumulatorsPerSlab>([&](auto i) {
        // ptxas moves nothing across this no-op. Otherwise it starts more additions than wide tiles have registers for.
        if constexpr (kCompensated && i % 16 == 0) asm volatile("pmevent 0;");
        if constexpr (kCompensated) bf16x3::add_scaled_compensated(totals[i], partials[i]);
        else totals[i] = fma(partials[i], bf16x3::kUnscale, totals[i]);
      });
      fence(totals), fence(partials);  // as in StepwiseSum
    }
  };
};

}  // namespace cutlass_ops::sm90
