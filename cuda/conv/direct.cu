// Convolutions whose groups are too narrow for a matrix product, depthwise above all. A thread owns
// N channels of a pixel at a time: 16 bytes where the convolution is depthwise and they are
// contiguous, or else one. The x axis of a block runs along the channels and its y axis along the
// pixels. Neighbouring windows overlap in L1.
#include <algorithm>

#include "cuda/conv/operands.cuh"
#include "cuda/device/sums.cuh"

namespace jaxops::cuda {
namespace {

// Two waves of full multiprocessors.
constexpr int kBlocksPerMultiprocessor = 16;
// Without this bound, ptxas spills registers to keep more blocks on a multiprocessor.
constexpr int kFewestResident = 3;

// Adds a x b to the sums. A null `a` is a zero of the padding.
template <class T, class A, int N>
JAXOPS_DEVICE void add_products(Vec<A, N>& sums, const T* a, const T* b) {
  const Vec<A, N> left = convert<A>(a ? load<N>(a) : Vec<T, N>{}), right = load_as<A, N>(b);
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] += left[i] * right[i];
}

// Calls f(channel) for this thread's vectors of channels.
template <int N, class F>
JAXOPS_DEVICE void for_channels(int channels, F&& f) {
  const int step = gridDim.y * blockDim.x * N;
  for (int c = (blockIdx.y * blockDim.x + threadIdx.x) * N; c < channels; c += step) f(c);
}

// Calls f(ky, kx, weights) for each tap. The weights start at `first`.
template <class T, class F>
JAXOPS_DEVICE void for_taps(const Operands<T>& o, const T* first, F&& f) {
  const int64_t step = int64_t{o.group_in} * o.out_channels;
#pragma unroll 1
  for (int ky = 0; ky < o.tap_rows; ++ky) {
#pragma unroll 3
    for (int kx = 0; kx < o.columns.taps; ++kx, first += step) f(ky, kx, first);
  }
}

template <class T, int N>
__global__ void __launch_bounds__(kConvThreads, kFewestResident)
    conv_direct_forward(const Operands<T> o, bool filled) {
  const int pixel = blockIdx.x * blockDim.y + threadIdx.y;
  if (pixel >= o.out_pixels) return;
  const bool active = o.active(pixel);
  if (!active && filled) return;
  const Window w = o.window(pixel);
  for_channels<N>(o.out_channels, [&](int channel) {
    Vec<SumOf<T>, N> sums{};
    if (active) {
      if (o.bias) {
#pragma unroll
        for (int i = 0; i < N; ++i) sums[i] = o.bias_at(channel + i);
      }
      const int first = N > 1 ? channel : o.by_group_out.quotient(channel) * o.group_in;
      for (int i = 0; i < (N > 1 ? 1 : o.group_in); ++i) {
        for_taps(o, o.kernel + i * o.out_channels + channel, [&](int ky, int kx, const T* weights) {
          add_products(sums, o.under(w, ky, kx, first + i), weights);
        });
      }
    }
    store_as(o.y.at(w.image, w.place, channel), sums);
  });
}

template <class T, int N>
__global__ void __launch_bounds__(kConvThreads, kFewestResident)
    conv_direct_input_gradient(const Operands<T> o, int channels) {
  int image = blockIdx.x * blockDim.y + threadIdx.y;
  if (image >= o.in_pixels) return;
  const int place = o.by_in_plane.peel(image);
  for_channels<N>(channels, [&](int channel) {
    int group = channel;
    const int row = N > 1 ? 0 : o.by_group_in.peel(group), count = N > 1 ? 1 : o.group_out;
    const int first = group * count;
    Vec<SumOf<T>, N> sums{};
    for_taps(o, o.kernel + row * o.out_channels + first, [&](int ky, int kx, const T* weights) {
      const int reader = o.reader(image, place, ky, kx);
      if (reader < 0) return;
      for (int i = 0; i < count; ++i)
        add_products<T>(sums, o.output(reader, first + i), weights + i);
    });
    store_as(o.x.at(image, place, channel), sums);
  });
}

// A block owns some channels of one row of the kernel, and a share of the active pixels.
template <class T, int N>
__global__ void __launch_bounds__(kConvThreads, kFewestResident)
    conv_direct_kernel_gradient(const Operands<T> o, const ActiveList list, Divider by_depth,
                                SumOf<T>* partial) {
  using A = SumOf<T>;
  int tile = blockIdx.x;
  const int row = by_depth.peel(tile), channel = (tile * blockDim.x + threadIdx.x) * N;
  const int group = o.by_group_out.quotient(channel);
  const int2 share = list.share();
  Vec<A, N> sums{};
  if (channel < o.out_channels) {
    Vec<A, N> part{};
    for (int i = share.x + threadIdx.y; i < share.y;) {
      const int end = min(i + kLongestSum / 2 * int(blockDim.y), share.y);
#pragma unroll 2
      for (; i < end; i += blockDim.y) {
        const Window w = o.window(list.pixels[i]);
        add_products<T>(part, o.under_row(w, row, group), o.y.at(w.image, w.place, channel));
      }
#pragma unroll
      for (int lane = 0; lane < N; ++lane) carry(sums[lane], part[lane]);
    }
  }

  // Folds the upper half of the rows of threads onto the lower, until one is left.
  A* mine = shared_memory<A>() + (threadIdx.y * blockDim.x + threadIdx.x) * N;
  for (unsigned rows = blockDim.y; rows > 1;) {
    const unsigned kept = (rows + 1) / 2;
    if (threadIdx.y >= kept && threadIdx.y < rows) store(mine, sums);
    __syncthreads();
    if (threadIdx.y + kept < rows) {
      const Vec<A, N> other = load<N>(mine + kept * blockDim.x * N);
#pragma unroll
      for (int i = 0; i < N; ++i) sums[i] += other[i];
    }
    rows = kept;
  }
  if (threadIdx.y == 0 && channel < o.out_channels) {
    store(partial + (int64_t{blockIdx.y} * o.depth + row) * o.out_channels + channel, sums);
  }
}

struct Blocks {
  Extent threads;
  int64_t along_channels;

  // How many times `count` blocks fill the device.
  static int64_t room(int64_t count) {
    return limits().multiprocessors * kBlocksPerMultiprocessor / count;
  }

  // Where the pixels alone fill the device, a thread takes several turns at the channels.
  Grid over(int64_t pixels) const {
    const int64_t along_pixels = ceil_div(pixels, threads.y);
    return {{along_pixels, std::clamp<int64_t>(room(along_pixels), 1, along_channels)}, threads};
  }
};

// Calls f(operands, N, blocks), where N is a constant.
template <class F>
void with_blocks(const Conv& call, int channels, F&& f) {
  with_float(call.x.type, [&](auto zero) {
    using T = decltype(zero);
    const ConvShape& s = call.shape;
    const auto run = [&](auto lanes) {
      const int vectors = channels / lanes,
                blocks = s.channels_first ? vectors : ceil_div(vectors, kWarp);
      const int across = ceil_div(vectors, blocks);
      f(Operands<T>(call), lanes, Blocks{{across, kConvThreads / across}, blocks});
    };
    const bool vectors = s.depthwise() && !s.channels_first && channels % kLanes<T> == 0;
    vectors ? run(Constant<kLanes<T>>{}) : run(Constant<1>{});
  });
}

}  // namespace

void direct_forward(Device device, const Conv& call) {
  const bool filled = call.base.data;
  if (filled) fill_result(device, call);
  with_blocks(call, call.shape.out_channels,
              [&]<class T, int N>(const Operands<T>& o, Constant<N>, Blocks blocks) {
                launch_kernel(device, conv_direct_forward<T, N>, blocks.over(o.out_pixels), o,
                              filled);
              });
}

void direct_input_gradient(Device device, const Conv& call) {
  const int channels = call.shape.in_channels;
  with_blocks(call, channels,
              [&]<class T, int N>(const Operands<T>& o, Constant<N>, Blocks blocks) {
                launch_kernel(device, conv_direct_input_gradient<T, N>, blocks.over(o.in_pixels), o,
                              channels);
              });
}

void direct_kernel_gradient(Device device, const Conv& call) {
  with_blocks(call, call.shape.out_channels,
              [&]<class T, int N>(const Operands<T>& o, Constant<N>, Blocks blocks) {
                using A = SumOf<T>;
                const ActiveList list = list_active(device, call);
                const int64_t count = blocks.along_channels * o.depth;
                const PartialSums sums(call, Blocks::room(count));
                launch_kernel(device, conv_direct_kernel_gradient<T, N>,
                              {{count, sums.count}, blocks.threads, kConvThreads * N * sizeof(A)},
                              o, list, Divider(o.depth), static_cast<A*>(sums.data));
                sums.finish(device, call);
              });
}

}  // namespace jaxops::cuda
