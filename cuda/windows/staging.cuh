// Tiles: a block stages a box of the input in shared memory, and writes a box of the output from
// there. Both move as aligned 16-byte chunks, whatever the layout and the length of a row.
#pragma once

#include "cuda/windows/sites.cuh"

namespace jaxops::cuda {

// A block pays for its set-up in every thread, so it has few.
constexpr int kTileThreads = 128;

// A box has several planes only if it holds all of their first axis. Planes and that axis then make
// one dimension, the depth.
struct Shape {
  int32_t planes, size[3], channels;
  JAXOPS_HOST_DEVICE int32_t depth() const { return planes * size[0]; }
};

// Where a box lies in an array and in shared memory, in elements. An element's two offsets are
// equal modulo the tiling's alignment, so an aligned chunk of one is an aligned chunk of the other.
struct Layout {
  Shape shape;  // the largest box
  uint32_t height, row,
      pixel;          // of the array: its rows in a layer, and the elements in a row and a pixel
  int32_t stride[3];  // of depth, rows and columns in shared memory
  int32_t elements;   // to allocate; a multiple of 16
  int64_t total;      // in the array, which has fewer than 2^31 rows

  // The box is contiguous from this dimension on; 3 stands for the channels. Threads go along such
  // runs, and then over columns, rows and depth.
  int32_t run_dimension, run_stride;
  Divider lanes, columns, rows;
  int32_t walkers;
  int32_t shared_jump;  // between the rows of one thread
  int64_t global_jump;
};

// The inputs that outputs [first, last] read, which `Axis` bounds without its table.
struct Reach {
  uint32_t slope, fraction;  // the fraction has 32 bits
  int32_t low, high, n, start_mask;

  JAXOPS_DEVICE int32_t edge(uint32_t output, int32_t offset) const {
    const uint32_t at = output * slope + __umulhi(output, fraction) + offset;
    return min(max(static_cast<int32_t>(at), 0), n);
  }
};

// One block's part of an array.
struct Box {
  uint32_t row, column;  // of the origin: the array's row, and the element in it
  int32_t shift;         // the origin's place in shared memory
  int32_t start[3];
  Shape shape;
};

struct Tiling {
  Layout in, out;
  Reach reach[3];
  Divider channel_tiles, tiles[3];
  int32_t alignment;  // in elements
  int32_t blocks;

  // The boxes of this block.
  JAXOPS_DEVICE void find(const Plan& plan, Box& from, Box& to) const {
    int32_t rest = blockIdx.x;
    const int32_t channel = channel_tiles.peel(rest) * out.shape.channels;
#pragma unroll
    for (int i = 2; i >= 0; --i) {
      const int32_t first = to.start[i] = tiles[i].peel(rest) * out.shape.size[i];
      const int32_t count = to.shape.size[i] = min(out.shape.size[i], plan.axes[i].m - first);
      from.start[i] = reach[i].edge(first, reach[i].low) & reach[i].start_mask;
      from.shape.size[i] = reach[i].edge(first + count - 1, reach[i].high) - from.start[i];
    }
    const int32_t plane = rest * out.shape.planes;
    from.shape.planes = to.shape.planes =
        min(out.shape.planes, static_cast<int32_t>(plan.outer) - plane);
    from.shape.channels = to.shape.channels =
        min(out.shape.channels, static_cast<int32_t>(plan.inner) - channel);
    auto place = [&](Box& box, const Layout& l, uint32_t depth) {
      box.row = (plane * depth + box.start[0]) * l.height + box.start[1];
      box.column = box.start[2] * l.pixel + channel;
      box.shift = (box.row * l.row + box.column) & (alignment - 1);
    };
    place(from, in, plan.axes[0].n);
    place(to, out, plan.axes[0].m);
  }
};

// Calls f(global, shared, length, lane) for the runs of the box that this thread has a share of. A
// run starts at those two pointers, and the thread is number `lane` of its `l.lanes`.
template <class Global, class Shared, class F>
JAXOPS_DEVICE void for_runs(Global* array, Shared* tile, const Layout& l, const Box& box, F f) {
  const int32_t run = l.run_dimension, *size = box.shape.size;
  const int32_t depth = run > 0 ? box.shape.depth() : 1;
  const int32_t rows = run > 1 ? size[1] : 1, columns = run > 2 ? size[2] : 1;
  const int32_t extent = run == 0   ? box.shape.depth()
                         : run == 1 ? size[1]
                         : run == 2 ? size[2]
                                    : box.shape.channels;
  const int32_t length = extent * l.run_stride, splits = l.rows.divisor();
#pragma unroll 1
  for (int32_t walker = threadIdx.x; walker < l.walkers; walker += kTileThreads) {
    int32_t d = walker;
    const int32_t lane = l.lanes.peel(d), x = l.columns.peel(d), first = l.rows.peel(d);
    if (x >= columns || d >= depth) continue;
    Global* global =
        array + (uint64_t{box.row + d * l.height + first} * l.row + (box.column + x * l.pixel));
    Shared* shared = tile + (box.shift + d * l.stride[0] + first * l.stride[1] + x * l.stride[2]);
#pragma unroll 1
    for (int32_t y = first; y < rows; y += splits) {
      f(global, shared, length, lane);
      global += l.global_jump, shared += l.shared_jump;
    }
  }
}

// The elements between the start of an aligned chunk and `at`.
template <class T>
JAXOPS_DEVICE int32_t misalignment(const T* at) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(at)) % 16 / sizeof(T);
}

// Starts to copy a box into `tile`, with whatever else its chunks hold. `await_tiles` ends it.
template <class T>
JAXOPS_DEVICE void stage(T* tile, const T* array, const Layout& l, const Box& box) {
  constexpr int N = kLanes<T>;
  const int32_t step = l.lanes.divisor() * N;
  if (l.run_dimension == 3) {  // short runs of whole chunks
    return for_runs(array, tile, l, box, [&](const T* from, T* to, int32_t length, int32_t lane) {
      if (lane * N < length) copy_async(to + lane * N, from + lane * N);
    });
  }
  for_runs(array, tile, l, box, [&](const T* from, T* to, int32_t length, int32_t lane) {
    if (l.total % N != 0) {  // the array's last chunk is not whole
      const int64_t whole = array + (l.total & -N) - from;
      const int32_t end = length;
      if (whole < end) length = static_cast<int32_t>(whole);
#pragma unroll 1
      for (int32_t i = max(length, 0); lane == 0 && i < end; ++i) to[i] = from[i];
    }
#pragma unroll 2
    for (int32_t at = lane * N - misalignment(from); at < length; at += step) {
      copy_async(to + at, from + at);
    }
  });
}

JAXOPS_DEVICE void await_tiles() {
  commit_copies();
  wait_copies();
  __syncthreads();
}

// Writes a box from `tile`, and nothing around it.
template <class T, class From>
JAXOPS_DEVICE void unstage(T* array, const From* tile, const Layout& l, const Box& box) {
  constexpr int N = kLanes<T>;
  const int32_t lanes = l.lanes.divisor();
  if (l.run_dimension == 3) {
    return for_runs(array, tile, l, box,
                    [&](T* to, const From* from, int32_t length, int32_t lane) {
                      if (lane * N < length) store_as(to + lane * N, load<N>(from + lane * N));
                    });
  }
  for_runs(array, tile, l, box, [&](T* to, const From* from, int32_t length, int32_t lane) {
    const int32_t head = min(-misalignment(to) & (N - 1), length),
                  loose = head + ((length - head) & (N - 1));
#pragma unroll 1
    for (int32_t at = head + lane * N; at <= length - N; at += lanes * N) {
      store_as(to + at, load<N>(from + at));
    }
    // The elements before the first whole chunk and after the last.
#pragma unroll 1
    for (int32_t i = lane; i < loose; i += lanes) {
      const int32_t at = i < head ? i : length - loose + i;
      to[at] = convert<T>(from[at]);
    }
  });
}

// A window in a staged box: the offsets of its first tap, and of the tap after its last.
struct alignas(8) Span {
  int32_t begin, end;
};

// The elements between the taps of an axis. Where it has one tap, its step may be anything.
JAXOPS_HOST_DEVICE inline int32_t tap_pitch(const Axis& axis, int32_t stride) {
  return axis.taps > 1 ? axis.step * stride : 1;
}

JAXOPS_DEVICE Span span_of(const Window& w, int32_t start, int32_t stride, int32_t pitch) {
  const int32_t begin = w.count > 0 ? (w.first - start) * stride : 0;
  return {begin, begin + w.count * pitch};
}

}  // namespace jaxops::cuda
