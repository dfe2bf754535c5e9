// Applies an epilogue's function to a tile's accumulators and reduces its rows, in either family's product kernel.
// A block takes the tiles of one segment in turn, so only one result for each row and segment leaves the registers.
#pragma once

#include "epilogue/epilogue.cuh"
#include "epilogue/tile_arguments.cuh"
#include "reduction/partials.cuh"
#include "scheduler/segments.cuh"

namespace cutlass_ops::reduction {

template <class Base> struct FusedParams : Base {
  PartialsParams partials;
};

// A thread has kRows rows, 8 apart, of a tile with kColumns columns. The epilogue's terms are part of its function.
template <class Epilogue, class Partials, int kRows, int kColumns> class TileReduction {
  using Reducer = typename Partials::Reducer;
  using Value = typename Reducer::Value;
  static_assert(kColumns % kChunk == 0);

 public:
  using Params = FusedParams<typename Epilogue::Params>;
  using Vectors = typename TileArguments<kRows, 16, kColumns, false>::template Of<typename Epilogue::Function>;

  // `first_row` is this thread's, within a tile.
  CUTLASS_OPS_INLINE TileReduction(Params const& params, int first_row) : params_(params), first_row_(first_row) {}

  CUTLASS_OPS_INLINE Vectors fetch_vectors(Work const& work) const {
    Vectors vectors;
    vectors.fetch(params_, corner_of(work));
    return vectors;
  }

  // accumulator(row, group, i) gives the ith of this thread's two columns in a group of 8.
  template <class Accumulator>
  CUTLASS_OPS_INLINE void take(Work const& work, Vectors vectors, Accumulator accumulator) {
    int const columns = params_.positions - work.column;
    static_for<kColumns / kChunk>([&](auto chunk) {
      constexpr int kFirst = chunk * kChunk;
      if (kFirst > 0 && kFirst >= columns) return;
      Value values[kRows][kShare];
      static_for<kShare>([&](auto i) {
        vectors.select(params_, corner_of(work), kFirst / 32 + i / 8, kFirst + position_in_chunk(i));
        static_for<kRows>([&](auto row) {
          auto const sum = accumulator(row, kFirst / 8 + i / 2, i % 2);
          values[row][i] = vectors.apply(params_, Epilogue::times_alpha(params_, sum), row);
        });
      });
      if (kFirst + kChunk > columns)
        static_for<kShare>([&](auto i) {
          if (kFirst + position_in_chunk(i) >= columns)
            static_for<kRows>([&](auto row) { values[row][i] = Reducer::identity(); });
        });
      static_for<kRows>([&](auto row) { reducers_[row].add(values[row], work.column + kFirst); });
    });
    if (work.ends_segment)
      static_for<kRows>([&](auto row) {
        Place const line = {work.outer_batch, work.inner_batch, work.row + first_row_ + 8 * row, work.split};
        Partials::write(reducers_[row], params_.partials, line, line.line < params_.lines, [](int own) { return own; });
        reducers_[row] = {};
      });
  }

 private:
  CUTLASS_OPS_INLINE Place corner_of(Work const& work) const {
    return {work.outer_batch, work.inner_batch, work.row + first_row_, work.column};
  }

  Params const& params_;
  int const first_row_;
  Reducer reducers_[kRows];
};

}  // namespace cutlass_ops::reduction
