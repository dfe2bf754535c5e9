// A filter of one channel, a tile of outputs to a block. All sizes are run-time arguments, so one kernel serves them.
//
// A multiplier has:
//   load(loader)      puts a chunk's pixels and weights in shared memory
//   can_multiply()    whether it is accurate on those; all threads agree
//   multiply(taps)    adds the chunk's products
//   stage()           puts the finished tile in shared memory
#pragma once

#include "filter/multiply_adds.cuh"
#include "filter/toeplitz.cuh"

namespace cutlass_ops::filter {

struct TiledParams {
  Tiling tiling, fallback;
  Divisor tiles[2];
};

template <class Pixels, class Weights, bool kTransposed, class Epilogue> class Tiled {
 public:
  using Plain = MultiplyAdds<typename Pixels::Value, typename Weights::Value>;

  template <class Multiplier>
  static CUTLASS_OPS_INLINE void run(FilterParams const& params, TiledParams const& own,
                                     typename Epilogue::Params const& epilogue) {
    uint32_t index = blockIdx.x;
    Region tile;
    static_for<2>([&](auto i) {
      tile.first[i] = own.tiles[i].split(index) * own.tiling.outputs[i];
      tile.end[i] = min(tile.first[i] + own.tiling.outputs[i], params.axes[i].outputs);
    });
    Plane const plane(params, index);
    params.pdl.begin();
    bool const is_done = compute<Multiplier>(params, own.tiling, plane, tile, epilogue);
    if constexpr (!kSame<Multiplier, Plain>) {
      for (Region part = tile; !is_done && part.first[kAcross] < tile.end[kAcross];) {
        __syncthreads();
        compute<Plain>(params, own.fallback, plane, part, epilogue);
        if ((part.first[kAlong] += own.fallback.outputs[kAlong]) >= tile.end[kAlong])
          part.first[kAlong] = tile.first[kAlong], part.first[kAcross] += own.fallback.outputs[kAcross];
      }
    }
    params.pdl.end();
  }

 private:
  // Returns false, having stored nothing, if the multiplier cannot take the data.
  template <class Multiplier>
  static CUTLASS_OPS_INLINE bool compute(FilterParams const& params, Tiling const& tiling, Plane const& plane,
                                         Region region, typename Epilogue::Params const& epilogue) {
    using Loader = filter::Loader<Pixels, Weights, kTransposed>;
    using Sums = Vector<typename Multiplier::Accumulator, Epilogue::kWidth>;
    extern __shared__ __align__(16) char shared[];
    Multiplier multiplier(params, tiling, shared);
#pragma unroll 1
    for (int chunk = 0; chunk < Loader::chunks(params, tiling); ++chunk) {
      Loader const loader(params, tiling, plane, region, chunk);
      if (!loader.taps[kAlong] || !loader.taps[kAcross]) continue;
      multiplier.load(loader);
      __syncthreads();
      if (!multiplier.can_multiply()) return false;
      multiplier.multiply(loader.taps);
      __syncthreads();
    }
    multiplier.stage();
    __syncthreads();

    int const vectors = tiling.outputs[kAlong] * tiling.outputs[kAcross] / Epilogue::kWidth;
#pragma unroll 2
    for (uint32_t index = threadIdx.x; index < vectors; index += kThreads) {
      uint32_t outer = index;
      int const inner = tiling.tile_inner.split(outer) * Epilogue::kWidth;
      int const along = kTransposed ? outer : inner, across = kTransposed ? inner : outer;
      int const at[2] = {region.first[kAlong] + along, region.first[kAcross] + across};
      if (at[kAlong] >= region.end[kAlong] || at[kAcross] >= region.end[kAcross]) continue;
      auto const* sums = reinterpret_cast<typename Multiplier::Accumulator*>(shared) + across * tiling.result_pitch;
      Epilogue::store_sums(epilogue, plane.place<kTransposed>(at[kAlong], at[kAcross]),
                           *reinterpret_cast<Sums const*>(sums + along));
    }
    return true;
  }
};

}  // namespace cutlass_ops::filter
