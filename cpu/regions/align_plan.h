// The taps of one RoIAlign box, which every channel shares.
#pragma once

#include <span>

#include "cpu/simd/vectors.h"
#include "ffi/regions/align.h"

namespace jaxops::cpu {

// The index of the taps that pad a list. Rows of pixels have a pixel of zeros before their first.
constexpr int32_t kZeroPixel = -1;

template <class A>
struct Tap {
  int32_t index;
  A weight;  // 0 only at `kZeroPixel`, so a NaN stays where it belongs
};

// A list of taps for each of several outputs.
template <class A>
struct TapLists {
  std::vector<Tap<A>> taps;
  std::vector<int64_t> starts;
  int64_t length = 0;  // of every list, or 0 if they differ

  std::span<const Tap<A>> operator[](int64_t i) const {
    return {taps.data() + starts[i], taps.data() + starts[i + 1]};
  }

  // For each bin, its cells in rising order.
  static TapLists of_bins(const BoxAxis& axis, A from, A to) {
    const Span<A> span(axis, from, to);
    const A reach = min<A>(std::abs(span.bin), 2 * span.grid) * axis.bins;
    TapLists lists;
    lists.taps.reserve(index_at(reach, axis.n) + int64_t{2} * axis.bins + 1);
    lists.starts.resize(axis.bins + int64_t{1});
    for (int32_t bin = 0; bin < axis.bins; ++bin) {
      const Cells<A> cells(span.samples(bin, axis.n), axis.n);
      for (int32_t cell = cells.first(); cell < axis.n; cell = cells.after(cell)) {
        if (const A weight = cells.weight(cell); weight > 0) lists.taps.push_back({cell, weight});
      }
      lists.starts[bin + 1] = lists.taps.size();
    }
    return lists;
  }

  // For each cell in [low, end), the bins that have it, in rising order.
  TapLists transposed(int32_t low, int32_t end) const {
    TapLists lists{std::vector<Tap<A>>(taps.size()), std::vector<int64_t>(end - low + int64_t{2})};
    for (const Tap<A>& tap : taps) ++lists.starts[tap.index - low + int64_t{2}];
    for (size_t i = 2; i < lists.starts.size(); ++i) lists.starts[i] += lists.starts[i - 1];
    for (int32_t bin = 0; bin < std::ssize(starts) - 1; ++bin) {
      for (const Tap<A>& tap : (*this)[bin]) {
        lists.taps[lists.starts[tap.index - low + 1]++] = {bin, tap.weight};
      }
    }
    lists.starts.pop_back();
    return lists;
  }

  // Pads the lists to one length, unless that doubles them. A loop whose length varies costs more
  // in mispredicted branches than a few taps do.
  void level() {
    const int64_t count = std::ssize(starts) - 1;
    int64_t longest = 2;
    for (int64_t i = 0; i < count; ++i) longest = max(longest, starts[i + 1] - starts[i]);
    if (longest * count > 2 * (std::ssize(taps) + count)) return;
    std::vector<Tap<A>> padded(longest * count, {kZeroPixel, 0});
    for (int64_t i = 0; i < count; ++i) {
      Tap<A>* to = &padded[i * longest];
      for (const Tap<A>& tap : (*this)[i]) *to++ = tap;
    }
    for (int64_t i = 0; i <= count; ++i) starts[i] = i * longest;
    taps = std::move(padded);
    length = longest;
  }
};

struct Interval {
  int32_t begin, end;
};

template <class A>
struct BoxPlan {
  TapLists<A> rows;            // by bin
  TapLists<A> columns;         // by bin, or if transposed, by column from `runs[0].begin`
  std::vector<Interval> runs;  // cover the columns in use, in whole blocks
  Interval height{0, 0};       // covers the rows in use. Empty if the box reads nothing.

  BoxPlan() = default;

  // `channels` is the width of a slab.
  BoxPlan(const Align& a, const A* box, int64_t channels)
      : rows(TapLists<A>::of_bins(a.y, box[1], box[3])),
        columns(TapLists<A>::of_bins(a.x, box[0], box[2])) {
    if (rows.taps.empty() || columns.taps.empty()) return;
    height = cover(rows);
    // A block of 2^shift columns fills a vector.
    const int shift = std::bit_width(uint64_t(ceil_div<int64_t>(kLanes<A>, channels) - 1));
    const Interval width = cover(columns);
    const int32_t low = width.begin >> shift, high = (width.end - 1) >> shift;
    std::vector<char> used(high - low + int64_t{2});
    for (const Tap<A>& tap : columns.taps) used[(tap.index >> shift) - low] = true;
    runs.reserve(min<int64_t>(high - low, columns.taps.size()) / 2 + 1);
    for (int64_t block = low; block <= high; ++block) {
      const int64_t begin = block;
      while (used[block - low]) ++block;
      if (block == begin) continue;
      runs.push_back({int32_t(begin << shift), int32_t(min<int64_t>(block << shift, a.x.n))});
    }
    if (a.transposed) columns = columns.transposed(runs.front().begin, runs.back().end);
    if (channels <= 2 * kLanes<A>) columns.level();
  }

 private:
  static Interval cover(const TapLists<A>& lists) {
    Interval all{INT32_MAX, 0};
    for (const Tap<A>& tap : lists.taps) {
      all = {min(all.begin, tap.index), max(all.end, tap.index + 1)};
    }
    return all;
  }
};

}  // namespace jaxops::cpu
