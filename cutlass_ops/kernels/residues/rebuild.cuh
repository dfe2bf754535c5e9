// Rebuilds each result from its residues by the Chinese remainder theorem, exactly, and rounds it once.
#pragma once

#include "epilogue/epilogue.cuh"
#include "residues/common.cuh"

namespace cutlass_ops::residues {

constexpr int kResultsPerThread = 4;

struct RebuildParams {
  Strided residues;  // [plane, line, position] of a panel of the result
  Line const *of_lines, *of_positions;
  int first_line, first_position;  // of that panel
  Divisor vectors_per_line;
  uint32_t vectors;
  // In limbs of 42 bits, whose sums float64 holds exactly.
  double weights[2][kMostModuli][kLimbs], product[kLimbs];
  double inverse;  // of the moduli's product, over the middle limb's worth
};

// The sum of weighted residues less the nearest multiple of the moduli's product.
CUTLASS_OPS_INLINE double reduced(double (&limbs)[kLimbs], RebuildParams const& params) {
  constexpr double kBase = 0x1p42;
  double const multiple = rint(fma(limbs[2], kBase, limbs[1]) * params.inverse);
  static_for<kLimbs>([&](auto limb) { limbs[limb] = fma(-multiple, params.product[limb], limbs[limb]); });
  double const upper = fma(limbs[2], kBase, limbs[1]), lost = limbs[1] - fma(-limbs[2], kBase, upper);
  return fma(upper, kBase, fma(lost, kBase, limbs[0]));
}

template <class Element, int kModuli, class Epilogue>
CUTLASS_OPS_INLINE void rebuild(RebuildParams const& params, typename Epilogue::Params const& epilogue,
                                Gate const& gate) {
  constexpr int kParts = kPartsOf<Element>, kWidth = Epilogue::kWidth;
  uint32_t const thread = blockIdx.x * kThreads + threadIdx.x;
  uint32_t in_panel = thread;
  int const along = params.vectors_per_line.split(in_panel) * kResultsPerThread;
  int const line = params.first_line + in_panel, position = params.first_position + along;
  auto const verdict = gate.verdict();
  if (thread >= params.vectors || (verdict.has_fallbacks && verdict.falls_back(line, position))) return;

  Vector<int8_t, kResultsPerThread> planes[kModuli * kParts];
  static_for<kModuli * kParts>([&](auto plane) {
    planes[plane] = *reinterpret_cast<Vector<int8_t, kResultsPerThread> const*>(
        params.residues.at({0, plane, int(in_panel), along}));
  });
  int const shift = params.of_lines[line].shift;
  static_for<kResultsPerThread / kWidth>([&](auto vector) {
    if (position + vector * kWidth >= epilogue.positions) return;
    Vector<Element, kWidth> results;
    static_for<kWidth>([&](auto i) {
      int const own = vector * kWidth + i, shifts = shift + params.of_positions[position + own].shift;
      static_for<kParts>([&](auto part) {
        double limbs[kLimbs] = {};
        static_for<kModuli>([&](auto index) {
          int const first = planes[index * kParts][own],
                    second = kParts > 1 ? planes[(index + 1) * kParts - 1][own] : 0;
          double const residue = part ? first - second : first + second;
          static_for<kLimbs>(
              [&](auto limb) { limbs[limb] = fma(residue, params.weights[part][index][limb], limbs[limb]); });
        });
        part_of<part>(results[i]) = ldexp(reduced(limbs, params), -shifts);
      });
    });
    Epilogue::store_sums(epilogue, {0, 0, line, position + vector * kWidth}, results);
  });
}

}  // namespace cutlass_ops::residues
