// Passes the accumulators of a tile that stream-K cuts from one block to the next. No consumer waits for global
// memory: a spare warp publishes them, and they arrive through the pipeline, in as many stages as they need.
#pragma once

#include "dmma/tile.cuh"
#include "scheduler/stream_k.cuh"

namespace cutlass_ops::dmma {

template <class Loop> class Handover {
  using Accumulators = typename Loop::Accumulators;
  using Stage = typename Loop::Stage;

 public:
  CUTLASS_OPS_INLINE explicit Handover(StreamKSchedule const& schedule) : schedule_(schedule) {}

  // For the consumers.
  CUTLASS_OPS_INLINE void give(Accumulators& accumulators) const {
    static_for<kPieces>([&](auto piece) {
      for_each_pair(accumulators, piece,
                    [&](int index, double& x, double& y) { pieces(blockIdx.x)[piece][index] = {x, y}; });
    });
    asm volatile("bar.arrive 1, %0;" : : "n"(kThreads + 32) : "memory");
  }

  // For the spare warp.
  CUTLASS_OPS_INLINE void publish() const {
    asm volatile("bar.sync 1, %0;" : : "n"(kThreads + 32) : "memory");
    if (threadIdx.x % 32 == 0) schedule_.set_flag(blockIdx.x);
  }

  // For the next block's producer.
  template <class Pipeline> CUTLASS_OPS_INLINE void load(Stage* stages, Pipeline& pipeline) const {
    schedule_.wait_for_flag(blockIdx.x - 1);
    asm volatile("fence.proxy.async.global;" ::: "memory");  // plain stores wrote what TMA is to read
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece, pipeline.advance()) {
      pipeline.acquire(sizeof(Piece));
      cute::SM90_BULK_COPY_G2S::copy(pieces(blockIdx.x - 1) + piece, reinterpret_cast<uint64_t*>(&pipeline.full()),
                                     stages + pipeline.stage(), sizeof(Piece));
    }
  }

  // For its consumers.
  template <class Pipeline>
  static CUTLASS_OPS_INLINE void take(Accumulators& accumulators, Stage const* stages, Pipeline& pipeline) {
    static_for<kPieces>([&](auto piece) {
      pipeline.wait_until_full();
      for_each_pair(accumulators, piece, [&](int index, double& x, double& y) {
        double2 const pair = reinterpret_cast<Piece const&>(stages[pipeline.stage()])[index];
        x = pair.x, y = pair.y;
      });
      pipeline.release_and_advance();
    });
  }

 private:
  // A piece is as many pairs of numbers from each thread as a stage takes.
  static constexpr int kThreads = Loop::Tile::kThreads, kPairs = sizeof(Stage) < 4 * kThreads * sizeof(double2) ? 2 : 4;
  static constexpr int kPieces = sizeof(Accumulators) / sizeof(double2) / kPairs;
  using Piece = double2[kPairs * kThreads];
  static_assert(sizeof(Piece) <= sizeof(Stage));

  CUTLASS_OPS_INLINE Piece* pieces(uint32_t block) const {
    return reinterpret_cast<Piece*>(schedule_.accumulators) + block * kPieces;
  }

  template <int kPiece, class Body>
  static CUTLASS_OPS_INLINE void for_each_pair(Accumulators& accumulators, Constant<kPiece>, Body body) {
    constexpr int kParts = kPartsOf<typename Loop::Accumulator>, kAcross = Loop::Tile::kSquaresN;
    static_for<kPairs>([&](auto n) {
      constexpr int kPair = kPiece * kPairs + n, kPart = kPair / 4 % kParts, kOwnSquare = kPair / 4 / kParts;
      auto* own = accumulators[kOwnSquare / kAcross][kOwnSquare % kAcross][kPair % 4 / 2] + kPair % 2 * 2;
      body(n * kThreads + threadIdx.x, part_of<kPart>(own[0]), part_of<kPart>(own[1]));
    });
  }

  StreamKSchedule const& schedule_;
};

}  // namespace cutlass_ops::dmma
