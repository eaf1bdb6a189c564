// The gradient for the kernel: a matrix product whose depth is the list of active pixels. A block
// owns 128 x 128 weights and a share of the list, and writes a partial sum.
#include "cuda/conv/product.cuh"

namespace jaxops::cuda {
namespace {

constexpr int kRows = 128, kChannels = 128;
constexpr int kPixelsPerRound = 512, kPixelsPerCarry = 128;

template <class T, bool kTensor>
using WeightProduct = Product<T, kTensor, kRows, kChannels, false, false>;

struct Tiles {
  Divider down, across;  // tiles in one group
  Access access;
};

// Exact float32 products go into a second set of sums now and then, or a long share would drift.
// Those take the registers of a second block.
template <class T, bool kTensor>
constexpr bool kCarries = std::is_same_v<T, float> && !kTensor;
template <class T, bool kTensor>
constexpr int kResident = kCarries<T, kTensor> ? 1 : kBlocksPerMultiprocessor<T>;

template <class T, bool kTensor>
__global__ void __launch_bounds__(kConvThreads, kResident<T, kTensor>)
    conv_kernel_gradient(const Operands<T> o, const ActiveList list, const Tiles tiles,
                         SumOf<T>* sums) {
  using P = WeightProduct<T, kTensor>;
  using A = SumOf<T>;
  int group = blockIdx.x;
  const int first_row = tiles.down.peel(group) * kRows,
            in_group = tiles.across.peel(group) * kChannels;
  const int channel = group * o.group_out + in_group;
  const int rows = o.depth - first_row, columns = o.group_out - in_group;
  Window* windows = shared_memory<Window>(P::kSharedBytes);

  P product, total;
  const int2 share = list.share();
  for (int first = share.x; first < share.y; first += kPixelsPerRound) {
    const int count = min(share.y - first, kPixelsPerRound);
    for (int i = threadIdx.x; i < kPixelsPerRound; i += kConvThreads) {
      windows[i] = i < count ? o.window(list.pixels[first + i]) : Window{-1, 0, 0, 0};
    }
    __syncthreads();
    P::stream(
        ceil_div(count, kStageDepth<T>),
        [&](typename P::Stage& stage, int step) {
          const Window* next = windows + step * kStageDepth<T>;
          stage.left.fetch(o.x.access, [&](int row, int column) {
            return o.under_row(next[row], first_row + column, group);
          });
          stage.right.fetch(o.y.access, [&](int row, int column) {
            return column < columns ? o.output(next[row], channel + column) : nullptr;
          });
        },
        [&](const typename P::Stage& stage, int step) {
          product.add(stage, rows, columns);
          if (kCarries<T, kTensor> && step % (kPixelsPerCarry / kStageDepth<T>) == 0)
            product.carry_into(total);
        });
  }
  if constexpr (kCarries<T, kTensor>) total.carry_into(product);

  A* corner = sums + (int64_t{blockIdx.y} * o.depth + first_row) * o.out_channels + channel;
  product.template write<A>(
      rows, tiles.access, [](int) { return A{}; },
      [&](int row, int column) {
        return row < rows && column < columns ? corner + int64_t{row} * o.out_channels + column
                                              : nullptr;
      });
}

}  // namespace
}  // namespace jaxops::cuda

void jaxops::launch(Device device, const ConvKernelGradient& call) {
  using namespace cuda;
  if (call.shape.narrow()) return direct_kernel_gradient(device, call);
  with_arithmetic(call, [&](auto zero, auto tensor) {
    using T = decltype(zero);
    using A = SumOf<T>;
    constexpr bool kTensor = decltype(tensor)::value;
    const Operands<T> o(call);
    const ActiveList list = list_active(device, call);
    const int down = ceil_div(o.depth, kRows), across = ceil_div(o.group_out, kChannels);
    const int64_t blocks = int64_t{down} * across * call.shape.groups;
    const PartialSums sums(call, limits().multiprocessors * kResident<T, kTensor> / blocks);
    const Grid grid{{blocks, sums.count},
                    kConvThreads,
                    WeightProduct<T, kTensor>::kSharedBytes + kPixelsPerRound * sizeof(Window)};
    launch_kernel(device, conv_kernel_gradient<T, kTensor>, grid, o, list,
                  {Divider(down), Divider(across), row_access<A>(o.group_out)},
                  static_cast<A*>(sums.data));
    sums.finish(device, call);
  });
}
