// An open-addressing table from 64-bit keys to numbers, and the integer arrays that keys come from.
#pragma once

#include "sparse/scan.cuh"

namespace cutlass_ops::sparse {

CUTLASS_OPS_INLINE int thread_in_grid() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A matrix or a vector, of 32 or 64 bits.
struct Rows {
  char* base;
  int64_t row_stride, column_stride;
  int count, is_wide;
  int column_stride_per_row;  // in place of `column_stride`, which for dense columns depends on the count

  CUTLASS_OPS_INLINE int64_t at(int row, int column = 0) const {
    int64_t const between_columns = column_stride + int64_t(count) * column_stride_per_row;
    char const* element = base + row * row_stride + column * between_columns;
    return is_wide ? *reinterpret_cast<int64_t const*>(element) : *reinterpret_cast<int const*>(element);
  }
};

// What the host reads back.
struct Status {
  int is_bad, claimed, reporting_blocks;
  int unused;  // keeps the keys that follow it aligned
};

// It has one slot more than it hashes to, for the key that looks like an empty slot.
struct Table {
  static constexpr unsigned long long kEmpty = ~0ull;
  static constexpr int kUnset = 0x7FFFFFFF;

  Status* status;
  unsigned long long* keys;
  int* entries;
  int slots;

  CUTLASS_OPS_INLINE void empty(int slot) const { keys[slot] = kEmpty, entries[slot] = kUnset; }

  // -1 if the key is absent.
  CUTLASS_OPS_INLINE int slot_of(uint64_t key) const {
    if (key == kEmpty) return keys[slots] == kEmpty ? -1 : slots;
    for (int slot = home(key);; slot = after(slot)) {
      uint64_t const held = keys[slot];
      if (held == key) return slot;
      if (held == kEmpty) return -1;
    }
  }

  CUTLASS_OPS_INLINE int entry_of(uint64_t key) const {
    int const slot = slot_of(key);
    return slot < 0 ? -1 : entries[slot];
  }

  // Looks up the keys that have a bit in `wanted` side by side, which overlaps their waits. Calls body(i, slot) for
  // those that are there, in any order. None may be kEmpty.
  template <int kCount, class Body>
  CUTLASS_OPS_INLINE void find(uint64_t const (&sought)[kCount], uint32_t wanted, Body body) const {
    int at[kCount];
    static_for<kCount>([&](auto i) { at[i] = home(sought[i]); });
    while (wanted) {
      uint64_t held[kCount];
      static_for<kCount>([&](auto i) { held[i] = wanted >> i & 1 ? keys[at[i]] : kEmpty; });
      static_for<kCount>([&](auto i) {
        if (wanted >> i & 1 && held[i] == sought[i]) body(i, at[i]);
        if (held[i] == sought[i] || held[i] == kEmpty) wanted &= ~(1u << i);
        at[i] = after(at[i]);
      });
    }
  }

  // Gives the key a slot if it has none. -1 if the table is full to its last slot.
  CUTLASS_OPS_INLINE int claim(uint64_t key) const {
    if (key == kEmpty) return keys[slots] = 0, slots;
    for (int slot = home(key), tried = 0; tried < slots; slot = after(slot), ++tried) {
      uint64_t const held = atomicCAS(keys + slot, kEmpty, key);
      if (held == key || held == kEmpty) return slot;
    }
    return -1;
  }

  // A key's entry becomes the least of those offered. Returns the entry that it had, or kUnset if there is no room.
  CUTLASS_OPS_INLINE int offer(uint64_t key, int entry) const {
    int const slot = claim(key);
    return slot < 0 ? kUnset : atomicMin(entries + slot, entry);
  }

  // Adds up each thread's new keys and verdict in the status, which the grid's last block then copies to `mailbox`.
  CUTLASS_OPS_INLINE void report(int claimed, bool is_bad, Status* mailbox) const {
    is_bad = __syncthreads_or(is_bad), claimed = scan_block(claimed).total;
    if (threadIdx.x > 0) return;
    if (is_bad) atomicOr(&status->is_bad, 1);
    atomicAdd(&status->claimed, claimed);
    __threadfence();
    if (atomicAdd(&status->reporting_blocks, 1) < gridDim.x - 1) return;
    __threadfence();
    *mailbox = {__ldcg(&status->is_bad), __ldcg(&status->claimed)};
  }

 private:
  CUTLASS_OPS_INLINE int home(uint64_t key) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    key *= kGoldenRatio;
    return __umulhi((key ^ key >> 32) * kGoldenRatio >> 32, slots);
  }

  CUTLASS_OPS_INLINE int after(int slot) const { return slot + 1 < slots ? slot + 1 : 0; }
};

CUTLASS_OPS_INLINE void clear(Table const& table) {
  if (thread_in_grid() == 0) *table.status = {};
  if (thread_in_grid() <= table.slots) table.empty(thread_in_grid());
}

}  // namespace cutlass_ops::sparse
