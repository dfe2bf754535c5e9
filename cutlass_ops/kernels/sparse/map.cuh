// Builds the map of a sparse convolution from coordinates. A thread takes a row of them.
#pragma once

#include "sparse/links.cuh"
#include "sparse/sites.cuh"

namespace cutlass_ops::sparse {

// Coordinates, and a table of sites. The entry of a site is the lowest row that has it, or that touches it.
struct Sites {
  Rows rows;
  Grid grid;
  Table table;

  // Calls body(key, site) for each site of another grid that a row touches.
  template <class Body>
  CUTLASS_OPS_INLINE void for_each_touched(int row, Rule const& rule, Grid const& other, Body body) const {
    Site own;
    if (grid.read(rows, row, own))
      rule.for_each_tap(own, other, [&](int, bool exists, Site site) {
        if (exists) body(other.key(site), site);
      });
  }
};

struct TouchParams {
  Sites inputs;  // with the table of the sites that they touch
  Rule rule;
  Grid output_grid;
  Status* mailbox;
};

// An output belongs to the first row that touches it, which puts the outputs in the same order on every run.
CUTLASS_OPS_INLINE void claim_outputs(TouchParams const& params) {
  int claimed = 0;
  params.inputs.for_each_touched(thread_in_grid(), params.rule, params.output_grid, [&](uint64_t key, Site) {
    claimed += params.inputs.table.offer(key, thread_in_grid()) == Table::kUnset;
  });
  params.inputs.table.report(claimed, false, params.mailbox);
}

// The rows of one set of sites as targets to link, whose neighbours are looked up among another.
struct SiteTargets {
  struct Neighbour {
    Table const& table;
    uint64_t key;
    bool is_inside;

    CUTLASS_OPS_INLINE bool exists() const { return is_inside && table.slot_of(key) >= 0; }
    CUTLASS_OPS_INLINE int row() const { return is_inside ? table.entry_of(key) : -1; }
  };

  Sites const &targets, &sources;
  Rule const& rule;

  CUTLASS_OPS_INLINE int row_of(int index) const { return index; }
  CUTLASS_OPS_INLINE int source_count() const { return sources.rows.count; }

  template <class Body> CUTLASS_OPS_INLINE void for_each_tap(int row, Body body) const {
    Site own = {};
    bool const is_real = row >= 0 && targets.grid.read(targets.rows, row, own);
    rule.for_each_tap(own, sources.grid, [&](int tap, bool exists, Site site) {
      body(tap, Neighbour{sources.table, sources.grid.key(site), is_real && exists});
    });
  }
};

// The sides are the inputs and the outputs. A submanifold map has one direction, and the same sites on both sides.
struct MapParams {
  Progress* progress;
  Sites sides[2];
  Rule rules[2];  // from each side to the other
  LinkSets directions;
  Table touched;  // as `claim_outputs` left it
  GridScan scan;
  Status* verdict;  // says if an input lies outside its grid or repeats a site; may be null
};

// Writes the outputs' coordinates, and enters them in their table, which is cleared before the first barrier.
CUTLASS_OPS_INLINE void list_outputs(Tasks& tasks, MapParams const& params) {
  Sites const &inputs = params.sides[0], &outputs = params.sides[1];
  auto for_each_owned = [&](int row, auto body) {
    inputs.for_each_touched(row, params.rules[0], outputs.grid, [&](uint64_t key, Site site) {
      if (params.touched.entry_of(key) == row) body(key, site);
    });
  };
  auto owned_by = [&](int row) {
    int count = 0;
    for_each_owned(row, [&](uint64_t, Site) { ++count; });
    return count;
  };

  int const threads = params.scan.blocks * Tasks::kThreads;
  tasks.add_threads(threads, [&](int row) { params.scan.report(row, owned_by(row)); });
  tasks.barrier();
  tasks.add(1, [&](int) { add_up(params.scan); });
  tasks.barrier();
  tasks.add_threads(threads, [&](int row) {
    int output = params.scan.place(row, owned_by(row));
    for_each_owned(row, [&](uint64_t key, Site site) {
      outputs.grid.write(outputs.rows, output, site);
      outputs.table.offer(key, output++);
    });
  });
}

CUTLASS_OPS_INLINE void build_map(MapParams const& params) {
  constexpr int kSlotsPerThread = 8;
  Tasks tasks(params.progress);
  int const sides = params.directions.count;
  for (int side = 0; side < sides; ++side) {
    Table const& table = params.sides[side].table;
    tasks.add(table.slots / (kSlotsPerThread * Tasks::kThreads) + 1, [&](int task) {
      static_for<kSlotsPerThread>([&](auto i) {
        if (int const slot = (task * kSlotsPerThread + i) * Tasks::kThreads + threadIdx.x; slot <= table.slots)
          table.empty(slot);
      });
    });
  }
  if (sides > 1) list_outputs(tasks, params);
  else tasks.barrier();

  Sites const& inputs = params.sides[0];
  tasks.add_threads(inputs.rows.count, [&](int row) {
    Site site;
    bool const is_inside = inputs.grid.read(inputs.rows, row, site);
    bool const is_new = is_inside && inputs.table.offer(inputs.grid.key(site), row) == Table::kUnset;
    if (!is_new && row < inputs.rows.count && params.verdict) params.verdict->is_bad = 1;
  });
  tasks.barrier();
  params.directions.add_tasks<2>(tasks, [&](int side) {
    return SiteTargets{params.sides[side], params.sides[1 - side], params.rules[side]};
  });
}

}  // namespace cutlass_ops::sparse
