// Sites, the grids that they lie in, and the rules that lead from one to its neighbours.
#pragma once

#include "sparse/table.cuh"

namespace cutlass_ops::sparse {

constexpr int kMostAxes = 4;

struct Site {
  int batch, at[kMostAxes];
};

// With fewer than kMostAxes, the first axes have a side of 1 and no column.
struct Grid {
  int batches, sides[kMostAxes], axes;

  // False for a row outside the grid, or past the last.
  CUTLASS_OPS_INLINE bool read(Rows const& rows, int row, Site& site) const {
    if (row >= rows.count) return false;
    uint64_t const batch = rows.at(row);
    bool is_inside = batch < batches;
    site.batch = batch;
    static_for<kMostAxes>([&](auto axis) {
      uint64_t const at = column_of(axis) > 0 ? rows.at(row, column_of(axis)) : 0;
      is_inside &= at < sides[axis];
      site.at[axis] = at;
    });
    return is_inside;
  }

  // The rows must be our own, of dense int32.
  CUTLASS_OPS_INLINE void write(Rows const& rows, int row, Site site) const {
    int* const own = reinterpret_cast<int*>(rows.base) + int64_t(row) * (1 + axes);
    own[0] = site.batch;
    static_for<kMostAxes>([&](auto axis) {
      if (column_of(axis) > 0) own[column_of(axis)] = site.at[axis];
    });
  }

  CUTLASS_OPS_INLINE uint64_t key(Site site) const {
    uint64_t key = site.batch;
    static_for<kMostAxes>([&](auto axis) { key = key * uint32_t(sides[axis]) + uint32_t(site.at[axis]); });
    return key;
  }

  CUTLASS_OPS_INLINE int column_of(int axis) const { return 1 + axis + axes - kMostAxes; }
};

struct RuleAxis {
  Divisor stride, taps;
  int dilation, padding;
};

// Which site of another grid each tap leads to.
struct Rule {
  RuleAxis axes[kMostAxes];
  int divides, lines;  // a line is the taps along the last axis

  // Calls body(tap, exists, other site), for all taps in order. A loop for each axis would take too many registers.
  template <class Body> CUTLASS_OPS_INLINE void for_each_tap(Site own, Grid const& other, Body body) const {
    constexpr int kLast = kMostAxes - 1;
#pragma unroll 1
    for (int line = 0, tap = 0; line < lines; ++line) {
      Site site = {own.batch};
      bool line_exists = true;
      uint32_t rest = line;
      static_for<kLast>([&](auto i) {
        int const axis = kLast - 1 - i;
        line_exists &= follow(axis, own, axes[axis].taps.split(rest), other, site);
      });
#pragma unroll 1
      for (int i = 0; i < axes[kLast].taps.value; ++i, ++tap) {
        bool const exists = follow(kLast, own, i, other, site) && line_exists;
        body(tap, exists, site);
      }
    }
  }

 private:
  CUTLASS_OPS_INLINE bool follow(int axis, Site const& own, int tap, Grid const& other, Site& site) const {
    int const shift = tap * axes[axis].dilation - axes[axis].padding;
    uint32_t found = divides ? own.at[axis] - shift : own.at[axis] * axes[axis].stride.value + shift;
    bool const exists = int(found) >= 0 && !(divides && axes[axis].stride.split(found));
    site.at[axis] = found;
    return exists && site.at[axis] < other.sides[axis];
  }
};

}  // namespace cutlass_ops::sparse
