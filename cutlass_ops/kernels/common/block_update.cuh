// Adds blocks into matrices, at places that indices give. Blocks may overlap, so the additions are atomic.
#pragma once

#include "common/atomics.cuh"
#include "common/indices.cuh"

namespace cutlass_ops::blocks {

// One matrix, or several that are evenly spaced.
struct Stack {
  char* base;
  int64_t matrix_stride, line_stride, position_stride;
  int lines, positions;

  CUTLASS_OPS_INLINE char* at(int line, int position) const {
    return base + line * line_stride + position * position_stride;
  }

  CUTLASS_OPS_INLINE Stack transposed() const { return {base, 0, position_stride, line_stride, positions, lines}; }
};

struct TableHead {
  int first, count;  // of all the matrices, those that this launch knows
};

// With a capacity of 1 it holds them as one stack, and otherwise each by itself.
template <int kCapacity> struct Table : TableHead {
  Stack stacks[kCapacity];

  CUTLASS_OPS_INLINE bool has(int index) const { return index >= first && index - first < count; }

  CUTLASS_OPS_INLINE Stack operator[](int index) const {
    Stack matrix = stacks[kCapacity > 1 ? index - first : 0];
    if constexpr (kCapacity == 1) matrix.base += index * matrix.matrix_stride;
    return matrix;
  }
};

struct UpdateParams {
  Indices weight_indices, rows, columns;
  Divisor lanes, lines_at_once;  // a block's threads: along a line, and across
  double alpha[2];
  int* found;  // for `screen`
};

CUTLASS_OPS_INLINE bool fits(int64_t first, int length, int whole) { return first >= 0 && first <= whole - length; }

// As in screen.cuh.
template <class Weights, class Blocks>
CUTLASS_OPS_INLINE void screen(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
  int const index = blocks.first + blockIdx.x * blockDim.x + threadIdx.x;
  if (!blocks.has(index)) return;
  int const which = params.weight_indices.picked(index);
  bool is_bad = which < 0;
  if (weights.has(which)) {
    Stack const weight = weights[which], block = blocks[index];
    is_bad = !fits(params.rows[index], block.lines, weight.lines) ||
             !fits(params.columns[index], block.positions, weight.positions);
  }
  if (is_bad) *params.found = 1;
}

struct Margins {
  int before, after;
};

// The part of a line that falls into one aligned word of the target, wherever the block starts.
template <class Weight, class Element> class Piece {
 public:
  static constexpr int kWidth = 16 / sizeof(Weight);

  // `target` starts at the block's corner, and `margins` say how far its lines go on at each end.
  CUTLASS_OPS_INLINE void load(Stack const& target, Margins margins, Stack const& block, int line, int word) {
    bool const is_contiguous = target.position_stride == sizeof(Weight);
    int const shift = is_contiguous ? reinterpret_cast<uint64_t>(target.at(line, 0)) % 16 / sizeof(Weight) : 0;
    int const position = word * kWidth - shift;
    first_ = max(0, -position), end_ = line < block.lines ? min(kWidth, block.positions - position) : 0;
    target_ = target.at(line, position);
    bool const is_whole = first_ == 0 && end_ == kWidth;
    bool const is_in_matrix = first_ <= margins.before && kWidth - end_ <= margins.after;
    adds_word_ = is_contiguous && first_ < end_ && (kPadsWords ? is_in_matrix : is_whole);
    // An atomic that misses L2 holds up those behind it.
    if (first_ < end_) asm volatile("prefetch.global.L2 [%0];" : : "l"(target.at(line, position + first_)));

    char const* source = block.at(line, position);
    bool const is_aligned = reinterpret_cast<uint64_t>(source) % alignof(decltype(values_)) == 0;
    if (is_whole && is_aligned && block.position_stride == sizeof(Element))
      values_ = *reinterpret_cast<decltype(values_) const*>(source);
    else for_each([&](int i) { values_[i] = *reinterpret_cast<Element const*>(source + i * block.position_stride); });
  }

  template <class Value> CUTLASS_OPS_INLINE void add(Value alpha, int64_t position_stride) const {
    Vector<Weight, kWidth> scaled;
    static_for<kWidth>([&](auto i) { scaled[i] = cast<Weight>(alpha * cast<Value>(values_[i])); });
    if constexpr (kPadsWords)
      if (end_ - first_ < kWidth)
        static_for<kWidth>([&](auto i) {
          if (i < first_ || i >= end_) scaled[i] = cast<Weight>(-0.f);
        });
    if (adds_word_) add_atomically(*reinterpret_cast<decltype(scaled)*>(target_), scaled);
    else for_each([&](int i) { add_atomically(*reinterpret_cast<Weight*>(target_ + i * position_stride), scaled[i]); });
  }

 private:
  // A lone 16-bit atomic is a slow loop, so a part of a word is filled up with -0, which changes no number.
  // Not so in float32, whose atomics would flush the neighbours' subnormals.
  static constexpr bool kPadsWords = sizeof(Weight) == 2;

  template <class Body> CUTLASS_OPS_INLINE void for_each(Body body) const {
    static_for<kWidth>([&](auto i) {
      if (i >= first_ && i < end_) body(i);
    });
  }

  Vector<Element, kWidth> values_ = {};
  char* target_;
  int first_, end_;
  bool adds_word_;
};

// It computes in Value, and has kLines pieces in flight. A block that does not lie inside its matrix is left out.
template <class Weight, class Element, class Value, int kLines, class Weights, class Blocks>
CUTLASS_OPS_INLINE void update(UpdateParams const& params, Weights const& weights, Blocks const& blocks) {
  using Piece = blocks::Piece<Weight, Element>;
  uint32_t rest = blockIdx.x * blockDim.x + threadIdx.x;
  int const lane = params.lanes.split(rest), first_line = params.lines_at_once.split(rest), index = blocks.first + rest;
  wait_for_previous_kernel();
  if (!blocks.has(index)) return;

  int const which = params.weight_indices.picked(index);
  int64_t const row = params.rows[index], column = params.columns[index];
  if (!weights.has(which)) return;
  Stack target = weights[which], block = blocks[index];
  if (!fits(row, block.lines, target.lines) || !fits(column, block.positions, target.positions)) return;
  target.base = target.at(row, column);
  bool const by_columns = target.line_stride == sizeof(Weight);
  if (by_columns) target = target.transposed(), block = block.transposed();
  int const start = by_columns ? row : column;
  Margins const margins = {start, target.positions - start - block.positions};

  Value alpha;
  if constexpr (kIsComplex<Value>) alpha = cast<Value>(Complex<double>{params.alpha[0], params.alpha[1]});
  else alpha = params.alpha[0];
  bool const may_be_shifted = (reinterpret_cast<uint64_t>(target.base) | target.line_stride) % 16;
  int const words = ceil_div(block.positions, Piece::kWidth) + may_be_shifted, apart = params.lines_at_once.value;
#pragma unroll 1
  for (int64_t line = first_line; line < block.lines; line += kLines * apart) {
#pragma unroll 1
    for (int word = lane; word < words; word += params.lanes.value) {
      Piece pieces[kLines];
      static_for<kLines>(
          [&](auto i) { pieces[i].load(target, margins, block, min(line + i * apart, int64_t(block.lines)), word); });
      static_for<kLines>([&](auto i) { pieces[i].add(alpha, target.position_stride); });
    }
  }
}

}  // namespace cutlass_ops::blocks
