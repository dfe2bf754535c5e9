// Adds blocks into matrices, at places that indices give. Blocks may overlap, so the additions are atomic.
//
// 16-bit matrices take the way of repeats.cuh instead. Its targets are cells of kCellLines lines by one aligned word.
#pragma once

#include "epilogue/repeats.cuh"
#include "gather/indices.cuh"

namespace cutlass_ops::blocks {

constexpr int kCellLines = 8, kCellWidth = 8;

// One matrix, or several that are evenly spaced.
struct Stack {
  char* base;
  int64_t matrix_stride, line_stride, position_stride;
  int64_t first_cell;
  int lines, positions;

  // Enough for either memory order, and for lines that start anywhere in a word.
  CUTLASS_OPS_INLINE int64_t cell_count() const {
    return int64_t(lines / kCellLines + 2) * (positions / kCellWidth + 2);
  }
  CUTLASS_OPS_INLINE int64_t cell(int line, int word) const {
    return first_cell + int64_t(line / kCellLines) * (positions / kCellWidth + 2) + word;
  }

  CUTLASS_OPS_INLINE char* at(int line, int position) const {
    return base + line * line_stride + position * position_stride;
  }

  CUTLASS_OPS_INLINE Stack transposed() const {
    return {base, 0, position_stride, line_stride, first_cell, positions, lines};
  }
};

struct TableHead {
  int first, count;  // of all the matrices, those that this launch knows
};

// With a capacity of 1 it holds them as one stack, and otherwise each by itself.
template <int kCapacity> struct MatrixTable : TableHead {
  Stack stacks[kCapacity];

  CUTLASS_OPS_INLINE bool has(int index) const { return index >= first && index - first < count; }

  CUTLASS_OPS_INLINE Stack operator[](int index) const {
    Stack matrix = stacks[kCapacity > 1 ? index - first : 0];
    if constexpr (kCapacity == 1)
      matrix.base += index * matrix.matrix_stride, matrix.first_cell = index * matrix.cell_count();
    return matrix;
  }
};

// A table in global memory, for weights that do not fit a kernel's arguments.
template <> struct MatrixTable<0> : TableHead {
  Stack* stacks;

  CUTLASS_OPS_INLINE bool has(int index) const { return index >= 0 && index < count; }
  CUTLASS_OPS_INLINE Stack operator[](int index) const { return stacks[index]; }
};

// The accumulators of a cell that several blocks meet in. They start as -0, which marks an element that no block
// reached.
struct alignas(16) Slot {
  Vector<float, kCellWidth> totals[kCellLines];
  char* first_line;
  int64_t line_stride, position_stride;
  int word;
};

struct UpdateParams {
  Indices weight_indices, rows, columns;
  Divisor lanes, lines_at_once;  // a block's threads: along a line, and across
  double alpha[2];
  int* found;  // for `check_indices`
  Claims claims;
  Slot* slots;
};

CUTLASS_OPS_INLINE bool fits(int64_t first, int length, int whole) { return first >= 0 && first <= whole - length; }

template <class Part>
CUTLASS_OPS_INLINE void store_table(UpdateParams const&, Part const& part, MatrixTable<0> const& whole) {
  wait_for_previous_kernel();
  int const index = part.first + blockIdx.x * blockDim.x + threadIdx.x;
  if (part.has(index)) whole.stacks[index] = part[index];
}

// As in index_check.cuh.
template <class Weights, class Blocks>
CUTLASS_OPS_INLINE void check_indices(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
  int const index = blocks.first + blockIdx.x * blockDim.x + threadIdx.x;
  if (!blocks.has(index)) return;
  int const which = params.weight_indices.picked(index);
  bool is_bad = !weights.has(which);
  if (!is_bad) {
    Stack const weight = weights[which], block = blocks[index];
    is_bad = !fits(params.rows[index], block.lines, weight.lines) ||
             !fits(params.columns[index], block.positions, weight.positions);
  }
  if (is_bad) *params.found = 1;
}

// How many elements of its first aligned word lie before a line.
template <class Weight> CUTLASS_OPS_INLINE int shift_of(char const* line, int64_t position_stride) {
  return position_stride == sizeof(Weight) ? reinterpret_cast<uint64_t>(line) % 16 / sizeof(Weight) : 0;
}

// A block and its matrix in the matrix's memory order, and one thread's share of them.
template <class Weight> struct Placement {
  static constexpr int kWidth = 16 / sizeof(Weight);

  Stack target, block;
  int index, lane, thread_line;
  int line, position;         // of the block's corner
  int first_word, last_word;  // that it may touch in a line of the matrix

  // False for a block that does not lie inside its matrix, which is left out.
  template <class Weights, class Blocks>
  CUTLASS_OPS_INLINE bool find(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
    uint32_t rest = blockIdx.x * blockDim.x + threadIdx.x;
    lane = params.lanes.split(rest), thread_line = params.lines_at_once.split(rest), index = blocks.first + rest;
    if (!blocks.has(index)) return false;
    int const which = params.weight_indices.picked(index);
    int64_t const row = params.rows[index], column = params.columns[index];
    if (!weights.has(which)) return false;
    target = weights[which], block = blocks[index];
    if (!fits(row, block.lines, target.lines) || !fits(column, block.positions, target.positions)) return false;

    bool const by_columns = target.line_stride == sizeof(Weight);
    if (by_columns) target = target.transposed(), block = block.transposed();
    line = by_columns ? column : row, position = by_columns ? row : column;
    bool const shifts_differ = target.line_stride % 16;
    int const shift = shift_of<Weight>(target.base, target.position_stride);
    first_word = (position + (shifts_differ ? 0 : shift)) / kWidth;
    last_word = (position + block.positions - 1 + (shifts_differ ? kWidth - 1 : shift)) / kWidth;
    return block.lines && block.positions;
  }

  // Calls body(line, word) for the first line of each of this thread's cells.
  template <class Body> CUTLASS_OPS_INLINE void for_each_cell(UpdateParams const& params, Body body) const {
    int const last_band = (line + block.lines - 1) / kCellLines;
    for (int band = line / kCellLines + thread_line; band <= last_band; band += params.lines_at_once.value)
      for (int word = first_word + lane; word <= last_word; word += params.lanes.value) body(band * kCellLines, word);
  }
};

template <class Weight, class Weights, class Blocks>
CUTLASS_OPS_INLINE void claim(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
  wait_for_previous_kernel();
  params.claims.start();
  Placement<Weight> at;
  if (at.find(params, weights, blocks))
    at.for_each_cell(params, [&](int line, int word) { params.claims.claim(at.target.cell(line, word), at.index); });
}

template <class Weight, class Weights, class Blocks>
CUTLASS_OPS_INLINE void find(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
  wait_for_previous_kernel();
  Placement<Weight> at;
  if (!at.find(params, weights, blocks)) return;
  at.for_each_cell(params, [&](int line, int word) {
    int const number = params.claims.new_slot(at.target.cell(line, word), at.index);
    if (number < 0) return;
    Slot& slot = params.slots[number];
    Vector<float, kCellWidth> untouched;
    static_for<kCellWidth>([&](auto i) { untouched[i] = -0.f; });
    static_for<kCellLines>([&](auto i) { slot.totals[i] = untouched; });
    slot.first_line = at.target.at(line, 0), slot.word = word;
    slot.line_stride = at.target.line_stride, slot.position_stride = at.target.position_stride;
  });
}

// A thread takes one element of a slot at a time.
template <class Weight, class Weights, class Blocks>
CUTLASS_OPS_INLINE void finish(UpdateParams const& params, Weights const&, Blocks const&) {
  constexpr int kElements = kCellLines * kCellWidth;
  wait_for_previous_kernel();
  int const count = *params.claims.slot_count, line = threadIdx.x / kCellWidth % kCellLines,
            i = threadIdx.x % kCellWidth;
  int const apart = gridDim.x * blockDim.x / kElements;
  for (int number = (blockIdx.x * blockDim.x + threadIdx.x) / kElements; number < count; number += apart) {
    Slot const& slot = params.slots[number];
    float const total = slot.totals[line][i];
    char* start = slot.first_line + line * slot.line_stride;
    int const position = slot.word * kCellWidth + i - shift_of<Weight>(start, slot.position_stride);
    if (__float_as_uint(total) != __float_as_uint(-0.f))
      add_and_round(*reinterpret_cast<Weight*>(start + position * slot.position_stride), total);
  }
}

// The part of a block's line that falls into one aligned word of its matrix.
template <class Weight, class Element> class Piece {
 public:
  static constexpr int kWidth = 16 / sizeof(Weight);

  // `line` counts from the block's first, and `word` from the matrix's.
  CUTLASS_OPS_INLINE void load(UpdateParams const& params, Placement<Weight> const& at, int line, int word) {
    Stack const &target = at.target, &block = at.block;
    int const start = word * kWidth - shift_of<Weight>(target.at(at.line + line, 0), target.position_stride);
    int const position = start - at.position;
    first_ = max(0, -position), end_ = line < block.lines ? min(kWidth, block.positions - position) : 0;
    if (first_ >= end_) return;
    target_ = target.at(at.line + line, start);
    bool const is_whole = first_ == 0 && end_ == kWidth;
    bool const is_in_matrix = start >= 0 && start <= target.positions - kWidth;
    takes_word_ = target.position_stride == sizeof(Weight) && (kOwnsCells ? is_in_matrix : is_whole);
    if constexpr (kOwnsCells) {
      slot_ = params.claims.slot_of(target.cell(at.line + line, word));
      if (takes_word_) before_ = *reinterpret_cast<Word const*>(target_);
    } else {
      // An atomic that misses L2 holds up those behind it.
      asm volatile("prefetch.global.L2 [%0];" : : "l"(target_ + first_ * target.position_stride));
    }

    char const* source = block.at(line, position);
    bool const is_aligned = reinterpret_cast<uint64_t>(source) % alignof(decltype(values_)) == 0;
    if (is_whole && is_aligned && block.position_stride == sizeof(Element))
      values_ = *reinterpret_cast<decltype(values_) const*>(source);
    else for_each([&](int i) { values_[i] = *reinterpret_cast<Element const*>(source + i * block.position_stride); });
  }

  template <class Value>
  CUTLASS_OPS_INLINE void add(UpdateParams const& params, Value alpha, int line, int64_t position_stride) const {
    if (first_ >= end_) return;
    auto scaled = [&](int i) { return alpha * cast<Value>(values_[i]); };
    auto element = [&](int i) -> Weight& { return *reinterpret_cast<Weight*>(target_ + i * position_stride); };
    if constexpr (!kOwnsCells) {
      Word word;
      static_for<kWidth>([&](auto i) { word[i] = cast<Weight>(scaled(i)); });
      if (takes_word_) add_atomically(*reinterpret_cast<Word*>(target_), word);
      else for_each([&](int i) { add_atomically(element(i), word[i]); });
    } else if (slot_ >= 0) {
      Vector<float, kWidth> terms;
      static_for<kWidth>([&](auto i) { terms[i] = i >= first_ && i < end_ ? float(scaled(i)) : -0.f; });
      add_atomically(params.slots[slot_].totals[line % kCellLines], terms);
    } else if (takes_word_) {
      Word word = before_;
      for_each([&](int i) { word[i] = cast<Weight>(cast<Value>(word[i]) + scaled(i)); });
      *reinterpret_cast<Word*>(target_) = word;
    } else {
      for_each([&](int i) { element(i) = cast<Weight>(cast<Value>(element(i)) + scaled(i)); });
    }
  }

 private:
  using Word = Vector<Weight, kWidth>;
  // No other block writes to a cell without a slot, so a whole word of it can be read and stored again.
  static constexpr bool kOwnsCells = sizeof(Weight) == 2;

  template <class Body> CUTLASS_OPS_INLINE void for_each(Body body) const {
    static_for<kWidth>([&](auto i) {
      if (i >= first_ && i < end_) body(i);
    });
  }

  Vector<Element, kWidth> values_ = {};
  Word before_;
  char* target_;
  int first_, end_, slot_;
  bool takes_word_;
};

// It computes in Value, and has kLines pieces in flight.
template <class Weight, class Element, class Value, int kLines, class Weights, class Blocks>
CUTLASS_OPS_INLINE void update(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
  wait_for_previous_kernel();
  Placement<Weight> at;
  if (!at.find(params, weights, blocks)) return;

  Value alpha;
  if constexpr (kIsComplex<Value>) alpha = cast<Value>(Complex<double>{params.alpha[0], params.alpha[1]});
  else alpha = params.alpha[0];
  int const apart = params.lines_at_once.value;
#pragma unroll 1
  for (int64_t first = at.thread_line; first < at.block.lines; first += kLines * apart) {
    auto line = [&](int i) { return int(min(first + i * apart, int64_t(at.block.lines))); };
#pragma unroll 1
    for (int word = at.first_word + at.lane; word <= at.last_word; word += params.lanes.value) {
      Piece<Weight, Element> pieces[kLines];
      static_for<kLines>([&](auto i) { pieces[i].load(params, at, line(i), word); });
      static_for<kLines>([&](auto i) { pieces[i].add(params, alpha, at.line + line(i), at.target.position_stride); });
    }
  }
}

}  // namespace cutlass_ops::blocks
