// Reads one thread's rows of an operand [rows, k] into registers, a step of k at a time, and widens them there.
#pragma once

#include "common/numbers.cuh"

namespace cutlass_ops::thin {

struct LoaderParams {
  char const* base;
  int64_t row_stride, k_stride;
  Folds k_folds;
  int rows;
};

// One access takes kAlongRows or kAlongK neighbours, and the other of the two is 1. Each divides its axis, so an
// access lies wholly inside the operand or wholly outside.
template <class Element, class Value, int kRows_, int kDepth, int kAlongRows, int kAlongK, int kFolds, bool kConjugate>
class Loader {
  using Access = Vector<Element, kAlongRows * kAlongK>;

 public:
  static constexpr int kRows = kRows_;

  struct Fragment {
    Access accesses[kRows / kAlongRows][kDepth / kAlongK];

    CUTLASS_OPS_INLINE Value at(int row, int k) const {
      Element const element = accesses[row / kAlongRows][k / kAlongK][row % kAlongRows + k % kAlongK];
      return conjugated_if<kConjugate>(cast<Value>(element));
    }
  };

  CUTLASS_OPS_INLINE Loader(LoaderParams const& params, int64_t offset, int row)
      : params_(params), first_(params.base + offset + row * params.row_stride), rows_left_(params.rows - row) {}

  // Rows past the end keep what the fragment held. Their sums are never stored.
  CUTLASS_OPS_INLINE void load(Fragment& fragment, int step) const {
    int64_t const row_stride = kAlongRows > 1 ? sizeof(Element) : params_.row_stride;  // constants save registers
    int64_t const k_stride = kAlongK > 1 ? sizeof(Element) : params_.k_stride;
    static_for<kDepth / kAlongK>([&](auto j) {
      int const k = step * kDepth + j * kAlongK;
      char const* column = first_ + k * k_stride + params_.k_folds.jumps<kFolds>(k);
      static_for<kRows / kAlongRows>([&](auto i) {
        if (i == 0 || i * kAlongRows < rows_left_)
          fragment.accesses[i][j] = *reinterpret_cast<Access const*>(column + i * kAlongRows * row_stride);
      });
    });
  }

 private:
  LoaderParams const& params_;
  char const* first_;
  int rows_left_;
};

// Stands for an operand that is all ones, which makes the product a plain sum.
template <class Value, int kRows_> struct Ones {
  static constexpr int kRows = kRows_;

  struct Fragment {
    CUTLASS_OPS_INLINE Value at(int, int) const { return 1; }
  };

  CUTLASS_OPS_INLINE Ones(LoaderParams const&, int64_t, int) {}
  CUTLASS_OPS_INLINE void load(Fragment&, int) const {}
};

}  // namespace cutlass_ops::thin
