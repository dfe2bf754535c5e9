// The tile schedule of a product whose rows are reduced. A block takes the tiles of one segment of a row of tiles.
#pragma once

#include "scheduler/scheduler.cuh"

namespace cutlass_ops {

template <class Tile> class SegmentScheduler;

// The plain schedule counts segments as its columns.
struct SegmentSchedule : Schedule {
  template <class Tile> using Scheduler = SegmentScheduler<Tile>;

  int segment_length, positions;
};

// A tile's `split` is the number of its segment.
template <class Tile> class SegmentScheduler : public BatchScheduler<Tile> {
  using Segments = BatchScheduler<Tile>;
  static_assert(Tile::Cluster::kN == 1 && Tile::Cluster::kK == 1);

 public:
  CUTLASS_OPS_INLINE explicit SegmentScheduler(SegmentSchedule const& schedule)
      : Segments(schedule), schedule_(schedule) {
    start_segment();
  }

  CUTLASS_OPS_INLINE bool advance() {
    work_.column += Tile::kN, columns_left_ -= Tile::kN;
    if (columns_left_ > 0) return true;
    if (!Segments::advance()) return false;
    start_segment();
    return true;
  }

  CUTLASS_OPS_INLINE Work work() const {
    Work work = work_;
    work.ends_segment = columns_left_ <= Tile::kN;
    return work;
  }

 private:
  CUTLASS_OPS_INLINE void start_segment() {
    work_ = Segments::work();
    work_.split = uint32_t(work_.column) / Tile::kN;
    work_.column = work_.split * schedule_.segment_length;
    columns_left_ = min(schedule_.segment_length, schedule_.positions - work_.column);
  }

  SegmentSchedule const& schedule_;
  Work work_;
  int columns_left_;
};

}  // namespace cutlass_ops
