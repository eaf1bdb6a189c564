// Finds the inputs under the windows of listed pixels, where they lie.
//
// A window is a list of *runs*, in the order of the kernel's rows. A run is one group's channels
// under one tap. Where those are few and a row of taps has no gaps, it is that whole row.
#pragma once

#include "cpu/conv/pixels.h"

namespace jaxops::cpu::conv {

class Windows {
 public:
  explicit Windows(const ConvShape& s) : s_(s) {
    const bool few = s.in_channels < kFewChannels && s.in_channels != kFewChannels / 2;
    const bool joins = few && s.groups == 1 && s.columns.dilation == 1;
    joined_ = joins ? s.columns.taps : 1;
    for (int tap = 0; tap < s.taps(); tap += joined_) {
      const int row = tap / s.columns.taps;
      Run run{row / s.rows.taps * s.layers.dilation, row % s.rows.taps * s.rows.dilation,
              tap % s.columns.taps * s.columns.dilation, 0};
      run.offset = place(run.z, run.y, run.x);
      runs_.push_back(run);
    }
    span_ = runs_.back().offset + joined_;
  }

  int64_t runs() const { return std::ssize(runs_); }
  bool joins() const { return joined_ > 1; }
  int taps_per_run() const { return joined_; }
  int64_t length() const { return int64_t{joined_} * s_.group_in(); }

  // How far a run is from the first of its window, in pixels.
  int64_t offset(int64_t run) const { return runs_[run].offset; }

  // The number of a window's first pixel, which may lie outside the image, and the one after its
  // last.
  int64_t begin(const Pixel& p) const { return p.image + place(p.z, p.y, p.x); }
  int64_t end(const Pixel& p) const { return begin(p) + span_; }

  // Calls f(i, corner) for each pixel, with its window's first element if the view holds all of the
  // window, and else with null.
  template <class A, class F>
  JAXOPS_INLINE void for_corners(const View<A> x, std::span<const Pixel> pixels, F&& f) const {
    const auto room = [](const ConvAxis& a) {
      return uint32_t(std::max<int64_t>(a.n - a.extent() + 1, 0));
    };
    const uint32_t depth = room(s_.layers), height = room(s_.rows), width = room(s_.columns);
    const uint64_t rows = s_.rows.n, columns = s_.columns.n;
    const uint64_t corners = std::max<int64_t>(x.pixels.size() - span_ + 1, 0);
    const auto find = [&](const Pixel& p) JAXOPS_LAMBDA -> A* {
      const uint64_t corner = (p.z * rows + p.y) * columns + p.x + p.image - x.pixels.begin;
      const bool whole = uint32_t(p.x) < width && uint32_t(p.y) < height && uint32_t(p.z) < depth;
      return whole && corner < corners ? x.data + corner * x.step : nullptr;
    };
    // Neighbours in a row, between two that are whole, need no test of their own.
    constexpr size_t kStretch = 8;
    const int64_t stride = s_.columns.stride, apart = stride * x.step;
    for (size_t i = 0; i < pixels.size();) {
      A* const first = find(pixels[i]);
      const Pixel& last = pixels[std::min(i + kStretch, pixels.size()) - 1];
      if (first && last.index - pixels[i].index == kStretch - 1 && i + kStretch <= pixels.size() &&
          last.x - pixels[i].x == int64_t{kStretch - 1} * stride && find(last)) {
        JAXOPS_UNROLL for (size_t j = 0; j < kStretch; ++j) f(i++, first + j * apart);
      } else {
        f(i++, first);
      }
    }
  }

  // The taps of a run that the view holds, and the first of them, or null if there is none.
  template <class A>
  JAXOPS_INLINE std::pair<Range, A*> held(const View<A>& x, const Pixel& p, int64_t index) const {
    const Run run = runs_[index];
    if (!s_.rows.inside(p.y + run.y) || !s_.layers.inside(p.z + run.z)) return {};
    const int64_t column = p.x + run.x;
    const int64_t first =
        p.image + (int64_t{p.z + run.z} * s_.rows.n + p.y + run.y) * s_.columns.n + column;
    const Range taps{
        std::max(std::max(-column, x.pixels.begin - first), int64_t{0}),
        std::min(std::min(s_.columns.n - column, x.pixels.end - first), int64_t{joined_})};
    return {taps, taps.size() > 0 ? x.at(first + taps.begin) : nullptr};
  }

  // Asks for `length` elements of each of the last runs of a window, wherever they lie.
  template <class A>
  JAXOPS_INLINE void prefetch(const View<A> x, const Pixel p, int64_t last, int64_t length) const {
    const int64_t corner = begin(p) - x.pixels.begin;
    for (const Run& run : std::span(runs_).last(std::min(last, runs()))) {
      const uint64_t first = uint64_t(corner + run.offset) * x.step * sizeof(A);
      for (uint64_t i = 0; i < length * sizeof(A); i += 64) cpu::prefetch(x.data, first + i);
    }
  }

 private:
  static constexpr int kFewChannels = 32;  // but half as many are whole vectors

  struct Run {
    int z, y, x;
    int64_t offset;  // in pixels, from the window's first
  };

  // Far out in the padding it means nothing, and is only kept from overflowing.
  int64_t place(int64_t z, int64_t y, int64_t x) const {
    constexpr int64_t kFar = int64_t{1} << 60;
    return std::clamp<int64_t>((uint64_t(z) * s_.rows.n + y) * s_.columns.n + x, -kFar, kFar);
  }

  const ConvShape s_;
  int joined_;
  std::vector<Run> runs_;
  int64_t span_;
};

}  // namespace jaxops::cpu::conv
