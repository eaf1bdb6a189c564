// Depthwise convolutions and narrow groups, at every pixel. A window slides along a row of the
// *source* with its weights in registers, and gives a row of the *target*: from the input to the
// output, or for the input's gradient the other way.
//
// The lanes of a vector are the target's channels of some whole groups. Where a group has `fan`
// channels in the source, each vector of the source is shuffled as many ways: in way j, every lane
// holds channel j of its own group.
#include "cpu/conv/bands.h"
#include "cpu/conv/strategies.h"
#include "cpu/simd/ahead.h"
#include "cpu/simd/opaque.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

using V = Vec<float>;
using Indices = Vec<int32_t>;
constexpr int N = kLanes<float>;
constexpr int kPixels = kVectorRegisters / 4;  // whose sums stay in registers
constexpr int64_t kPixelsPerSum = 64, kMostStride = 16;
// Pixels are best read whole, and planes in the long runs that a slab with few of them leaves.
constexpr int64_t kChannelsPerSlab = 4096, kPlanesPerSlab = 32;

// How the channels lie in vectors.
struct Lanes {
  Lanes(const ConvShape& s, bool transposed)
      : fan(transposed ? s.group_out() : s.group_in()),
        width(transposed ? s.group_in() : s.group_out()),
        groups(N / std::max(fan, width)) {
    for (int i = 0; i < groups * width; ++i) firsts[i] = i / width * fan;
  }

  int fan, width;    // the channels of a group in the source and in the target
  int groups;        // in a vector
  Indices firsts{};  // for each lane, the first source lane of its group
};

// Some neighbouring taps of a row of the kernel.
struct Term {
  const float* source;  // the first of the pixels that the view holds of its row
  int64_t first, held;  // what the first target reads, counted from there, and how many there are
  float* weights;
};

// Some targets of one row, in one phase.
struct Row {
  const Lanes& lanes;
  std::span<const Term> terms;
  int64_t stride, source_step;  // the sources from one target to the next, and their size
  int64_t way_step, tap_step;   // between weights
  float* target;
  int64_t target_step, pixels, groups;
  const float* bias;  // or null, to add to the target
  Ahead& ahead;
  // Only `correlate_active_pixels` reads these.
  int taps;               // of a term
  const uint8_t* select;  // for the first target, or null
  int64_t select_step;
};

// The address may lie outside the array, so it is computed as an integer.
template <class T>
JAXOPS_INLINE T* shifted(T* pointer, int64_t elements) {
  return reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(pointer) + elements * sizeof(T));
}

// Reads what `kPixels` targets see through a term.
template <int Count>
JAXOPS_INLINE void load_sources(const Row& row, const Term& term, int64_t pixel, int64_t group,
                                V (&values)[Count]) {
  const int64_t stride = row.stride, step = stride * row.source_step;
  const int64_t first = term.first + pixel * stride, channel = group * row.lanes.fan;
  const int lanes = min<int64_t>(row.groups * row.lanes.fan - channel, N);
  const uint64_t held = term.held;
  const float* at = shifted(term.source, first * row.source_step + channel);
  const int64_t spare = term.held - 1 - first - (Count - 1) * stride;  // pixels after the last
  if (first >= 0 && spare >= 0 && spare * row.source_step + lanes >= N) {
    JAXOPS_UNROLL for (V& value : values) value = load(at), at = opaque(shifted(at, step));
    return;
  }
  JAXOPS_UNROLL for (int j = 0; j < Count; ++j, at = opaque(shifted(at, step))) {
    values[j] = uint64_t(first + j * stride) < held ? load_first(at, lanes) : V{};
  }
}

// Calls f(pixel, tap, value) for each product of a term.
template <int Taps, bool Shuffled, class F>
JAXOPS_INLINE void for_products(const V (&values)[kPixels + Taps - 1], Indices way, F&& f) {
  JAXOPS_UNROLL for (int j = 0; j < kPixels + Taps - 1; ++j) {
    const V value = Shuffled ? permute(values[j], way) : values[j];
    JAXOPS_UNROLL for (int k = 0; k < Taps; ++k) {
      if (j >= k && j - k < kPixels) f(j - k, k, value);
    }
  }
}

JAXOPS_INLINE void ask_ahead(const Row& row, int64_t lines) {
  Ahead::Cursor cursor = row.ahead.take(round_up<int64_t>(lines, 4));
  for (; cursor.step && lines > 0; lines -= 4) unroll<4>([&](int) { cursor.advance(); });
}

template <int Taps, bool Shuffled>
void convolve_row(const Row row) {
  const int fan = Shuffled ? row.lanes.fan : 1, width = Shuffled ? row.lanes.width : 1;
  for (int64_t group = 0; group < row.groups; group += row.lanes.groups) {
    for (int64_t i = 0; i < row.pixels; i += kPixels) {
      const int64_t c = group * width;
      ask_ahead(row, kPixels * (1 + row.stride * row.stride));
      V sums[kPixels] = {};
      for (const Term& term : row.terms) {
        V values[kPixels + Taps - 1], weights[Taps];
        load_sources(row, term, i, group, values);
        int way = 0;
        do {
          const float* at = term.weights + way * row.way_step + c;
          JAXOPS_UNROLL for (V& w : weights) w = load(at), at = opaque(shifted(at, row.tap_step));
          for_products<Taps, Shuffled>(values, row.lanes.firsts + way,
                                       [&](int j, int k, V value)
                                           JAXOPS_LAMBDA { sums[j] += value * weights[k]; });
        } while (++way < fan);
      }
      const int lanes = min<int64_t>(row.groups - group, row.lanes.groups) * width;
      float* at = row.target + i * row.target_step + c;
      JAXOPS_UNROLL for (int j = 0; j < kPixels; ++j, at = opaque(shifted(at, row.target_step))) {
        if (j >= row.pixels - i) break;
        store_first(at, sums[j] + (row.bias ? load(row.bias + c) : load_first(at, lanes)), lanes);
      }
    }
  }
}

// The independent sums of each weight's gradient, so that no addition waits for the one before.
constexpr int count_sum_sets(int taps) { return taps > 3 ? 1 : taps > 1 ? 2 : 4; }

// Adds the products of the sources with the target, which is the cotangent, to the weights.
template <int Taps, bool Shuffled>
void correlate_row(const Row row) {
  constexpr int kSets = count_sum_sets(Taps);
  const int fan = Shuffled ? row.lanes.fan : 1, width = Shuffled ? row.lanes.width : 1;
  for (int64_t group = 0; group < row.groups; group += row.lanes.groups) {
    const int64_t c = group * width;
    const int lanes = min<int64_t>(row.groups - group, row.lanes.groups) * width;
    V factors[kPixelsPerSum];
    for (int64_t i = 0; i < round_up<int64_t>(row.pixels, kPixels); ++i) {
      factors[i] = i < row.pixels ? load_first(row.target + i * row.target_step + c, lanes) : V{};
    }
    const int64_t lines =
        ceil_div<int64_t>(kPixels * (1 + row.stride * row.stride), row.terms.size());
    for (const Term& term : row.terms) {
      for (int way = 0; way < fan; ++way) {
        V sums[kSets][Taps] = {};
        for (int64_t i = 0; i < row.pixels; i += kPixels) {
          if (way == 0) ask_ahead(row, lines);
          V values[kPixels + Taps - 1];
          load_sources(row, term, i, group, values);
          for_products<Taps, Shuffled>(values, row.lanes.firsts + way,
                                       [&](int j, int k, V value) JAXOPS_LAMBDA {
                                         sums[j % kSets][k] += value * factors[i + j];
                                       });
        }
        JAXOPS_UNROLL for (int k = 0; k < Taps; ++k) {
          JAXOPS_UNROLL for (int i = 1; i < kSets; ++i) sums[0][k] += sums[i][k];
          float* const to = term.weights + way * row.way_step + k * row.tap_step + c;
          store_first(to, load_first(to, lanes) + sums[0][k], lanes);
        }
      }
    }
  }
}

// `correlate_row` multiplies by zero at inactive pixels and past the row's end, which passes a NaN
// that no active output reads. This skips those products, and adds the others in the same order.
void correlate_active_pixels(const Row row) {
  const int sets = count_sum_sets(row.taps);
  for (int64_t group = 0; group < row.groups; group += row.lanes.groups) {
    const int64_t c = group * row.lanes.width;
    const int lanes = min<int64_t>(row.groups - group, row.lanes.groups) * row.lanes.width;
    for (const Term& term : row.terms) {
      for (int weight = 0; weight < row.lanes.fan * row.taps; ++weight) {
        const int way = weight / row.taps, tap = weight % row.taps;
        V sums[count_sum_sets(1)] = {};
        for (int64_t i = 0; i < row.pixels; ++i) {
          if (row.select && !row.select[i * row.select_step]) continue;
          V source[1];
          load_sources(row, term, i + tap, group, source);
          sums[i & (sets - 1)] += permute(source[0], row.lanes.firsts + way) *
                                  load_first(row.target + i * row.target_step + c, lanes);
        }
        for (int i = 1; i < sets; ++i) sums[0] += sums[i];
        float* const to = term.weights + way * row.way_step + tap * row.tap_step + c;
        store_first(to, load_first(to, lanes) + sums[0], lanes);
      }
    }
  }
}

using RowKernel = void (*)(Row);

// Narrow groups seldom have longer windows, and each length is another kernel to compile.
constexpr int kMostShuffled = 5;

// The kernel for as many taps at a time as divide `count`, and that number.
template <int Taps, int... Fewer>
std::pair<RowKernel, int> row_kernel(int64_t count, bool shuffled, bool summing) {
  if constexpr (Taps > 1) {
    if (count % Taps || (shuffled && Taps > kMostShuffled))
      return row_kernel<Fewer...>(count, shuffled, summing);
  }
  if constexpr (Taps <= kMostShuffled) {
    if (shuffled) return {summing ? correlate_row<Taps, true> : convolve_row<Taps, true>, Taps};
  }
  return {summing ? correlate_row<Taps, false> : convolve_row<Taps, false>, Taps};
}

// A dilated window slides like a plain one over every so many targets, if there are enough of them.
int interleaved(const ConvAxis& a) {
  const bool pays =
      a.stride == 1 && a.dilation <= kMostStride && a.m >= a.dilation * kPixels * 3 / 4;
  return pays ? a.dilation : 1;
}

class Slider {
 public:
  Slider(const Conv& c, Pass pass, bool skips_inactive = false)
      : s_(c.shape),
        select_(c.y_select.as<uint8_t>()),
        transposed_(pass == Pass::kInputGradient),
        summing_(pass == Pass::kKernelGradient),
        in_place_(!Images::input(c).staged() && !Images::output(c).staged()),
        lanes_(s_, transposed_),
        stride_((transposed_ ? 1 : s_.columns.stride) * interleaved(s_.columns)),
        phases_((transposed_ ? s_.columns.stride : 1) * interleaved(s_.columns)) {
    // A long window at a stride slides as so many short ones, of every so many taps.
    const ConvAxis& a = s_.columns;
    const int chains = !transposed_ && a.dilation == 1 && a.taps > 2 * a.stride ? a.stride : 1;
    const bool slides = chains > 1 || (stride_ == a.dilation && (stride_ == 1 || a.stride == 1));
    for (int t = 0; t < std::ssize(phases_); ++t) {
      phases_[t].resize(chains);
      for_taps(a, t, [&](int k, int at) { phases_[t][k % chains].taps.push_back({k, at}); });
      for (Chain& chain : phases_[t]) {
        std::tie(chain.kernel, chain.together) =
            row_kernel<7, 5, 4, 3, 2, 1>(slides ? chain.taps.size() : 1, !s_.depthwise(), summing_);
        if (skips_inactive) chain.kernel = correlate_active_pixels;
      }
    }
  }

  // `weights` is (taps, fan, step), and starts at the band's first channel, as `bias` does.
  void run(const Band<float>& band, float* weights, int64_t step, const float* bias) {
    const View<float> source = transposed_ ? band.y : band.x,
                      target = transposed_ ? band.x : band.y;
    const Range all =
        summing_ ? Range{band.pixels.front().index, band.pixels.back().index + 1} : target.pixels;
    const int64_t width = targets(s_.columns), count = std::ssize(phases_);
    const int64_t groups = band.slab.in.size() / s_.group_in();
    for (int64_t pixel = all.begin, end; pixel < all.end; pixel = end) {
      const int64_t row = pixel / width, column = pixel - row * width;
      end = std::min({all.end, (row + 1) * width, pixel + kPixelsPerSum * count});
      list_rows(source, row, weights, step);
      Ahead ahead;
      if (in_place_ && groups == s_.groups && !rows_.empty()) {
        // The newest row of the source, from where these targets stop.
        const int64_t pixels = (end - pixel) * stride_ / count,
                      rows = transposed_ ? 1 : s_.rows.stride;
        const int64_t stop = rows_.back().first + column * stride_ / count + pixels;
        ahead.add(target.at(pixel), (end - pixel) * target.step, (end - pixel) * target.step);
        ahead.add(rows_.back().source, stop * source.step, pixels * rows * source.step);
      }
      for (int64_t t = 0; t < std::min(count, end - pixel); ++t) {
        const int64_t apart = (transposed_ ? -1 : 1) * s_.columns.stride * lanes_.fan * step;
        Row some{lanes_,
                 {},
                 stride_,
                 source.step,
                 step,
                 apart,
                 target.at(pixel + t),
                 count * target.step,
                 ceil_div(end - pixel - t, count),
                 groups,
                 bias,
                 ahead,
                 0,
                 summing_ && select_ ? select_ + pixel + t : nullptr,
                 count};
        for (const Chain& chain : phases_[(column + t) % count]) {
          run_chain(chain, (column + t) / count * stride_, some);
        }
      }
    }
  }

 private:
  // Taps of a row that reach the same targets, and that one kernel takes `together` at a time.
  struct Chain {
    std::vector<std::pair<int, int>> taps;  // and their sources, for the phase's first target
    RowKernel kernel;
    int together;
  };

  // The first target's sources lie `shift` further on. Later chains add to the row.
  JAXOPS_INLINE void run_chain(const Chain& chain, int64_t shift, Row& row) {
    row.taps = chain.together;
    terms_.clear();
    for (const Term& of : rows_) {
      for (size_t k = 0; k < chain.taps.size(); k += chain.together) {
        const auto [tap, at] = chain.taps[k];
        terms_.push_back({of.source, of.first + at + shift, of.held,
                          of.weights + tap * lanes_.fan * row.way_step});
      }
    }
    const size_t most = kLongestFloatSum / (chain.together * lanes_.fan);
    std::span<const Term> rest = terms_;
    do {
      row.terms = rest.first(std::min(rest.size(), most));
      chain.kernel(row);
      rest = rest.subspan(row.terms.size()), row.bias = nullptr;
    } while (!rest.empty());
  }

  int64_t sources(const ConvAxis& a) const { return transposed_ ? a.m : a.n; }
  int64_t targets(const ConvAxis& a) const { return transposed_ ? a.n : a.m; }

  // Calls f(tap, source) for the taps that reach a target, in the order of their sources.
  template <class F>
  JAXOPS_INLINE void for_taps(const ConvAxis& a, int t, F&& f) const {
    for (int k = 0; k < a.taps && !transposed_; ++k) f(k, a.input(t, k));
    for (int k = a.taps; k-- && transposed_;) {
      const int at = t - a.input(0, k);
      if (a.stride == 1 || at % a.stride == 0) f(k, a.stride == 1 ? at : at / a.stride);
    }
  }

  // Makes a term of each row of taps. Finite weights can skip the padding, but a cotangent cannot.
  void list_rows(const View<float>& source, int64_t row, float* weights, int64_t step) {
    const int64_t slice = row / targets(s_.rows), image = slice / targets(s_.layers);
    const int64_t depth = sources(s_.layers), height = sources(s_.rows),
                  width = sources(s_.columns);
    rows_.clear();
    for_taps(s_.layers, slice - image * targets(s_.layers), [&](int kz, int z) JAXOPS_LAMBDA {
      for_taps(s_.rows, row - slice * targets(s_.rows), [&](int ky, int y) JAXOPS_LAMBDA {
        float* const of_row =
            weights + (kz * s_.rows.taps + ky) * s_.columns.taps * lanes_.fan * step;
        const bool inside = z >= 0 && z < depth && y >= 0 && y < height;
        const int64_t start = inside ? ((image * depth + z) * height + y) * width : 0;
        const Range held{std::max(start, source.pixels.begin),
                         std::min(start + width, source.pixels.end)};
        if (inside && held.size() > 0) {
          rows_.push_back({source.at(held.begin), start - held.begin, held.size(), of_row});
        } else if (summing_) {
          rows_.push_back({source.data, 0, 0, of_row});
        }
      });
    });
  }

  const ConvShape s_;
  const uint8_t* const select_;
  const bool transposed_, summing_, in_place_;
  const Lanes lanes_;
  const int64_t stride_;
  std::vector<std::vector<Chain>> phases_;  // targets that a stride or a dilation sets apart
  std::vector<Term> rows_, terms_;
};

// Fills (taps, fan, step) with the weights of each of the target's channels.
void arrange_weights(const Conv& c, bool transposed, float* weights, int64_t step) {
  const ConvShape& s = c.shape;
  if (!transposed || s.depthwise()) {
    return read_block(c.kernel, {0, s.out_channels, s.depth(), s.out_channels}, false, weights,
                      step);
  }
  const Scratch<float> kernel = read_weights<float>(c);
  const float* next = kernel.data();
  const int64_t fan = s.group_out(), width = s.group_in();
  for (int64_t row = 0; row < s.depth(); ++row) {
    float* const first = weights + row / width * fan * step + row % width;
    for (int64_t group = 0; group < s.groups; ++group) {
      for (int64_t j = 0; j < fan; ++j) first[j * step + group * width] = *next++;
    }
  }
}

// The estimated time of this strategy over that of the next one, both at every pixel.
double estimate_relative_cost(const ConvShape& s, Pass pass) {
  if (s.depthwise()) {
    // The next takes whole vectors, then four channels at a time, and then single channels.
    const int steps = s.groups / N + s.groups % N / 4 + s.groups % 4;
    return 0.45 * ceil_div(s.groups, N) / (steps + 1);
  }
  // The next multiplies one group at a time, and its input's gradient adds short rows to memory.
  const double cost = pass == Pass::kForward ? 0.6 : pass == Pass::kKernelGradient ? 0.4 : 0.12;
  return cost / std::min(Lanes(s, false).groups, s.groups);
}

}  // namespace

// Zeros stand in for the padding and for inactive cotangents. So it leaves to the next strategy a
// pass that reads weights which are not all finite.
bool run_sliding(Device device, Pass pass, const Conv& call, const Mask& call_mask) {
  const ConvShape& s = call.shape;
  const int widest = std::max(s.group_in(), s.group_out());
  if (call.x.type == DType::kF64 || s.groups == 1 || 2 * widest > N ||
      s.columns.stride > kMostStride || !call_mask.prefers_dense(estimate_relative_cost(s, pass))) {
    return false;
  }
  const Conv c = call_mask.convert_to_select(call);
  const Mask mask(c);
  const int64_t most = s.channels_first ? kPlanesPerSlab : kChannelsPerSlab;
  const auto slabs = slabs_of(s, even_length(s.groups, most / widest, N / widest), s.taps(),
                              s.group_in(), s.group_out());
  if (pass == Pass::kKernelGradient) {
    const int64_t tile = std::min<int64_t>(s.columns.m / interleaved(s.columns), kPixelsPerSum);
    for (const bool skips_inactive : {false, true}) {
      sweep_kernel_gradient<float>(device, c, mask, slabs, tile, [&]() -> SumWork<float> {
        const auto slider = std::make_shared<Slider>(c, pass, skips_inactive);
        return [slider](const Band<float>& band, float* sums, int64_t step) {
          slider->run(band, sums, step, nullptr);
        };
      });
      if (all_finite(c.kernel.as<float>(), s.weights())) break;
    }
    return true;
  }

  const bool transposed = pass == Pass::kInputGradient;
  const int64_t step = odd_step<float>((transposed ? s.in_channels : s.out_channels) + N);
  const int64_t size = step * s.taps() * (transposed ? s.group_out() : s.group_in());
  const Scratch<float> weights(size);
  std::fill_n(weights.data(), size, 0.0f);
  arrange_weights(c, transposed, weights.data(), step);
  if (!all_finite(weights.data(), size)) return false;
  const std::vector<float> bias = transposed ? std::vector<float>(step) : read_bias<float>(c);
  const MakeWork<float> make = [&]() -> Work<float> {
    return [&, slider = std::make_shared<Slider>(c, pass)](const Band<float>& band) {
      const int64_t first = transposed ? band.slab.in.begin : band.slab.out.begin;
      slider->run(band, &weights[first], step, &bias[first]);
    };
  };
  transposed ? sweep_input_gradient(device, c, mask, slabs, true, make)
             : sweep_forward(device, c, mask, slabs, make);
  return true;
}

}  // namespace jaxops::cpu::conv
