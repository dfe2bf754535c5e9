// Takes a consumer's accumulators to global memory: registers, to shared memory, to coalesced stores.
//
// Threads store, not TMA, so one path serves every pitch, alignment and tile width. The last kHeld
// pieces stay in spare registers and leave during the next tile's main loop, which keeps the tensor
// cores busy and spreads out the burst of writes at the end of each wave.
#pragma once

#include "epilogue/epilogue.cuh"
#include "epilogue/tile_arguments.cuh"
#include "sm90/tile.cuh"
#include "sm90/tile_vectors.cuh"

namespace cutlass_ops::sm90 {

// kTransposed says that the tile's rows, not its columns, are adjacent in the output.
// kEarly says that the whole epilogue is cheap enough to apply in registers, so that pieces are rounded
// there and twice as many can be held. Otherwise they are staged as float and finished as they are stored.
// kIsLong says that it may take as long as a short main loop, which it should then run beside.
template <class Tile, class Schedule_, class Epilogue, class TermVectors, bool kEarly, bool kIsLong_, bool kTransposed,
          int kPieceColumns, int kHeld>
class CollectiveEpilogue {
  using Accumulators = typename Tile::Accumulators;
  using Output = typename Epilogue::Output;
  using Staged = cute::conditional_t<kEarly, cute::conditional_t<kSame<Output, int8_t>, int16_t, Output>, float>;
  using EarlyFunction = cute::conditional_t<kEarly, typename Epilogue::Function, Function<Identity>>;
  static constexpr bool kRounded = sizeof(Staged) == 2;
  static constexpr int kLines = kTransposed ? kPieceColumns : kSlabRows;
  static constexpr int kPositions = kTransposed ? kSlabRows : kPieceColumns;
  static constexpr int kPadding = kTransposed && !kRounded ? 4 : 8;  // against bank conflicts

 public:
  using Schedule = Schedule_;
  using Params = typename Epilogue::Params;
  using Pieces = sm90::Pieces<Tile, kPieceColumns>;
  static constexpr bool kIsLong = kIsLong_;

  struct Vectors {
    TermVectors terms;
    typename TileArguments<2 * Tile::kSlabs, kSlabRows, Tile::kN, kTransposed>::template Of<EarlyFunction> arguments;
  };

  struct alignas(16) Buffer {
    Staged at[kLines][kPositions + kPadding];
  };

  CUTLASS_OPS_INLINE CollectiveEpilogue(Schedule const& schedule, Params const& shared, Buffer& buffer, int consumer)
      : schedule_(schedule), shared_(shared), buffer_(buffer), consumer_(consumer) {}

  // Called as a tile starts, so that what its stores must read is in L2 when it ends.
  CUTLASS_OPS_INLINE void prefetch(Work const& work) const {
    constexpr int kRows = Tile::kSlabs * kSlabRows;
    Params const& params = schedule_.epilogue(work, shared_);
    if constexpr (Epilogue::kAddsBeforeRounding) {
      constexpr int kRun = 128 / sizeof(Output);
#pragma unroll 1
      for (int line = thread_in_warp_group(); line < (kTransposed ? Tile::kN : kRows); line += kWarpGroupThreads) {
        Place place = place_in(work, consumer_ * kRows, 0, line, 0);
        if constexpr (Epilogue::kScatters) place.line = params.picks.picked(place.line);
        else if (place.line >= params.lines) break;
        int const end = place.line < 0 ? 0 : min(params.positions, place.position + (kTransposed ? kRows : Tile::kN));
#pragma unroll 1
        for (; place.position < end; place.position += kRun)
          asm volatile("prefetch.global.L2 [%0];" : : "l"(params.out.at(place)));
      }
      __syncwarp();
    } else if constexpr (Epilogue::kScatters) {
      constexpr int kApart = ceil_div(kTransposed ? Tile::kN : kRows, kWarpGroupThreads);
      params.picks.prefetch(place_in(work, consumer_ * kRows, 0, thread_in_warp_group() * kApart, 0).line);
      __syncwarp();
    } else if constexpr (Epilogue::C::kPresent) {
      constexpr int kRun = 128 / sizeof(typename Epilogue::C::Element);
      constexpr int kRunsPerLine = ceil_div(kTransposed ? kRows : Tile::kN, kRun);
#pragma unroll 1
      for (int run = thread_in_warp_group(); run < (kTransposed ? Tile::kN : kRows) * kRunsPerLine;
           run += kWarpGroupThreads) {
        Place const place = place_in(work, consumer_ * kRows, 0, run / kRunsPerLine, run % kRunsPerLine * kRun);
        if (place.line < params.lines && place.position < params.positions)
          asm volatile("prefetch.global.L2 [%0];" : : "l"(params.c.at(place) + Epilogue::c_jumps(params, place)));
      }
      __syncwarp();
    }
  }

  // Called while a tile's last step still runs, which hides the latency.
  CUTLASS_OPS_INLINE Vectors fetch_vectors(Work const& work) const {
    Vectors vectors;
    vectors.terms.fetch(schedule_.epilogue(work, shared_), work, consumer_);
    int const row = consumer_ * Tile::kSlabs * kSlabRows + thread_in_warp_group() / 32 * 16 + threadIdx.x % 32 / 4;
    vectors.arguments.fetch(shared_, place_in(work, row, 0, 0, 0));
    return vectors;
  }

  // Writes the pieces that this block owns, but holds some back if another tile follows.
  CUTLASS_OPS_INLINE void take(Accumulators const& accumulators, Vectors const& vectors, Work const& work,
                               bool tile_follows) {
    work_ = work;
    pending_ = tile_follows ? kHeld : 0;
    Piece pieces[Pieces::kCount];
    static_for<Pieces::kCount>([&](auto i) { pieces[i] = gather(accumulators, vectors, i); });
#pragma unroll 1
    for (int piece = Tile::Cluster::rank_k(); piece < Pieces::kCount - pending_; piece += Tile::Cluster::kK)
      write<0>(piece, pieces);
    static_for<kHeld>([&](auto i) { held_[i] = pieces[kFirstHeld + i]; });
  }

  // Called in each step of the next tile. Writes held pieces at an even pace, the last by its last step.
  CUTLASS_OPS_INLINE void keep_up(int steps_left, int steps) {
    if constexpr (kHeld > 0) {
#pragma unroll 1
      for (; pending_ * steps > steps_left * kHeld; --pending_) write<kFirstHeld>(Pieces::kCount - pending_, held_);
    }
  }

 private:
  static constexpr int kFirstHeld = Pieces::kCount - kHeld;
  static constexpr int kWordsPerGroup = sizeof(Staged);  // four accumulators

  struct Piece {
    uint32_t words[Pieces::kGroups][kWordsPerGroup];
  };

  // `line` and `position` count from the tile's element at `row` and `column`.
  static CUTLASS_OPS_INLINE Place place_in(Work const& work, int row, int column, int line, int position) {
    row += work.row, column += work.column;
    return {work.outer_batch, work.inner_batch, (kTransposed ? column : row) + line,
            (kTransposed ? row : column) + position};
  }

  template <int kPiece>
  CUTLASS_OPS_INLINE Piece gather(Accumulators const& accumulators, Vectors vectors, Constant<kPiece>) const {
    Piece piece;
    static_for<Pieces::groups(kPiece)>([&](auto offset) {
      constexpr int kSlab = Pieces::slab(kPiece), kGroup = Pieces::first_group(kPiece) + offset;
      typename Epilogue::Value values[4];
      static_for<4>([&](auto i) { values[i] = Epilogue::times_alpha(shared_, accumulators[kSlab][kGroup * 4 + i]); });
      if constexpr (!kIsInteger<Output>) vectors.terms.apply(values, kSlab, kGroup);
      static_for<2>([&](auto i) {
        vectors.arguments.select(shared_, Place{}, kGroup / 4, 8 * kGroup + threadIdx.x % 4 * 2 + i);  // no matrices
        static_for<2>([&](auto row) {
          values[2 * row + i] = vectors.arguments.apply(shared_, values[2 * row + i], 2 * kSlab + row);
        });
      });
      static_for<kWordsPerGroup>([&](auto i) {
        if constexpr (kRounded) piece.words[offset][i] = rounded(values[2 * i], values[2 * i + 1]);
        else piece.words[offset][i] = as_word(values[i]);
      });
    });
    return piece;
  }

  static CUTLASS_OPS_INLINE uint32_t rounded(typename Epilogue::Value first, typename Epilogue::Value second) {
    if constexpr (kSame<Staged, int16_t>) return __byte_perm(first, second, 0x5410);
    else if constexpr (kSame<Staged, __half>) return as_word(__floats2half2_rn(first, second));
    else return as_word(__floats2bfloat162_rn(first, second));
  }

  // Bytes are staged in 16 bits, which stmatrix can move.
  template <int kWidth> static CUTLASS_OPS_INLINE auto as_output(Vector<Staged, kWidth> staged) {
    if constexpr (kSame<Staged, Output>) {
      return staged;
    } else {
      Vector<Output, kWidth> results;
      static_for<kWidth>([&](auto i) { results[i] = staged[i]; });
      return results;
    }
  }

  template <class FourBytes> static CUTLASS_OPS_INLINE uint32_t as_word(FourBytes value) {
    return reinterpret_cast<uint32_t&>(value);
  }

  // Only the staging is unrolled over pieces, which keeps the code and its compile time small.
  template <int kFirst> CUTLASS_OPS_INLINE void write(int piece, Piece const* from_first) {
    synchronise();  // the piece before has been read
    static_for<Pieces::kCount - kFirst>([&](auto offset) {
      constexpr int kPiece = kFirst + offset;
      if (piece == kPiece) stage<Pieces::groups(kPiece)>(from_first[offset]);
    });
    synchronise();
    store(piece);
  }

  CUTLASS_OPS_INLINE void synchronise() const { cutlass::arch::NamedBarrier::sync(kWarpGroupThreads, consumer_); }

  CUTLASS_OPS_INLINE Staged& staged(int row, int column) const {
    return kTransposed ? buffer_.at[column][row] : buffer_.at[row][column];
  }

  template <int kGroups> CUTLASS_OPS_INLINE void stage(Piece const& piece) const {
    int const lane = threadIdx.x % 32, warp_row = thread_in_warp_group() / 32 * 16;
    if constexpr (kRounded) {
      // Each lane names one line of one of four 8 x 8 matrices.
      int const row = warp_row + lane / 8 % 2 * 8 + (kTransposed ? 0 : lane % 8);
      int const column = lane / 16 * 8 + (kTransposed ? lane % 8 : 0);
      using Four = cute::conditional_t<kTransposed, cute::SM90_U16x8_STSM_T, cute::SM90_U32x4_STSM_N>;
      using Two = cute::conditional_t<kTransposed, cute::SM90_U16x4_STSM_T, cute::SM90_U32x2_STSM_N>;
      static_for<ceil_div(kGroups, 2)>([&](auto pair) {
        auto const* words = piece.words + 2 * pair;
        auto line = [&](int offset) -> auto& {
          return reinterpret_cast<cute::uint128_t&>(staged(row, pair * 16 + offset));
        };
        if constexpr (2 * pair + 1 < kGroups)
          Four::copy(words[0][0], words[0][1], words[1][0], words[1][1], line(column));
        else Two::copy(words[0][0], words[0][1], line(column % 8));
      });
    } else {
      static_for<kGroups * 2>([&](auto half) {
        int const row = warp_row + lane / 4 + half % 2 * 8, column = half / 2 * 8 + lane % 4 * 2;
        uint32_t const* words = piece.words[half / 2] + half % 2 * 2;
        if constexpr (kTransposed)
          static_for<2>([&](auto i) { reinterpret_cast<uint32_t&>(staged(row, column + i)) = words[i]; });
        else reinterpret_cast<uint2&>(staged(row, column)) = {words[0], words[1]};
      });
    }
  }

  CUTLASS_OPS_INLINE void store(int piece) const {
    constexpr int kWidth = Epilogue::kWidth, kVectorsPerLine = kPositions / kWidth;
    constexpr int kLinesPerPass = kWarpGroupThreads / kVectorsPerLine, kPasses = ceil_div(kLines, kLinesPerPass);
    constexpr int kPassesAtOnce = lesser(kPasses, !kEarly && Epilogue::Function::kArguments > 0 ? 2 : 4);

    Params const& params = schedule_.epilogue(work_, shared_);
    int const row = (consumer_ * Tile::kSlabs + Pieces::slab(piece)) * kSlabRows;
    int const column = Pieces::first_group(piece) * 8, columns = Pieces::groups(piece) * 8;
    int const line = thread_in_warp_group() / kVectorsPerLine;
    int const position = thread_in_warp_group() % kVectorsPerLine * kWidth;
    Place const place = place_in(work_, row, column, line, position);
    bool const inside = place.position < params.positions && (kTransposed || position < columns);
    int const lines_left = inside ? min(params.lines - place.line, (kTransposed ? columns : kSlabRows) - line) : 0;
    char* out = params.out.at(place) + work_.split * params.split_stride;

#pragma unroll 1
    for (int first = 0; first < kPasses * kLinesPerPass; first += kPassesAtOnce * kLinesPerPass) {
      auto for_each_line = [&](auto body) {
        static_for<kPassesAtOnce>([&](auto pass) {
          if (int const offset = first + pass * kLinesPerPass; offset < lines_left) body(pass, offset);
        });
      };
      auto below = [&](int offset) {
        return Place{place.outer_batch, place.inner_batch, place.line + offset, place.position};
      };
      // Left undefined where a line is skipped, these would hold their registers through the main loop.
      Vector<Staged, kWidth> values[kPassesAtOnce] = {};
      typename Epilogue::Terms terms[kPassesAtOnce] = {};
      for_each_line([&](auto pass, int offset) {
        values[pass] = reinterpret_cast<Vector<Staged, kWidth>&>(buffer_.at[line + offset][position]);
        terms[pass] = Epilogue::fetch(params, below(offset));
      });
      for_each_line([&](auto pass, int offset) {
        char* evenly = out + offset * params.out.line_stride;
        if constexpr (kEarly) Epilogue::deliver(params, below(offset), evenly, terms[pass], as_output(values[pass]));
        else Epilogue::finish(params, below(offset), evenly, terms[pass], values[pass]);
      });
    }
  }

  Schedule const& schedule_;
  Params const& shared_;
  Buffer& buffer_;
  int const consumer_;
  Work work_;
  int pending_ = 0;
  Piece held_[kHeld > 0 ? kHeld : 1];
};

}  // namespace cutlass_ops::sm90
