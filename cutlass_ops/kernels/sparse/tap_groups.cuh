// Splits a map's taps into groups, each with its rows in an order of its own. With fewer taps more rows have equal
// masks, so a tile multiplies fewer rows that lack a tap.
#pragma once

#include "sparse/links.cuh"

namespace cutlass_ops::sparse {

struct TapGroupParams {
  Progress* progress;
  int const *neighbours, *order;
  int first_taps[LinkSets::kMost + 1];
  LinkSets groups;
};

// Some taps of a map as targets to link. An index is a place in the map's own order.
struct TapGroup {
  struct Neighbour {
    int const* stored;

    CUTLASS_OPS_INLINE bool exists() const { return row() >= 0; }
    CUTLASS_OPS_INLINE int row() const { return *stored; }
  };

  TapGroupParams const& params;
  int number;

  CUTLASS_OPS_INLINE int row_of(int index) const { return params.order[index]; }
  CUTLASS_OPS_INLINE int source_count() const { return 0; }

  template <class Body> CUTLASS_OPS_INLINE void for_each_tap(int index, Body body) const {
    int64_t const places = params.groups.links[number].target_capacity;
    for (int first = params.first_taps[number], tap = first; tap < params.first_taps[number + 1]; ++tap)
      body(tap - first, Neighbour{params.neighbours + tap * places + index});
  }
};

CUTLASS_OPS_INLINE void split_taps(TapGroupParams const& params) {
  Tasks tasks(params.progress);
  params.groups.add_tasks<LinkSets::kMost>(tasks, [&](int number) { return TapGroup{params, number}; });
}

}  // namespace cutlass_ops::sparse
