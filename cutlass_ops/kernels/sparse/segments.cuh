// Sorts rows into segments, by a number that each row has. sparse_maps.py has the layout.
#pragma once

#include "sparse/sort.cuh"

namespace cutlass_ops::sparse {

struct SegmentMap {
  int *counts, *starts, *rows, *segments;
  int target_capacity, source_capacity;

  CUTLASS_OPS_INLINE int source_count() const { return counts[0]; }
  CUTLASS_OPS_INLINE int target_count() const { return counts[1]; }
};

struct SegmentParams {
  Rows numbers;
  SegmentMap map;
  Item* items;
  Status* status;  // says if a row is in no segment; may be null
  int segment_count;
};

// A thread takes a row.
CUTLASS_OPS_INLINE void key_rows(SegmentParams const& params) {
  int const row = thread_in_grid();
  bool const is_real = row < params.numbers.count;
  int const key = is_real ? min(uint64_t(params.numbers.at(row)), uint64_t(params.segment_count)) : 0;
  bool const has_segment = is_real && key < params.segment_count;
  params.map.segments[row] = has_segment ? key : -1;
  params.items[row] = {uint32_t(key), row};
  if (is_real && !has_segment && params.status) params.status->is_bad = 1;
}

// A thread takes a place in the sorted order, and a segment. A search finds the start of an empty segment too.
CUTLASS_OPS_INLINE void list_segments(SegmentParams const& params) {
  int const own = thread_in_grid(), row_count = params.numbers.count;
  if (own == 0) params.map.counts[0] = row_count, params.map.counts[1] = params.segment_count;
  if (own < params.map.source_capacity) params.map.rows[own] = own < row_count ? params.items[own].row : -1;
  if (own > params.map.target_capacity) return;

  int low = 0;
  for (int high = row_count; low < high;) {
    int const middle = (low + high) / 2;
    if (params.items[middle].key < min(own, params.segment_count)) low = middle + 1;
    else high = middle;
  }
  params.map.starts[own] = low;
}

}  // namespace cutlass_ops::sparse
