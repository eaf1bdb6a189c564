// Where the active outputs are, and which inputs they read.
#pragma once

#include <span>

#include "cpu/conv/stage.h"

namespace jaxops::cpu::conv {

// An active output, and the first tap of its window.
struct Pixel {
  int64_t index;  // among the pixels of the output
  int64_t image;  // the first pixel of its image, among those of the input
  int z, y, x;    // the tap's place in that image, which may be in the padding
};

class Mask {
 public:
  explicit Mask(const Conv& call);

  int64_t size() const { return s_.images * s_.out_plane(); }
  int64_t total() const { return total_; }
  bool full() const { return total_ == size(); }
  int64_t count(Range outputs) const { return before(outputs.end) - before(outputs.begin); }

  void list(Range outputs, std::vector<Pixel>& pixels) const;

  // Whether a strategy that computes every pixel beats one that computes the active ones, if with
  // no mask it takes `relative_cost` times as long as that one. That one `scatters` if it is the
  // direct sum for the input's gradient.
  bool prefers_dense(double relative_cost, bool scatters = false) const;

  // The call for such a strategy, in which `y_select` replaces the mask.
  Conv convert_to_select(Conv call) const;

 private:
  static constexpr int kCellsPerCount = 64;
  int64_t before(int64_t output) const;

  const ConvShape s_;
  const uint8_t* cells_;
  std::vector<int64_t> counts_;  // of the active cells before each run of kCellsPerCount
  int64_t total_;
};

// The time of a direct sum that goes tap by tap and skips the padding, over that of one that
// multiplies whole windows.
double estimate_cost_by_taps(const ConvShape& s);

// A range of inputs that holds all that some outputs read.
Range read_by(const ConvShape& s, Range outputs);

// A range of outputs that holds all that read some inputs.
Range readers_of(const ConvShape& s, Range inputs);

// The first i in the range for which `reached(i)`, which stays true from there on, or else its end.
template <class F>
int64_t first_where(Range range, F&& reached) {
  while (range.size() > 0) {
    const int64_t middle = range.begin + range.size() / 2;
    reached(middle) ? range.end = middle : range.begin = middle + 1;
  }
  return range.begin;
}

}  // namespace jaxops::cpu::conv
