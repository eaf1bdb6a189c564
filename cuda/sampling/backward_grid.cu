// The gradient of grid_sample in the grid, and of warp in the matrix. A few consecutive threads
// share one point of a grid, and take its channel groups in turn. Each tap is read once, for its
// dot product with the cotangent. For a matrix, a thread owns a point, and a block adds its points
// in a fixed order into one partial sum.
#include "cuda/device/channels.cuh"
#include "cuda/device/sums.cuh"
#include "cuda/sampling/point.cuh"

namespace jaxops {
namespace cuda {
namespace {

constexpr int kWarps = kPointsPerPart / kWarp;
constexpr int kEntries = 16;  // of the largest matrix

struct Cotangent {
  DType type;
  const void* data;

  // With `kSameType`, `type` is that of T.
  template <bool kSameType, class T, bool kVector, class A = SumOf<T>>
  JAXOPS_DEVICE auto load_pixel(const ChannelGroup<T, kVector>& group, int64_t offset,
                                int64_t point_count) const {
    const auto load_type = [&]<class U>(U) {
      return group.template load_pixel_as<A>(static_cast<const U*>(data) + offset, point_count);
    };
    if constexpr (kSameType || sizeof(T) == 8) {
      return load_type(T{});
    } else {
      if (type == DType::kBF16) return load_type(BF16{});
      return type == DType::kF16 ? load_type(F16{}) : load_type(float{});
    }
  }
};

// Every thread of the block calls it, and those past the last point have a zero `gradient`.
template <class C, class A>
JAXOPS_DEVICE void write_gradient(const Sampler& s, int64_t list, int64_t point,
                                  const A (&gradient)[3], C* to) {
  const int rank = s.lookup.rank;
  if (!s.matrix_rows) {
    if (point >= s.points.divisor()) return;
    to += (list * s.points.divisor() + point) * rank;
    to[0] = gradient[0], to[1] = gradient[1];
    if (rank == 3) to[2] = gradient[2];
    return;
  }

  // In 2-D the row and the column of z are left out.
  const Coordinates<C> c = s.coordinates<C>(list, point);
  C slope[4] = {C(gradient[0]), C(gradient[1]), C(gradient[2]), 0};
  if (s.matrix_rows > rank) through_division<Numbers<C>, 3>(c.point, c.divisor, slope);
  C* const sums = shared_memory<C>();
#pragma unroll
  for (int entry = 0; entry < kEntries; ++entry) {
    const int row = entry / 4, column = entry % 4;
    if (rank == 2 && (row == 2 || column == 2)) continue;
    C sum = column == 3 ? slope[row] : slope[row] * c.position[column % 3];
#pragma unroll
    for (int step = kWarp / 2; step > 0; step /= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
    const int at = min(row, rank) * (rank + 1) + min(column, rank);
    if (threadIdx.x % kWarp == 0) sums[at * kWarps + threadIdx.x / kWarp] = sum;
  }
  __syncthreads();
  const unsigned entries = s.matrix_rows * (rank + 1);
  if (threadIdx.x >= entries) return;
  C total = 0;
  for (int warp = 0; warp < kWarps; ++warp) total += sums[threadIdx.x * kWarps + warp];
  to[int64_t{blockIdx.x} * entries + threadIdx.x] = total;
}

// `padded_points` counts the points of one list, and for a matrix those that fill its last block.
// `fill` is null unless the call is `filled`.
template <class T, bool kVector, int kRank, class A = SumOf<T>>
__global__ void __launch_bounds__(kPointsPerPart, kRank == 2 ? 6 : 1)
    grid_sample_backward_grid(Sampler s, ChannelGroups<T, kVector> groups, int lane_bits,
                              WideDivider padded_points, const T* images, Cotangent cotangents,
                              const A* fill, int64_t fill_step, void* result) {
  constexpr int kWidth = ChannelGroups<T, kVector>::kWidth;
  s.specialize<kRank>();
  int64_t list = (int64_t{blockIdx.x} * kPointsPerPart + threadIdx.x) >> lane_bits;
  const int64_t point = padded_points.peel(list), point_count = s.points.divisor();
  const int32_t lane = threadIdx.x & ((1 << lane_bits) - 1);
  const bool is_valid = list < s.lists && point < point_count;

  A gradient[3] = {};
  if (is_valid) {
    const Places<A> places = s.places<A>(list, point);
    const Taps<A> taps = s.taps(places), derivatives = s.taps(places, 1);
    const int64_t image_index = s.get_image_index(list);
    A partial[3] = {};
#pragma unroll 1
    for (int32_t index = lane; index < groups.count; index += 1 << lane_bits) {
      const auto group = groups.get(index);
      const T* image = images + group.get_offset(image_index, s.cells);
      const Vec<A, kWidth> cotangent = cotangents.load_pixel<kRank != 0>(
          group, group.get_offset(list, point_count) + point * groups.inner, point_count);
      const auto add = [&](A x, A y, A z, const Vec<A, kWidth>& pixel) {
        A product = 0;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) product += cotangent[i] * pixel[i];
        partial[0] = add_unless_zero(partial[0], x, product);
        partial[1] = add_unless_zero(partial[1], y, product);
        if (kRank != 2) partial[2] = add_unless_zero(partial[2], z, product);
      };
      s.for_each_tap<kRank>(taps, [&](int32_t pixel, int x, int y, int z) {
        const A wx = pick(taps.axes[0].weight, x), dx = pick(derivatives.axes[0].weight, x);
        const A wy = pick(taps.axes[1].weight, y), dy = pick(derivatives.axes[1].weight, y);
        const A wz = pick(taps.axes[2].weight, z), dz = pick(derivatives.axes[2].weight, z);
        add(wz * wy * dx, wz * dy * wx, dz * wy * wx,
            group.template load_pixel_as<A>(image + int64_t{pixel} * groups.inner, s.cells));
      });
      if (fill) {
        const auto weight = [&](int axis) {
          return s.fill_weight(places, taps, derivatives, axis);
        };
        add(weight(0), weight(1), weight(2), group.load_fill(fill, fill_step));
      }
#pragma unroll
      for (int k = 0; k < 3; ++k) carry(gradient[k], partial[k]);
    }
  }
  for (int step = 1; step < 1 << lane_bits; step *= 2) {
#pragma unroll
    for (int k = 0; k < 3; ++k) gradient[k] += __shfl_xor_sync(kAllLanes, gradient[k], step);
  }
  if (list >= s.lists || lane > 0) return;  // never for a matrix, whose blocks are whole
  if (s.doubles) return write_gradient(s, list, point, gradient, static_cast<double*>(result));
  write_gradient(s, list, point, gradient, static_cast<A*>(result));
}

template <class T, bool kVector>
void launch_backward_grid(Device device, const Slopes& c, ChannelGroups<T, kVector> groups) {
  const int lane_bits = c.matrix_rows ? 0 : groups.get_lane_bits();
  const int64_t padded_points = c.matrix_rows ? c.parts() * kPointsPerPart : c.points;
  const Grid grid{ceil_div<int64_t>(c.lists() * padded_points << lane_bits, kPointsPerPart),
                  kPointsPerPart, kEntries * kWarps * sizeof(double)};
  const auto launch_rank = [&]<int kRank>(Constant<kRank>) {
    launch_kernel(device, grid_sample_backward_grid<T, kVector, kRank>, grid, Sampler(c), groups,
                  lane_bits, WideDivider(padded_points), c.image.as<T>(),
                  Cotangent{c.values.type, c.values.data},
                  c.filled ? c.fill.as<SumOf<T>>() : nullptr, c.fill_step, c.slopes.data);
  };
  if (c.values.type != c.image.type) return launch_rank(Constant<0>{});
  with_rank<std::is_same_v<T, float> || kIsHalf<T>>(c, launch_rank);
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Slopes& c) {
  using namespace cuda;
  with_number(c.image.type, [&]<class T>(T) {
    with_channel_groups<T>(c.planes, c.inner,
                           [&](auto groups) { launch_backward_grid(device, c, groups); });
  });
}

}  // namespace jaxops
