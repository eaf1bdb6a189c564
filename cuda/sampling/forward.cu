// The forward pass of grid_sample and warp. A few consecutive threads share one point, and take its
// channel groups in turn. Each computes the taps itself, so a matrix's grid is never stored.
#include "cuda/device/channels.cuh"
#include "cuda/sampling/point.cuh"
#include "ffi/select.h"

namespace jaxops {
namespace cuda {
namespace {

// Calls f(Out{}) for the result's `type`.
template <class T, bool kSameType, class F>
JAXOPS_DEVICE void with_result_type(DType type, F f) {
  if constexpr (kSameType || sizeof(T) == 8) {
    f(T{});
  } else {
    if (type == DType::kF32) return f(float{});
    if (type == DType::kBF16) return f(BF16{});
    if (type == DType::kF16) return f(F16{});
    if (type == DType::kU8) return f(uint8_t{});
    if (type == DType::kI8) return f(int8_t{});
    type == DType::kU16 ? f(uint16_t{}) : f(int16_t{});
  }
}

struct PointIndex {
  int64_t list, point;
  int32_t lane;

  JAXOPS_DEVICE PointIndex(const Sampler& s, int lane_bits)
      : list(flat_thread() >> lane_bits), lane(threadIdx.x & ((1 << lane_bits) - 1)) {
    point = s.points.peel(list);
  }
};

// `fill` is null unless the call is `filled`.
template <class T, bool kVector, int kRank, class A = SumOf<T>>
__global__ void __launch_bounds__(kFlatThreads, kRank == 2 ? 4 : 1)
    grid_sample_forward(Sampler s, ChannelGroups<T, kVector> groups, int lane_bits, const T* images,
                        const A* fill, int64_t fill_step, DType type, void* values) {
  constexpr int kWidth = ChannelGroups<T, kVector>::kWidth;
  s.specialize<kRank>();
  const PointIndex own(s, lane_bits);
  if (own.list >= s.lists) return;
  const Places<A> places = s.places<A>(own.list, own.point);
  const Taps<A> taps = s.taps(places);
  const A fill_weight = fill ? s.fill_weight(places, taps, taps, -1) : 0;
  const int64_t image_index = s.get_image_index(own.list), point_count = s.points.divisor();
#pragma unroll 1
  for (int32_t index = own.lane; index < groups.count; index += 1 << lane_bits) {
    const auto group = groups.get(index);
    const T* image = images + group.get_offset(image_index, s.cells);
    Vec<A, kWidth> sums = {};
    const auto add = [&](A weight, const Vec<A, kWidth>& pixel) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[i] = add_unless_zero(sums[i], weight, pixel[i]);
    };
    s.for_each_tap<kRank>(taps, [&](int32_t pixel, int x, int y, int z) {
      add(taps.get_weight(x, y, z),
          group.template load_pixel_as<A>(image + int64_t{pixel} * groups.inner, s.cells));
    });
    if (fill_weight != 0) add(fill_weight, group.load_fill(fill, fill_step));
    const int64_t offset = group.get_offset(own.list, point_count) + own.point * groups.inner;
    with_result_type<T, kRank != 0>(type, [&]<class Out>(Out) {
      group.store_pixel(static_cast<Out*>(values) + offset, point_count, sums);
    });
  }
}

template <class U, bool kVector>
__global__ void __launch_bounds__(kFlatThreads, 1)
    grid_sample_nearest(Sampler s, ChannelGroups<U, kVector> groups, int lane_bits, const U* images,
                        const U* fill, int64_t fill_step, U* values) {
  s.lookup.taps = 1;  // so that the other methods compile away
  const PointIndex own(s, lane_bits);
  if (own.list >= s.lists) return;
  const Taps<float> taps = s.taps(s.places<float>(own.list, own.point));
  const auto &x = taps.axes[0], &y = taps.axes[1], &z = taps.axes[2];
  const bool is_inside = taps.get_weight(0, 0, 0) != 0;
  const int64_t pixel = s.get_pixel_index(x.index[0], y.index[0], z.index[0]);
  const int64_t image_index = s.get_image_index(own.list), point_count = s.points.divisor();
#pragma unroll 1
  for (int32_t index = own.lane; index < groups.count; index += 1 << lane_bits) {
    const auto group = groups.get(index);
    const U* source = images + group.get_offset(image_index, s.cells) + pixel * groups.inner;
    U* target = values + group.get_offset(own.list, point_count) + own.point * groups.inner;
    group.store_pixel(
        target, point_count,
        is_inside ? group.load_pixel(source, s.cells) : group.load_fill(fill, fill_step));
  }
}

template <class U, bool kVector>
void launch_nearest(Device device, const Interpolate& c) {
  const ChannelGroups<U, kVector> groups(c.planes, c.inner);
  const int lane_bits = groups.get_lane_bits();
  launch_kernel(device, grid_sample_nearest<U, kVector>,
                flat_grid(c.lists() * c.points << lane_bits), Sampler(c), groups, lane_bits,
                c.image.as<U>(), c.fill.as<U>(), c.fill_step, c.values.as<U>());
}

template <class T, bool kVector>
void launch_interpolation(Device device, const Interpolate& c, ChannelGroups<T, kVector> groups) {
  const auto launch_rank = [&]<int kRank>(Constant<kRank>) {
    const int lane_bits = groups.get_lane_bits();
    launch_kernel(device, grid_sample_forward<T, kVector, kRank>,
                  flat_grid(c.lists() * c.points << lane_bits), Sampler(c), groups, lane_bits,
                  c.image.as<T>(), c.filled ? c.fill.as<SumOf<T>>() : nullptr, c.fill_step,
                  c.values.type, c.values.data);
  };
  if (c.values.type != c.image.type) return launch_rank(Constant<0>{});
  with_rank<std::is_same_v<T, float> || kIsHalf<T> || std::is_same_v<T, uint8_t>>(c, launch_rank);
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Interpolate& c) {
  using namespace cuda;
  if (c.lookup.taps == 1) {
    return with_bits(c.image.item_size, [&]<class U>(U) {
      c.inner % kLanes<U> ? launch_nearest<U, false>(device, c)
                          : launch_nearest<U, true>(device, c);
    });
  }
  with_number(c.image.type, [&]<class T>(T) {
    with_channel_groups<T>(c.planes, c.inner,
                           [&](auto groups) { launch_interpolation(device, c, groups); });
  });
}

}  // namespace jaxops
