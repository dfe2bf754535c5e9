// The tile schedule of a symmetric or Hermitian product, which leaves out most tiles on one side of the diagonal.
#pragma once

#include "scheduler/scheduler.cuh"

namespace cutlass_ops {

template <class Tile, bool kByColumns> class TriangleScheduler;

// The triangle is cut into strips: rows of tiles, or with kByColumns their columns. A short strip and a long one share
// each row of the plain schedule, so the count of tiles is known and neighbours still share their operands in L2.
template <bool kByColumns> struct TriangleSchedule : Schedule {
  template <class Tile> using Scheduler = TriangleScheduler<Tile, kByColumns>;

  uint32_t strips, growth;  // each strip is growth / unit tiles longer than the one before it
  Divisor unit;
};

template <class Tile, bool kByColumns> class TriangleScheduler : public BatchScheduler<Tile> {
  static constexpr int kRows = Tile::kM * Tile::Cluster::kM, kColumns = Tile::kN * Tile::Cluster::kN;

 public:
  CUTLASS_OPS_INLINE explicit TriangleScheduler(TriangleSchedule<kByColumns> const& schedule)
      : BatchScheduler<Tile>(schedule), schedule_(schedule) {}

  CUTLASS_OPS_INLINE Work work() const {
    Work work = BatchScheduler<Tile>::work();
    uint32_t const pair = uint32_t(work.row) / kRows, place = uint32_t(work.column) / kColumns;
    uint32_t const is_odd = schedule_.strips % 2;  // then the longest strip has a row to itself
    uint32_t const short_length =
        schedule_.unit.divide((pair + 1 - is_odd) * schedule_.growth + schedule_.unit.value - 1);
    bool const is_in_short = place < short_length;
    int const strip = is_in_short ? pair - is_odd : schedule_.strips - 1 - pair;
    int const along = is_in_short ? place : schedule_.columns - 1 - place;
    work.row += ((kByColumns ? along : strip) - int(pair)) * kRows;
    work.column += ((kByColumns ? strip : along) - int(place)) * kColumns;
    return work;
  }

 private:
  TriangleSchedule<kByColumns> const& schedule_;
};

}  // namespace cutlass_ops
