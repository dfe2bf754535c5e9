// The parts of CUTLASS and CuTe that the Hopper family is built from.
// cute/tensor.hpp stays out: its layout algebra makes each kernel ten times slower to compile.
#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED  // every tile width that is a multiple of 8

// The headers below use these types without including them.
#include <cute/numeric/numeric_types.hpp>

#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>
#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/copy_sm90_tma.hpp>
#include <cute/arch/mma_sm90_desc.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>

#include "common/async_copy.cuh"

namespace cutlass_ops::sm90 {

using cute::SM90::GMMA::Major;
using ArrivalBarrier = cutlass::arch::ClusterBarrier;
using TransactionBarrier = cutlass::arch::ClusterTransactionBarrier;

constexpr int kWarpGroupThreads = 128;

CUTLASS_OPS_INLINE int thread_in_warp_group() { return threadIdx.x % kWarpGroupThreads; }

}  // namespace cutlass_ops::sm90
