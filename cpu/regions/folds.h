// Cuts one axis of a crop under a mode into runs, so that no cell needs a division of its own.
#pragma once

#include <algorithm>

#include "cpu/simd/vectors.h"
#include "ffi/regions/crop.h"

namespace jaxops::cpu {

// Output `output + i` is cell `cell + i * step`, for i in [0, length). The step is 1, 0 or -1.
struct Run {
  int64_t output, length, cell, step;
};

class Folds {
 public:
  Folds(int64_t start, int64_t cells, FillMode mode) : start_(start), n_(cells), mode_(mode) {}

  // Calls f(run) for runs that cover the outputs [begin, end). The image itself is one run.
  template <class F>
  JAXOPS_INLINE void for_runs(int64_t begin, int64_t end, F&& f) const {
    while (begin < end) {
      const int64_t index = start_ + begin, cell = fold(index, n_, mode_);
      const int64_t step = index == cell ? 1 : fold(index + 1, n_, mode_) - cell;
      const bool stays = step == 0 && (mode_ == FillMode::kEdge || n_ == 1);
      int64_t length = stays ? end - begin : step == 1 ? n_ - cell : step == -1 ? cell + 1 : 1;
      length = std::min({length, end - begin, index < 0 ? -index : length});
      f(Run{begin, length, cell, length > 1 ? step : 1});
      begin += length;
    }
  }

 private:
  int64_t start_, n_;
  FillMode mode_;
};

}  // namespace jaxops::cpu
