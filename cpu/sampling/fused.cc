#include "cpu/sampling/fused.h"

namespace jaxops::cpu {
namespace {

constexpr int N = kLanes<float>;
using Floats = Vec<float>;

// Calls f(j, element j of each point's run), for runs of kCount elements.
template <class T, int kCount, int kFirst = 0, class F>
JAXOPS_INLINE void for_elements(const uint8_t* from, const int32_t* offsets, F f) {
  constexpr int kLeft = (kCount - kFirst) * sizeof(T), kWords = kLeft > 8 ? 4 : 2;
  const auto words = gather_words<kWords>(
      [&](int lane) JAXOPS_LAMBDA { return from + kFirst * sizeof(T) + uint32_t(offsets[lane]); });
  unroll<std::min(kLeft, 16) / sizeof(T)>([&](int j) JAXOPS_LAMBDA {
    if constexpr (sizeof(T) == 4) {
      f(kFirst + j, Floats(words[j]));
    } else {
      const auto byte = Vec<uint32_t>(words[j / 4]) >> 8 * (j % 4) & 255;
      f(j, __builtin_convertvector(Vec<int32_t>(byte), Floats));
    }
  });
  if constexpr (kLeft > 16) for_elements<T, kCount, kFirst + 4>(from, offsets, f);
}

template <size_t K>
JAXOPS_INLINE void store_pixels(float* to, const std::array<Floats, K>& channels) {
  store_interleaved(to, channels);
}

// The sums are in a byte's range.
template <size_t K>
JAXOPS_INLINE void store_pixels(uint8_t* to, const std::array<Floats, K>& channels) {
  Vec<uint32_t> pixels = {};
  unroll<K>([&](int k) JAXOPS_LAMBDA {
    const Floats rounded = channels[k] + (0.5f - 0x1p-25f);  // as in `store_as`
    pixels |= Vec<uint32_t>(__builtin_convertvector(rounded, Vec<int32_t>)) << 8 * k;
  });
  if constexpr (K == 1) {
    store(to, narrow<uint8_t>(Vec<int32_t>(pixels)));
  } else {
    const auto bytes = shuffle<4 * N>(Vec<uint8_t>(pixels), Vec<uint8_t>(pixels), [](int i) {
      return (i / int{K} * 4 + i % int{K}) % (4 * N);
    });
    std::memcpy(to, &bytes, K * N);
  }
}

// There are kTaps taps along x. Cubic ones make a run if they are in order in every lane.
template <class T, int kInner, int kTaps>
void blend(const Interpolation& c, const Block<float>& block, const void* plane, const float* fill,
           void* to) {
  const int taps = c.taps(), count = block.count;
  const bool filled = c.filled;
  for (int i = 0; i < count; i += N) {
    std::array<Floats, kInner> sums = {};
    const auto add_runs = [&]<int kRun>() JAXOPS_LAMBDA {
      for (int t = 0; t < taps; t += kRun) {
        const auto add = [&](int j, Floats value) JAXOPS_LAMBDA {
          Floats& sum = sums[j % kInner];
          const Floats weight = load(block.weight[t + j / kInner] + i);
          sum = sizeof(T) == 1 ? sum + weight * value : add_weighted(sum, weight, value);
        };
        for_elements<T, kRun * kInner>(static_cast<const uint8_t*>(plane), block.offset[t] + i,
                                       add);
      }
    };
    if (!(block.idle >> i / N & 1)) {
      constexpr int32_t kSpan = 3 * kInner * sizeof(T);
      if (kTaps == 4 && any_lane(load(block.offset[3] + i) - load(block.offset[0] + i) != kSpan)) {
        add_runs.template operator()<kTaps == 4 ? 1 : 2>();
      } else {
        add_runs.template operator()<kTaps>();
      }
    }
    if (filled) {
      unroll<kInner>([&](int k) JAXOPS_LAMBDA {
        sums[k] = add_weighted(sums[k], load(block.fill_weight + i), splat<Floats>(fill[k]));
      });
    }
    if constexpr (kTaps == 4 && sizeof(T) == 1) {  // only cubic weights overshoot
      unroll<kInner>(
          [&](int k) JAXOPS_LAMBDA { sums[k] = clamped(sums[k], Floats{}, splat<Floats>(255)); });
    }
    store_pixels(static_cast<T*>(to) + i * kInner, sums);
  }
}

template <int kInner>
void multiply(const Interpolation& c, const Block<float>& block, const void* plane, Rows cotangent,
              Rows products) {
  const int taps = c.taps(), count = block.count;
  for (int t = 0; t < taps; t += 2) {
    for (int i = 0; i < count; i += N) {
      Floats sums[] = {load(products[t] + i), load(products[t + 1] + i)};
      const auto add = [&](int j, Floats value) JAXOPS_LAMBDA {
        sums[j / kInner] += load(cotangent[j % kInner] + i) * value;
      };
      for_elements<float, 2 * kInner>(static_cast<const uint8_t*>(plane), block.offset[t] + i, add);
      store(products[t] + i, sums[0]), store(products[t + 1] + i, sums[1]);
    }
  }
}

template <class T, int kTaps>
FusedBlend blend_of(int inner) {
  constexpr FusedBlend kKernels[] = {blend<T, 1, kTaps>, blend<T, 2, kTaps>, blend<T, 3, kTaps>,
                                     blend<T, 4, kTaps>};
  return kKernels[inner - 1];
}

}  // namespace

FusedBlend fused_blend([[maybe_unused]] const Interpolation& c) {
  if constexpr (kSpecialised) {
    const bool cubic = c.lookup.taps == 4, bytes = c.image.type == DType::kU8;
    if (c.values.type != c.image.type || !(cubic || taps_per_run(c) == 2)) return nullptr;
    if (bytes) return (cubic ? blend_of<uint8_t, 4> : blend_of<uint8_t, 2>)(c.inner);
    if (c.image.type == DType::kF32)
      return (cubic ? blend_of<float, 4> : blend_of<float, 2>)(c.inner);
  }
  return nullptr;
}

FusedMultiply fused_multiply([[maybe_unused]] const Interpolation& c) {
  if constexpr (kSpecialised) {
    constexpr FusedMultiply kKernels[] = {multiply<1>, multiply<2>, multiply<3>, multiply<4>};
    if (taps_per_run(c) == 2 && c.image.type == DType::kF32) return kKernels[c.inner - 1];
  }
  return nullptr;
}

}  // namespace jaxops::cpu
