// The transpose of a crop under a mode. A task owns one plane of an image. It copies the part of
// the first crop that lies in the image, and then adds the rest of every crop, row by row.
#include "cpu/regions/add_row.h"
#include "cpu/regions/folds.h"
#include "cpu/runtime.h"

namespace jaxops {
namespace cpu {
namespace {

// With fewer planes, the copies are shared among the threads beforehand.
constexpr int64_t kFewestTasks = 8;
// A margin is a few bytes of each row, which the processor's prefetcher does not follow.
constexpr int64_t kRowsAhead = 4, kMostAhead = 1024;

// Copies into `count` planes of an image, from `plane`, what its first crop has inside it.
void copy_inside(Device device, const Uncrop& u, int64_t image, int64_t plane, int64_t count,
                 Crop& c) {
  c.planes = count;
  c.start.values = u.start.values + image * u.fan * u.rank;
  c.x.dims[0] = c.y.dims[0] = count;
  c.x.data = u.x.as<char>() + (image * u.fan * u.planes + plane) * c.x.dims[1] * u.x.item_size;
  c.y.data = u.y.as<char>() + (image * u.planes + plane) * c.y.dims[1] * u.y.item_size;
  launch(device, c);
}

// The crop that `copy_inside` points at its planes.
Crop opposite(const Uncrop& u) {
  Crop c{u, {nullptr, u.rank, -1}, FillMode::kConstant, 0, nullptr, u.x, u.y};
  c.images = c.fan = 1;
  std::swap(c.n, c.m);
  c.x.dims = {1, u.crop_size() / u.planes}, c.y.dims = {1, u.image_size() / u.planes};
  return c;
}

template <class T>
JAXOPS_INLINE void add_run(const Run& run, const T* from, T* to, int64_t inner) {
  from += run.output * inner, to += run.cell * inner;
  if (run.step == 1) return add_row<T>(from, to, run.length * inner);
  if (run.step == 0 && inner < kLanes<T>) {
    for (int64_t c = 0; c < inner; ++c) {
      double sum = 0;
      for (int64_t i = 0; i < run.length; ++i) sum += from[i * inner + c];
      to[c] += sum;
    }
  } else if (inner < 4) {
    unroll<3>([&](auto last) JAXOPS_LAMBDA {
      for (int64_t i = 0; inner == last + 1 && i < run.length; ++i)
        unroll<decltype(last)::value + 1>(
            [&](int c) JAXOPS_LAMBDA { to[c - i * (last + 1)] += from[c + i * (last + 1)]; });
    });
  } else {
    for (int64_t i = 0; i < run.length; ++i)
      add_row<T>(from + i * inner, to + i * run.step * inner, inner);
  }
}

// Adds a plane of a crop to that of its image, less what `copy_inside` has put there if `copied`.
template <class T>
void add_plane(const Uncrop& u, int64_t crop, bool copied, const T* from, T* plane) {
  const int64_t front = u.start(crop, 0), top = u.start(crop, 1), left = u.start(crop, 2);
  const Folds across(left, u.n[2], u.mode);
  const int64_t inner = u.inner, width = u.m[2];
  const int64_t begin = std::clamp<int64_t>(-left, 0, width);
  const int64_t end = std::clamp(u.n[2] - left, begin, width);
  const int64_t from_row = width * inner, to_row = u.n[2] * inner;
  for (int64_t z = front; z < front + u.m[0]; ++z, from += u.m[1] * from_row) {
    const int64_t layer = fold(z, u.n[0], u.mode);
    Folds(top, u.n[1], u.mode).for_runs(0, u.m[1], [&](const Run& rows) {
      const auto add = [&](const Run& run) {
        const T* source = from + rows.output * from_row;
        T* target = plane + (layer * u.n[1] + rows.cell) * to_row;
        const int64_t bytes = min<int64_t>(run.length * inner * sizeof(T), kMostAhead);
        for (int64_t y = 0; y < rows.length; ++y, source += from_row) {
          for (int64_t i = 0; i < bytes; i += 64)
            prefetch(source + run.output * inner, kRowsAhead * from_row * sizeof(T) + i);
          add_run(run, source, target + y * rows.step * to_row, inner);
        }
      };
      if (!(copied && layer == z && rows.cell == top + rows.output))
        return across.for_runs(0, width, add);
      across.for_runs(0, begin, add);
      across.for_runs(end, width, add);
    });
  }
}

template <class T>
void uncrop(Device device, const Uncrop& u) {
  const int64_t planes = u.images * u.planes;
  const int64_t from_plane = u.crop_size() / u.planes, to_plane = u.image_size() / u.planes;
  if (planes < kFewestTasks) {
    Crop c = opposite(u);
    for (int64_t image = 0; image < u.images; ++image)
      copy_inside(device, u, image, 0, u.planes, c);
  }
  parallel(device, planes, u.x.bytes() + u.y.bytes(), [&](Tasks& tasks) {
    Crop c = opposite(u);
    tasks.for_each([&](int64_t task) {
      const int64_t image = task / u.planes, plane = task % u.planes;
      if (planes >= kFewestTasks) copy_inside(Device{}, u, image, plane, 1, c);
      for (int64_t i = 0, crop = image * u.fan; i < u.fan; ++i, ++crop) {
        add_plane(u, crop, i == 0, u.x.as<T>() + (crop * u.planes + plane) * from_plane,
                  u.y.as<T>() + task * to_plane);
      }
    });
  });
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Uncrop& u) {
  cpu::prepare_result(u.y);
  if (u.fan == 0) return void(std::memset(u.y.data, 0, u.y.bytes()));
  (u.x.type == DType::kF64 ? cpu::uncrop<double> : cpu::uncrop<float>)(device, u);
}

}  // namespace jaxops
