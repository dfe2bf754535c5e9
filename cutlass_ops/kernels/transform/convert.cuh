// Copies an operand into aligned K-major lines, and changes its elements on the way.
//
// A sink says what they become. It has:
//   Value, kWidth                what it is given, and how many neighbours along K at a time
//   put(target, place, values)   stores them; those past the end of K are zeros
//   finish(params)               called once, by the whole block
#pragma once

#include "common/numbers.cuh"
#include "gather/indices.cuh"

namespace cutlass_ops {

struct ConvertParams {
  Strided source, target;
  Folds source_folds;
  VectorGrid grid;  // when transposing, each of its lines stands for a band of kLanes x kLines
  int lines, positions;
  uint32_t* summaries;  // one per block, for a sink that reports on the values
  Pdl pdl;
  Indices picks;
};

template <class Target, int kWidth_> struct CastSink {
  using Value = Target;
  static constexpr int kWidth = kWidth_;

  CUTLASS_OPS_INLINE void put(Strided const& target, Place place, Vector<Value, kWidth> values) {
    *reinterpret_cast<Vector<Value, kWidth>*>(target.at(place)) = values;
  }
  CUTLASS_OPS_INLINE void finish(ConvertParams const&) {}
};

// Makes two real lines of a complex one. Their dot products with the interleaved parts of
// another line are the real and the imaginary part of the complex dot product. Either line may be conjugated.
template <class Real, bool kConjugate, bool kConjugateOther> struct EmbeddingSink {
  using Value = Complex<Real>;
  static constexpr int kWidth = 16 / sizeof(Value);

  CUTLASS_OPS_INLINE void put(Strided const& target, Place place, Vector<Value, kWidth> values) {
    Vector<Value, kWidth> for_real, for_imaginary;
    static_for<kWidth>([&](auto i) {
      Value const value = conjugated_if<kConjugate>(values[i]);
      for_real[i] = conjugated_if<kConjugateOther>(Value{value.re, -value.im});
      for_imaginary[i] = conjugated_if<kConjugateOther>(Value{value.im, value.re});
    });
    char* first = target.at({place.outer_batch, place.inner_batch, 2 * place.line, 2 * place.position});
    *reinterpret_cast<Vector<Value, kWidth>*>(first) = for_real;
    *reinterpret_cast<Vector<Value, kWidth>*>(first + target.line_stride) = for_imaginary;
  }
  CUTLASS_OPS_INLINE void finish(ConvertParams const&) {}
};

// A thread takes kLines lines by Sink::kWidth positions, so transposing needs no shared memory.
// kLanes neighbouring threads then read along the source's memory order, so that both sides are coalesced.
// kVectorised says that the source is contiguous, and aligned for a thread's whole run, which spans no fold.
// kPicked says that indices pick the runs.
template <class Source, class SourceFolding, class Sink, int kLanes, int kLines, bool kVectorised, bool kPicked>
CUTLASS_OPS_INLINE void convert(ConvertParams const& params) {
  constexpr int kWidth = Sink::kWidth;
  constexpr bool kTransposing = kLanes > 1;
  constexpr int kRuns = kTransposing ? kWidth : kLines, kRunLength = kTransposing ? kLines : kWidth;
  using Run = Vector<Source, kRunLength>;
  int64_t const between_runs = kTransposing ? params.source.position_stride : params.source.line_stride;
  int64_t const stride_in_run = kTransposing ? params.source.line_stride : params.source.position_stride;
  int64_t const within_run = kVectorised ? sizeof(Source) : stride_in_run;  // a constant saves registers
  Sink sink;
  params.pdl.begin();

  uint64_t const first = (uint64_t(blockIdx.x) * blockDim.x + threadIdx.x) / kLanes;
  for (uint64_t index = first; index < params.grid.count; index += uint64_t(gridDim.x) * blockDim.x / kLanes) {
    Place place = params.grid.place(index, kWidth);
    place.line = (place.line * kLanes + threadIdx.x % kLanes) * kLines;
    int const lines_left = params.lines - place.line, positions_left = params.positions - place.position;
    int const runs_left = kTransposing ? positions_left : lines_left;
    int const length_left = kTransposing ? lines_left : positions_left;
    char const* source = params.source.at(place) + SourceFolding::jumps(params.source_folds, place);

    int const first_run = kTransposing ? place.position : place.line;
    int picks[kRuns] = {};
    if constexpr (kPicked) static_for<kRuns>([&](auto run) { picks[run] = params.picks.picked(first_run + run); });
    auto exists = [&](int run) { return kPicked ? picks[run] >= 0 : run < runs_left; };
    auto start = [&](int run) { return source + (kPicked ? picks[run] - first_run : run) * between_runs; };

    Run runs[kRuns] = {};
    if (kVectorised && length_left >= kRunLength) {
      static_for<kRuns>([&](auto run) {
        if (exists(run)) runs[run] = *reinterpret_cast<Run const*>(start(run));
      });
    } else {
      static_for<kRuns>([&](auto run) {
        static_for<kRunLength>([&](auto i) {
          if (exists(run) && i < length_left)
            runs[run][i] = *reinterpret_cast<Source const*>(start(run) + i * within_run);
        });
      });
    }

    static_for<kLines>([&](auto line) {
      Vector<typename Sink::Value, kWidth> values;
      static_for<kWidth>([&](auto i) {
        if constexpr (kTransposing) values[i] = cast<typename Sink::Value>(runs[i][line]);
        else values[i] = cast<typename Sink::Value>(runs[line][i]);
      });
      if (line < lines_left)
        sink.put(params.target, {place.outer_batch, place.inner_batch, place.line + line, place.position}, values);
    });
  }
  sink.finish(params);
  params.pdl.end();
}

}  // namespace cutlass_ops
