// Loads tiles of a matrix, of gathered lines or of an im2col matrix, with cp.async and with zeros outside.
#pragma once

#include "gather/im2col.cuh"
#include "gather/mapped_rows.cuh"
#include "gather/picked_lines.cuh"
#include "sm80/cutlass.cuh"
#include "sm80/tile.cuh"

namespace cutlass_ops::sm80 {

struct LoaderParams {
  Strided matrix;
  int lines, positions;
};

// Lines start and end on whole words. Where a word is a single element, the matrix may have any strides.
template <class Operand_, int kThreads, int kWordBytes> class Loader {
 public:
  using Operand = Operand_;
  using Params = LoaderParams;
  static constexpr bool kMaySpread = true;

  // `first` is the tile's first row or column.
  CUTLASS_OPS_INLINE Loader(Params const& params, Work const& work, int first) : params_(params) {
    int const line = own_line() + (Operand::kKMajor ? first : 0);
    int const position = own_word() * kWordElements + (Operand::kKMajor ? 0 : first);
    source_ = params.matrix.at({work.outer_batch, work.inner_batch, line, position});
    lines_left_ = params.lines - line, positions_left_ = params.positions - position;
  }

  static CUTLASS_OPS_INLINE int rows(Params const& params) {
    return Operand::kKMajor ? params.lines : params.positions;
  }

  CUTLASS_OPS_INLINE int depth() const { return Operand::kKMajor ? params_.positions : params_.lines; }

  // Starts to fill one of kParts parts of a stage: with the elements from `k` on, or with zeros unless `wanted`.
  template <int kPart, int kParts> CUTLASS_OPS_INLINE void load(int k, bool wanted, char* stage) const {
    if (Operand::kLines < kLinesPerPass && own_line() >= Operand::kLines) return;
    constexpr int kFirst = ceil_div(kPart * kPasses, kParts), kEnd = ceil_div((kPart + 1) * kPasses, kParts);
    Strided const& matrix = params_.matrix;
    char const* source = source_ + k * (Operand::kKMajor ? matrix.position_stride : matrix.line_stride);
    source += kFirst * kLinesPerPass * matrix.line_stride;
    int const lines_left = wanted ? lines_left_ - (Operand::kKMajor ? 0 : k) : 0;
    int const positions_left = positions_left_ - (Operand::kKMajor ? k : 0);
    char* target = stage + own_line() * Operand::kPitch + own_word() * kWordBytes;
    static_for<kEnd - kFirst>([&](auto pass) {
      constexpr int kLine = (kFirst + pass) * kLinesPerPass;
      copy_or_zero<kWordBytes>(source, target + kLine * Operand::kPitch, kLine < lines_left && positions_left > 0);
      source += kLinesPerPass * matrix.line_stride;
    });
  }

 private:
  static constexpr int kWordElements = kWordBytes / Operand::kElementBytes;
  static constexpr int kWordsPerLine = Operand::kLineBytes / kWordBytes, kLinesPerPass = kThreads / kWordsPerLine;
  static constexpr int kPasses = ceil_div(Operand::kLines, kLinesPerPass);
  static_assert(kThreads % kWordsPerLine == 0 && (kPasses == 1 || Operand::kLines % kLinesPerPass == 0));

  static CUTLASS_OPS_INLINE int own_line() { return threadIdx.x / kWordsPerLine; }
  static CUTLASS_OPS_INLINE int own_word() { return threadIdx.x % kWordsPerLine; }

  Params const& params_;
  char const* source_;
  int lines_left_, positions_left_;
};

template <class Operand, int kThreads, int kWordBytes>
using ThreadMapOf = ThreadMap<kThreads, Operand::kLines, Operand::kLineBytes, kWordBytes>;

template <class Operand_, class Gather> class GatherLoader {
 public:
  using Operand = Operand_;
  using Params = typename Gather::Params;
  static constexpr bool kMaySpread = Gather::kWordBytes > 4;  // so many small words would spill registers

  CUTLASS_OPS_INLINE GatherLoader(Params const& params, Work const& work, int first) : gather_(params) {
    gather_.seek(work, first);
  }

  template <int kPart, int kParts> CUTLASS_OPS_INLINE void load(int k, bool wanted, char* stage) const {
    gather_.template for_each_word<kPart, kParts>(k, wanted, [&](int line, int byte, char const* source, bool inside) {
      copy_or_zero<Gather::kWordBytes, Gather::kRereads>(source, stage + line * Operand::kPitch + byte, inside);
    });
  }

 private:
  Gather gather_;
};

}  // namespace cutlass_ops::sm80
