// The gradient in the image. A task owns some channels of one image, and adds its points in a fixed
// order. Where there are few such *slabs*, their points are cut into shares with sums of their own,
// which a second pass adds. The cut depends on the shapes alone, and so do the result's bits.
#include "cpu/sampling/narrow.h"
#include "cpu/sampling/overflow.h"

namespace jaxops {
namespace cpu {
namespace {

constexpr int kMostNarrowChannels = 8;  // of a slab
constexpr int64_t kCellsPerMerge = 1024;
// Neighbouring points share cells, and a load that overlaps part of a recent store waits for it. So
// where that can happen, each round takes every fourth point.
constexpr int kRounds = 4;

// Adds each point's `width` channels to kTaps taps, which are different cells, except that those of
// no weight add to `waste`. The last vector of N overlaps the others, so it is read first and
// written last.
template <int kTaps, int N, class A>
void add_wide(const Block<A>& block, int first, const A* values, int64_t width, A* sums, A* waste) {
  const int64_t last = width - N;
  const int count = block.count, rounds = width % N ? kRounds : 1;
  for (int round = 0; round < rounds; ++round) {
    for (int i = round; i < count; i += rounds) {
      const A* const value = values + i * width;
      A *pixel[kTaps], weight[kTaps];
      Vec<A, N> ends[kTaps];
      unroll<kTaps>([&](int t) JAXOPS_LAMBDA {
        weight[t] = block.weight[first + t][i];
        pixel[t] = is_weighted(block.weight[first + t] + i)
                       ? sums + block.offset[first + t][i] * width
                       : waste;
        ends[t] = load<N>(pixel[t] + last) + weight[t] * load<N>(value + last);
      });
      for (int64_t j = 0; j < last; j += N) {
        const auto term = load<N>(value + j);
        unroll<kTaps>([&](int t) JAXOPS_LAMBDA {
          store(pixel[t] + j, load<N>(pixel[t] + j) + weight[t] * term);
        });
      }
      unroll<kTaps>([&](int t) JAXOPS_LAMBDA { store(pixel[t] + last, ends[t]); });
    }
  }
}

// Adds the runs of kTaps taps of kInner channels, from tap `first` on.
template <int kTaps, int kInner>
void add_narrow(const Block<float>& block, int first, Rows values, float* sums) {
  constexpr int N = kLanes<float>, kLength = kTaps * kInner;
  // A run goes in pieces of 4 floats, and then of 2 and of 1, each with a table of its terms.
  constexpr int kQuads = kLength / 4, kPairs = kLength % 4 / 2, kOnes = kLength % 2;
  alignas(64) float quads[kQuads + 1][4 * kBlock], pairs[2 * kBlock], ones[kBlock];
  const int count = round_up(block.count, N);
  for (int i = 0; i < count; i += N) {
    Vec<float> terms[kLength];
    unroll<kLength>([&](int j) JAXOPS_LAMBDA {
      const Vec<float> weight = load(block.weight[first + j / kInner] + i);
      terms[j] = weight != 0 ? weight * load(values[j % kInner] + i) : Vec<float>{};
    });
    unroll<kQuads>([&](int q) JAXOPS_LAMBDA {
      const Vec<float>* four = terms + 4 * q;
      const auto points = transpose_blocks(four[0], four[1], four[2], four[3]);
      unroll<4>([&](int j) JAXOPS_LAMBDA { store(quads[q] + 4 * i + j * N, points[j]); });
    });
    if constexpr (kPairs) {
      store(pairs + 2 * i, zip<0>(terms[4 * kQuads], terms[4 * kQuads + 1]));
      store(pairs + 2 * i + N, zip<1>(terms[4 * kQuads], terms[4 * kQuads + 1]));
    }
    if constexpr (kOnes) store(ones + i, terms[kLength - 1]);
  }

  const int32_t* const offsets = block.offset[first];
  const auto add = []<int kCount>(float* to, const float* terms)
                       JAXOPS_LAMBDA { store(to, load<kCount>(to) + load<kCount>(terms)); };
  for (int j = 0; j < kRounds; ++j) {
    for (int i = 0; i < count; i += N) {
      unroll<N / 4>([&](int b) JAXOPS_LAMBDA {
        float* const to = sums + uint32_t(offsets[i + 4 * b + j]) * uint64_t{kInner};
        unroll<kQuads>([&](int q) JAXOPS_LAMBDA {
          add.template operator()<4>(to + 4 * q, quads[q] + 4 * i + j * N + 4 * b);
        });
        if constexpr (kPairs) {
          add.template operator()<2>(to + 4 * kQuads,
                                     pairs + 2 * i + j / 2 * N + 4 * b + j % 2 * 2);
        }
        if constexpr (kOnes) add.template operator()<1>(to + kLength - 1, ones + i + 4 * b + j);
      });
    }
  }
}

// How a call is cut into tasks.
struct Cut {
  bool narrow, restacked;
  int64_t planes;  // of a slab
  int64_t slabs;   // of an image
  int64_t blocks;  // of an image
  int64_t shares = 1;

  explicit Cut(const Spread& c)
      : narrow(is_narrow(c)),
        restacked(restacks(c)),
        planes(min(c.planes, narrow      ? kMostNarrowChannels / c.inner
                             : restacked ? kTileChannels
                                         : 1)),
        slabs(ceil_div(c.planes, planes)),
        blocks(c.fan * c.parts()) {
    // A share costs a pass over the cells, which its taps must repay. Making one or three tasks
    // into an even number repays it soonest.
    const int64_t taps = c.fan * c.points * c.taps();
    for (int64_t tasks = c.images * slabs; tasks < kEnoughTasks; tasks *= 2, shares *= 2) {
      if (blocks < 16 * shares || taps < (tasks == 1 || tasks == 3 ? 2 : 32 * shares) * c.cells)
        break;
    }
  }
};

// The sums of one share of a slab.
template <class A>
struct Slab : Sums<A> {
  int64_t image, first_plane, first_element;

  // `memory` is for the sums, unless they are the first share's and can be made in the result.
  Slab(const Spread& c, const Cut& cut, int64_t slab, int64_t share, A* memory)
      : image(slab / cut.slabs),
        first_plane(slab % cut.slabs * cut.planes),
        first_element((image * c.planes + first_plane) * c.cells * c.inner) {
    const int64_t planes = min(cut.planes, c.planes - first_plane);
    A* const data = share == 0 && in_place(c, cut) ? c.image.as<A>() + first_element : memory;
    static_cast<Sums<A>&>(*this) = {data, cut.restacked ? 1 : planes, c.cells,
                                    cut.restacked ? planes : c.inner};
  }

  static bool in_place(const Spread& c, const Cut& cut) {
    return !cut.restacked && c.image.item_size == sizeof(A);
  }

  // Moves some cells into the result, unless they are there.
  void write(const Spread& c, const Cut& cut, int64_t first, int64_t count) const {
    const int64_t inner = this->inner;
    for (int64_t plane = 0; !in_place(c, cut) && plane < this->planes; ++plane) {
      const int64_t start = first_element + (plane * c.cells + first) * c.inner;
      const Tile tile{c.image, start, count, inner, c.inner, cut.restacked ? c.cells : 1};
      tile.write(this->at(plane, first), inner);
    }
  }
};

template <class A>
class Worker {
 public:
  Worker(const Spread& c, const Cut& cut)
      : c_(c),
        cut_(cut),
        group_(c.lookup.taps == 2 ? c.taps() : 1),
        waste_(cut.narrow ? 0 : max(c.inner, cut.planes)) {}

  void run(const Slab<A>& slab, int64_t share) {
    const int64_t begin = cut_.blocks * share / cut_.shares;
    const int64_t end = cut_.blocks * (share + 1) / cut_.shares;
    std::memset(slab.data, 0, slab.size() * sizeof(A));
    overflow_.start(slab, c_.fan * c_.points * c_.taps() / group_);
    if (begin == end) return;
    Span span(c_, slab.image * cut_.blocks + begin);
    ImageStream stream(c_, slab.data, slab.planes, slab.cells * slab.inner * sizeof(A), begin, end);
    for (int64_t block = begin; block < end; ++block, span.advance(c_)) {
      prefetch_points(c_, span, c_.guide);
      prefetch_values(c_, span, slab.first_plane, cut_.restacked ? slab.inner : slab.planes);
      stream.advance();
      block_.find(c_, span, 1);
      if constexpr (kSpecialised && sizeof(A) == 4) {
        if (cut_.narrow) narrow_block(slab, span);
      }
      if (!cut_.narrow) wide_block(slab, span);
    }
    overflow_.finish();
  }

 private:
  void wide_block(const Slab<A>& slab, const Span& span) {
    const int64_t width = slab.inner, channel = cut_.restacked ? slab.first_plane : 0;
    const Tile tile = values_tile(c_, span, cut_.restacked, slab.first_plane, channel, width);
    const A* values = tile.in_place<A>();
    if (!values) {
      if (!copy_.data()) copy_ = Scratch<A>(min<int64_t>(c_.points, kBlock) * waste_.size());
      tile.read(copy_.data(), width), values = copy_.data();
    }
    auto add = add_wide<1, 1, A>;
    with_lanes<A>(width, [&](auto lanes) {
      add = group_ == 1 ? add_wide<1, lanes, A> : add_wide<4, lanes, A>;
    });
    for (int first = 0; first < c_.taps(); first += group_) {
      for (int t = first; t < first + group_; t += 4) {
        add(block_, t, values, width, slab.data, waste_.data());
      }
      overflow_.count(block_, first, group_);
    }
  }

  void narrow_block(const Slab<A>& slab, const Span& span) {
    constexpr decltype(&add_narrow<1, 1>) kAdd[][kMostNarrow] = {
        {add_narrow<1, 1>, add_narrow<1, 2>, add_narrow<1, 3>, add_narrow<1, 4>},
        {add_narrow<2, 1>, add_narrow<2, 2>, add_narrow<2, 3>, add_narrow<2, 4>}};
    const int run = taps_per_run(c_);
    alignas(64) float values[kMostNarrowChannels][kBlock];
    for (int plane = 0; plane < slab.planes; ++plane) {
      read_rows(c_, span, slab.first_plane + plane, values + plane * c_.inner);
    }
    for (int first = 0; first < c_.taps(); first += group_) {
      for (int t = first; t < first + group_; t += run) {
        for (int plane = 0; plane < slab.planes; ++plane) {
          kAdd[run - 1][c_.inner - 1](block_, t, values + plane * c_.inner, slab.at(plane, 0));
        }
      }
      overflow_.count(block_, first, group_);
    }
  }

  const Spread& c_;
  const Cut& cut_;
  const int group_;  // the taps that are counted together: linear ones, which never share a cell
  std::vector<A> waste_;
  Scratch<A> copy_;
  Overflow<A> overflow_;
  Block<A> block_;
};

template <class A>
void spread(Device device, const Spread& c) {
  const Cut cut(c);
  const int64_t slabs = c.images * cut.slabs, size = cut.planes * c.cells * c.inner;
  const int64_t cost =
      c.image.bytes() + c.lists() * c.points * kCostOfPoint + 8 * c.taps() * c.values.size();
  const int in_place = Slab<A>::in_place(c, cut);
  const Scratch<A> shared(cut.shares > 1 ? slabs * (cut.shares - in_place) * size : 0);
  const auto share_of = [&](int64_t slab, int64_t share) {
    const int64_t index = slab * (cut.shares - in_place) + max<int64_t>(share - in_place, 0);
    return Slab<A>(c, cut, slab, share, &shared[index * size]);
  };

  parallel(device, slabs * cut.shares, cost, [&](Tasks& tasks) {
    Worker<A> worker(c, cut);
    Scratch<A> own;
    tasks.for_each([&](int64_t task) {
      const int64_t share = task % cut.shares;
      if (cut.shares > 1) return worker.run(share_of(task / cut.shares, share), share);
      if (!in_place && !own.data()) own = Scratch<A>(size);
      const Slab<A> slab(c, cut, task, 0, own.data());
      worker.run(slab, 0);
      slab.write(c, cut, 0, c.cells);
    });
  });
  if (cut.shares == 1) return;

  const int64_t runs = ceil_div(c.cells, kCellsPerMerge);
  parallel(device, slabs * runs, slabs * cut.shares * size * sizeof(A), [&](Tasks& tasks) {
    tasks.for_each([&](int64_t task) {
      const int64_t first = task % runs * kCellsPerMerge,
                    count = min(kCellsPerMerge, c.cells - first);
      const Slab<A> total = share_of(task / runs, 0);
      for (int64_t share = 1; share < cut.shares; ++share) {
        const Slab<A> other = share_of(task / runs, share);
        for (int64_t plane = 0; plane < total.planes; ++plane) {
          A *const to = total.at(plane, first), *const from = other.at(plane, first);
          for_pieces<A>(count * total.inner, [&](int64_t j, auto lanes) JAXOPS_LAMBDA {
            store(to + j, load<lanes>(to + j) + load<lanes>(from + j));
          });
        }
      }
      total.write(c, cut, first, count);
    });
  });
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Spread& c) {
  cpu::prepare_result(c.image);
  cpu::with_sum_type(c, [&]<class A>(A) { cpu::spread<A>(device, c); });
}

}  // namespace jaxops
