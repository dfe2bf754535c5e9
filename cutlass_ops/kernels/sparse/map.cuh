// Builds the map of a sparse convolution. A thread takes a row of coordinates. sparse_maps.py has the layout.
#pragma once

#include "scheduler/sparse_schedules.cuh"
#include "sparse/sort.cuh"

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

  CUTLASS_OPS_INLINE void write(int* coordinates, int row, Site site) const {
    int* const own = coordinates + int64_t(row) * (1 + axes);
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
  Divisor stride;
  int taps, dilation, padding;
};

// Which site of the other grid each tap leads to.
struct Rule {
  RuleAxis axes[kMostAxes];
  int divides;
  Grid other;

  // Calls body(tap, exists, other site), for all taps in order.
  template <class Body> CUTLASS_OPS_INLINE void for_each_tap(Site own, Body body) const {
    Site site = {own.batch};
    int tap = 0;
    walk<0>(own, site, true, [&](bool exists) { body(tap++, exists, site); });
  }

 private:
  template <int kAxis, class Body>
  CUTLASS_OPS_INLINE void walk(Site const& own, Site& site, bool exists, Body const& body) const {
    if constexpr (kAxis == kMostAxes) {
      body(exists);
    } else {
#pragma unroll 1
      for (int i = 0; i < axes[kAxis].taps; ++i)
        walk<kAxis + 1>(own, site, follow(kAxis, own.at[kAxis], i, site.at[kAxis]) && exists, body);
    }
  }

  CUTLASS_OPS_INLINE bool follow(int axis, int own, int tap, int& at) const {
    int const shift = tap * axes[axis].dilation - axes[axis].padding;
    uint32_t found = divides ? own - shift : own * axes[axis].stride.value + shift;
    bool const exists = int(found) >= 0 && !(divides && axes[axis].stride.split(found));
    at = found;
    return exists && at < other.sides[axis];
  }
};

struct SitesParams {
  Rows rows;
  Grid grid;
  Rule rule;
  Table table;
  GridScan scan;
  int* found;                    // coordinates
  int *first_outputs, *numbers;  // for each row; null unless `number_rows` follows
  int most_outputs;
};

// Each site's entry becomes its row.
CUTLASS_OPS_INLINE void enter_sites(SitesParams const& params) {
  int const row = thread_in_grid();
  Site site;
  if (row >= params.rows.count) return;
  if (!params.grid.read(params.rows, row, site) || params.table.offer(params.grid.key(site), row) != Table::kUnset)
    params.table.status->is_bad = 1;
}

// Calls body(key, site) for each site that this thread's row touches. False if it has no row inside the grid.
template <class Body> CUTLASS_OPS_INLINE bool for_each_touched(SitesParams const& params, Body body) {
  Site own;
  if (!params.grid.read(params.rows, thread_in_grid(), own)) return false;
  params.rule.for_each_tap(own, [&](int, bool exists, Site site) {
    if (exists) body(params.rule.other.key(site), site);
  });
  return true;
}

// An output belongs to the first row that touches it, which puts the outputs in the same order on every run.
CUTLASS_OPS_INLINE void claim_outputs(SitesParams const& params) {
  int claimed = 0;
  auto claim = [&](uint64_t key, Site) { claimed += params.table.offer(key, thread_in_grid()) == Table::kUnset; };
  if (!for_each_touched(params, claim) && thread_in_grid() < params.rows.count) params.table.status->is_bad = 1;
  claimed = __reduce_add_sync(~0u, claimed);
  if (threadIdx.x % 32 == 0) atomicAdd(&params.table.status->claimed, claimed);
}

CUTLASS_OPS_INLINE int owned_outputs(SitesParams const& params) {
  int count = 0;
  for_each_touched(params, [&](uint64_t key, Site) { count += params.table.entry_of(key) == thread_in_grid(); });
  return count;
}

CUTLASS_OPS_INLINE void count_outputs(SitesParams const& params) { params.scan.report(owned_outputs(params)); }

CUTLASS_OPS_INLINE void list_outputs(SitesParams const& params) {
  int place = params.scan.place(owned_outputs(params));
  if (params.first_outputs && thread_in_grid() < params.rows.count) params.first_outputs[thread_in_grid()] = place;
  for_each_touched(params, [&](uint64_t key, Site site) {
    if (params.table.entry_of(key) == thread_in_grid()) params.rule.other.write(params.found, place++, site);
  });
}

// For a rule with one tap. Gives each row the number of its output, or -1.
CUTLASS_OPS_INLINE void number_rows(SitesParams const& params) {
  int number = -1;
  for_each_touched(params, [&](uint64_t key, Site) { number = params.first_outputs[params.table.entry_of(key)]; });
  if (thread_in_grid() < params.rows.count)
    params.numbers[thread_in_grid()] = number < params.most_outputs ? number : -1;
}

struct LinkParams {
  Rows targets;
  Grid grid;
  Rule rule;
  Table sources;
  Item* items;
  int *neighbours, *order, *masks, *target_rows, *source_rows;
  RowGroup* groups;
  int source_count, target_capacity, source_capacity, log2_taps_per_bit;
};

// Masks whose ranks in the Gray code are near differ in few taps.
CUTLASS_OPS_INLINE void rank_masks(LinkParams const& params) {
  int const row = thread_in_grid();
  uint32_t rank = 0;
  Site own;
  if (params.grid.read(params.targets, row, own))
    params.rule.for_each_tap(own, [&](int tap, bool exists, Site site) {
      if (exists && params.sources.slot_of(params.rule.other.key(site)) >= 0)
        rank |= 1u << (tap >> params.log2_taps_per_bit);
    });
  static_for<5>([&](auto i) { rank ^= rank >> (1 << i); });
  if (row < params.targets.count) params.items[row] = {rank, row};
}

// A thread takes a place in the sorted order. Looking the few taps of its mask up again is quicker than storing all.
CUTLASS_OPS_INLINE void link_in_order(LinkParams const& params) {
  int const place = thread_in_grid();
  if (place < params.source_capacity) params.source_rows[place] = place < params.source_count ? place : -1;
  if (place >= params.target_capacity) return;

  bool const is_real = place < params.targets.count;
  Item const item = is_real ? params.items[place] : Item{0, -1};
  uint32_t const mask = item.key ^ item.key >> 1, of_warp = __reduce_or_sync(~0u, mask);
  params.order[place] = item.row, params.target_rows[place] = is_real ? place : -1;
  if (place % 32 == 0) params.masks[place / 32] = of_warp;

  Site own = {};
  if (is_real) params.grid.read(params.targets, item.row, own);
  params.rule.for_each_tap(own, [&](int tap, bool exists, Site site) {
    bool const may_be_there = exists && mask >> (tap >> params.log2_taps_per_bit) & 1;
    params.neighbours[int64_t(tap) * params.target_capacity + place] =
        may_be_there ? params.sources.entry_of(params.rule.other.key(site)) : -1;
  });
}

// A block lists the groups that have as many taps as its number says, after all that have more.
CUTLASS_OPS_INLINE void order_groups(LinkParams const& params) {
  auto const* const masks = reinterpret_cast<uint4 const*>(params.masks);
  auto taps_in = [](uint4 own) { return __popc(own.x | own.y | own.z | own.w); };
  int const count = params.target_capacity / RowGroup::kRows;
  int longer = 0;
  for (int group = threadIdx.x; group < count; group += blockDim.x) longer += taps_in(masks[group]) > blockIdx.x;
  for (int first = 0, place = scan_block(longer).total; first < count; first += blockDim.x) {
    int const group = first + threadIdx.x;
    uint4 const own = masks[min(group, count - 1)];
    bool const is_listed = group < count && taps_in(own) == blockIdx.x;
    auto const [before, total] = scan_block(is_listed);
    if (is_listed) params.groups[place + before] = {group * RowGroup::kRows, {own.x, own.y, own.z, own.w}};
    place += total;
  }
}

}  // namespace cutlass_ops::sparse
