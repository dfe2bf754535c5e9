// The arrays of a function that is applied to a tile's accumulators where the tensor cores leave them.
#pragma once

#include "epilogue/function.cuh"

namespace cutlass_ops {

// A thread has kRows rows of a tile with kColumns columns. They come in pairs 8 apart, one pair every kPairPitch rows.
// kTransposed says that the tile's rows are the output's positions. `corner` is the thread's first row in column 0.
template <int kRows, int kPairPitch, int kColumns, bool kTransposed> struct TileArguments {
  // A thread keeps its own rows of a vector, and a warp shares out the columns. A matrix is read as it is needed.
  template <class Argument> class Held {
    using Element = typename Argument::Element;
    static constexpr bool kByRow = kTransposed ? Argument::kByPosition : Argument::kByLine;
    static constexpr bool kIsMatrix = Argument::kByLine && Argument::kByPosition;
    static constexpr bool kByColumn = !kByRow && (Argument::kByLine || Argument::kByPosition);
    static constexpr int kCount = kByColumn ? ceil_div(kColumns, 32) : kByRow ? kRows : 1;

   public:
    template <class Params> CUTLASS_OPS_INLINE void fetch(Params const& params, Place corner) {
      if constexpr (!kIsMatrix)
        static_for<kCount>([&](auto i) { values_[i] = nearest(params, corner, i, 32 * i + threadIdx.x % 32); });
    }

    // Moves on to a column, which is among the 32 that start at 32 * group. The whole warp must call it.
    template <class Params> CUTLASS_OPS_INLINE void select(Params const& params, Place corner, int group, int column) {
      if constexpr (kByColumn) selected_ = from_lane(column % 32, values_[group]);
      if constexpr (kIsMatrix)
        static_for<kRows>([&](auto row) { values_[row] = nearest(params, corner, row, column); });
    }

    CUTLASS_OPS_INLINE Element get(int row) const { return kByColumn ? selected_ : values_[row % kCount]; }

   private:
    // The element for one of the thread's rows and a column, or the nearest one that exists.
    template <class Params>
    static CUTLASS_OPS_INLINE Element nearest(Params const& params, Place place, int row, int column) {
      int const down = row / 2 * kPairPitch + row % 2 * 8;
      place.line = min(place.line + (kTransposed ? column : down), params.lines - 1);
      place.position = min(place.position + (kTransposed ? down : column), params.positions - 1);
      return Argument::at(params, place);
    }

    Element values_[kCount], selected_;
  };

  template <class Function> using Of = typename Function::template HeldBy<Held>;
};

}  // namespace cutlass_ops
