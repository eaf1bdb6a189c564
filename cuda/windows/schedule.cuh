// The schedule of a separable kernel: a pass over a tile for each axis that is not the identity.
#pragma once

#include "cuda/windows/tile_search.cuh"

namespace jaxops::cuda {

// The neighbouring elements in one access, where a pass has any.
constexpr int kPassLanes = 4;

// The lines that a thread computes at once. They share a window, and so its weights.
constexpr int lines_per_thread(int lanes) { return lanes == 1 ? 8 : 4; }

// An array in shared memory. Its winners, if it has any, are bytes with the same element offsets.
struct Stage {
  int32_t values, winners;  // byte offsets
  int32_t line[3];          // the element strides of the three dimensions of lines
  int32_t group;            // and between the lines of one thread
  int32_t along;            // and along the pass's axis
  int32_t item_size;
  int32_t alignment;  // of vectors, in elements: 1, 2 or 4
};

// Reduces one axis. The other dimensions make lines: `line[0]` is contiguous, and counts vectors if
// the pass has them. A thread takes a group of lines, and every `splits`-th output along them.
struct Pass {
  int32_t axis;
  bool vectors;
  Stage from, to;
  Divider across, splits, middle;
  int32_t walkers;
  int32_t group_dimension, group_spacing, group_extent;
  int32_t width;      // the elements along `line[0]`
  int32_t tap_pitch;  // in elements
  int32_t radix;      // what one tap adds to a winner

  // A `Span` for each output, and its weights tap by tap. The strides are in bytes.
  int32_t spans, weights, weight_stride;
};

struct Schedule {
  Tiling tiling;
  int32_t count;
  Pass first, middle, final;  // `final` if there are two or more, and `middle` if three
  int64_t shared_bytes;
  double cost;
};

enum class PassOrder { kQuickest, kColumnsFirst, kRowsFirst };

struct PassRules {
  int in_bytes, mid_bytes, out_bytes;  // of an element; `mid_bytes` is between passes
  bool weighted, winners;
  PassOrder order;  // first maxima need the columns first
};

// There is none where no tile fits, or where a direct strategy is sure to be better.
std::optional<Schedule> schedule_passes(const Plan& plan, const PassRules& rules);

}  // namespace jaxops::cuda
