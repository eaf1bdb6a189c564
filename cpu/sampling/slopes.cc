// The gradient in the guide. A task is a block of points. It reads each tap once, for its dot
// product with the cotangent over the channels, and every axis then weighs those products with its
// own derivative. For a matrix, the block's gradients are summed where they are.
#include "cpu/sampling/fused.h"
#include "cpu/simd/sums.h"

namespace jaxops {
namespace cpu {
namespace {

// A row for each tap, and then one for the fill.
template <class A>
struct alignas(64) Products {
  A rows[kMostTaps + 1][kBlock];
};

// Adds the upper lanes of v onto its first four.
template <class V>
JAXOPS_INLINE Vec<LaneOf<V>, 4> four_sums(V v) {
  constexpr int N = kLanesOf<V>;
  if constexpr (N < 4) {
    return Vec<LaneOf<V>, 4>{v[0], N > 1 ? v[N - 1] : 0};
  } else if constexpr (N == 4) {
    return v;
  } else {
    return four_sums(shuffle<N / 2>(v, v, [](int i) { return i; }) +
                     shuffle<N / 2>(v, v, [](int i) { return N / 2 + i; }));
  }
}

// Adds the products of `width` channels to the rows of kTaps taps, which are 4 or 1. The last
// vector of N overlaps the others, and counts only its new lanes.
template <int kTaps, int N, class T, class A>
[[gnu::noinline]] void multiply_wide(const int32_t (*offsets)[kBlock], int count, const T* image,
                                     int64_t pitch, const A* cotangent, int64_t cotangent_pitch,
                                     int64_t width, A (*rows)[kBlock]) {
  const int64_t last = width - N;
  const auto fresh = iota<Vec<A, N>>() >= A(-width & (N - 1));
  for (int i = 0; i < count; ++i, cotangent += cotangent_pitch) {
    const T* pixel[kTaps];
    Vec<A, N> lanes[kTaps];
    Vec<A, 4> rest[kTaps];
    unroll<kTaps>([&](int t) JAXOPS_LAMBDA {
      pixel[t] = image + offsets[t][i] * pitch;
      lanes[t] = fresh ? load<N>(cotangent + last) * load_as<A, N>(pixel[t] + last) : Vec<A, N>{};
    });
    for (int64_t j = 0; j < last; j += N) {
      const auto g = load<N>(cotangent + j);
      unroll<kTaps>([&](int t) JAXOPS_LAMBDA { lanes[t] += g * load_as<A, N>(pixel[t] + j); });
    }
    unroll<kTaps>([&](int t) JAXOPS_LAMBDA { rest[t] = four_sums(lanes[t]); });
    if constexpr (kTaps == 4 && sizeof(A) == 4) {
      const auto columns = transpose_blocks(rest[0], rest[1], rest[2], rest[3]);
      const auto sums = (columns[0] + columns[1]) + (columns[2] + columns[3]);
      unroll<4>([&](int t) JAXOPS_LAMBDA { rows[t][i] += sums[t]; });
    } else {
      unroll<kTaps>([&](int t) JAXOPS_LAMBDA {
        rows[t][i] += (rest[t][0] + rest[t][1]) + (rest[t][2] + rest[t][3]);
      });
    }
  }
}

template <class T>
void multiply_narrow(const Runs& runs, int first, int count, int inner, Rows cotangent,
                     float* row) {
  for (int channel = 0; channel < inner; ++channel) {
    const auto element = runs.elements<T>(first + channel);
    for (int i = 0; i < count; i += kLanes<float>) {
      store(row + i, load(row + i) + load(cotangent[channel] + i) * element(i));
    }
  }
}

template <class A>
class Worker {
 public:
  Worker(const Slopes& c, const Source& source, const A* fill)
      : c_(c), source_(source), fill_(fill), narrow_(is_narrow(c)), taps_(c.taps()) {}

  void run(const Span& span) {
    prefetch_points(c_, span, c_.slopes);
    block_.find(c_, span, narrow_ ? c_.inner * c_.image.item_size : 1, true);
    multiply(span);
    block_.differentiate(c_, products_.rows, slopes_);
    if (c_.guide.type == DType::kF64) {
      c_.lookup.rank == 2 ? write<2, double>(span) : write<3, double>(span);
    } else {
      c_.lookup.rank == 2 ? write<2, A>(span) : write<3, A>(span);
    }
  }

 private:
  static constexpr int N = kLanes<A>;
  // The most channels of a pixel, and the most of those sums, that are added in A.
  static constexpr int64_t kWidth = 64 * N, kSteps = 64;

  void multiply(const Span& span) {
    const int64_t length = (taps_ + c_.filled) * kBlock;
    std::fill_n(products_.rows[0], length, 0);
    int64_t steps = 0;
    for (int64_t plane = 0; plane < source_.planes; ++plane) {
      for (int64_t first = 0; first < source_.inner;) {
        with_element<A>(source_.type, [&]<class T>(T) {
          if constexpr (kSpecialised && sizeof(A) == 4) {
            if (narrow_) return void(first += add_narrow<T>(span, plane));
          }
          first += add_wide<T>(span, plane, first);
        });
        if (++steps % kSteps == 0) totals_.carry(products_.rows[0], length, false);
      }
    }
    totals_.carry(products_.rows[0], length, true);
  }

  // These two add some channels to the products, and return how many.
  template <class T>
  int64_t add_wide(const Span& span, int64_t plane, int64_t first) {
    Tile tile = values_tile(c_, span, source_.restacked, plane, first, source_.inner - first);
    const A* const in_place = tile.in_place<A>();
    const int64_t width = tile.channels = min(tile.channels, in_place ? kWidth : kTileChannels);
    alignas(64) A copy[kBlock * kTileChannels];
    if (!in_place) tile.read(copy, width);
    const A* const cotangent = in_place ? in_place : copy;
    const int64_t pitch = in_place ? source_.inner : width;
    const T* const image = source_.plane<T>(c_, span.image, plane) + first;
    with_lanes<A>(width, [&](auto lanes) {
      for (int t = 0; t < taps_; t += 4) {
        multiply_wide<4, lanes>(block_.offset + t, span.count, image, source_.inner, cotangent,
                                pitch, width, products_.rows + t);
      }
      if (!c_.filled) return;
      multiply_wide<1, lanes>(block_.offset, span.count, fill_ + plane * source_.inner + first, 0,
                              cotangent, pitch, width, products_.rows + taps_);
    });
    return width;
  }

  template <class T>
  int64_t add_narrow(const Span& span, int64_t plane) {
    const int run = taps_per_run(c_), inner = c_.inner;
    alignas(64) float cotangent[kMostNarrow][kBlock];
    read_rows(c_, span, plane, cotangent);
    const int64_t index = span.image * c_.planes + plane, bytes = run * inner * sizeof(T);
    const FusedMultiply fused = fused_multiply(c_);
    if (fused && loads_fit(c_, index, block_.offset, taps_, span.count, bytes)) {
      fused(c_, block_, c_.image.as<T>() + index * c_.cells * inner, cotangent, products_.rows);
    } else {
      Runs runs;
      for (int t = 0; t < taps_; ++t) {
        if (t % run == 0) runs.gather(c_, index, block_.offset[t], span.count, bytes);
        multiply_narrow<T>(runs, t % run * inner, span.count, inner, cotangent, products_.rows[t]);
      }
    }
    for (int channel = 0; c_.filled && channel < inner; ++channel) {
      for (int i = 0; i < span.count; i += N) {
        float* const sum = products_.rows[taps_] + i;
        store(sum, load(sum) + load(cotangent[channel] + i) * fill_[plane * inner + channel]);
      }
    }
    return inner;
  }

  template <int kRank, class C>
  void write(const Span& span) const {
    if (c_.matrix_rows) return write_matrix<kRank, C>(span);
    C* const to = c_.slopes.as<C>() + (span.list * c_.points + span.first) * kRank;
    if constexpr (std::is_same_v<A, C>) {
      if (span.count % N == 0) return interleave<kRank>(slopes_[0], kBlock, to, span.count);
    }
    alignas(64) A items[kRank * kBlock];
    interleave<kRank>(slopes_[0], kBlock, items, span.count);
    convert<C>(items, to, kRank * span.count);
  }

  template <int kRank, class C>
  void write_matrix(const Span& span) const {
    const Coordinates<C> coordinates(c_, span);
    const int rows = c_.matrix_rows;
    Vec<C> sums[kRank + 1][kRank + 1] = {};
    for (int i = 0; i < span.count; i += kLanes<C>) {
      Vec<C> slope[kRank + 1] = {}, point[kRank];
      unroll<kRank>([&](int k) JAXOPS_LAMBDA {
        slope[k] = load_as<C>(slopes_[k] + i), point[k] = load(coordinates.point[k] + i);
      });
      if (rows > kRank)
        through_division<Lanes<C>, kRank>(point, load(coordinates.divisor + i), slope);
      unroll<kRank + 1>([&](int row) JAXOPS_LAMBDA {
        unroll<kRank>([&](int k) JAXOPS_LAMBDA {
          sums[row][k] += slope[row] * load(coordinates.position[k] + i);
        });
        sums[row][kRank] += slope[row];
      });
    }
    C* to = c_.slopes.as<C>() + (span.list * c_.parts() + span.first / kBlock) * rows * (kRank + 1);
    for (int row = 0; row < rows; ++row) {
      for (const Vec<C>& sum : sums[row]) {
        const auto four = four_sums(sum);
        *to++ = (four[0] + four[1]) + (four[2] + four[3]);
      }
    }
  }

  const Slopes& c_;
  const Source& source_;
  const A* const fill_;
  const bool narrow_;
  const int taps_;
  Totals<A> totals_;
  Block<A> block_;
  Products<A> products_;
  alignas(64) A slopes_[3][kBlock];
};

}  // namespace
}  // namespace cpu

void launch(Device device, const Slopes& c) {
  using namespace cpu;
  prepare_result(c.slopes);
  with_sum_type(c, [&]<class A>(A) {
    const std::vector<A> fill = fill_of_channels<A>(c);
    for_blocks(device, c, [&](const Source& source, int64_t begin, int64_t end) {
      Worker<A> worker(c, source, fill.data());
      for_spans(c, source, begin, end, [&](const Span& span) { worker.run(span); });
    });
  });
}

}  // namespace jaxops
