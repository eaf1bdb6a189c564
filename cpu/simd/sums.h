// Keeps a long sum of floats from drifting: its terms are added in blocks, and those in doubles.
#pragma once

#include <vector>

#include "cpu/simd/elements.h"

namespace jaxops::cpu {

// Adding n equal floats one by one can err by 3/8 * n * 2^-24 of the sum, which here is 4.3e-6.
constexpr int kLongestFloatSum = 192;

// The total of some blocks, in each lane.
template <class A, int N>
struct Total {
  JAXOPS_INLINE void add(Vec<A, N> block) { sum += __builtin_convertvector(block, Vec<double, N>); }
  JAXOPS_INLINE Vec<A, N> value() const { return __builtin_convertvector(sum, Vec<A, N>); }

  Vec<double, N> sum = {};
};

// The totals of an array of sums.
template <class A>
class Totals {
 public:
  // Moves a block's sums into the totals. The last block gets the totals, which then start again.
  [[gnu::noinline]] void carry(A* block, int64_t length, bool last) {
    if (last && totals_.empty()) return;
    totals_.resize(length);
    double* const totals = totals_.data();
    auto add = [&]<int N>(int64_t i) JAXOPS_LAMBDA {
      const auto sums = load<N>(totals + i) + load_as<double, N>(block + i);
      store(totals + i, sums);
      store_as(block + i, last ? sums : Vec<double, N>{});
    };
    constexpr int L = kLanes<double>;
    for (int64_t i = 0; i + L <= length; i += L) add.template operator()<L>(i);
    for (int64_t i = length / L * L; i < length; ++i) add.template operator()<1>(i);
    if (last) totals_.clear();
  }

 private:
  std::vector<double> totals_;
};

}  // namespace jaxops::cpu
