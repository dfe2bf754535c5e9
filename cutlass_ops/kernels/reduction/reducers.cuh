// What is kept of a line while it is reduced. A quad of neighbouring lanes shares the line, as it does in a tensor
// core's accumulators, and takes it in chunks of kChunk positions. The order of a sum therefore depends on no tile.
//
// A reducer has:
//   Value, identity()      what it takes, and the value that stands for a position past the line's end
//   add(values, first)     takes this lane's share of the chunk that starts at `first`; chunks come in ascending order
//   finish(deliver)        calls deliver(rank, value, position) in one lane for each result
// The whole warp must call both.
#pragma once

#include <cuda/std/limits>

#include "epilogue/ufuncs.cuh"

namespace cutlass_ops::reduction {

constexpr int kQuad = 4, kChunk = 64, kShare = kChunk / kQuad;
constexpr int kNowhere = 0x7FFFFFFF;

CUTLASS_OPS_INLINE int lane_in_quad() { return threadIdx.x % kQuad; }
CUTLASS_OPS_INLINE int position_in_chunk(int i) { return i / 2 * 8 + lane_in_quad() * 2 + i % 2; }

// Joins value(Constant<i>) for kCount values of i as a binary tree, whose branches do not wait for each other.
template <int kCount = kShare, int kFirst = 0, class Join, class Leaf>
CUTLASS_OPS_INLINE auto tree(Join join, Leaf value) {
  if constexpr (kCount == 1) return value(Constant<kFirst>{});
  else return join(tree<kCount / 2, kFirst>(join, value), tree<kCount / 2, kFirst + kCount / 2>(join, value));
}

template <class Leaf> CUTLASS_OPS_INLINE auto tree_total(Leaf value) {
  return tree([](auto left, auto right) { return left += right, left; }, value);
}

template <class Total> CUTLASS_OPS_INLINE Total quad_total(Total total) {
  total += from_lane_at(1, total);
  total += from_lane_at(2, total);
  return total;
}

// Chunks are added in Total, so that the error does not grow with the line.
template <class Value_, class Total> class Sum {
 public:
  using Value = Value_;

  static CUTLASS_OPS_INLINE Value identity() { return {}; }

  CUTLASS_OPS_INLINE void add(Value const (&values)[kShare], int) {
    total_ += cast<Total>(tree_total([&](auto i) { return values[i]; }));
  }

  template <class Deliver> CUTLASS_OPS_INLINE void finish(Deliver deliver) const {
    Total const total = quad_total(total_);
    if (lane_in_quad() == 0) deliver(0, total, 0);
  }

 private:
  Total total_ = {};
};

template <class Value_> class LogSumExp {
 public:
  using Value = Value_;

  static CUTLASS_OPS_INLINE Value identity() { return -Limits::infinity(); }

  CUTLASS_OPS_INLINE void add(Value const (&values)[kShare], int) {
    shift_to(tree([](Value x, Value y) { return ufunc::maximum(x, y); }, [&](auto i) { return values[i]; }));
    total_ += tree_total([&](auto i) { return quick_exp(values[i] - largest_); });
  }

  template <class Deliver> CUTLASS_OPS_INLINE void finish(Deliver deliver) {
    Value const of_pair = ufunc::maximum(largest_, from_lane_at(1, largest_));
    shift_to(ufunc::maximum(of_pair, from_lane_at(2, of_pair)));
    Value const total = quad_total(total_);
    if (lane_in_quad() == 0) deliver(0, isfinite(largest_) ? largest_ + log(total) : largest_, 0);
  }

 private:
  using Limits = cuda::std::numeric_limits<Value>;

  // Its error grows with the distance from the largest value, but the term shrinks faster.
  static CUTLASS_OPS_INLINE Value quick_exp(Value x) {
    if constexpr (kSame<Value, float>) return __expf(x);
    else return exp(x);
  }

  CUTLASS_OPS_INLINE void shift_to(Value other) {
    Value const largest = ufunc::maximum(largest_, other);
    if (largest != largest_) total_ *= exp(largest_ - largest);
    largest_ = largest;
  }

  Value largest_ = Limits::lowest();  // finite, since -inf less -inf is NaN
  double total_ = 0;
};

template <class Value> struct Candidate {
  Value value;
  int position;
};

// Which of two values is selected first. Ties go to the lower position.
template <class Value_, bool kLargest, bool kNanFirst> struct Order {
  using Value = Value_;
  using Candidate = reduction::Candidate<Value>;

  static CUTLASS_OPS_INLINE Value last() {
    using Limits = cuda::std::numeric_limits<Value>;
    if constexpr (kIsInteger<Value>) return kLargest ? Limits::lowest() : Limits::max();
    else return !kNanFirst ? Limits::quiet_NaN() : kLargest ? -Limits::infinity() : Limits::infinity();
  }

  static CUTLASS_OPS_INLINE Value first_of(Value x, Value y) {
    if constexpr (kNanFirst) return kLargest ? ufunc::maximum(x, y) : ufunc::minimum(x, y);
    else return kLargest ? max(x, y) : min(x, y);
  }

  static CUTLASS_OPS_INLINE Value first_among(Value const (&values)[kShare]) {
    return tree([](Value x, Value y) { return first_of(x, y); }, [&](auto i) { return values[i]; });
  }

  // One comparison, which is also true if either is NaN.
  static CUTLASS_OPS_INLINE bool may_beat(Value x, Value y) { return !(kLargest ? x <= y : x >= y); }

  static CUTLASS_OPS_INLINE bool beats(Value x, Value y) { return may_beat(x, y) & (kNanFirst ? y == y : x == x); }

  static CUTLASS_OPS_INLINE bool precedes(Candidate x, Candidate y) {
    return x.position < y.position ? !beats(y.value, x.value) : beats(x.value, y.value);
  }
};

// A maximum or a minimum, and with kLocates its position.
template <class Order, bool kLocates> class Extreme {
 public:
  using Value = typename Order::Value;

  static CUTLASS_OPS_INLINE Value identity() { return Order::last(); }

  CUTLASS_OPS_INLINE void add(Value const (&values)[kShare], int first) {
    Value const best = Order::first_among(values);
    if constexpr (!kLocates) {
      best_.value = Order::first_of(best_.value, best);
    } else if (Order::precedes({best, first}, best_)) {
      best_ = {best, first};
      static_for<kShare>([&](auto i) { chunk_[i] = values[i]; });
    }
  }

  template <class Deliver> CUTLASS_OPS_INLINE void finish(Deliver deliver) {
    if constexpr (kLocates) {
      int offset = 0;
      static_for<kShare>([&](auto backwards) {
        constexpr int kIndex = kShare - 1 - backwards;
        if ((chunk_[kIndex] == best_.value) | (chunk_[kIndex] != chunk_[kIndex])) offset = kIndex;
      });
      best_.position += position_in_chunk(offset);
    }
    static_for<2>([&](auto level) {
      auto const other = from_lane(threadIdx.x % 32 ^ 1 << level, best_);
      if (Order::precedes(other, best_)) best_ = other;
    });
    if (lane_in_quad() == 0) deliver(0, best_.value, best_.position);
  }

 private:
  typename Order::Candidate best_ = {identity(), kNowhere};
  Value chunk_[kShare];  // the best one, which is searched only at the end
};

// The first values in an order. The quad keeps one sorted list, of which each lane has kOwn entries, so most values
// cost only one comparison with its last entry.
template <class Order, int kOwn> class Top {
  using Candidate = typename Order::Candidate;

 public:
  using Value = typename Order::Value;

  static CUTLASS_OPS_INLINE Value identity() { return Order::last(); }

  CUTLASS_OPS_INLINE Top() {
    static_for<kOwn>([&](auto i) { list_[i] = {identity(), kNowhere}; });
  }

  CUTLASS_OPS_INLINE void add(Value const (&values)[kShare], int first) {
    int const lane = threadIdx.x % 32, first_lane = lane - lane_in_quad();
    Candidate const last = from_lane(first_lane + kQuad - 1, list_[kOwn - 1]);
    bool const has_room = last.position == kNowhere;
    if (!__any_sync(~0u, has_room | Order::may_beat(Order::first_among(values), last.value))) return;
    uint32_t pending = has_room ? (1 << kShare) - 1 : 0;
    static_for<kShare>([&](auto i) {
      if (Order::may_beat(values[i], last.value)) pending |= 1 << i;
    });
#pragma unroll 1
    while (uint32_t const busy = __ballot_sync(~0u, pending)) {
      int const giver = first_lane + max(1, __ffs(busy >> first_lane & 15)) - 1, next = __ffs(pending) - 1;
      Value const value = at(values, next);
      Candidate const own = {pending ? value : identity(), pending ? first + position_in_chunk(next) : kNowhere};
      if (lane == giver) pending &= pending - 1;
      insert(from_lane(giver, own));
    }
  }

  template <class Deliver> CUTLASS_OPS_INLINE void finish(Deliver deliver) const {
    static_for<kOwn>([&](auto i) { deliver(lane_in_quad() * kOwn + i, list_[i].value, list_[i].position); });
  }

 private:
  // Selects by one bit at a time, since an index would move the values out of their registers.
  template <int kCount = kShare> static CUTLASS_OPS_INLINE Value at(Value const* values, int index) {
    if constexpr (kCount == 1) {
      return *values;
    } else {
      Value const low = at<kCount / 2>(values, index), high = at<kCount / 2>(values + kCount / 2, index);
      return index & kCount / 2 ? high : low;
    }
  }

  CUTLASS_OPS_INLINE void insert(Candidate candidate) {
    Candidate before = from_lane((threadIdx.x - 1) % 32, list_[kOwn - 1]);
    bool has_moved = lane_in_quad() > 0 && Order::precedes(candidate, before);
    static_for<kOwn>([&](auto i) {
      Candidate const old = list_[i];
      bool const moves = Order::precedes(candidate, old);
      list_[i] = has_moved ? before : moves ? candidate : old;
      before = old, has_moved = moves;
    });
  }

  Candidate list_[kOwn];
};

}  // namespace cutlass_ops::reduction
