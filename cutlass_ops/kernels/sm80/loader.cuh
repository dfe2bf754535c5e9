// Loads tiles of a matrix with cp.async, with zeros outside it.
#pragma once

#include "sm80/cutlass.cuh"
#include "sm80/tile.cuh"

namespace cutlass_ops::sm80 {

struct LoaderParams {
  Strided matrix;
  int lines, positions;
};

// Where a word is a single element, the matrix may have any strides.
template <class Operand_, int kThreads, int kWordBytes> class Loader {
 public:
  using Operand = Operand_;
  using Params = LoaderParams;

  // `first` is the tile's first row or column.
  CUTLASS_OPS_INLINE Loader(Params const& params, Work const& work, int first) : params_(params) {
    int const line = own_line() + (Operand::kKMajor ? first : 0);
    int const position = own_word() * kWordElements + (Operand::kKMajor ? 0 : first);
    source_ = params.matrix.at({work.outer_batch, work.inner_batch, line, position});
    lines_left_ = params.lines - line, positions_left_ = params.positions - position;
  }

  // Starts to fill a stage with the elements from `k` on.
  CUTLASS_OPS_INLINE void load(int k, char* stage) const {
    Strided const& matrix = params_.matrix;
    char const* source = source_ + k * (Operand::kKMajor ? matrix.position_stride : matrix.line_stride);
    int const lines_left = lines_left_ - (Operand::kKMajor ? 0 : k);
    int const positions_left = positions_left_ - (Operand::kKMajor ? k : 0);
    int const bytes = max(0, min(positions_left, kWordElements)) * Operand::kElementBytes;
    uint32_t const target = cute::cast_smem_ptr_to_uint(stage) + own_line() * Operand::kPitch + own_word() * kWordBytes;
#pragma unroll 8
    for (int line = 0; line < Operand::kLines; line += kLinesPerPass, source += kLinesPerPass * matrix.line_stride)
      copy(target + line * Operand::kPitch, source, line < lines_left ? bytes : 0);
  }

 private:
  static constexpr int kWordElements = kWordBytes / Operand::kElementBytes;
  static constexpr int kWordsPerLine = Operand::kLineBytes / kWordBytes, kLinesPerPass = kThreads / kWordsPerLine;
  static_assert(kThreads % kWordsPerLine == 0 && Operand::kLines % kLinesPerPass == 0);

  static CUTLASS_OPS_INLINE int own_line() { return threadIdx.x / kWordsPerLine; }
  static CUTLASS_OPS_INLINE int own_word() { return threadIdx.x % kWordsPerLine; }

  // CuTe's copy reads a whole word or nothing. This one can stop at the end of a line.
  static CUTLASS_OPS_INLINE void copy(uint32_t target, char const* source, int bytes) {
    if constexpr (kWordBytes == 16)
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" : : "r"(target), "l"(source), "r"(bytes));
    else
      asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                   :
                   : "r"(target), "l"(source), "n"(kWordBytes), "r"(bytes));
  }

  Params const& params_;
  char const* source_;
  int lines_left_, positions_left_;
};

}  // namespace cutlass_ops::sm80
