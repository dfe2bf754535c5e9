// Splits a map's taps into groups, each with its rows in an order of its own. With fewer taps more rows have equal
// masks, so a tile multiplies fewer rows that lack a tap.
#pragma once

#include "sparse/links.cuh"

namespace cutlass_ops::sparse {

struct TapGroupParams {
  Progress* progress;
  int const *neighbours, *order;
  int first_taps[LinkSets::kMost];
  LinkSets groups;
};

// Some taps of a map as targets to link. An index is a place in the map's own order.
struct TapGroup {
  struct Target {
    int const* sources;
    int row, taps, places;

    CUTLASS_OPS_INLINE int source_at(int tap) const { return sources[int64_t(tap) * places]; }

    template <class Body> CUTLASS_OPS_INLINE void for_each_tap(Body body) const {
      for (int tap = 0; tap < taps; ++tap)
        if (source_at(tap) >= 0) body(tap);
    }
  };

  TapGroupParams const& params;
  int number;

  CUTLASS_OPS_INLINE int source_count() const { return 0; }

  CUTLASS_OPS_INLINE Target at(int index) const {
    Links const& links = params.groups.links[number];
    int const* const sources = params.neighbours + int64_t(params.first_taps[number]) * links.target_capacity + index;
    return {sources, params.order[index], links.taps, links.target_capacity};
  }
};

CUTLASS_OPS_INLINE void split_taps(TapGroupParams const& params) {
  Tasks tasks(params.progress);
  params.groups.add_tasks<LinkSets::kMost>(tasks, [&](int number) { return TapGroup{params, number}; });
}

}  // namespace cutlass_ops::sparse
