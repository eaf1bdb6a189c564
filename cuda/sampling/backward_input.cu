// The gradient of grid_sample and warp in the image, summed in integers, whose order does not
// matter. Up to a warp of threads shares one point in one plane, with consecutive threads on
// consecutive channels, so their atomic operations coalesce.
//
// The kernel runs twice. The first launch finds the largest exponent among each element's terms.
// The second adds the terms as fixed-point numbers of two words, scaled by that exponent, so no
// element loses digits to a larger one. A last launch rounds the sums.
#include "cuda/sampling/point.cuh"

namespace jaxops {
namespace cuda {
namespace {

using Word = unsigned long long;

// Of a double. A number with exponent e is below 2^(e - kBias).
constexpr int kBias = 1022, kNotFinite = 2047;
// An element with a term that is not finite keeps these in its low word. A NaN sets both.
constexpr Word kPlusInfinity = 1, kMinusInfinity = 2;

struct Accumulators {
  Word *high, *low;
  int32_t* exponents;
  int bits;  // that a term takes in each word; the others hold the carries

  JAXOPS_DEVICE void measure(int64_t i, double term) const {
    const int32_t exponent = bit_cast<uint64_t>(term) >> 52 & kNotFinite;
    atomicMax(exponents + i, exponent);
  }

  JAXOPS_DEVICE void add(int64_t i, double term) const {
    const int32_t exponent = exponents[i];
    if (exponent == kNotFinite) {
      const bool plus = !(term < INFINITY), minus = !(term > -INFINITY);
      if (plus || minus) atomicOr(low + i, plus * kPlusInfinity | minus * kMinusInfinity);
      return;
    }
    const double scaled = ldexp(term, bits + kBias - exponent), whole = rint(scaled);
    atomicAdd(high + i, Word(int64_t(whole)));
    if (scaled != whole) atomicAdd(low + i, Word(int64_t(rint(ldexp(scaled - whole, bits)))));
  }

  JAXOPS_DEVICE double sum(int64_t i) const {
    if (exponents[i] == kNotFinite) {
      return low[i] == kPlusInfinity ? INFINITY : low[i] == kMinusInfinity ? -INFINITY : NAN;
    }
    const double scaled = double(int64_t(high[i])) + ldexp(double(int64_t(low[i])), -bits);
    return ldexp(scaled, exponents[i] - kBias - bits);
  }
};

__global__ void __launch_bounds__(kFlatThreads)
    grid_sample_clear_sums(Accumulators sums, int64_t elements) {
  if (const int64_t i = flat_thread(); i < elements)
    sums.high[i] = sums.low[i] = sums.exponents[i] = 0;
}

template <class T, int kRank, class A = SumOf<T>>
__global__ void __launch_bounds__(kFlatThreads, 1)
    grid_sample_backward_input(Sampler s, WideDivider planes, int64_t inner, int lane_bits,
                               const T* cotangent, Accumulators sums, bool is_measuring) {
  s.specialize<kRank>();
  int64_t list = flat_thread() >> lane_bits;
  cotangent += list * inner;
  const int64_t point = s.points.peel(list), plane = planes.peel(list);
  if (list >= s.lists) return;
  const Taps<A> taps = s.taps(s.places<A>(list, point));
  const int64_t plane_offset =
      (s.get_image_index(list) * planes.divisor() + plane) * s.cells * inner;
  const int lane_count = 1 << lane_bits;
#pragma unroll 1
  for (int64_t channel = threadIdx.x % lane_count; channel < inner; channel += lane_count) {
    const A value = convert<A>(cotangent[channel]);
    s.for_each_tap<kRank>(taps, [&](int32_t pixel, int x, int y, int z) {
      const A weight = taps.get_weight(x, y, z);
      if (weight == 0) return;
      const int64_t index = plane_offset + pixel * inner + channel;
      is_measuring ? sums.measure(index, weight * value) : sums.add(index, weight * value);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(kFlatThreads)
    grid_sample_round_sums(Accumulators sums, int64_t elements, T* image) {
  if (const int64_t i = flat_thread(); i < elements) image[i] = convert<T>(SumOf<T>(sums.sum(i)));
}

}  // namespace
}  // namespace cuda

void launch(Device device, const Spread& c) {
  using namespace cuda;
  const int64_t elements = c.image.size();
  require(c.scratch.data && c.scratch.bytes() >= 20 * elements, "scratch must hold every sum");
  Word* const words = c.scratch.as<Word>();
  const int carries = std::bit_width(uint64_t(c.fan * c.points * c.taps()));
  const Accumulators sums{words, words + elements, reinterpret_cast<int32_t*>(words + 2 * elements),
                          62 - carries};
  launch_kernel(device, grid_sample_clear_sums, flat_grid(elements), sums, elements);
  with_float(c.image.type, [&]<class T>(T) {
    with_rank<(sizeof(T) < 8)>(c, [&]<int kRank>(Constant<kRank>) {
      const int lane_bits = std::bit_width(uint64_t(std::min<int64_t>(c.inner, kWarp) - 1));
      const Grid grid = flat_grid(c.lists() * c.planes * c.points << lane_bits);
      for (const bool is_measuring : {true, false}) {
        if (c.values.size() == 0) break;
        launch_kernel(device, grid_sample_backward_input<T, kRank>, grid, Sampler(c),
                      WideDivider(c.planes), c.inner, lane_bits, c.values.as<T>(), sums,
                      is_measuring);
      }
    });
    launch_kernel(device, grid_sample_round_sums<T>, flat_grid(elements), sums, elements,
                  c.image.as<T>());
  });
}

}  // namespace jaxops
