// Writes the links of a sparse map, with the targets sorted by the taps that they have. See LinkLayout in Python.
#pragma once

#include "scheduler/sparse_schedules.cuh"
#include "sparse/sort.cuh"

namespace cutlass_ops::sparse {

// A `Targets` says what is linked. It has source_count(), and at(index), which gives a target. That has its `row`,
// source_at(tap), and for_each_tap(body), which calls body(tap) for the taps that have a source.
struct Links {
  int *neighbours, *order, *masks, *target_rows, *source_rows;
  RowGroup* groups;
  int taps, target_capacity, source_capacity, log2_taps_per_bit;

  // Masks whose ranks in the Gray code are near differ in few taps.
  template <class Targets> CUTLASS_OPS_INLINE Item ranked(Targets const& targets, int index) const {
    uint32_t rank = 0;
    targets.at(index).for_each_tap([&](int tap) { rank |= 1u << (tap >> log2_taps_per_bit); });
    static_for<5>([&](auto i) { rank ^= rank >> (1 << i); });
    return {rank, index};
  }

  // Looking the few taps of a mask up again is quicker than storing all. A spare place has the item {0, -1}.
  template <class Targets> CUTLASS_OPS_INLINE void write(Targets const& targets, int place, Item item) const {
    if (place < source_capacity) source_rows[place] = place < targets.source_count() ? place : -1;
    if (place >= target_capacity) return;
    uint32_t const mask = item.key ^ item.key >> 1, of_warp = __reduce_or_sync(~0u, mask);
    if (place % 32 == 0) masks[place / 32] = of_warp;
    auto const target = targets.at(item.row);
    order[place] = target.row, target_rows[place] = item.row < 0 ? -1 : place;
#pragma unroll 1
    for (int tap = 0; tap < taps; ++tap) {
      bool const may_have_source = mask >> (tap >> log2_taps_per_bit) & 1;
      neighbours[int64_t(tap) * target_capacity + place] = may_have_source ? target.source_at(tap) : -1;
    }
  }

  // A block lists the groups that have this many bits, after all that have more.
  CUTLASS_OPS_INLINE void list_groups(int bits) const {
    auto const* const of_groups = reinterpret_cast<uint4 const*>(masks);
    auto bits_in = [](uint4 own) { return __popc(own.x | own.y | own.z | own.w); };
    int const count = target_capacity / RowGroup::kRows;
    int longer = 0;
    for (int group = threadIdx.x; group < count; group += blockDim.x) longer += bits_in(of_groups[group]) > bits;
    for (int first = 0, place = scan_block(longer).total; first < count; first += blockDim.x) {
      int const group = first + threadIdx.x;
      uint4 const own = of_groups[min(group, count - 1)];
      bool const is_listed = group < count && bits_in(own) == bits;
      auto const [before, total] = scan_block(is_listed);
      if (is_listed) groups[place + before] = {group * RowGroup::kRows, {own.x, own.y, own.z, own.w}};
      place += total;
    }
  }
};

// Several sets of links, which are written side by side: the directions of a map, or its groups of taps.
struct LinkSets {
  static constexpr int kMost = 3;

  Links links[kMost];
  Sort sorts[kMost];
  int count, bits;  // sets past the count are zeros

  // There are at most kBound sets. A set's parameters take no registers where its number is a constant.
  template <int kBound, class TargetsOf> CUTLASS_OPS_INLINE void add_tasks(Tasks& tasks, TargetsOf targets_of) const {
    static_for<kBound>([&](auto i) {
      tasks.add_threads(sorts[i].count, [&](int index) {
        if (index < sorts[i].count) sorts[i].items[index] = links[i].ranked(targets_of(i), index);
      });
    });
    tasks.barrier();
    Sort::add_tasks(tasks, sorts, count, bits);
    static_for<kBound>([&](auto i) {
      tasks.add_threads(max(links[i].target_capacity, links[i].source_capacity), [&](int place) {
        links[i].write(targets_of(i), place, place < sorts[i].count ? sorts[i].sorted_by(bits)[place] : Item{0, -1});
      });
    });
    tasks.barrier();
    for (int i = 0; i < count; ++i) tasks.add(bits + 1, [&](int own_bits) { links[i].list_groups(own_bits); });
  }
};

}  // namespace cutlass_ops::sparse
