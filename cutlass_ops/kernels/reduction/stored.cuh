// Reduces values that lie in memory: a panel of a product, or the partial results of segments. A quad takes a segment.
#pragma once

#include "reduction/partials.cuh"

namespace cutlass_ops::reduction {

struct StoredParams {
  Strided values;
  Strided indices;  // if it is null, a value's index is its position
  VectorGrid segments;
  int positions;
};

template <class Element, class Partials>
CUTLASS_OPS_INLINE void reduce_stored(StoredParams const& params, PartialsParams const& partials) {
  using Reducer = typename Partials::Reducer;
  using Value = typename Reducer::Value;

  uint64_t const quad = (uint64_t(blockIdx.x) * blockDim.x + threadIdx.x) / kQuad;
  bool const is_inside = quad < params.segments.count;
  Place const segment = params.segments.place(is_inside ? quad : 0, 1);
  Place start = segment;
  start.position *= partials.segment_length;
  int const length = min(partials.segment_length, params.positions - start.position);
  Element const* elements = reinterpret_cast<Element const*>(params.values.at(start));
  wait_for_previous_kernel();

  // All quads of a warp take as many chunks, since a reducer needs them all.
  Reducer reducer;
#pragma unroll 1
  for (int first = 0; first < min(partials.segment_length, params.positions); first += kChunk) {
    Value values[kShare];
    static_for<kShare>([&](auto i) {
      int const position = first + position_in_chunk(i);
      values[i] = position < length ? cast<Value>(elements[position]) : Reducer::identity();
    });
    reducer.add(values, first);
  }
  Partials::write(reducer, partials, segment, is_inside, [&](int position) {
    if (position >= length) return kNowhere;  // a short last segment has fewer values than it keeps
    if (!params.indices.base) return start.position + position;
    return reinterpret_cast<int const*>(params.indices.at(start))[position];
  });
}

}  // namespace cutlass_ops::reduction
