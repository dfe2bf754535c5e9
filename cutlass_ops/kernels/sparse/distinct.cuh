// Finds the distinct sites of some rows, in the order of their lowest rows, and sorts the rows by site.
// The host reads the number of sites between the two kernels.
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
  Rows distinct;  // may have fewer rows than there are sites. The others are dropped
  int* numbers;   // of each row's site, or -1
  SegmentSort segments;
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
    Site site;
    bool const is_kept = is_lowest && number < params.distinct.count && claims.grid.read(claims.rows, row, site);
    if (is_kept) claims.grid.write(params.distinct, number, site);
    if (row < count) params.numbers[row] = is_kept ? number : -1;
  });
  tasks.barrier();
  params.segments.add_tasks(tasks, [&](int row) {
    int const lowest = lowest_rows[row], number = lowest < 0 ? -1 : params.numbers[lowest];
    if (lowest != row) params.numbers[row] = number;
    return number;
  });
}

}  // namespace cutlass_ops::sparse
