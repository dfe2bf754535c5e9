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
  int step;       // between taps that can lead anywhere from one site. It is 1 unless the rule divides
  Divisor tries;  // how many of those there are at most
};

// A few taps that differ only along the last axis, and the sites that they lead to.
struct Reached {
  static constexpr int kCount = 3;

  Site line;
  int taps[kCount], along_line[kCount];
  uint32_t exist;  // a bit for each

  CUTLASS_OPS_INLINE Site site(int i) const {
    Site own = line;
    own.at[kMostAxes - 1] = along_line[i];
    return own;
  }
};

// Which site of another grid each tap leads to.
struct Rule {
  RuleAxis axes[kMostAxes];
  int divides, lines;  // the product of the tries along all axes but the last

  // False if the tap leads nowhere.
  CUTLASS_OPS_INLINE bool follow_tap(Site const& own, uint32_t tap, Grid const& other, Site& site) const {
    bool exists = true;
    site.batch = own.batch;
    static_for<kMostAxes>([&](auto i) {
      int const axis = kLast - i;
      exists &= follow(axis, own, axes[axis].taps.split(tap), other, site.at[axis]);
    });
    return exists;
  }

  // Calls body(Reached) for the taps that may lead somewhere, in order. A loop for each axis would take more registers.
  template <class Body> CUTLASS_OPS_INLINE void for_each_reached(Site const& own, Grid const& other, Body body) const {
    int firsts[kMostAxes];
    static_for<kMostAxes>([&](auto axis) { firsts[axis] = first_tap(axis, own); });
#pragma unroll 1
    for (int line = 0; line < lines; ++line) {
      Reached reached = {{own.batch}};
      bool exists = true;
      uint32_t rest = line, first_of_line = 0, span = axes[kLast].taps.value;
      static_for<kLast>([&](auto i) {
        int const axis = kLast - 1 - i, tap = firsts[axis] + axes[axis].tries.split(rest) * axes[axis].step;
        exists &= follow(axis, own, tap, other, reached.line.at[axis]);
        first_of_line += tap * span, span *= axes[axis].taps.value;
      });
#pragma unroll 1
      for (int tap = firsts[kLast]; exists && tap < axes[kLast].taps.value; body(reached)) {
        reached.exist = 0;
        static_for<Reached::kCount>([&](auto i) {
          reached.exist |= follow(kLast, own, tap, other, reached.along_line[i]) << i;
          reached.taps[i] = first_of_line + tap, tap += axes[kLast].step;
        });
      }
    }
  }

 private:
  static constexpr int kLast = kMostAxes - 1;

  CUTLASS_OPS_INLINE int first_tap(int axis, Site const& own) const {
    int tap = 0;
#pragma unroll 1
    for (; tap + 1 < axes[axis].step; ++tap)
      if (uint32_t undivided = own.at[axis] - shift(axis, tap); !axes[axis].stride.split(undivided)) break;
    return tap;
  }

  CUTLASS_OPS_INLINE int shift(int axis, int tap) const { return tap * axes[axis].dilation - axes[axis].padding; }

  CUTLASS_OPS_INLINE bool follow(int axis, Site const& own, int tap, Grid const& other, int& at) const {
    RuleAxis const& rule = axes[axis];
    uint32_t found = divides ? own.at[axis] - shift(axis, tap) : own.at[axis] * rule.stride.value + shift(axis, tap);
    bool const exists = tap < rule.taps.value && int(found) >= 0 && !(divides && rule.stride.split(found));
    at = found;
    return exists && at < other.sides[axis];
  }
};

}  // namespace cutlass_ops::sparse
