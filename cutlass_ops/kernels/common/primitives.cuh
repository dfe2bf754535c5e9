// Small building blocks that every kernel family uses.
#pragma once

#include <cuda/std/cstdint>

#define CUTLASS_OPS_INLINE __device__ __forceinline__

namespace cutlass_ops {

template <int kValue> struct Constant {
  constexpr operator int() const { return kValue; }
};

// Calls body(Constant<i>) for i in [0, kCount). Register arrays need compile-time indices.
template <int kCount, int kIndex = 0, class Body> CUTLASS_OPS_INLINE void static_for(Body&& body) {
  if constexpr (kIndex < kCount) {
    body(Constant<kIndex>{});
    static_for<kCount, kIndex + 1>(body);
  }
}

constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a < b ? b : a; }

// What one memory instruction of kBytes moves.
template <int kBytes> struct WordOf;
template <> struct WordOf<1> {
  using Type = uint8_t;
};
template <> struct WordOf<2> {
  using Type = uint16_t;
};
template <> struct WordOf<4> {
  using Type = uint32_t;
};
template <> struct WordOf<8> {
  using Type = uint2;
};
template <> struct WordOf<16> {
  using Type = uint4;
};
template <int kBytes> using Word = typename WordOf<kBytes>::Type;

// Adjacent elements. They are held as whole words, or the compiler would unpack them for every copy.
template <class Element, int kCount> struct Vector {
  static constexpr int kBytes = sizeof(Element) * kCount;
  Word<lesser(kBytes, 16)> words[ceil_div(kBytes, 16)];

  CUTLASS_OPS_INLINE Element& operator[](int i) { return reinterpret_cast<Element*>(words)[i]; }
  CUTLASS_OPS_INLINE Element const& operator[](int i) const { return reinterpret_cast<Element const*>(words)[i]; }
};

// Division of a number under 2^31 by a run-time constant, in three instructions.
struct Divisor {
  uint32_t value, multiplier, shift;

  CUTLASS_OPS_INLINE uint32_t divide(uint32_t number) const { return (__umulhi(number, multiplier) + number) >> shift; }

  // Returns the remainder and leaves the quotient in `number`.
  CUTLASS_OPS_INLINE uint32_t split(uint32_t& number) const {
    uint32_t const whole = number;
    number = divide(whole);
    return whole - number * value;
  }
};

// An element of a batch of matrices, in memory order: `position` runs along the nearer neighbours.
struct Place {
  int outer_batch, inner_batch, line, position;
};

// A batch of matrices. Strides count bytes, and may be zero or negative.
struct Strided {
  char* base;
  int64_t outer_batch_stride, inner_batch_stride, line_stride, position_stride;

  CUTLASS_OPS_INLINE char* at(Place place) const {
    return base + place.outer_batch * outer_batch_stride + place.inner_batch * inner_batch_stride +
           place.line * line_stride + place.position * position_stride;
  }
};

// An axis that stands for several, such as the pixels of a batch of images, does not advance evenly:
// after every `period` indices its addresses jump. Folds that are not used are all zeros.
struct Fold {
  Divisor period;
  int64_t jump;
};

struct Folds {
  Fold folds[3];

  template <int kCount> CUTLASS_OPS_INLINE int64_t jumps(uint32_t index) const {
    int64_t total = 0;
    static_for<kCount>([&](auto i) { total += folds[i].period.divide(index) * folds[i].jump; });
    return total;
  }
};

// What a kernel knows of an array's folds when it is compiled.
template <int kCount = 0, int Place::* kAxis = &Place::line> struct Folding {
  static CUTLASS_OPS_INLINE int64_t jumps(Folds const& folds, Place place) { return folds.jumps<kCount>(place.*kAxis); }
};

// Numbers the vectors of a batch of matrices, for kernels that give each thread one of them.
struct VectorGrid {
  uint64_t count;
  uint32_t vectors_per_line, lines, inner_batches;

  CUTLASS_OPS_INLINE Place place(uint64_t index, int vector_width) const {
    // 64-bit division is several times slower, and only huge arrays need it.
    return count >> 32 ? split(index, vector_width) : split(uint32_t(index), vector_width);
  }

 private:
  template <class Index> CUTLASS_OPS_INLINE Place split(Index index, int vector_width) const {
    Index const line = index / vectors_per_line, batch = line / lines;
    return {int(batch / inner_batches), int(batch % inner_batches), int(line % lines),
            int(index % vectors_per_line) * vector_width};
  }
};

CUTLASS_OPS_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Programmatic dependent launch: a kernel may start while the one before it still runs. It must
// call this before it reads or writes global memory, which also lets the next kernel start.
CUTLASS_OPS_INLINE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
  let_next_kernel_start();
}

// For a kernel that may be independent of the one before it, if that is ours. All that either reads was
// complete when the earlier one let the next start, so the two run side by side.
struct Pdl {
  int runs_beside_previous;

  CUTLASS_OPS_INLINE void begin() const {
    if (runs_beside_previous) let_next_kernel_start();
    else wait_for_previous_kernel();
  }

  // Whoever waits for this kernel must find the one before it complete too. One block can see to that.
  CUTLASS_OPS_INLINE void end() const {
    if (runs_beside_previous && blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
  }
};

}  // namespace cutlass_ops
