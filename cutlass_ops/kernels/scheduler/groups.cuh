// Schedules for many products of different sizes in one launch. See scheduler.cuh for what a schedule is.
#pragma once

#include "epilogue/epilogue.cuh"
#include "gather/indices.cuh"
#include "scheduler/scheduler.cuh"

namespace cutlass_ops {

struct Group {
  int first_row, end_row, columns, first_step, steps;
};

// Tiles are numbered group after group. A block's numbers only grow, so it walks the groups once,
// and nobody has to add up their tiles beforehand.
template <class Tile, class Schedule> class GroupScheduler {
  using Cluster = typename Tile::Cluster;
  static constexpr int kRows = Tile::kM * Cluster::kM, kColumns = Tile::kN * Cluster::kN, kBandRows = 2048 / kRows;
  static_assert(Cluster::kK == 1);

 public:
  CUTLASS_OPS_INLINE explicit GroupScheduler(Schedule const& schedule)
      : schedule_(schedule), tile_(blockIdx.x / Cluster::kSize) {
    Schedule::wait_until_readable();
    group_ = schedule.group(0, 0);
    find_tile();
  }

  CUTLASS_OPS_INLINE bool has_work() const { return index_ < schedule_.group_count(); }

  CUTLASS_OPS_INLINE bool advance() {
    tile_ += gridDim.x / Cluster::kSize;
    find_tile();
    return has_work();
  }

  CUTLASS_OPS_INLINE Work work() const {
    uint32_t const band = tile_ / (kBandRows * columns()), in_band = tile_ % (kBandRows * columns());
    uint32_t const band_rows = min(kBandRows, rows() - band * kBandRows);
    uint32_t const row = band * kBandRows + in_band % band_rows, column = in_band / band_rows;
    Work work = {};
    work.row = group_.first_row + row * kRows + Cluster::rank_m() * Tile::kM;
    work.column = column * kColumns + Cluster::rank_n() * Tile::kN;
    work.inner_batch = schedule_.batch_of(index_);
    work.first_step = group_.first_step, work.steps = group_.steps, work.end_row = group_.end_row;
    return work;
  }

 private:
  CUTLASS_OPS_INLINE uint32_t rows() const { return uint32_t(group_.end_row - group_.first_row + kRows - 1) / kRows; }
  CUTLASS_OPS_INLINE uint32_t columns() const { return uint32_t(group_.columns + kColumns - 1) / kColumns; }

  CUTLASS_OPS_INLINE void find_tile() {
#pragma unroll 1
    while (tile_ >= rows() * columns()) {
      tile_ -= rows() * columns();
      if (++index_ == schedule_.group_count()) return;
      group_ = schedule_.group(index_, group_.end_row);
    }
  }

  Schedule const& schedule_;
  uint32_t tile_;  // within its group
  int index_ = 0;
  Group group_;
};

// The rows of one matrix in groups, each with a batch index of its own. Their ends lie in GPU memory.
struct RaggedSchedule : SharedArguments {
  template <class Tile> using Scheduler = GroupScheduler<Tile, RaggedSchedule>;

  Indices ends;
  int columns, steps;
  Pdl pdl;

  static CUTLASS_OPS_INLINE void wait_until_readable() { wait_for_previous_kernel(); }

  // The rows past the last end make one more group. Its only step lies past the end of K, and so loads zeros.
  CUTLASS_OPS_INLINE int group_count() const { return ends.count + 1; }
  CUTLASS_OPS_INLINE int batch_of(int index) const { return min(index, ends.count - 1); }

  CUTLASS_OPS_INLINE Group group(int index, int first_row) const {
    if (index == ends.count) return {first_row, ends.limit, columns, steps, 1};
    return {first_row, int(max(int64_t(first_row), min(ends[index], int64_t(ends.limit)))), columns, 0, steps};
  }

  CUTLASS_OPS_INLINE EpilogueParams epilogue(Work const& work, EpilogueParams shared) const {
    shared.lines = work.end_row;
    return shared;
  }
};

struct Matrix {
  char* base;
  int64_t line_stride, position_stride;

  CUTLASS_OPS_INLINE Strided strided() const { return {base, 0, 0, line_stride, position_stride}; }
};

struct MemberParams {
  Matrix out, c, bias, scale_a, scale_b;
  int lines, positions, steps;
};

struct ListHead {
  int count;
  Pdl pdl;
};

// Products with arrays of their own. The whole table is a kernel argument, so it needs no transfer,
// and a captured graph keeps it.
template <class ParamsA, class ParamsB, int kCapacity> struct ListSchedule : ListHead {
  template <class Tile> using Scheduler = GroupScheduler<Tile, ListSchedule>;
  static constexpr bool kSharesArguments = false;

  struct Member {
    alignas(64) ParamsA a;
    alignas(64) ParamsB b;
    alignas(64) MemberParams own;
  } members[kCapacity];

  static CUTLASS_OPS_INLINE void wait_until_readable() {}
  CUTLASS_OPS_INLINE int group_count() const { return count; }
  CUTLASS_OPS_INLINE int batch_of(int index) const { return index; }

  CUTLASS_OPS_INLINE Group group(int index, int) const {
    MemberParams const& own = members[index].own;
    return {0, own.lines, own.positions, 0, own.steps};
  }

  CUTLASS_OPS_INLINE ParamsA const& a(Work const& work, ParamsA const&) const { return members[work.inner_batch].a; }
  CUTLASS_OPS_INLINE ParamsB const& b(Work const& work, ParamsB const&) const { return members[work.inner_batch].b; }

  CUTLASS_OPS_INLINE EpilogueParams epilogue(Work const& work, EpilogueParams shared) const {
    MemberParams const& own = members[work.inner_batch].own;
    shared.out = own.out.strided(), shared.c = own.c.strided(), shared.bias = own.bias.strided();
    shared.scale_a = own.scale_a.strided(), shared.scale_b = own.scale_b.strided();
    shared.lines = own.lines, shared.positions = own.positions;
    return shared;
  }
};

}  // namespace cutlass_ops
