// The parts of CuTe that the portable family is built from.
#pragma once

// The headers below use these types without including them.
#include <cute/numeric/numeric_types.hpp>

#include <cute/arch/util.hpp>

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <cute/arch/mma_sm89.hpp>

#include "common/async_copy.cuh"
