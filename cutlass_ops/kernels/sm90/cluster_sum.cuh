// Split-K inside a cluster. Each piece of the tile has an owner, to whose shared memory the other
// blocks send their accumulators. Owners add in the order of split_sum.cuh.
#pragma once

#include "common/split_sum.cuh"
#include "sm90/tile.cuh"

namespace cutlass_ops::sm90 {

template <class Tile, class Pieces> class ClusterSum {
  using Cluster = typename Tile::Cluster;
  using Accumulator = typename Tile::Accumulator;
  using Group = Vector<Accumulator, 4>;
  static constexpr int kRanks = Cluster::kK, kThreads = Tile::kConsumers * kWarpGroupThreads;

 public:
  struct Inbox {
    Group accumulators[ceil_div(Pieces::kCount, kRanks)][kRanks - 1][Pieces::kGroups][kThreads];
    TransactionBarrier full;

    CUTLASS_OPS_INLINE void init() {
      int groups = 0;
      for (int piece = Cluster::rank_k(); piece < Pieces::kCount; piece += kRanks) groups += Pieces::groups(piece);
      full.init(1);
      full.arrive_and_expect_tx(groups * (kRanks - 1) * kThreads * sizeof(Group));
    }
  };

  // Afterwards pieces rank, rank + kRanks, ... of `accumulators` are complete.
  static CUTLASS_OPS_INLINE void exchange(typename Tile::Accumulators& accumulators, Inbox& inbox, int consumer) {
    int const rank = Cluster::rank_k(), thread = consumer * kWarpGroupThreads + thread_in_warp_group();
    for_each_group(accumulators, [&](int piece, int group, Accumulator* values) {
      int const owner = piece % kRanks;
      if (owner == rank) return;
      send(values, &inbox.accumulators[piece / kRanks][rank - (rank > owner)][group][thread], inbox.full,
           owner * Cluster::kPlane + Cluster::rank_in_plane());
    });
    inbox.full.wait(0);
    for_each_group(accumulators, [&](auto piece, int group, Accumulator* values) {
      constexpr int kOwner = piece % kRanks;
      if (kOwner != rank) return;
      Group const sum = tree_sum<kRanks>([&](auto slice) {
        Group own;
        if constexpr (slice == kOwner) static_for<4>([&](auto i) { own[i] = values[i]; });
        else own = inbox.accumulators[piece / kRanks][slice - (slice > kOwner)][group][thread];
        return own;
      });
      static_for<4>([&](auto i) { values[i] = sum[i]; });
    });
  }

 private:
  template <class Body>
  static CUTLASS_OPS_INLINE void for_each_group(typename Tile::Accumulators& accumulators, Body body) {
    static_for<Pieces::kCount>([&](auto piece) {
      static_for<Pieces::groups(piece)>([&](auto group) {
        body(piece, group, &accumulators[Pieces::slab(piece)][(Pieces::first_group(piece) + group) * 4]);
      });
    });
  }

  // CuTe's remote store moves one word; this one moves four.
  static CUTLASS_OPS_INLINE void send(Accumulator const* values, Group* slot, TransactionBarrier& full, int block) {
    uint32_t const remote_slot = cute::set_block_rank(cute::cast_smem_ptr_to_uint(slot), block);
    uint32_t const remote_full = cute::set_block_rank(cute::cast_smem_ptr_to_uint(&full), block);
    auto const* words = reinterpret_cast<uint32_t const*>(values);
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, [%1];"
                 :
                 : "r"(remote_slot), "r"(remote_full), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  }
};

}  // namespace cutlass_ops::sm90
