// Scales each line of an operand to integers, and makes int8 planes of it: its magnitudes, and then its residues.
//
// Eight lanes share a line, and take its elements in turn, which coalesces either memory order. Each stores its own 16
// side by side. That permutes K, but alike in both operands.
#pragma once

#include "epilogue/ufuncs.cuh"
#include "residues/common.cuh"

namespace cutlass_ops::residues {

constexpr int kLanes = 8, kRun = 16, kChunk = kLanes * kRun;
constexpr int kLimbBits = 21;

struct OperandParams {
  Strided source;
  Strided planes;  // [plane, line, position], padded to whole regions and chunks
  Line* facts;
  int lines, positions;
  Pdl pdl;
};

struct MeasureParams {
  double largest_norm;
  double steps_per_unit;  // of the magnitudes
  int* failures;          // to be cleared
};

struct SplitParams {
  Divisor chunks;
  int2* reducers;  // to be filled, for each plane's product
  int moduli[kMostModuli];
  uint32_t multipliers[kMostModuli], fractions[kMostModuli][2][kLimbs];
};

// A power of two may exceed float64's range, so it is applied in halves.
class Scale {
 public:
  CUTLASS_OPS_INLINE explicit Scale(int shift) : first_(power(shift / 2)), second_(power(shift - shift / 2)) {}

  CUTLASS_OPS_INLINE double operator()(double x) const { return x * first_ * second_; }

 private:
  static CUTLASS_OPS_INLINE double power(int exponent) { return __hiloint2double((1023 + exponent) << 20, 0); }

  double first_, second_;
};

template <class Element> struct Run {
  Element elements[kRun] = {};

  CUTLASS_OPS_INLINE Run(OperandParams const& params, int line, int chunk) {
    int const first = chunk * kChunk + threadIdx.x % kLanes, left = line < params.lines ? params.positions - first : 0;
    char const* source = params.source.at({0, 0, line, first});
    static_for<kRun>([&](auto i) {
      if (i * kLanes < left)
        elements[i] = *reinterpret_cast<Element const*>(source + i * kLanes * params.source.position_stride);
    });
  }
};

CUTLASS_OPS_INLINE void store_run(OperandParams const& params, int plane, int line, int chunk, int const (&run)[kRun]) {
  Vector<uint32_t, kRun / 4> bytes;
  static_for<kRun / 4>([&](auto i) {
    int const* own = run + 4 * i;
    bytes[i] = __byte_perm(__byte_perm(own[0], own[1], 0x40), __byte_perm(own[2], own[3], 0x40), 0x5410);
  });
  int const position = chunk * kChunk + threadIdx.x % kLanes * kRun;
  *reinterpret_cast<decltype(bytes)*>(params.planes.at({0, plane, line, position})) = bytes;
}

CUTLASS_OPS_INLINE double root_of_sum_along_line(double squares) {
  for (int distance = 1; distance < kLanes; distance *= 2) squares += from_lane_at(distance, squares);
  return sqrt(squares);
}

// Sums squares at three scales, of which one neither overflows nor loses what matters.
class Norm {
 public:
  CUTLASS_OPS_INLINE void add(double x) {
    double const up = x * 0x1p600, down = x * 0x1p-600;
    plain_ = fma(x, x, plain_), up_ = fma(up, up, up_), down_ = fma(down, down, down_);
  }

  CUTLASS_OPS_INLINE void join_along_line() {
    plain_ = root_of_sum_along_line(plain_), up_ = root_of_sum_along_line(up_), down_ = root_of_sum_along_line(down_);
  }

  CUTLASS_OPS_INLINE bool is_finite() const { return isfinite(down_); }

  // The largest power of two that keeps the norm within a limit.
  CUTLASS_OPS_INLINE int shift_within(double limit) const {
    if (!is_finite() || up_ == 0) return 1000;  // any will do, and this one raises no fear of overflow
    return plain_ < 0x1p-400 ? ilogb(limit / up_) + 600
           : isinf(plain_)   ? ilogb(limit / down_) - 600
                             : ilogb(limit / plain_);
  }

 private:
  double plain_ = 0, up_ = 0, down_ = 0;
};

// Finds each line's facts, and rounds its magnitudes down. Complex planes hold the parts' sums and differences.
template <class Element> CUTLASS_OPS_INLINE void measure(OperandParams const& params, MeasureParams const& own) {
  constexpr int kParts = kPartsOf<Element>;
  constexpr double kLeastError = 0x1p-20;  // stands for that of a tiny number, which may have underflowed
  int const line = (blockIdx.x * kThreads + threadIdx.x) / kLanes, chunks = ceil_div(params.positions, kChunk);
  params.pdl.begin();
  if (blockIdx.x == 0 && threadIdx.x == 0) *own.failures = 0;

  Norm norm;
#pragma unroll 1
  for (int chunk = 0; chunk < chunks; ++chunk)
    for (Element x : Run<Element>(params, line, chunk).elements)
      static_for<kParts>([&](auto part) { norm.add(part_of<part>(x)); });
  norm.join_along_line();
  Line facts = {{}, {}, norm.shift_within(own.largest_norm)};

  Scale const scale(facts.shift);
  double of_integers[kParts] = {}, of_errors[kParts] = {};
#pragma unroll 1
  for (int chunk = chunks - 1; chunk >= 0; --chunk) {  // backwards, from what is still in L2
    Run<Element> const run(params, line, chunk);
    int planes[kParts][kRun];
    static_for<kRun>([&](auto i) {
      static_for<kParts>([&](auto part) {
        double const x = part_of<part>(run.elements[i]), scaled = fabs(scale(x)), integer = rint(scaled);
        double const error = x != 0 && scaled < kLeastError ? kLeastError : scaled - integer;
        of_integers[part] = fma(integer, integer, of_integers[part]);
        of_errors[part] = fma(error, error, of_errors[part]);
        int const steps = min(127 / kParts, __double2int_rz(scaled * own.steps_per_unit));
        if constexpr (part == 0) planes[0][i] = steps;
        else planes[1][i] = planes[0][i] - steps, planes[0][i] += steps;
      });
    });
    static_for<kParts>([&](auto plane) { store_run(params, plane, line, chunk, planes[plane]); });
  }

  double const in_steps = own.steps_per_unit * (1 + 0x1p-10);  // the slack covers all rounding in the guard
  static_for<kParts>([&](auto part) {
    double const error = root_of_sum_along_line(of_errors[part]);
    facts.norms[part] = __double2float_ru((root_of_sum_along_line(of_integers[part]) + error) * in_steps);
    facts.errors[part] = norm.is_finite() ? error * in_steps * 0x1p53 : nanf("");
  });
  if (threadIdx.x % kLanes == 0) params.facts[line] = facts;
  params.pdl.end();
}

template <class Element, bool kConjugate, int kModuli>
CUTLASS_OPS_INLINE void split(OperandParams const& params, SplitParams const& own, Gate const& gate) {
  constexpr int kParts = kPartsOf<Element>;
  uint32_t band = blockIdx.x;
  int const chunk = own.chunks.split(band), line = (band * kThreads + threadIdx.x) / kLanes;
  params.pdl.begin();
  if (gate.known_verdict().is_open) {
    if (int const index = threadIdx.x / kParts; blockIdx.x == 0 && index < kModuli)
      own.reducers[threadIdx.x] = {int(own.multipliers[index]), own.moduli[index]};
    Scale const scale(params.facts[line].shift);
    Run<Element> const run(params, line, chunk);
    uint32_t limbs[kRun][kParts][kLimbs];
    static_for<kRun>([&](auto i) {
      Element const x = conjugated_if<kConjugate>(run.elements[i]);
      static_for<kParts>([&](auto part) {
        int64_t const integer = __double2ll_rn(scale(part_of<part>(x)));
        static_for<kLimbs>([&](auto limb) {
          limbs[i][part][limb] = integer >> kLimbBits * limb & (limb < kLimbs - 1 ? (1 << kLimbBits) - 1 : -1);
        });
      });
    });
#pragma unroll 1
    for (int index = 0; index < kModuli; ++index) {
      int planes[kParts][kRun];
      static_for<kRun>([&](auto i) {
        uint32_t fractions[2] = {};
        static_for<kParts>([&](auto part) {
          static_for<kLimbs>(
              [&](auto limb) { fractions[part] += limbs[i][part][limb] * own.fractions[index][part][limb]; });
        });
        static_for<kParts>([&](auto plane) {
          planes[plane][i] =
              ufunc::rounded_multiple(fractions[0] + (plane ? -fractions[1] : fractions[1]), own.moduli[index]);
        });
      });
      static_for<kParts>([&](auto plane) { store_run(params, index * kParts + plane, line, chunk, planes[plane]); });
    }
  }
  params.pdl.end();
}

}  // namespace cutlass_ops::residues
