// Finds the distinct sites of some rows, in the order of their lowest rows, and sorts the rows by site.
// The host reads the number of sites while they are sorted, and then has them listed in an array of that size.
#pragma once

#include "sparse/segments.cuh"
#include "sparse/sites.cuh"

namespace cutlass_ops::sparse {

struct SiteClaims {
  Rows rows;
  Grid grid;
  Table table;  // the entry of a site is its lowest row
  int* slots;   // of each row's site, or -1. A large table is slow to search, so that is done once
  Status* mailbox;

  // The whole grid must call it.
  CUTLASS_OPS_INLINE void claim(bool is_inside, Site site, bool is_bad) const {
    int const row = thread_in_grid(), slot = is_inside ? table.claim(grid.key(site)) : -1;
    if (row < rows.count) slots[row] = slot;
    table.report(slot >= 0 && atomicMin(table.entries + slot, row) == Table::kUnset, is_bad, mailbox);
  }
};

CUTLASS_OPS_INLINE void claim_sites(SiteClaims const& claims) {
  Site site;
  bool const is_inside = claims.grid.read(claims.rows, thread_in_grid(), site);
  claims.claim(is_inside, site, !is_inside && thread_in_grid() < claims.rows.count);
}

struct MergeParams {
  Progress* progress;
  SiteClaims claims;
  GridScan scan;
  int* numbers;  // of each row's site, or -1
  SegmentSort segments;
  int most_sites;  // later ones are dropped
};

CUTLASS_OPS_INLINE void merge_sites(MergeParams const& params) {
  SiteClaims const& claims = params.claims;
  int* const lowest_rows = claims.slots;
  int const count = claims.rows.count, threads = params.scan.blocks * Tasks::kThreads;
  Tasks tasks(params.progress);
  tasks.add_threads(threads, [&](int row) {
    int const slot = row < count ? claims.slots[row] : -1, lowest = slot < 0 ? -1 : claims.table.entries[slot];
    if (row < count) lowest_rows[row] = lowest;
    params.scan.report(row, lowest == row);
  });
  tasks.barrier();
  tasks.add(1, [&](int) { add_up(params.scan); });
  tasks.barrier();
  tasks.add_threads(threads, [&](int row) {
    bool const is_lowest = row < count && lowest_rows[row] == row;
    int const number = params.scan.place(row, is_lowest);
    if (row < count) params.numbers[row] = is_lowest && number < params.most_sites ? number : -1;
  });
  tasks.barrier();
  params.segments.add_tasks(tasks, min(claims.table.status->claimed, params.most_sites), [&](int row) {
    int const lowest = lowest_rows[row], number = lowest < 0 ? -1 : params.numbers[lowest];
    if (lowest != row) params.numbers[row] = number;
    return number;
  });
}

struct ListParams {
  Rows rows, distinct;
  Grid grid;
  SegmentMap segments;
};

// A thread takes a distinct site.
CUTLASS_OPS_INLINE void list_sites(ListParams const& params) {
  int const number = thread_in_grid();
  if (number >= params.distinct.count) return;
  Site site;
  params.grid.read(params.rows, params.segments.first_row(number), site);
  params.grid.write(params.distinct, number, site);
}

}  // namespace cutlass_ops::sparse
