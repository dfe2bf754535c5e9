// A stable radix sort. In each pass a task takes a tile of the items, and each warp a run of that.
#pragma once

#include "sparse/scan.cuh"
#include "sparse/tasks.cuh"

namespace cutlass_ops::sparse {

struct alignas(8) Item {
  uint32_t key;
  int row;
};

struct Sort {
  static constexpr int kDigitBits = 9, kDigits = 1 << kDigitBits, kWarps = Tasks::kThreads / 32;
  static_assert(kDigits == Tasks::kThreads, "a thread takes a digit");

  Item *items, *other_items;  // the first pass reads `items`, and each writes the other
  int* counts;                // [tile][digit]
  int count, items_per_warp;

  CUTLASS_OPS_INLINE Item const* sorted_by(int bits) const { return after(ceil_div(bits, kDigitBits)); }

  // Sorts some lists side by side, by the lowest `bits` of their keys.
  static CUTLASS_OPS_INLINE void add_tasks(Tasks& tasks, Sort const* lists, int list_count, int bits) {
    for (int pass = 0; pass * kDigitBits < bits; ++pass) {
      for (int i = 0; i < list_count; ++i)
        tasks.add(lists[i].tiles(), [&](int tile) { lists[i].count_digits(pass, tile); });
      tasks.barrier();
      for (int i = 0; i < list_count; ++i)
        tasks.add(lists[i].tiles(), [&](int tile) { lists[i].move_by_digit(pass, tile); });
      tasks.barrier();
    }
  }

 private:
  CUTLASS_OPS_INLINE Item* after(int passes) const { return passes % 2 ? other_items : items; }
  CUTLASS_OPS_INLINE int tiles() const { return ceil_div(count, kWarps * items_per_warp); }

  // Calls body(item, digit, lanes) for 32 items at a time, in order. `lanes` are those that have one.
  template <class Body> CUTLASS_OPS_INLINE void for_each_of_warp(int pass, int tile, Body body) const {
    constexpr int kLoadsInFlight = 4;
    int const first = (tile * kWarps + threadIdx.x / 32) * items_per_warp, end = min(first + items_per_warp, count);
    for (int start = first; start < end; start += 32 * kLoadsInFlight) {
      int const own = start + threadIdx.x % 32;
      Item loaded[kLoadsInFlight];
      static_for<kLoadsInFlight>([&](auto i) { loaded[i] = after(pass)[min(own + 32 * i, end - 1)]; });
      static_for<kLoadsInFlight>([&](auto i) {
        uint32_t const lanes = __ballot_sync(~0u, own + 32 * i < end);
        if (own + 32 * i < end) body(loaded[i], (loaded[i].key >> pass * kDigitBits) % kDigits, lanes);
      });
    }
  }

  CUTLASS_OPS_INLINE void count_digits(int pass, int tile) const {
    __shared__ int of_tile[kDigits];
    of_tile[threadIdx.x] = 0;
    __syncthreads();
    for_each_of_warp(pass, tile, [&](Item, int digit, uint32_t) { atomicAdd(of_tile + digit, 1); });
    __syncthreads();
    counts[tile * kDigits + threadIdx.x] = of_tile[threadIdx.x];
  }

  CUTLASS_OPS_INLINE void move_by_digit(int pass, int tile) const {
    __shared__ int places[kWarps][kDigits];
    int* const of_warp = places[threadIdx.x / 32];
    static_for<kWarps>([&](auto warp) { places[warp][threadIdx.x] = 0; });
    __syncthreads();
    for_each_of_warp(pass, tile, [&](Item, int digit, uint32_t) { atomicAdd(of_warp + digit, 1); });

    int in_all = 0, in_earlier_tiles = 0;
#pragma unroll 16
    for (int other = 0, end = tiles(); other < end; ++other) {
      int const in_other = counts[other * kDigits + threadIdx.x];
      in_all += in_other, in_earlier_tiles += other < tile ? in_other : 0;
    }
    int place = scan_block(in_all).before + in_earlier_tiles;
    static_for<kWarps>([&](auto warp) {
      int const in_warp = places[warp][threadIdx.x];
      places[warp][threadIdx.x] = place;
      place += in_warp;
    });
    __syncthreads();

    for_each_of_warp(pass, tile, [&](Item item, int digit, uint32_t lanes) {
      uint32_t alike = lanes;  // __match_any_sync would take a turn for each distinct digit
      static_for<kDigitBits>([&](auto bit) {
        uint32_t const with_bit = __ballot_sync(lanes, digit >> bit & 1);
        alike &= digit >> bit & 1 ? with_bit : ~with_bit;
      });
      int const first = of_warp[digit], rank = __popc(alike & ((1u << threadIdx.x % 32) - 1));
      after(pass + 1)[first + rank] = item;
      __syncwarp(lanes);
      if (rank == 0) of_warp[digit] = first + __popc(alike);
      __syncwarp(lanes);
    });
  }
};

}  // namespace cutlass_ops::sparse
