// Takes a block's accumulators through shared memory to coalesced stores.
// The tile's columns are the output's positions.
#pragma once

#include "epilogue/epilogue.cuh"
#include "sm80/tile.cuh"

namespace cutlass_ops::sm80 {

template <class Tile, class Accumulator, class Epilogue> struct CollectiveEpilogue {
  static constexpr int kPitch = Tile::kN + 8;  // padded against bank conflicts

  struct alignas(16) Buffer {
    Accumulator at[Tile::kM][kPitch];
    bool is_selected[Tile::kM / kSquare][Tile::kN / kSquare];
  };

  // Says which of this warp's squares a selective store is to write.
  static CUTLASS_OPS_INLINE void select(uint32_t squares, Buffer& buffer) {
    if (threadIdx.x % 32 == 0)
      Tile::for_each_square([&](auto i, auto j) {
        buffer.is_selected[Tile::first_row() / kSquare + i][Tile::first_column() / kSquare + j] =
            squares & Tile::bit(i, j);
      });
  }

  template <class Multiplier>
  static CUTLASS_OPS_INLINE void stage(typename Tile::template Accumulators<Accumulator> const& accumulators,
                                       Buffer& buffer) {
    Accumulator* own =
        &buffer.at[Tile::first_row() + Multiplier::row_of_lane()][Tile::first_column() + 2 * Multiplier::lane_in_row()];
    Tile::for_each_square([&](auto i, auto j) {
      static_for<4>([&](auto index) {
        constexpr int kGroup = index / 2, kHalf = index % 2;
        Vector<Accumulator, 2> pair;
        pair[0] = accumulators[i][j][kGroup][2 * kHalf], pair[1] = accumulators[i][j][kGroup][2 * kHalf + 1];
        reinterpret_cast<Vector<Accumulator, 2>&>(own[(i * kSquare + 8 * kHalf) * kPitch + j * kSquare + 8 * kGroup]) =
            pair;
      });
    });
  }

  template <bool kSelective>
  static CUTLASS_OPS_INLINE void store(Buffer const& buffer, typename Epilogue::Params const& params, Work const& work,
                                       uint32_t thread = threadIdx.x) {
    constexpr int kWidth = Epilogue::kWidth, kVectorsPerRow = Tile::kN / kWidth;
    constexpr int kRowsPerPass = Tile::kThreads / kVectorsPerRow, kPassesAtOnce = lesser(Tile::kM / kRowsPerPass, 2);
    static_assert(Tile::kThreads % kVectorsPerRow == 0 && Tile::kM % kRowsPerPass == 0);

    int const column = thread % kVectorsPerRow * kWidth;
    int const rows = work.column + column < params.positions ? min(Tile::kM, params.lines - work.row) : 0;
#pragma unroll 1
    for (int first = thread / kVectorsPerRow; first < rows; first += kPassesAtOnce * kRowsPerPass) {
      auto for_each_row = [&](auto body) {
        static_for<kPassesAtOnce>([&](auto pass) {
          int const row = first + pass * kRowsPerPass;
          if (row < rows && (!kSelective || buffer.is_selected[row / kSquare][column / kSquare]))
            body(pass, row, Place{work.outer_batch, work.inner_batch, work.row + row, work.column + column});
        });
      };
      typename Epilogue::Terms terms[kPassesAtOnce];
      for_each_row([&](auto pass, int, Place place) { terms[pass] = Epilogue::fetch(params, place); });
      for_each_row([&](auto pass, int row, Place place) {
        auto const accumulators = reinterpret_cast<Vector<Accumulator, kWidth> const&>(buffer.at[row][column]);
        Vector<typename Epilogue::Value, kWidth> scaled;
        static_for<kWidth>([&](auto i) { scaled[i] = Epilogue::times_alpha(params, accumulators[i]); });
        Epilogue::store(params, place, scaled, terms[pass], work.split);
      });
    }
  }
};

}  // namespace cutlass_ops::sm80
