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

  // False if the row lies outside the grid, or if another has its site.
  CUTLASS_OPS_INLINE bool enter(int row) const {
    Site site;
    return grid.read(rows, row, site) && table.offer(grid.key(site), row) == Table::kUnset;
  }
};

struct CheckParams {
  Sites inputs;
  Status* mailbox;
};

// Inputs that need a check are entered by a launch of their own, so that the host need not wait for the whole map.
CUTLASS_OPS_INLINE void check_sites(CheckParams const& params) {
  int const row = thread_in_grid();
  if (row < params.inputs.rows.count && !params.inputs.enter(row)) params.mailbox->is_bad = 1;
}

// Calls body(i, slot) for each of the reached sites that a table has.
template <class Body>
CUTLASS_OPS_INLINE void find(Table const& table, Grid const& grid, Reached const& reached, Body body) {
  uint64_t keys[Reached::kCount];
  static_for<Reached::kCount>([&](auto i) { keys[i] = grid.key(reached.site(i)); });
  table.find(keys, reached.exist, body);
}

struct TouchParams {
  Sites inputs;  // with the table of the sites that they touch
  Rule rule;
  Grid output_grid;
  Status* mailbox;
};

// An output belongs to the first row that touches it, which puts the outputs in the same order on every run.
CUTLASS_OPS_INLINE void claim_outputs(TouchParams const& params) {
  Sites const& inputs = params.inputs;
  int claimed = 0;
  if (Site own; inputs.grid.read(inputs.rows, thread_in_grid(), own))
    params.rule.for_each_reached(own, params.output_grid, [&](Reached const& reached) {
      static_for<Reached::kCount>([&](auto i) {
        uint64_t const key = params.output_grid.key(reached.site(i));
        claimed += reached.exist >> i & 1 && inputs.table.offer(key, thread_in_grid()) == Table::kUnset;
      });
    });
  inputs.table.report(claimed, false, params.mailbox);
}

// The rows of one set of sites as targets to link, whose neighbours are looked up among another.
struct SiteTargets {
  struct Target {
    Sites const& sources;
    Rule const& rule;
    int row;
    bool is_inside;
    Site site;

    CUTLASS_OPS_INLINE int source_at(int tap) const {
      Site other;
      return rule.follow_tap(site, tap, sources.grid, other) ? sources.table.entry_of(sources.grid.key(other)) : -1;
    }

    template <class Body> CUTLASS_OPS_INLINE void for_each_tap(Body body) const {
      if (!is_inside) return;
      rule.for_each_reached(site, sources.grid, [&](Reached const& reached) {
        find(sources.table, sources.grid, reached, [&](auto i, int) { body(reached.taps[i]); });
      });
    }
  };

  Sites const &targets, &sources;
  Rule const& rule;

  CUTLASS_OPS_INLINE int source_count() const { return sources.rows.count; }

  CUTLASS_OPS_INLINE Target at(int row) const {
    Target target = {sources, rule, row};
    target.is_inside = row >= 0 && targets.grid.read(targets.rows, row, target.site);
    return target;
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
  int* owned_counts;        // for each thread of the scan
  int first_side_to_enter;  // 1 after `check_sites`
};

// Adds the tasks that write the outputs' coordinates.
CUTLASS_OPS_INLINE void list_outputs(Tasks& tasks, MapParams const& params) {
  Sites const &inputs = params.sides[0], &outputs = params.sides[1];
  auto for_each_owned = [&](int row, auto body) {
    if (Site own; inputs.grid.read(inputs.rows, row, own))
      params.rules[0].for_each_reached(own, outputs.grid, [&](Reached const& reached) {
        int slots[Reached::kCount] = {-1, -1, -1};
        find(params.touched, outputs.grid, reached, [&](auto i, int slot) { slots[i] = slot; });
        static_for<Reached::kCount>([&](auto i) {
          if (slots[i] >= 0 && params.touched.entries[slots[i]] == row) body(reached.site(i));
        });
      });
  };

  int const threads = params.scan.blocks * Tasks::kThreads;
  tasks.add_threads(threads, [&](int row) {
    int count = 0;
    for_each_owned(row, [&](Site) { ++count; });
    params.scan.report(row, params.owned_counts[row] = count);
  });
  tasks.barrier();
  tasks.add(1, [&](int) { add_up(params.scan); });
  tasks.barrier();
  tasks.add_threads(threads, [&](int row) {
    int const count = params.owned_counts[row];
    int output = params.scan.place(row, count);
    if (count) for_each_owned(row, [&](Site site) { outputs.grid.write(outputs.rows, output++, site); });
  });
}

CUTLASS_OPS_INLINE void build_map(MapParams const& params) {
  constexpr int kSlotsPerThread = 8;
  Tasks tasks(params.progress);
  int const sides = params.directions.count;
  for (int side = params.first_side_to_enter; side < sides; ++side) {
    Table const& table = params.sides[side].table;
    tasks.add(table.slots / (kSlotsPerThread * Tasks::kThreads) + 1, [&](int task) {
      static_for<kSlotsPerThread>([&](auto i) {
        if (int const slot = (task * kSlotsPerThread + i) * Tasks::kThreads + threadIdx.x; slot <= table.slots)
          table.empty(slot);
      });
    });
  }
  if (sides > 1) list_outputs(tasks, params);
  tasks.barrier();

  for (int side = params.first_side_to_enter; side < sides; ++side)
    tasks.add_threads(params.sides[side].rows.count, [&](int row) { params.sides[side].enter(row); });
  tasks.barrier();
  params.directions.add_tasks<2>(
      tasks, [&](int side) { return SiteTargets{params.sides[side], params.sides[1 - side], params.rules[side]}; });
}

}  // namespace cutlass_ops::sparse
