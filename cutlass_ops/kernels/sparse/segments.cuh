// Sorts rows into segments, by a number that each row has. sparse_maps.py has the layout.
#pragma once

#include "sparse/sort.cuh"
#include "sparse/table.cuh"

namespace cutlass_ops::sparse {

struct SegmentMap {
  int *counts, *starts, *rows, *segments;
  int target_capacity, source_capacity;

  CUTLASS_OPS_INLINE int source_count() const { return counts[0]; }
  CUTLASS_OPS_INLINE int target_count() const { return counts[1]; }
  CUTLASS_OPS_INLINE int first_row(int segment) const { return rows[starts[segment]]; }
};

struct SegmentSort {
  SegmentMap map;
  Sort sort;

  // `segment_of(row)` may be anything. Rows are in no segment unless it lies in [0, segment_count).
  template <class SegmentOf>
  CUTLASS_OPS_INLINE void add_tasks(Tasks& tasks, int segment_count, SegmentOf segment_of) const {
    tasks.add_threads(map.source_capacity, [&](int row) {
      int const key = min(uint64_t(row < sort.count ? segment_of(row) : segment_count), uint64_t(segment_count));
      if (row < map.source_capacity) map.segments[row] = key < segment_count ? key : -1;
      if (row < sort.count) sort.items[row] = {uint32_t(key), row};
    });
    tasks.barrier();
    int const bits = 32 - __clz(segment_count);
    Sort::add_tasks(tasks, &sort, 1, bits);
    tasks.add_threads(max(map.source_capacity, map.target_capacity + 1),
                      [&](int index) { list(sort.sorted_by(bits), segment_count, index); });
  }

 private:
  // A thread takes a place in the sorted order, and a segment. A search finds the start of an empty segment too.
  CUTLASS_OPS_INLINE void list(Item const* items, int segment_count, int own) const {
    if (own == 0) map.counts[0] = sort.count, map.counts[1] = segment_count;
    if (own < map.source_capacity) map.rows[own] = own < sort.count ? items[own].row : -1;
    if (own > map.target_capacity) return;

    int low = 0;
    for (int high = sort.count; low < high;) {
      int const middle = (low + high) / 2;
      if (items[middle].key < min(own, segment_count)) low = middle + 1;
      else high = middle;
    }
    map.starts[own] = low;
  }
};

struct SegmentParams {
  Progress* progress;
  Rows numbers;
  SegmentSort segments;
  Status* verdict;  // says if a row is in no segment
  int segment_count;
};

CUTLASS_OPS_INLINE void sort_into_segments(SegmentParams const& params) {
  Tasks tasks(params.progress);
  params.segments.add_tasks(tasks, params.segment_count, [&](int row) {
    uint64_t const number = params.numbers.at(row);
    if (number >= params.segment_count) params.verdict->is_bad = 1;
    return number;
  });
}

}  // namespace cutlass_ops::sparse
