// The result, as an implicit matrix product. A block owns tiles of 128 active pixels and 128 output
// channels, and gathers their windows straight into shared memory.
//
// Only the device knows how many tiles there are, so a fixed number of blocks takes turns at them.
// Further blocks write the zeros: they start as the first ones run out of tiles, and so fill the
// multiprocessors that the last, partial wave would leave idle.
#include <algorithm>

#include "cuda/conv/product.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kPixels = 128, kChannels = 128;

template <class T, bool kTensor>
using ForwardProduct = Product<T, kTensor, kPixels, kChannels, true, false>;

struct Tiles {
  ActiveList list;
  int blocks;             // that multiply
  int per_group, across;  // tiles along the channels of one group, and of all
  Divider by_pixel_vectors;
};

// A warp owns 32 pixels, which are contiguous and made of whole vectors.
template <class T>
JAXOPS_DEVICE void clear_inactive(const Operands<T>& o, int block, Divider by_vectors) {
  const int lane = threadIdx.x % kWarp, pixel = block * kConvThreads + threadIdx.x;
  const unsigned inactive = __ballot_sync(kAllLanes, pixel < o.out_pixels && !o.active(pixel));
  if (!inactive) return;
  T* first = o.y.data + int64_t{pixel - lane} * o.out_channels;
#pragma unroll 4
  for (int i = lane; i < kWarp * by_vectors.divisor(); i += kWarp) {
    if (inactive >> by_vectors.quotient(i) & 1)
      store(first + int64_t{i} * kLanes<T>, Vec<T, kLanes<T>>{});
  }
}

template <class T, bool kTensor>
__global__ void __launch_bounds__(kConvThreads, kBlocksPerMultiprocessor<T>)
    conv_forward(const Operands<T> o, const Tiles tiles) {
  using P = ForwardProduct<T, kTensor>;
  using A = SumOf<T>;
  const int block = blockIdx.x, thread = threadIdx.x;
  if (block >= tiles.blocks) return clear_inactive(o, block - tiles.blocks, tiles.by_pixel_vectors);

  Window* windows = shared_memory<Window>(P::kSharedBytes);
  A* bias = reinterpret_cast<A*>(windows + kPixels);
  const int length = *tiles.list.length;
  // The tiles of one run of pixels are neighbours, so that its windows stay in L2.
  for (int first = 0, across = block;; across += tiles.blocks) {
    const int skipped = across / tiles.across;
    if (skipped >= ceil_div(length - first, kPixels)) return;
    first += skipped * kPixels, across -= skipped * tiles.across;
    const int group = across / tiles.per_group, in_group = across % tiles.per_group * kChannels;
    const int channel = group * o.group_out + in_group;
    const int rows = length - first, columns = o.group_out - in_group;
    if (thread < kPixels) {
      windows[thread] =
          thread < rows ? o.window(tiles.list.pixels[first + thread]) : Window{-1, 0, 0, 0};
    } else {
      bias[thread - kPixels] =
          thread - kPixels < columns ? o.bias_at(channel + thread - kPixels) : 0;
    }
    __syncthreads();

    P product;
    P::stream(
        ceil_div(o.depth, kStageDepth<T>),
        [&](typename P::Stage& stage, int step) {
          const int k = step * kStageDepth<T>;
          stage.left.fetch(o.x.access, [&](int row, int column) {
            return o.under_row(windows[row], k + column, group);
          });
          stage.right.fetch(o.kernel_access, [&](int row, int column) {
            const bool inside = k + row < o.depth && column < columns;
            return inside ? o.kernel + int64_t{k + row} * o.out_channels + channel + column
                          : nullptr;
          });
        },
        [&](const typename P::Stage& stage, int) { product.add(stage, rows, columns); });
    product.template write<T>(
        rows, o.y.access, [&](int column) { return bias[column]; },
        [&](int row, int column) {
          return column < columns ? o.output(windows[row], channel + column) : nullptr;
        });
  }
}

}  // namespace
}  // namespace jaxops::cuda

void jaxops::launch(Device device, const ConvForward& call) {
  using namespace cuda;
  if (call.shape.narrow()) return direct_forward(device, call);
  with_arithmetic(call, [&](auto zero, auto tensor) {
    using T = decltype(zero);
    const Operands<T> o(call);
    Tiles tiles;
    tiles.list = list_active(device, call);
    tiles.per_group = ceil_div(o.group_out, kChannels);
    tiles.across = tiles.per_group * call.shape.groups;
    tiles.blocks =
        static_cast<int>(std::min<int64_t>(int64_t{ceil_div(o.out_pixels, kPixels)} * tiles.across,
                                           limits().multiprocessors * kBlocksPerMultiprocessor<T>));
    int clearing = 0;
    if (o.mask && !call.base.data && o.y.access == Access::kVectors) {
      clearing = ceil_div(o.out_pixels, kConvThreads);
      tiles.by_pixel_vectors = Divider(o.out_channels / kLanes<T>);
    } else if (o.mask) {
      fill_result(device, call);
    }
    constexpr bool kTensor = decltype(tensor)::value;
    constexpr int kBytes = ForwardProduct<T, kTensor>::kSharedBytes + kPixels * sizeof(Window) +
                           kChannels * sizeof(SumOf<T>);
    launch_kernel(device, conv_forward<T, kTensor>, {tiles.blocks + clearing, kConvThreads, kBytes},
                  o, tiles);
  });
}
