#include "cpu/sampling/tiles.h"

#include "cpu/simd/transpose.h"

namespace jaxops::cpu {
namespace {

// What is restacked at once, unless one image is larger. It should stay in the last cache.
constexpr int64_t kRestackedBytes = 4 << 20;
constexpr int64_t kCellsPerTask = 256;

template <class A, class From, class To>
void convert_rows(const From* from, int64_t from_pitch, To* to, int64_t to_pitch, int64_t rows,
                  int64_t length) {
  if (from_pitch == length && to_pitch == length) length *= rows, rows = 1;
  for (int64_t r = 0; r < rows; ++r) convert<A>(from + r * from_pitch, to + r * to_pitch, length);
}

template <class T>
constexpr bool kRestackable = !std::is_integral_v<T> && sizeof(T) < 8;

}  // namespace

template <class A>
void Tile::read(A* rows, int64_t pitch) const {
  with_element<A>(array.type, [&]<class T>(T) {
    const T* from = array.as<T>() + start;
    if constexpr (kRestackable<T>) {
      if (channel_step != 1) return transpose<A>(from, channel_step, rows, pitch, channels, pixels);
    }
    if constexpr (!std::is_integral_v<T>) {
      convert_rows<A>(from, pixel_step, rows, pitch, pixels, channels);
    }
  });
}

template <class A>
void Tile::write(const A* rows, int64_t pitch) const {
  with_element<A>(array.type, [&]<class T>(T) {
    T* to = array.as<T>() + start;
    if constexpr (kRestackable<T>) {
      if (channel_step != 1) return transpose<A>(rows, pitch, to, channel_step, pixels, channels);
    }
    convert_rows<A>(rows, pitch, to, pixel_step, pixels, channels);
  });
}

template void Tile::read(float*, int64_t) const;
template void Tile::read(double*, int64_t) const;
template void Tile::write(const float*, int64_t) const;
template void Tile::write(const double*, int64_t) const;

void for_blocks(Device device, const Interpolation& c, const BlockWorker& worker) {
  const int64_t blocks = c.fan * c.parts();
  const int64_t cost = c.fan * c.points * (kCostOfPoint + 4 * c.taps() * c.channels());
  const auto run = [&](const Source& source, int64_t images) {
    parallel(device, images * blocks, images * cost, [&](Tasks& tasks) {
      const int64_t first = source.first_image * blocks;
      for (int64_t begin, end; tasks.claim(begin, end);) worker(source, first + begin, first + end);
    });
  };
  if (!restacks(c)) return run({c.image.data, c.image.type, 0, c.planes, c.inner, false}, c.images);

  const int64_t size = c.planes * c.cells, runs = ceil_div(c.cells, kCellsPerTask);
  const auto restack = [&](int64_t image, int64_t run, float* to) {
    const int64_t cell = run * kCellsPerTask, cells = min(kCellsPerTask, c.cells - cell);
    Tile{c.image, image * size + cell, cells, c.planes, 1, c.cells}.read(to + cell * c.planes,
                                                                         c.planes);
  };
  if (c.images >= kEnoughTasks) {  // each copy stays in the cache of the thread that made it
    return parallel(device, c.images, c.images * cost, [&](Tasks& tasks) {
      const Scratch<float> own(size);
      tasks.for_each([&](int64_t image) {
        for (int64_t run = 0; run < runs; ++run) restack(image, run, own.data());
        worker({own.data(), DType::kF32, image, 1, c.planes, true}, image * blocks,
               (image + 1) * blocks);
      });
    });
  }
  const int64_t round = std::clamp<int64_t>(kRestackedBytes / (4 * size), 1, c.images);
  const Scratch<float> stack(round * size);
  for (int64_t first = 0; first < c.images; first += round) {
    const int64_t images = min(round, c.images - first);
    parallel(device, images * runs, 8 * images * size, [&](Tasks& tasks) {
      tasks.for_each([&](int64_t task) {
        restack(first + task / runs, task % runs, &stack[task / runs * size]);
      });
    });
    run({stack.data(), DType::kF32, first, 1, c.planes, true}, images);
  }
}

}  // namespace jaxops::cpu
