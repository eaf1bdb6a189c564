// Unpooling. An integer maximum finds each cell's last writer, and the rest is a gather, so the
// order of threads does not matter. A block keeps the writers of a few small planes in shared
// memory. A call that comes with scratch keeps them there, and each step is a launch.
#include "cuda/device/flat_grid.cuh"
#include "ffi/select.h"
#include "ffi/unpool.h"

namespace jaxops {
namespace cuda {
namespace {

constexpr int64_t kCellsPerBlock = 4 << 10;
constexpr int kSharedThreads = 512;

// Elements are numbered flat, from the first plane that the pointers are at.
struct Planes {
  WideDivider inner, count, plane;  // `plane` is cells * inner
  const int32_t* indices;
  uint32_t cells;

  // The element that value `i` names, or -1. `writer` becomes the value's position, plus 1.
  JAXOPS_DEVICE int64_t target(int64_t i, uint32_t& writer) const {
    const uint32_t index = __ldg(indices + i);
    const int64_t channel = inner.peel(i);
    writer = count.peel(i) + 1;
    return index < cells ? i * plane.divisor() + index * inner.divisor() + channel : -1;
  }

  JAXOPS_DEVICE void claim(int64_t i, uint32_t* writers) const {
    uint32_t writer;
    if (const int64_t at = target(i, writer); at >= 0) atomicMax(writers + at, writer);
  }

  // Writes N elements of one plane, from `at`.
  template <int N, class U>
  JAXOPS_DEVICE void fill(int64_t at, const uint32_t* writers, const U* __restrict__ values,
                          U* __restrict__ out) const {
    const auto writer = load<N>(writers + at);
    int64_t outer = at, cell = plane.peel(outer), channel = inner.peel(cell);
    values += outer * count.divisor() * inner.divisor();
    Vec<U, N> v;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      v[i] = writer[i] ? values[(writer[i] - 1) * inner.divisor() + channel] : 0;
      if (++channel == inner.divisor()) channel = 0;
    }
    store(out + at, v);
  }

  template <class U>
  JAXOPS_DEVICE void give_back(int64_t i, const uint32_t* writers, const U* __restrict__ planes,
                               U* __restrict__ out) const {
    uint32_t writer;
    const int64_t at = target(i, writer);
    const U value = at >= 0 ? planes[at] : 0;
    out[i] = at >= 0 && writers[at] == writer ? value : 0;
  }
};

// A block owns `group` planes. N divides a plane.
template <class U, int N>
__global__ void __launch_bounds__(kSharedThreads)
    unpool_shared(Planes p, int64_t outer, int32_t group, bool transposed, const U* in, U* out) {
  uint32_t* const writers = shared_memory<uint32_t>();
  const int64_t first = int64_t{blockIdx.x} * group, planes = min(outer - first, int64_t{group});
  const int64_t per_plane = p.count.divisor() * p.inner.divisor(), values = planes * per_plane;
  const int32_t elements = planes * p.plane.divisor();
  p.indices += first * per_plane;
  for (int32_t at = threadIdx.x * N; at < elements; at += kSharedThreads * N) {
    store(writers + at, splat<N>(0u));
  }
  __syncthreads();
#pragma unroll 4
  for (int64_t i = threadIdx.x; i < values; i += kSharedThreads) p.claim(i, writers);
  __syncthreads();
  if (transposed) {
    in += first * p.plane.divisor();
#pragma unroll 2
    for (int64_t i = threadIdx.x; i < values; i += kSharedThreads) {
      p.give_back(i, writers, in, out + first * per_plane);
    }
  } else {
    out += first * p.plane.divisor();
#pragma unroll 2
    for (int32_t at = threadIdx.x * N; at < elements; at += kSharedThreads * N) {
      p.fill<N>(at, writers, in + first * per_plane, out);
    }
  }
}

template <int N>
__global__ void __launch_bounds__(kFlatThreads) unpool_clear(int64_t elements, uint32_t* writers) {
  if (const int64_t at = flat_thread() * N; at < elements) store(writers + at, splat<N>(0u));
}

__global__ void __launch_bounds__(kFlatThreads)
    unpool_claim(Planes p, int64_t values, uint32_t* writers) {
  if (const int64_t i = flat_thread(); i < values) p.claim(i, writers);
}

template <class U, int N>
__global__ void __launch_bounds__(kFlatThreads)
    unpool_fill(Planes p, int64_t elements, const uint32_t* writers, const U* in, U* out) {
  if (const int64_t at = flat_thread() * N; at < elements) p.fill<N>(at, writers, in, out);
}

template <class U>
__global__ void __launch_bounds__(kFlatThreads)
    unpool_give_back(Planes p, int64_t values, const uint32_t* writers, const U* in, U* out) {
  if (const int64_t i = flat_thread(); i < values) p.give_back(i, writers, in, out);
}

template <class U, int N>
void unpool(Device device, const Unpool& u, const Planes& p) {
  const int64_t plane = p.plane.divisor(), elements = u.outer * plane, values = u.indices.size();
  const U* in = u.in.as<U>();
  U* out = u.out.as<U>();
  if (!u.scratch.data) {
    const int64_t group = ceil_div(kCellsPerBlock, std::max(plane, u.count * u.inner));
    const Grid grid{ceil_div(u.outer, group), kSharedThreads, 4 * group * plane};
    require(grid.shared_bytes <= limits().shared_bytes, "a plane this large needs scratch");
    return launch_kernel(device, unpool_shared<U, N>, grid, p, u.outer, group, u.transposed, in,
                         out);
  }
  require(u.scratch.bytes() >= 4 * elements, "scratch must hold every writer");
  uint32_t* writers = u.scratch.as<uint32_t>();
  launch_kernel(device, unpool_clear<N>, flat_grid(elements / N), elements, writers);
  launch_kernel(device, unpool_claim, flat_grid(values), p, values, writers);
  if (u.transposed) {
    launch_kernel(device, unpool_give_back<U>, flat_grid(values), p, values, writers, in, out);
  } else {
    launch_kernel(device, unpool_fill<U, N>, flat_grid(elements / N), p, elements, writers, in,
                  out);
  }
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Unpool& u) {
  using namespace cuda;
  const int64_t plane = u.cells * u.inner;
  const Planes p{WideDivider(u.inner), WideDivider(u.count), WideDivider(plane),
                 u.indices.as<int32_t>(), uint32_t(u.cells)};
  with_bits(u.in.item_size, [&]<class U>(U) {
    plane % 4 ? unpool<U, 1>(device, u, p) : unpool<U, 4>(device, u, p);
  });
}

}  // namespace jaxops
