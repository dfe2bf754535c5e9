// How threads share out a tile that they gather word by word.
#pragma once

#include "common/primitives.cuh"

namespace cutlass_ops {

// Neighbouring threads take neighbouring words of a line. Each takes kWordsPerThread in each of kPasses lines.
template <int kThreads, int kLines, int kLineBytes, int kWordBytes_> struct ThreadMap {
  static constexpr int kWordBytes = kWordBytes_, kWordsPerLine = kLineBytes / kWordBytes;
  static constexpr int kLanes = lesser(kWordsPerLine, greater(8, kThreads / kLines));
  static constexpr int kLinesPerPass = kThreads / kLanes, kPasses = ceil_div(kLines, kLinesPerPass);
  static constexpr int kWordsPerThread = kWordsPerLine / kLanes;
  static_assert(kWordsPerLine % kLanes == 0 && kThreads % kLanes == 0);

  static CUTLASS_OPS_INLINE int own_line(int pass) { return threadIdx.x % kThreads / kLanes + pass * kLinesPerPass; }
  static CUTLASS_OPS_INLINE int own_byte(int word) { return (threadIdx.x % kLanes + word * kLanes) * kWordBytes; }
  static CUTLASS_OPS_INLINE bool has_line(int pass) { return kLines % kLinesPerPass == 0 || own_line(pass) < kLines; }

  // Calls body(pass, word, is_fresh) for one of kParts parts of this thread's words. Those that share their
  // place along K follow each other, and the first of them is fresh.
  template <bool kKMajor, int kPart, int kParts, class Body> static CUTLASS_OPS_INLINE void for_each(Body body) {
    constexpr int kAcross = kKMajor ? kPasses : kWordsPerThread, kCount = kPasses * kWordsPerThread;
    constexpr int kFirst = ceil_div(kPart * kCount, kParts), kEnd = ceil_div((kPart + 1) * kCount, kParts);
    static_for<kEnd - kFirst>([&](auto i) {
      constexpr int kAlongK = (kFirst + i) / kAcross, kOther = (kFirst + i) % kAcross;
      body(kKMajor ? kOther : kAlongK, kKMajor ? kAlongK : kOther, i == 0 || kOther == 0);
    });
  }
};

}  // namespace cutlass_ops
