// Split-K inside a cluster. Each piece of the tile has an owner, to whose shared memory the other
// blocks send their sums. Owners add in rank order, so the result repeats bit for bit.
#pragma once

#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

template <class Tile, class Pieces> class ClusterSum {
  using Cluster = typename Tile::Cluster;
  static constexpr int kRanks = Cluster::kK, kThreads = Tile::kConsumers * kWarpGroupThreads;

 public:
  struct Inbox {
    float4 sums[ceil_div(Pieces::kCount, kRanks)][kRanks - 1][Pieces::kGroups][kThreads];
    TransactionBarrier full;

    CUTLASS_OPS_INLINE void init() {
      int groups = 0;
      for (int piece = Cluster::rank_k(); piece < Pieces::kCount; piece += kRanks) groups += Pieces::groups(piece);
      full.init(1);
      full.arrive_and_expect_tx(groups * (kRanks - 1) * kThreads * sizeof(float4));
    }
  };

  // Afterwards pieces rank, rank + kRanks, ... of `sums` are complete.
  static CUTLASS_OPS_INLINE void exchange(typename Tile::Sums& sums, Inbox& inbox, int consumer) {
    int const rank = Cluster::rank_k(), thread = consumer * kWarpGroupThreads + thread_in_warp_group();
    for_each_group(sums, [&](int piece, int group, float* values) {
      int const owner = piece % kRanks;
      if (owner == rank) return;
      send(values, &inbox.sums[piece / kRanks][rank - (rank > owner)][group][thread], inbox.full,
           owner * Cluster::kPlane + Cluster::rank_in_plane());
    });
    inbox.full.wait(0);
    for_each_group(sums, [&](int piece, int group, float* values) {
      if (piece % kRanks != rank) return;
      static_for<kRanks - 1>([&](auto sender) {
        float4 const sent = inbox.sums[piece / kRanks][sender][group][thread];
        values[0] += sent.x, values[1] += sent.y, values[2] += sent.z, values[3] += sent.w;
      });
    });
  }

 private:
  template <class Body> static CUTLASS_OPS_INLINE void for_each_group(typename Tile::Sums& sums, Body body) {
    static_for<Pieces::kCount>([&](auto piece) {
      static_for<Pieces::groups(piece)>([&](auto group) {
        body(piece, group, &sums[Pieces::slab(piece)][(Pieces::first_group(piece) + group) * 4]);
      });
    });
  }

  // CuTe's remote store moves one word; this one moves four.
  static CUTLASS_OPS_INLINE void send(float const* values, float4* slot, TransactionBarrier& full, int block) {
    uint32_t const remote_slot = cute::set_block_rank(cute::cast_smem_ptr_to_uint(slot), block);
    uint32_t const remote_full = cute::set_block_rank(cute::cast_smem_ptr_to_uint(&full), block);
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
                 :
                 : "r"(remote_slot), "r"(remote_full), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
                 : "memory");
  }
};

}  // namespace cutlass_ops::sm90
