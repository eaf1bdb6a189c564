// The gradient for the image. A block owns a run of input pixels and 64 of their channels, and
// keeps their sums in shared memory.
//
// For each tap it lists the pixels that an active output reads through it, multiplies those
// outputs' cotangents with the tap's weights, and adds the rows to the sums. So only active pairs
// of an output and a tap are multiplied. A pixel is listed once for a tap and the taps go in order,
// which fixes the order of each sum, though not that of the lists.
#include "cuda/conv/product.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kPairs = 64, kChannels = 64, kSumStep = kChannels + 4;
constexpr int kTapsPerRound = 9;
constexpr int kMostPixels = kConvThreads, kFewestPixels = 32;

template <class T, bool kTensor>
using PairProduct = Product<T, kTensor, kPairs, kChannels, true, true>;

// What a block keeps in shared memory after its stages.
template <class A>
struct Workspace {
  A* sums;           // (pixels, kSumStep)
  int* outputs;      // (kTapsPerRound, pixels): the output of each pair
  int* lengths;      // of the lists
  uint8_t* targets;  // like `outputs`: the row of `sums`

  static int bytes(int pixels) {
    return pixels * (kSumStep * sizeof(A) + kTapsPerRound * (sizeof(int) + 1)) +
           kTapsPerRound * sizeof(int);
  }

  JAXOPS_DEVICE Workspace(int offset, int pixels)
      : sums(shared_memory<A>(offset)),
        outputs(reinterpret_cast<int*>(sums + pixels * kSumStep)),
        lengths(outputs + kTapsPerRound * pixels),
        targets(reinterpret_cast<uint8_t*>(lengths + kTapsPerRound)) {}
};

// Walks through the stages of a round: along the depth, then a list, then the taps.
struct Cursor {
  int tap = 0, first = 0, k = 0;

  // Moves on to a list that has pairs left, and returns how many.
  JAXOPS_DEVICE int settle(const int* lengths) {
    while (first >= lengths[tap]) ++tap, first = 0;
    return lengths[tap] - first;
  }

  // True after the last stage of some pairs.
  JAXOPS_DEVICE bool advance(int stage_depth, int depth) {
    k += stage_depth;
    if (k < depth) return false;
    k = 0, first += kPairs;
    return true;
  }
};

template <class T, class A>
JAXOPS_DEVICE void list_pairs(const Operands<T>& o, const Workspace<A>& w, int first_pixel,
                              int pixels, int first_tap) {
  const int thread = threadIdx.x;
  if (thread < kTapsPerRound) w.lengths[thread] = 0;
  int image = first_pixel + thread;
  const bool owner = thread < pixels && image < o.in_pixels;
  const int place = o.by_in_plane.peel(image);
  int readers[kTapsPerRound];
#pragma unroll
  for (int i = 0; i < kTapsPerRound; ++i) {
    int ky = first_tap + i;
    const int kx = o.by_tap_columns.peel(ky);
    readers[i] = owner && ky < o.tap_rows ? o.reader(image, place, ky, kx) : -1;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTapsPerRound; ++i) {
    if (readers[i] < 0) continue;
    const int pair = i * pixels + atomicAdd(&w.lengths[i], 1);
    w.outputs[pair] = readers[i];
    w.targets[pair] = static_cast<uint8_t>(thread);
  }
  __syncthreads();
}

template <class T, bool kTensor>
__global__ void __launch_bounds__(kConvThreads, 2)
    conv_input_gradient(const Operands<T> o, int pixels, Divider by_tiles, Divider by_groups) {
  using P = PairProduct<T, kTensor>;
  using A = SumOf<T>;
  int run = blockIdx.x;
  const int in_group = by_tiles.peel(run) * kChannels, group = by_groups.peel(run);
  const int first_pixel = run * pixels, columns = o.group_in - in_group;
  const Workspace<A> w(P::kSharedBytes, pixels);
  for (int i = threadIdx.x * kLanes<A>; i < pixels * kSumStep; i += kConvThreads * kLanes<A>) {
    store(w.sums + i, Vec<A, kLanes<A>>{});
  }

  for (int first_tap = 0; first_tap < o.tap_rows * o.columns.taps; first_tap += kTapsPerRound) {
    list_pairs(o, w, first_pixel, pixels, first_tap);
    int tiles = 0;
    for (int i = 0; i < kTapsPerRound; ++i) tiles += ceil_div(w.lengths[i], kPairs);
    P product;
    Cursor fetched, used;
    P::stream(
        tiles * ceil_div(o.group_out, kStageDepth<T>),
        [&](typename P::Stage& stage, int) {
          const int rows = fetched.settle(w.lengths), depth = o.group_out - fetched.k;
          const int channel = group * o.group_out + fetched.k;
          const int* outputs = w.outputs + fetched.tap * pixels + fetched.first;
          stage.left.fetch(o.y.access, [&](int row, int column) {
            return row < rows && column < depth ? o.output(outputs[row], channel + column)
                                                : nullptr;
          });
          const int first_row = (first_tap + fetched.tap) * o.group_in + in_group;
          stage.right.fetch(o.kernel_access, [&](int row, int column) {
            const bool inside = row < columns && column < depth;
            return inside ? o.kernel + int64_t{first_row + row} * o.out_channels + channel + column
                          : nullptr;
          });
          fetched.advance(kStageDepth<T>, o.group_out);
        },
        [&](const typename P::Stage& stage, int) {
          const int rows = used.settle(w.lengths);
          const uint8_t* targets = w.targets + used.tap * pixels + used.first;
          product.add(stage, rows, columns);
          if (!used.advance(kStageDepth<T>, o.group_out)) return;
          product.for_pairs([&](int row, int column, A* pair) {
            if (row >= rows || column >= columns) return;
            A* to = w.sums + targets[row] * kSumStep + column;
            const Vec<A, 2> old = load<2>(to);
            store(to, Vec<A, 2>{old[0] + pair[0], old[1] + pair[1]});
          });
          product.clear();
        });
  }

  for (int first = 0; first < pixels; first += kFewestPixels) {
    write_cells<T, kFewestPixels, kChannels>(
        w.sums + first * kSumStep, kSumStep, o.x.access, [&](int row, int column) {
          int image = first_pixel + first + row;
          const bool inside = image < o.in_pixels && column < columns;
          const int place = o.by_in_plane.peel(image);
          return inside ? o.x.at(image, place, group * o.group_in + in_group + column) : nullptr;
        });
  }
}

}  // namespace
}  // namespace jaxops::cuda

void jaxops::launch(Device device, const ConvInputGradient& call) {
  using namespace cuda;
  require(!call.turned, "a GPU takes no turned kernel");
  if (call.shape.narrow()) return direct_input_gradient(device, call);
  with_arithmetic(call, [&](auto zero, auto tensor) {
    using T = decltype(zero);
    constexpr bool kTensor = decltype(tensor)::value;
    const Operands<T> o(call);
    const int tiles = ceil_div(o.group_in, kChannels);
    const auto grid = [&](int pixels) {
      return Grid{int64_t{ceil_div(o.in_pixels, pixels)} * tiles * call.shape.groups, kConvThreads,
                  PairProduct<T, kTensor>::kSharedBytes + Workspace<SumOf<T>>::bytes(pixels)};
    };
    // A longer run reads the weights less often, but two blocks should fit on each multiprocessor.
    const Limits device_limits = limits();
    int pixels = kMostPixels;
    while (pixels > kPairs && (grid(pixels).shared_bytes > device_limits.shared_bytes / 2 ||
                               grid(pixels).blocks.x < device_limits.multiprocessors)) {
      pixels /= 2;
    }
    if (grid(pixels).shared_bytes > device_limits.shared_bytes) pixels = kFewestPixels;
    launch_kernel(device, conv_input_gradient<T, kTensor>, grid(pixels), o, pixels, Divider(tiles),
                  Divider(call.shape.groups));
  });
}
