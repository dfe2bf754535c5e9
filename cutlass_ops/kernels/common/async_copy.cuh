// cp.async for both families. It follows their includes of CuTe.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "common/primitives.cuh"

namespace cutlass_ops {

// Starts to copy a word to shared memory, or zeros unless `inside`. Only words of 16 bytes can go past L1.
template <int kBytes, bool kKeptInL1 = false>
CUTLASS_OPS_INLINE void copy_or_zero(void const* source, void* target, bool inside) {
  using Unit = Word<kBytes>;
  using Copy = cute::conditional_t<kBytes == 16 && !kKeptInL1, cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<Unit>,
                                   cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<Unit>>;
  Copy::copy(*static_cast<Unit const*>(source), *static_cast<Unit*>(target), inside);
}

}  // namespace cutlass_ops
