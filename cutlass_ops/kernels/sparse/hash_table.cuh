// A hash table whose items lie side by side, in the order in which their keys first came. A thread takes a key.
#pragma once

#include "sparse/scan.cuh"
#include "sparse/table.cuh"

namespace cutlass_ops::sparse {

// Elements of 32 or 64 bits, whatever they mean.
struct Words {
  char* base;
  int is_wide;

  CUTLASS_OPS_INLINE int64_t get(int index) const {
    return is_wide ? reinterpret_cast<int64_t*>(base)[index] : reinterpret_cast<int*>(base)[index];
  }

  CUTLASS_OPS_INLINE void set(int index, int64_t bits) const {
    if (is_wide) reinterpret_cast<int64_t*>(base)[index] = bits;
    else reinterpret_cast<int*>(base)[index] = bits;
  }
};

struct HashParams {
  Table table;
  Words item_keys, item_values;
  int* last_writers;  // for each item; -1 between calls
  int size;           // before the call
  int capacity, has_float_values;
  Rows keys, values;
  GridScan scan;
  Words found;
  bool* is_missing;

  CUTLASS_OPS_INLINE bool has_key() const { return thread_in_grid() < keys.count; }
  CUTLASS_OPS_INLINE uint64_t key() const { return keys.at(thread_in_grid()); }
  CUTLASS_OPS_INLINE int item() const { return has_key() ? table.entry_of(key()) : -1; }

  // Until it has an item, a new key's entry names the first thread that brought it, counted from `size`.
  CUTLASS_OPS_INLINE int ticket() const { return size + thread_in_grid(); }
  CUTLASS_OPS_INLINE bool is_first_of_new_key() const { return item() == ticket(); }
};

CUTLASS_OPS_INLINE void claim_keys(HashParams const& params) {
  int volatile& claimed = params.table.status->claimed;
  bool const is_hopeless = claimed > params.capacity - params.size;
  if (params.has_key() && !is_hopeless && params.table.offer(params.key(), params.ticket()) == Table::kUnset)
    atomicAdd(&params.table.status->claimed, 1);
}

// A thread takes a slot. No older key was pushed along by a new one, so they can all still be found.
CUTLASS_OPS_INLINE void withdraw_claims(HashParams const& params) {
  int const slot = thread_in_grid();
  if (slot <= params.table.slots && params.table.entries[slot] >= params.size) params.table.empty(slot);
}

CUTLASS_OPS_INLINE void count_new_keys(HashParams const& params) {
  params.scan.report(thread_in_grid(), params.is_first_of_new_key());
}

// An item's number is at most its first thread's ticket, so no later thread takes it for its own.
CUTLASS_OPS_INLINE void add_items(HashParams const& params) {
  bool const adds = params.is_first_of_new_key();
  int const item = params.size + params.scan.place(thread_in_grid(), adds);
  if (!adds) return;
  params.table.entries[params.table.slot_of(params.key())] = item;
  params.item_keys.set(item, params.key()), params.item_values.set(item, 0), params.last_writers[item] = -1;
}

CUTLASS_OPS_INLINE void elect_writers(HashParams const& params) {
  int const item = params.item();
  if (item >= 0) atomicMax(params.last_writers + item, thread_in_grid());
  if (params.is_missing && params.has_key()) params.is_missing[thread_in_grid()] = item < 0;
}

CUTLASS_OPS_INLINE void write_values(HashParams const& params) {
  int const item = params.item();
  if (item < 0 || params.last_writers[item] != thread_in_grid()) return;
  params.item_values.set(item, params.values.at(thread_in_grid())), params.last_writers[item] = -1;
}

CUTLASS_OPS_INLINE void look_up(HashParams const& params) {
  if (!params.has_key()) return;
  int const item = params.item();
  params.found.set(thread_in_grid(), item < 0 ? 0 : params.item_values.get(item));
  params.is_missing[thread_in_grid()] = item < 0;
}

// A thread takes an item.
CUTLASS_OPS_INLINE void number_items(HashParams const& params) {
  int const item = thread_in_grid();
  int64_t const as_float = params.item_values.is_wide ? __double_as_longlong(item) : __float_as_int(item);
  if (item < params.size) params.item_values.set(item, params.has_float_values ? as_float : item);
}

}  // namespace cutlass_ops::sparse
