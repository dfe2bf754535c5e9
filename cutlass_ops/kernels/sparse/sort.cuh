// One pass of a stable radix sort. Each block takes a run of the items, and each warp a run of that.
#pragma once

#include "sparse/scan.cuh"
#include "sparse/table.cuh"

namespace cutlass_ops::sparse {

constexpr int kDigits = 512;  // and a block has a thread for each

struct alignas(8) Item {
  uint32_t key;
  int row;
};

struct SortParams {
  Item const* from;
  Item* to;
  int* counts;  // [block][digit]
  int count, items_per_warp, shift;

  CUTLASS_OPS_INLINE int digit(Item item) const { return (item.key >> shift) % kDigits; }

  // Calls body(item, lanes) for 32 items at a time, in order. `lanes` are those that have one.
  template <class Body> CUTLASS_OPS_INLINE void for_each_of_warp(Body body) const {
    int const first = thread_in_grid() / 32 * items_per_warp, end = min(first + items_per_warp, count);
    for (int start = first; start < end; start += 32) {
      int const index = start + threadIdx.x % 32;
      uint32_t const lanes = __ballot_sync(~0u, index < end);
      if (index < end) body(from[index], lanes);
    }
  }
};

CUTLASS_OPS_INLINE void count_digits(SortParams const& params) {
  __shared__ int counts[kDigits];
  counts[threadIdx.x] = 0;
  __syncthreads();
  params.for_each_of_warp([&](Item item, uint32_t) { atomicAdd(counts + params.digit(item), 1); });
  __syncthreads();
  params.counts[thread_in_grid()] = counts[threadIdx.x];
}

CUTLASS_OPS_INLINE void move_by_digit(SortParams const& params) {
  constexpr int kWarps = kDigits / 32;
  __shared__ int places[kWarps][kDigits];
  int* const of_warp = places[threadIdx.x / 32];
  static_for<kWarps>([&](auto warp) { places[warp][threadIdx.x] = 0; });
  __syncthreads();
  params.for_each_of_warp([&](Item item, uint32_t) { atomicAdd(of_warp + params.digit(item), 1); });

  int in_all = 0, in_earlier_blocks = 0;
#pragma unroll 16
  for (int block = 0; block < gridDim.x; ++block) {
    int const count = params.counts[block * kDigits + threadIdx.x];
    in_all += count, in_earlier_blocks += block < blockIdx.x ? count : 0;
  }
  int place = scan_block(in_all).before + in_earlier_blocks;
  static_for<kWarps>([&](auto warp) {
    int const count = places[warp][threadIdx.x];
    places[warp][threadIdx.x] = place;
    place += count;
  });
  __syncthreads();

  params.for_each_of_warp([&](Item item, uint32_t lanes) {
    int const digit = params.digit(item), first = of_warp[digit];
    uint32_t const alike = __match_any_sync(lanes, digit);
    int const rank = __popc(alike & ((1u << threadIdx.x % 32) - 1));
    params.to[first + rank] = item;
    __syncwarp(lanes);
    if (rank == 0) of_warp[digit] = first + __popc(alike);
    __syncwarp(lanes);
  });
}

}  // namespace cutlass_ops::sparse
