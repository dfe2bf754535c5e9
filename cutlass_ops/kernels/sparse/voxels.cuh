// Finds the voxel of each point, and lists each voxel's points. problems/voxels.py has the rule.
#pragma once

#include "sparse/distinct.cuh"

namespace cutlass_ops::sparse {

CUTLASS_OPS_INLINE double real_at(Rows const& points, int row, int column) {
  int64_t const bits = points.at(row, column);
  return points.is_wide ? __longlong_as_double(bits) : __int_as_float(bits);
}

// The least and the greatest position along each axis. Without points, `low` is above `high`.
struct Extent {
  double low[kMostAxes], high[kMostAxes];
};

struct ExtentParams {
  Rows points;
  Extent* of_warps;
  int axes;
};

// Only points whose whole position is finite count. The host combines the warps' results.
CUTLASS_OPS_INLINE void measure_extent(ExtentParams const& params) {
  double const infinity = __longlong_as_double(0x7FFll << 52);
  Extent own;
  static_for<kMostAxes>([&](auto axis) { own.low[axis] = infinity, own.high[axis] = -infinity; });
  for (int row = thread_in_grid(); row < params.points.count; row += gridDim.x * blockDim.x) {
    double at[kMostAxes];
    bool is_finite = true;
    static_for<kMostAxes>([&](auto axis) {
      at[axis] = axis < params.axes ? real_at(params.points, row, axis) : 0;
      is_finite &= fabs(at[axis]) < infinity;
    });
    if (!is_finite) continue;
    static_for<kMostAxes>([&](auto axis) {
      own.low[axis] = fmin(own.low[axis], at[axis]), own.high[axis] = fmax(own.high[axis], at[axis]);
    });
  }
  for (int distance = 1; distance < 32; distance *= 2)
    static_for<kMostAxes>([&](auto axis) {
      own.low[axis] = fmin(own.low[axis], __shfl_xor_sync(~0u, own.low[axis], distance));
      own.high[axis] = fmax(own.high[axis], __shfl_xor_sync(~0u, own.high[axis], distance));
    });
  if (threadIdx.x % 32 == 0) params.of_warps[thread_in_grid() / 32] = own;
}

// A launch patches each number in as a complex scalar, of which only the first part is used.
struct VoxelAxis {
  double low[2], high[2], size[2];
};

struct LocateParams {
  Rows points, batch;  // `batch` may have no rows
  VoxelAxis axes[kMostAxes];
  SiteClaims claims;  // whose rows get the points' sites, and whose status says if a point's batch is bad
  int follows_spconv;
};

// False if a point lies in no voxel.
CUTLASS_OPS_INLINE bool locate(LocateParams const& params, int row, Site& site) {
  Grid const& grid = params.claims.grid;
  bool is_inside = true;
  static_for<kMostAxes>([&](auto axis) {
    int const column = grid.column_of(axis) - 1, side = grid.sides[axis];
    if (column < 0) return;
    double const at = real_at(params.points, row, column);
    double const low = params.axes[axis].low[0], high = params.axes[axis].high[0], size = params.axes[axis].size[0];
    bool const is_narrow = params.follows_spconv && !params.points.is_wide;
    double const cell = is_narrow ? (float(at) - float(low)) / float(size) : (at - low) / size;
    is_inside &= params.follows_spconv ? cell >= 0 && cell < side : at >= low && at < high;
    site.at[axis] = is_inside ? int(fmin(cell, side - 1.0)) : 0;
  });
  return is_inside;
}

// A thread takes a point.
CUTLASS_OPS_INLINE void claim_voxels(LocateParams const& params) {
  SiteClaims const& claims = params.claims;
  int const row = thread_in_grid();
  uint64_t const batch = row < params.batch.count ? params.batch.at(row) : 0;
  Site site = {int(batch)};
  bool const is_bad = batch >= claims.grid.batches;
  bool const is_inside = row < params.points.count && !is_bad && locate(params, row, site);
  if (is_inside) claims.grid.write(claims.rows, row, site);
  claims.claim(is_inside, site, is_bad);
}

struct GroupParams {
  Rows points;
  SegmentMap voxels;
  float* groups;  // [voxel][place][column]
  int* counts;
  int const* sites;     // of the points
  int* reversed_sites;  // without the batch, and with the last axis first
  int places, columns, axes, pads_with_mean;
};

// A thread takes one column of a voxel.
CUTLASS_OPS_INLINE void group_points(GroupParams const& params) {
  int64_t const index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x, voxel = index / params.columns;
  if (voxel >= params.voxels.target_count()) return;
  int const column = index % params.columns, start = params.voxels.starts[voxel];
  int const count = min(params.voxels.starts[voxel + 1] - start, params.places);
  if (column == 0) params.counts[voxel] = count;
  if (int64_t const axes = params.axes; column < axes)
    params.reversed_sites[voxel * axes + column] = params.sites[params.voxels.rows[start] * (1 + axes) + axes - column];

  float* const own = params.groups + voxel * params.places * params.columns + column;
  double sum = 0;
  for (int place = 0; place < count; ++place) {
    double const value = real_at(params.points, params.voxels.rows[start + place], column);
    own[int64_t(place) * params.columns] = value, sum += value;
  }
  float const padding = params.pads_with_mean ? sum / count : 0;
  for (int place = count; place < params.places; ++place) own[int64_t(place) * params.columns] = padding;
}

}  // namespace cutlass_ops::sparse
