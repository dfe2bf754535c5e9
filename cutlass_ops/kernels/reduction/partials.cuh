// Where the results of a reduction go. A long line is cut into segments, whose results lie side by side and are then
// reduced in their turn.
#pragma once

#include "reduction/reducers.cuh"

namespace cutlass_ops::reduction {

struct PartialsParams {
  Strided values, indices;  // either may be null
  int64_t first_index;      // that of position 0
  int kept;                 // the results of each segment
  int segment_length;
};

template <class Reducer_, class Output, class Index> struct Partials {
  using Reducer = Reducer_;

  // `line` has the segment's number as its position. index_of(position) gives the index that is stored.
  template <class IndexOf>
  static CUTLASS_OPS_INLINE void write(Reducer& reducer, PartialsParams const& params, Place line, bool is_inside,
                                       IndexOf index_of) {
    reducer.finish([&](int rank, auto value, int position) {
      if (!is_inside || rank >= params.kept) return;
      Place const place = {line.outer_batch, line.inner_batch, line.line, line.position * params.kept + rank};
      if (params.values.base) *reinterpret_cast<Output*>(params.values.at(place)) = cast<Output>(value);
      if (params.indices.base)
        *reinterpret_cast<Index*>(params.indices.at(place)) = params.first_index + index_of(position);
    });
  }
};

}  // namespace cutlass_ops::reduction
