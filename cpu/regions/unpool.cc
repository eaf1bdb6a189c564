// Unpooling. A task owns a band of one plane's cells and visits, in order, the chunks of values
// that may name them. It clears cells only as the chunks reach them, so with the local indices of
// pooling they are still in cache when they are written.
//
// Prefetching pays only in the backward pass.
#include "ffi/unpool.h"

#include "cpu/runtime.h"
#include "cpu/simd/elements.h"
#include "cpu/simd/gather.h"
#include "ffi/select.h"

namespace jaxops {
namespace cpu {
namespace {

constexpr int64_t kBandBytes = 512 << 10, kFewestTasks = 16, kChunkElements = 1024;
constexpr int64_t kBehind =
    4 << 10;  // bytes: the processor is slow to follow scattered reads backwards

// The lowest and highest index of a chunk. Those out of range count as the cell past the end.
struct Reach {
  uint32_t low, high;
};

Reach reach_of(const uint32_t* indices, int64_t count, uint32_t cells) {
  using V = Vec<uint32_t>;
  V low = splat<V>(cells), high{};
  for_vectors<kLanesOf<V>>(count, [&](int64_t i, auto lanes) JAXOPS_LAMBDA {
    const V v = lanes == 1 ? splat<V>(indices[i]) : load(indices + i);
    low = min(low, v);
    high = max(high, v);
  });
  Reach r{cells, 0};
  for (int i = 0; i < kLanesOf<V>; ++i) r = {min(r.low, low[i]), max(r.high, high[i])};
  return {r.low, min(r.high, cells)};
}

// How a plane is cut into bands of `band` cells, and its values into chunks of `chunk` pixels.
struct Bands {
  Bands(Device device, const Unpool& u) : chunk(u.count), band(u.cells) {
    const int64_t shortest = ceil_div(kBandBytes, u.inner * u.in.item_size);
    if (shortest >= band) return;
    chunk = ceil_div(kChunkElements, u.inner);
    chunks = ceil_div<int64_t>(u.count, chunk);
    reaches.resize(u.outer * chunks);
    parallel(device, reaches.size(), u.indices.bytes(), [&](Tasks& tasks) {
      tasks.for_each([&](int64_t task) {
        const int64_t first = task % chunks * chunk, at = task / chunks * u.count + first;
        reaches[task] = reach_of(u.indices.as<uint32_t>() + at * u.inner,
                                 min(chunk, u.count - first) * u.inner, u.cells);
      });
    });
    // With bands as long as the mean reach, a chunk is read twice on average, whatever the indices.
    int64_t total = 0;
    for (const Reach& r : reaches) total += r.high - r.low;
    band = std::max(
        {shortest, total / std::ssize(reaches), ceil_div(band, ceil_div(kFewestTasks, u.outer))});
    count = ceil_div<int64_t>(u.cells, band);
  }

  Reach reach(int64_t plane, int64_t index) const {
    return reaches.empty() ? Reach{0, INT32_MAX} : reaches[plane * chunks + index];
  }

  int64_t chunk, chunks = 1, band, count = 1;
  std::vector<Reach> reaches;
};

// The indices that one vector comparison spares their own checks. Either they are one channel of
// several pixels, or several channels of one.
constexpr int kGroup = kLanes<uint32_t>;

JAXOPS_INLINE bool all_within(const uint32_t* indices, uint32_t low, uint32_t length) {
  return !any_lane(load(indices) - low >= length);
}

template <class U, class Inner>
[[gnu::noinline]] void scatter(const U* values, const uint32_t* indices, int64_t pixels,
                               Inner inner, uint32_t low, uint32_t length, U* band) {
  constexpr bool kPlanar = !std::is_integral_v<Inner>;
  const int64_t run = kPlanar ? pixels : inner;
  for (int64_t i = 0; i < pixels * inner; i += run) {
    auto move = [&](int64_t j) JAXOPS_LAMBDA {
      band[(indices[i + j] - low) * int64_t{inner} + (kPlanar ? 0 : j)] = values[i + j];
    };
    for (int64_t j = 0; j < run;) {
      if (j + kGroup <= run && all_within(indices + i + j, low, length)) [[likely]] {
        unroll<kGroup>([&](int) JAXOPS_LAMBDA { move(j++); });
        continue;
      }
      for (const int64_t end = min(j + kGroup, run); j < end; ++j) {
        if (indices[i + j] - low < length) move(j);
      }
    }
  }
}

// Goes backwards, so the first value to see a cell is its last writer. Values whose index is at
// least `nowhere` get zero.
template <class U, class Inner>
[[gnu::noinline]] void gather(U* values, const uint32_t* indices, int64_t pixels, Inner inner,
                              uint32_t low, uint32_t length, uint64_t nowhere, const U* band,
                              int8_t* unseen) {
  constexpr bool kPlanar = !std::is_integral_v<Inner>;
  const int64_t run = kPlanar ? pixels : inner;
  for (int64_t i = pixels * inner - run; i >= 0; i -= run) {
    auto move = [&](int64_t j, bool ask) JAXOPS_LAMBDA {
      const int64_t at = (indices[i + j] - low) * int64_t{inner} + (kPlanar ? 0 : j);
      if (ask) prefetch(band + at, -kBehind);
      values[i + j] = band[at] & U(std::exchange(unseen[at], 0));
    };
    for (int64_t j = run; j > 0;) {
      if (j >= kGroup && all_within(indices + i + j - kGroup, low, length)) [[likely]] {
        unroll<kGroup>([&](int k) JAXOPS_LAMBDA { move(--j, k % 2); });
        continue;
      }
      for (const int64_t end = std::max<int64_t>(j - kGroup, 0); j > end;) {
        const uint32_t index = indices[i + --j];
        if (index - low < length) {
          move(j, true);
        } else if (index >= nowhere) {
          values[i + j] = 0;
        }
      }
    }
  }
}

template <class U, class Inner>
void unpool(const Unpool& u, const Bands& bands, Inner inner, Tasks& tasks) {
  const Scratch<int8_t> unseen(u.transposed ? bands.band * inner : 0);
  tasks.for_each([&](int64_t task) {
    const int64_t plane = bands.count == 1 ? task : task / bands.count;
    const int64_t low = (task - plane * bands.count) * bands.band;
    const int64_t length = min(bands.band, u.cells - low);
    U* band = (u.transposed ? u.in : u.out).template as<U>() + (plane * u.cells + low) * inner;
    if (u.transposed) {
      std::memset(unseen.data(), -1, length * inner);
    }
    int64_t cleared = 0;
    const auto clear = [&](int64_t end) {
      if (u.transposed || end <= cleared) return;
      std::memset(band + cleared * inner, 0, (end - cleared) * inner * sizeof(U));
      cleared = end;
    };
    for (int64_t turn = 0; turn < bands.chunks; ++turn) {
      const int64_t chunk = u.transposed ? bands.chunks - 1 - turn : turn;
      const Reach reach = bands.reach(plane, chunk);
      if (reach.low > low + length || reach.high < low) continue;
      clear(min(reach.high + int64_t{1} - low, length));
      const int64_t first = chunk * bands.chunk, pixels = min(bands.chunk, u.count - first);
      const int64_t at = (plane * u.count + first) * inner;
      const uint32_t* indices = u.indices.as<uint32_t>() + at;
      if (u.transposed) {
        const uint64_t nowhere = low + length == u.cells ? u.cells : UINT64_MAX;
        gather(u.out.as<U>() + at, indices, pixels, inner, low, length, nowhere, band,
               unseen.data());
      } else {
        scatter(u.in.as<U>() + at, indices, pixels, inner, low, length, band);
      }
    }
    clear(length);
  });
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Unpool& u) {
  cpu::prepare_result(u.out);
  const cpu::Bands bands(device, u);
  const int64_t cost = u.in.bytes() + u.out.bytes() + 4 * u.indices.bytes();
  cpu::parallel(device, u.outer * bands.count, cost, [&](cpu::Tasks& tasks) {
    with_bits(u.in.item_size, [&]<class U>(U) {
      if (u.inner > 1) return cpu::unpool<U>(u, bands, u.inner, tasks);
      cpu::unpool<U>(u, bands, std::integral_constant<int64_t, 1>{}, tasks);
    });
  });
}

}  // namespace jaxops
