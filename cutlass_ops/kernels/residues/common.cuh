// What the kernels of a product by residues agree on.
#pragma once

#include "common/accumulate.cuh"

namespace cutlass_ops::residues {

constexpr int kThreads = 256, kMostModuli = 17, kLimbs = 3;
constexpr int kRegion = 128;  // the side of a square of results that the guard passes or fails as one

// Of a row of a, or a column of b. The norms are upper bounds, for the real and the imaginary parts.
struct Line {
  float norms[2];   // of the scaled numbers, in steps of their magnitudes
  float errors[2];  // of what rounding adds to those, in the same steps times a unit of roundoff. NaN unless finite
  int shift;        // the power of two by which the line is scaled
};

// See gate.py. No result is stored twice, so `c` may be the output.
struct Gate {
  int* failures;
  bool* has_failed;  // for each region
  int regions_across;
  int most_failures;  // past which the native kernel is quicker alone

  struct Verdict {
    Gate const& gate;
    bool is_open, has_fallbacks;

    CUTLASS_OPS_INLINE bool has_some_fallbacks() const { return is_open && has_fallbacks; }
    CUTLASS_OPS_INLINE bool is_closed() const { return !is_open; }

    CUTLASS_OPS_INLINE bool falls_back(int line, int position) const {
      return !is_open || gate.has_failed[line / kRegion * gate.regions_across + position / kRegion];
    }
  };

  CUTLASS_OPS_INLINE Verdict verdict() const {
    wait_for_previous_kernel();
    return known_verdict();
  }

  // For a kernel that has waited already.
  CUTLASS_OPS_INLINE Verdict known_verdict() const {
    int const count = __ldcg(failures);
    return {*this, count <= most_failures, count > 0};
  }
};

}  // namespace cutlass_ops::residues
