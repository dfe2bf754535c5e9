// Writes the taps of a Gaussian, or of one of its derivatives. One block does it, so that no upload makes a call wait.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops::filter {

struct GaussianParams {
  char* taps;
  double sigma;
  int radius, order;
};

template <class Weight, int kBlock> CUTLASS_OPS_INLINE void gaussian_taps(GaussianParams const& params) {
  __shared__ double of_warps[kBlock / 32];
  auto distance = [&](int tap) { return (tap - params.radius) / params.sigma; };
  auto bell = [](double z) { return exp(-0.5 * z * z); };
  double own = 0, total = 0;
  for (int tap = threadIdx.x; tap <= 2 * params.radius; tap += kBlock) own += bell(distance(tap));
  for (int lanes = 1; lanes < 32; lanes *= 2) own += from_lane_at(lanes, own);
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = own;
  __syncthreads();
  static_for<kBlock / 32>([&](auto warp) { total += of_warps[warp]; });
  wait_for_previous_kernel();

  for (int tap = threadIdx.x; tap <= 2 * params.radius; tap += kBlock) {
    double const z = distance(tap);
    double lower = 0, value = bell(z) / total;
    for (int order = 0; order < params.order; ++order) {  // the recurrence of Hermite's polynomials
      double const higher = (z * value - order * lower / params.sigma) / params.sigma;
      lower = value, value = higher;
    }
    reinterpret_cast<Weight*>(params.taps)[tap] = Weight(value);
  }
}

}  // namespace cutlass_ops::filter
