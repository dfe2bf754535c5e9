// Copies a batch of matrices with any strides and alignment into lines that start on 16 bytes.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops {

struct RepackParams {
  Strided source, target;
  VectorGrid grid;  // of the target's 16-byte vectors
  int positions;
};

// kLoadBytes is what the source's alignment allows: part of an element, one, or several adjacent.
template <int kElementBytes, int kLoadBytes, int kVectorsPerThread>
CUTLASS_OPS_INLINE void repack(RepackParams const& params) {
  using Load = Word<kLoadBytes>;
  using Chunk = Vector<Load, 16 / kLoadBytes>;

  uint64_t const first = uint64_t(blockIdx.x) * blockDim.x * kVectorsPerThread + threadIdx.x;
  wait_for_previous_kernel();

  Chunk chunks[kVectorsPerThread] = {};
  char* targets[kVectorsPerThread] = {};
  static_for<kVectorsPerThread>([&](auto v) {
    uint64_t const index = first + v * blockDim.x;
    if (index >= params.grid.count) return;
    Place const place = params.grid.place(index, 16 / kElementBytes);
    char const* source = params.source.at(place);
    targets[v] = params.target.at(place);
    static_for<16 / kLoadBytes>([&](auto i) {
      constexpr int kElement = i * kLoadBytes / kElementBytes, kByte = i * kLoadBytes % kElementBytes;
      if (kElement < params.positions - place.position)
        chunks[v][i] = *reinterpret_cast<Load const*>(source + kElement * params.source.position_stride + kByte);
    });
  });
  static_for<kVectorsPerThread>([&](auto v) {
    if (targets[v]) *reinterpret_cast<Chunk*>(targets[v]) = chunks[v];
  });
}

}  // namespace cutlass_ops
