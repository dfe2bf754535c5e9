// Pooling through a map, and its gradient: see problems/pooling.py. A thread takes kWidth channels of one row.
// Each sum has a fixed order and needs no atomics, so results repeat bit for bit.
#pragma once

#include "common/numbers.cuh"
#include "sparse/segments.cuh"

namespace cutlass_ops::sparse {

// The rows that tie for the highest score so far. Rows without scores all tie, and NaN is the highest of all.
template <class Value, int kWidth> struct Tally {
  Vector<Value, kWidth> peak, sum;
  Vector<int, kWidth> count;

  CUTLASS_OPS_INLINE bool ties(int i, Value score) const {
    return score == peak[i] || (isnan(score) && isnan(peak[i]));
  }

  CUTLASS_OPS_INLINE void add(int i, Value score, Value value, int rows) {
    if (ties(i, score)) sum[i] += value, count[i] += rows;
    else if (!count[i] || score > peak[i] || isnan(score)) peak[i] = score, sum[i] = value, count[i] = rows;
  }
};

// The next three tell a line of the grid which row it computes, or -1, and which rows it reads.

// One direction of a kernel map. A line is a place in its order.
struct Windows {
  int const *neighbours, *order;
  int taps, capacity;

  CUTLASS_OPS_INLINE int row_of(int line) const { return order[line]; }

  template <class OnRow, class OnChunk> CUTLASS_OPS_INLINE void for_each(int line, OnRow on_row, OnChunk) const {
    for (int tap = 0; tap < taps; ++tap)
      if (int const row = neighbours[int64_t(tap) * capacity + line]; row >= 0) on_row(row);
  }
};

// A segment may hold all rows, so no thread walks a long one. Earlier launches tally each aligned chunk of 64, 64^2
// and so on places that lies within a segment, and a thread takes the longest chunks that fit.
struct SegmentRows {
  static constexpr int kLog2Chunk = 6;

  SegmentMap map;
  int log2_chunk;  // 0 if a line is a segment. Otherwise it is a chunk of this many places
  int takes_first;

  CUTLASS_OPS_INLINE int row_of(int line) const {
    if (!log2_chunk) return line < map.target_count() ? line : -1;
    int const first = line << log2_chunk, last = first + (1 << log2_chunk) - 1;
    if (last >= map.starts[map.target_count()]) return -1;
    return map.segments[map.rows[first]] == map.segments[map.rows[last]] ? tally_of(first, log2_chunk) : -1;
  }

  template <class OnRow, class OnChunk>
  CUTLASS_OPS_INLINE void for_each(int line, OnRow on_row, OnChunk on_chunk) const {
    int place = log2_chunk ? line << log2_chunk : map.starts[line];
    int end = log2_chunk ? place + (1 << log2_chunk) : map.starts[line + 1];
    if (takes_first) end = min(end, place + 1);
    while (place < end) {
      int const longest = log2_chunk ? log2_chunk - 1 : 31 - __clz(end - place);
      int const log2_length = (__ffs(place | 1 << longest) - 1) / kLog2Chunk * kLog2Chunk;
      if (log2_length) on_chunk(tally_of(place, log2_length));
      else on_row(map.rows[place]);
      place += 1 << log2_length;
    }
  }

 private:
  // If there are n chunks of some length, their tallies have the numbers from n to 2n.
  CUTLASS_OPS_INLINE int tally_of(int place, int log2_length) const {
    return (map.source_capacity >> log2_length) + (place >> log2_length);
  }
};

// A line is a row, which reads its own segment.
struct SegmentOfRow {
  SegmentMap map;
  int takes_first;

  CUTLASS_OPS_INLINE int row_of(int line) const { return line < map.source_count() ? line : -1; }

  template <class OnRow, class OnChunk> CUTLASS_OPS_INLINE void for_each(int line, OnRow on_row, OnChunk) const {
    int const segment = map.segments[line];
    if (segment >= 0 && (!takes_first || map.rows[map.starts[segment]] == line)) on_row(segment);
  }
};

// What is absent is null.
struct PoolParams {
  Strided values, scores, out;
  VectorGrid grid;
  void* tallies;  // [row][vector]. `pool` writes them if it has no `out`, and `pool_grad` reads them
  void const* chunk_tallies;
  int divides;
};

template <class Element, class Score, class Value, int kWidth, int kTallyBytes> class Pooling {
 public:
  CUTLASS_OPS_INLINE Pooling(PoolParams const& params)
      : params_(params), index_(uint64_t(blockIdx.x) * blockDim.x + threadIdx.x),
        place_(params.grid.place(index_, kWidth)) {}

  template <class Map> CUTLASS_OPS_INLINE void pool(Map const& map) const {
    int const row = index_ < params_.grid.count ? map.row_of(place_.line) : -1;
    if (row < 0) return;
    Own tally = {};
    auto on_row = [&](int source) {
      auto const scores = read<Score>(params_.scores, source);
      auto const values = read<Element>(params_.values, source);
      static_for<kWidth>([&](auto i) { tally.add(i, cast<Value>(scores[i]), cast<Value>(values[i]), 1); });
    };
    map.for_each(place_.line, on_row, [&](int chunk) {
      Own const other = static_cast<Own const*>(params_.chunk_tallies)[tally_index(chunk)];
      static_for<kWidth>([&](auto i) { tally.add(i, other.peak[i], other.sum[i], other.count[i]); });
    });
    if (!params_.out.base) static_cast<Own*>(params_.tallies)[tally_index(row)] = tally;
    else if (!params_.values.base) write(row, [&](int i) { return tally.peak[i]; });
    else write(row, [&](int i) { return params_.divides ? tally.sum[i] / max(tally.count[i], 1) : tally.sum[i]; });
  }

  // `map` leads backwards. Without scores all channels count alike, so each target has one tally.
  template <class Map> CUTLASS_OPS_INLINE void pool_grad(Map const& map) const {
    int const row = index_ < params_.grid.count ? map.row_of(place_.line) : -1;
    if (row < 0) return;
    auto const scores = read<Score>(params_.scores, row);
    Value total[kWidth] = {};
    auto on_row = [&](int target) {
      auto const values = read<Element>(params_.values, target);
      if (!params_.divides) return static_for<kWidth>([&](auto i) { total[i] += cast<Value>(values[i]); });
      Own const tally = static_cast<Own const*>(params_.tallies)[params_.scores.base ? tally_index(target) : target];
      static_for<kWidth>([&](auto i) {
        if (tally.ties(i, cast<Value>(scores[i]))) total[i] += cast<Value>(values[i]) / tally.count[i];
      });
    };
    map.for_each(place_.line, on_row, [](int) {});
    write(row, [&](int i) { return total[i]; });
  }

 private:
  using Own = Tally<Value, kWidth>;
  static_assert(sizeof(Own) == kTallyBytes);

  CUTLASS_OPS_INLINE int64_t tally_index(int row) const {
    return int64_t(row) * params_.grid.vectors_per_line + place_.position / kWidth;
  }

  template <class Stored> CUTLASS_OPS_INLINE Vector<Stored, kWidth> read(Strided const& rows, int row) const {
    if (!rows.base) return {};
    return *reinterpret_cast<Vector<Stored, kWidth> const*>(rows.at({0, 0, row, place_.position}));
  }

  template <class Result> CUTLASS_OPS_INLINE void write(int row, Result result) const {
    Vector<Element, kWidth> rounded;
    static_for<kWidth>([&](auto i) { rounded[i] = cast<Element>(result(i)); });
    *reinterpret_cast<Vector<Element, kWidth>*>(params_.out.at({0, 0, row, place_.position})) = rounded;
  }

  PoolParams const& params_;
  uint64_t const index_;
  Place const place_;
};

}  // namespace cutlass_ops::sparse
