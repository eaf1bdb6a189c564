// Keeps the sums of a scatter from drifting where many points meet. It counts the points at each
// cell, and moves the sum of a crowded cell into doubles, which only such cells have.
#pragma once

#include <vector>

#include "cpu/sampling/tiles.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu {

// The sums that one task adds to: (planes, cells, inner).
template <class A>
struct Sums {
  A* data;
  int64_t planes, cells, inner;

  int64_t size() const { return planes * cells * inner; }
  A* at(int64_t plane, int64_t cell) const { return data + (plane * cells + cell) * inner; }
};

template <class A>
class Overflow {
 public:
  // No cell of `sums` will get more than `terms`.
  void start(const Sums<A>& sums, int64_t terms) {
    sums_ = sums, needed_ = sizeof(A) == 4 && terms > kLongestFloatSum;
    if (needed_) counts_.assign(sums.cells, 0);
  }

  // Counts a block's terms in `taps` taps from `first` on, which have been added. Their offsets are
  // cells, and the first one's must determine the others.
  void count(const Block<A>& block, int first, int taps) {
    if (!needed_) return;
    const uint8_t most = (kLongestFloatSum - kBlock) / taps;
    uint8_t* const counts = counts_.data();
    for (int i = 0, count = block.count; i < count; ++i) {
      uint8_t& here = counts[block.offset[first][i]];
      if (++here < most) [[likely]] {
        continue;
      }
      here = 0;
      for (int t = first; t < first + taps; ++t) move_out(block.offset[t][i]);
    }
  }

  // Adds back all that was moved out.
  void finish() {
    const double* total = totals_.data();
    for (const int32_t cell : crowded_) {
      slots_[cell] = 0;
      each_sum(cell, [&](A& sum) { sum += *total++; });
    }
    crowded_.clear(), totals_.clear();
  }

 private:
  template <class F>
  void each_sum(int32_t cell, F f) const {
    for (int64_t plane = 0; plane < sums_.planes; ++plane) {
      std::for_each_n(sums_.at(plane, cell), sums_.inner, f);
    }
  }

  [[gnu::noinline]] void move_out(int32_t cell) {
    const int64_t channels = sums_.planes * sums_.inner;
    if (slots_.empty()) slots_.resize(sums_.cells);
    if (!slots_[cell]) {
      crowded_.push_back(cell), totals_.resize(totals_.size() + channels);
      slots_[cell] = crowded_.size();
    }
    double* total = &totals_[(slots_[cell] - 1) * channels];
    for (int64_t plane = 0; plane < sums_.planes; ++plane, total += sums_.inner) {
      A* const sum = sums_.at(plane, cell);
      for_pieces<double>(sums_.inner, [&](int64_t j, auto lanes) JAXOPS_LAMBDA {
        store(total + j, load<lanes>(total + j) + load_as<double, lanes>(sum + j));
        store(sum + j, Vec<A, lanes>{});
      });
    }
  }

  Sums<A> sums_;
  bool needed_;
  std::vector<uint8_t> counts_;
  std::vector<int32_t> slots_;  // 1 more than a cell's place in `crowded_`, or 0
  std::vector<int32_t> crowded_;
  std::vector<double> totals_;
};

}  // namespace jaxops::cpu
