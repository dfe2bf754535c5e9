// A warp's walk along K: it multiplies one slice of a stage while it reads the next into registers.
// It adds in the order of the kernel in sm80/, and so gives the same bits.
#pragma once

#include "dmma/tile.cuh"
#include "sm80/multipliers.cuh"

namespace cutlass_ops::dmma {

template <class Tile_, class OperandA_, class OperandB_, class Multiplier> class MainLoop {
 public:
  using Tile = Tile_;
  using OperandA = OperandA_;
  using OperandB = OperandB_;
  using Accumulator = typename Multiplier::Accumulator;
  using Accumulators = typename Tile::template Accumulators<Accumulator>;

  struct Stage {
    char a[OperandA::kBytes], b[OperandB::kBytes];
  };

  template <class Pipeline>
  CUTLASS_OPS_INLINE void sum_along_k(Accumulators& accumulators, Stage const* stages, Pipeline& pipeline,
                                      int steps) const {
    Fragments fragments[2];
    pipeline.wait_until_full();
    read(fragments[0], stages[pipeline.stage()], 0);
#pragma unroll 1
    for (int steps_left = steps - 1; steps_left >= 0; --steps_left) {
      static_for<Multiplier::kSlices - 1>([&](auto slice) {
        read(fragments[(slice + 1) % 2], stages[pipeline.stage()], slice + 1);
        multiply(accumulators, fragments[slice % 2]);
      });
      pipeline.release_and_advance();
      if (steps_left > 0) pipeline.wait_until_full();
      // Unused after the last step. Behind the branch, these reads could not go between the products.
      read(fragments[0], stages[pipeline.stage()], 0);
      multiply(accumulators, fragments[1]);
    }
  }

 private:
  using Fragment = typename Multiplier::template Fragment<Accumulator>;

  struct Fragments {
    Fragment a[Tile::kSquaresM], b[Tile::kSquaresN];
  };

  template <class Operand> static CUTLASS_OPS_INLINE int own_offset(int first) {
    int offset = Operand::offset(first + Operand::place(0, Multiplier::row_of_lane()), Multiplier::lane_in_row());
    asm("" : "+r"(offset));  // a compiler that knows its bits needs a register for each address
    return offset;
  }

  template <class Operand, bool kByParts, int kSquares>
  static CUTLASS_OPS_INLINE void read(Fragment (&fragments)[kSquares], char const* tile, int own, int slice) {
    static_for<kSquares>([&](auto square) {
      static_for<2 * Multiplier::kSteps>([&](auto i) {
        int const row = square * kSquare + Operand::place(i % 2, 0), k = 4 * (slice * Multiplier::kSteps + i / 2);
        fragments[square].rows[i / 2][i % 2][0] = Operand::template read<kByParts>(tile, own, Operand::offset(row, k));
      });
    });
  }

  CUTLASS_OPS_INLINE void read(Fragments& fragments, Stage const& stage, int slice) const {
    // DMMA takes like parts of two rows of A in adjacent registers. Moving them there costs more than twice the reads.
    read<OperandB, false>(fragments.b, stage.b, own_b_, slice);
    read<OperandA, true>(fragments.a, stage.a, own_a_, slice);
  }

  static CUTLASS_OPS_INLINE void multiply(Accumulators& accumulators, Fragments const& fragments) {
    Tile::for_each_square(
        [&](auto i, auto j) { Multiplier::multiply(accumulators[i][j], fragments.a[i], fragments.b[j]); });
  }

  int own_a_ = own_offset<OperandA>(Tile::first_row()), own_b_ = own_offset<OperandB>(Tile::first_column());
};

}  // namespace cutlass_ops::dmma
