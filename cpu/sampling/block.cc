#include "cpu/sampling/block.h"

namespace jaxops::cpu {
namespace {

template <int kRank, class C>
void read_grid(const Interpolation& c, const Span& span, Coordinates<C>& to) {
  const C* grid = c.guide.as<C>() + (span.list * c.points + span.first) * kRank;
  const int whole = span.count / kLanes<float> * kLanes<float>;
  deinterleave<kRank>(grid, to.point[0], kBlock, whole);
  if (whole == span.count) return;
  C tail[kLanes<float> * kRank] = {};
  std::memcpy(tail, grid + whole * kRank, (span.count - whole) * kRank * sizeof(C));
  deinterleave<kRank>(tail, to.point[0] + whole, kBlock, kLanes<float>);
}

template <int kRank, class C>
void apply_matrix(const Interpolation& c, const Span& span, Coordinates<C>& to) {
  using L = Lanes<C>;
  constexpr int N = kLanes<C>;
  const int count = span.padded();
  const int32_t width = c.size[0], height = c.size[1];
  const int64_t line = span.first / width;
  int32_t x = span.first % width, y = line % height, z = line / height;
  for (int i = 0; i < count;) {  // a line's last vector spills into the next line's place
    const int end = i + min(count - i, width - x);
    for (; i < end; i += N, x += N) {
      store_as(to.position[0] + i, iota<Vec<int32_t, N>>() + x);
      store(to.position[1] + i, L::real(y));
      if constexpr (kRank == 3) store(to.position[2] + i, L::real(z));
    }
    i = end, x = 0;
    if (++y == height) y = 0, ++z;
  }

  const bool projective = c.matrix_rows > kRank;
  const C* given = c.guide.as<C>() + span.list * c.matrix_rows * (kRank + 1);
  C matrix[kRank + 1][kRank + 1] = {};
  std::memcpy(matrix, given, kRank * sizeof matrix[0]);
  if (projective) std::memcpy(matrix[kRank], given + kRank * (kRank + 1), sizeof matrix[0]);
  for (int i = 0; i < count; i += N) {
    Vec<C> at[kRank], point[kRank];
    unroll<kRank>([&](int k) JAXOPS_LAMBDA { at[k] = load(to.position[k] + i); });
    unroll<kRank>([&](int k) JAXOPS_LAMBDA { point[k] = row_times<L, kRank>(matrix[k], at); });
    if (projective) {
      const Vec<C> divisor = row_times<L, kRank>(matrix[kRank], at);
      unroll<kRank>([&](int k) JAXOPS_LAMBDA { point[k] /= divisor; });
      store(to.divisor + i, divisor);
    }
    unroll<kRank>([&](int k) JAXOPS_LAMBDA { store(to.point[k] + i, point[k]); });
  }
}

template <class C, class A>
void locate_points(const Interpolation& c, const Span& span, Block<A>& block) {
  const Coordinates<C> coordinates(c, span);
  const Lookup lookup = c.lookup;
  for (int k = 0; k < lookup.rank; ++k) {
    const PointAxis axis = lookup.axes[k];
    for (int i = 0, count = span.padded(); i < count; i += kLanes<C>) {
      const auto place = locate<Lanes<C>>(lookup, axis, load(coordinates.point[k] + i));
      store(block.cell[k] + i, __builtin_convertvector(place.cell, Vec<int32_t, kLanes<C>>));
      store_as(block.fraction[k] + i, place.fraction);
      store_as(block.gain[k] + i, place.gain);
    }
  }
  std::fill(block.cell[0] + span.count, block.cell[0] + span.padded(), kNowhere);
}

template <int kRank, int kTaps>
constexpr int kAllTaps = kTaps * kTaps * (kRank == 3 ? kTaps : 1);

// Stores the products of the axes' taps for the vector at point i. `step` has the axes' strides.
template <int kRank, int kTaps, class A>
JAXOPS_INLINE void store_taps(AxisTaps<Lanes<A>>* axes, const int32_t* step, int i,
                              Block<A>& block) {
  unroll<kRank * kTaps>([&](int j)
                            JAXOPS_LAMBDA { axes[j / kTaps].index[j % kTaps] *= step[j / kTaps]; });
  unroll<kAllTaps<kRank, kTaps>>([&](int t) JAXOPS_LAMBDA {
    const int x = t % kTaps, y = t / kTaps % kTaps, z = t / kTaps / kTaps;
    auto offset = axes[1].index[y];
    auto weight = axes[1].weight[y];
    if constexpr (kRank == 3) offset += axes[2].index[z], weight *= axes[2].weight[z];
    offset += axes[0].index[x];
    store(block.offset[t] + i, __builtin_convertvector(offset, Vec<int32_t, kLanes<A>>));
    store(block.weight[t] + i, weight * axes[0].weight[x]);
  });
}

// The taps of located points.
template <int kRank, int kTaps, class A>
struct Weigher {
  using L = Lanes<A>;
  static constexpr int N = kLanes<A>;
  FillMode mode;
  bool filled;
  int32_t n[kRank], order[kRank], step[kRank];

  JAXOPS_INLINE Weigher(const Interpolation& c, int32_t unit)
      : mode(c.lookup.mode), filled(c.filled) {
    unroll<kRank>([&](int k) JAXOPS_LAMBDA {
      n[k] = c.lookup.axes[k].n, order[k] = c.lookup.axes[k].order;
      step[k] = k ? step[k - 1] * n[k - 1] : unit;
    });
  }

  JAXOPS_INLINE static auto cell(const Block<A>& block, int k, int i) {
    return __builtin_convertvector(load<N>(block.cell[k] + i), typename L::Int);
  }
  JAXOPS_INLINE static auto lowest_cell(const Block<A>& block, int i) {
    return min(min(cell(block, 0, i), cell(block, 1, i)), cell(block, kRank - 1, i));
  }
  JAXOPS_INLINE AxisTaps<L> axis(const Block<A>& block, int k, int i, int more = 0) const {
    return axis_taps<L, kTaps>(mode, n[k], order[k] + more, cell(block, k, i),
                               load(block.fraction[k] + i), load(block.gain[k] + i));
  }

  JAXOPS_INLINE void weigh(Block<A>& block, int i) const {
    AxisTaps<L> axes[kRank];
    FillWeight<L> fill;
    unroll<kRank>([&](int k) JAXOPS_LAMBDA { axes[k] = axis(block, k, i); });
    store_taps<kRank, kTaps>(axes, step, i, block);
    if constexpr (kTaps == 4)
      block.idle |= uint64_t{!any_lane(lowest_cell(block, i) != kNowhere)} << i / N;
    if (!filled) return;
    unroll<kRank>([&](int k) JAXOPS_LAMBDA { fill.add(axes[k].outside, order[k]); });
    store(block.fill_weight + i, fill.value(lowest_cell(block, i) == kNowhere));
  }
};

template <int kRank, int kTaps, class A>
[[gnu::noinline]] void weigh(const Interpolation& c, int32_t unit, int begin, int end,
                             Block<A>& block) {
  const Weigher<kRank, kTaps, A> weigher(c, unit);
  for (int i = begin; i < end; i += kLanes<A>) weigher.weigh(block, i);
}

// The usual call: linear values of float32 points, in a constant fill. One loop locates and weighs
// the vectors that lie wholly inside the image or outside it, and leaves the others to `weigh`.
template <int kRank>
void find_plain(const Interpolation& c, const Span& span, int32_t unit, bool keep,
                Block<float>& block) {
  using L = Lanes<float>;
  constexpr int N = kLanes<float>;
  const Coordinates<float> coordinates(c, span);
  const Weigher<kRank, 2, float> weigher(c, unit);
  const Lookup given = c.lookup, lookup{kRank, 2, FillMode::kConstant, given.normalized, false, {}};
  uint64_t idle = 0, mixed = 0;
  for (int i = 0, count = span.count; i < count; i += N) {
    AxisTaps<L> axes[kRank];
    L::Real gains[kRank];
    L::Int cells[kRank], lowest, beyond;
    unroll<kRank>([&](int k) JAXOPS_LAMBDA {
      const auto place = locate<L>(lookup, given.axes[k], load(coordinates.point[k] + i));
      auto cell = __builtin_convertvector(place.cell, L::Int);
      if (k == 0 && count - i < N) cell = iota<L::Int>() < count - i ? cell : kNowhere;
      cells[k] = cell, gains[k] = place.gain;
      axes[k].index[0] = cell, axes[k].weight[0] = 1 - place.fraction;
      axes[k].index[1] = cell + 1, axes[k].weight[1] = place.fraction;
      lowest = k ? min(lowest, cell) : cell;
      beyond = k ? beyond | (weigher.n[k] - 2 - cell) : weigher.n[k] - 2 - cell;
    });
    const bool inside = !any_lane((lowest | beyond) < 0);
    if (keep || !inside) {
      unroll<kRank>([&](int k) JAXOPS_LAMBDA {
        store(block.cell[k] + i, cells[k]), store(block.gain[k] + i, gains[k]);
        store(block.fraction[k] + i, axes[k].weight[1]);
      });
    }
    if (inside) {
      store_taps<kRank, 2>(axes, weigher.step, i, block);
      store(block.fill_weight + i, L::real(0));
    } else if (!any_lane(lowest != kNowhere)) {
      unroll<kAllTaps<kRank, 2>>([&](int t) JAXOPS_LAMBDA {
        store(block.offset[t] + i, L::integer(0)), store(block.weight[t] + i, L::real(0));
      });
      store(block.fill_weight + i, L::real(1));
      idle |= uint64_t{1} << i / N;
    } else {
      mixed |= uint64_t{1} << i / N;
    }
  }
  block.idle = idle;
  while (mixed) {
    const int first = std::countr_zero(mixed), end = first + std::countr_one(mixed >> first);
    weigh<kRank, 2>(c, unit, first * N, end * N, block);
    mixed = mixed >> end << end;
  }
}

// The sum of the rows of `values` from `first` on, weighted along the axes below kAxes.
template <int kTaps, int kAxes, class A>
JAXOPS_INLINE Vec<A> weighted_sum(const AxisTaps<Lanes<A>>* axes, const A (*values)[kBlock], int i,
                                  int first) {
  if constexpr (kAxes == 0) {
    return load(values[first] + i);
  } else {
    Vec<A> sum = {};
    unroll<kTaps>([&](int t) JAXOPS_LAMBDA {
      const auto inner = weighted_sum<kTaps, kAxes - 1>(axes, values, i, first * kTaps + t);
      sum = add_weighted(sum, axes[kAxes - 1].weight[t], inner);
    });
    return sum;
  }
}

template <int kRank, int kTaps, class A>
void differentiate_taps(const Interpolation& c, const Block<A>& block, const A (*values)[kBlock],
                        A (*slopes)[kBlock]) {
  const Weigher<kRank, kTaps, A> weigher(c, 1);
  for (int i = 0, count = round_up(block.count, kLanes<float>); i < count; i += kLanes<A>) {
    AxisTaps<Lanes<A>> plain[kRank];
    unroll<kRank>([&](int k) JAXOPS_LAMBDA { plain[k] = weigher.axis(block, k, i); });
    unroll<kRank>([&](int along) JAXOPS_LAMBDA {
      if (weigher.order[along] + 1 == kTaps) return store(slopes[along] + i, Vec<A>{});
      AxisTaps<Lanes<A>> axes[kRank];
      unroll<kRank>([&](int k) JAXOPS_LAMBDA {
        axes[k] = k == along ? weigher.axis(block, k, i, 1) : plain[k];
      });
      Vec<A> slope = weighted_sum<kTaps, kRank>(axes, values, i, 0);
      if (weigher.filled) {
        FillWeight<Lanes<A>> fill;
        unroll<kRank>([&](int k) JAXOPS_LAMBDA {
          fill.add(axes[k].outside, weigher.order[k] + (k == along));
        });
        const auto weight = fill.value(weigher.lowest_cell(block, i) == kNowhere);
        slope = add_weighted(slope, weight, load(values[kAllTaps<kRank, kTaps>] + i));
      }
      store(slopes[along] + i, slope);
    });
  }
}

}  // namespace

template <class C>
Coordinates<C>::Coordinates(const Interpolation& c, const Span& span) {
  if (c.matrix_rows) {
    c.lookup.rank == 2 ? apply_matrix<2>(c, span, *this) : apply_matrix<3>(c, span, *this);
  } else {
    c.lookup.rank == 2 ? read_grid<2>(c, span, *this) : read_grid<3>(c, span, *this);
  }
}

template <class A>
void Block<A>::find(const Interpolation& c, const Span& span, int32_t unit, bool keep_places) {
  const Lookup& lookup = c.lookup;
  const bool flat = lookup.rank == 2, doubles = c.guide.type == DType::kF64;
  count = span.count, idle = 0;
  if constexpr (kSpecialised && sizeof(A) == 4) {
    const bool values = !(lookup.axes[0].order | lookup.axes[1].order | lookup.axes[2].order);
    if (lookup.taps == 2 && lookup.mode == FillMode::kConstant && values && !doubles) {
      return (flat ? find_plain<2> : find_plain<3>)(c, span, unit, keep_places, *this);
    }
  }
  (doubles ? locate_points<double, A> : locate_points<A, A>)(c, span, *this);
  const auto weigh_all = lookup.taps == 4   ? weigh<2, 4, A>
                         : lookup.taps == 2 ? (flat ? weigh<2, 2, A> : weigh<3, 2, A>)
                                            : (flat ? weigh<2, 1, A> : weigh<3, 1, A>);
  weigh_all(c, unit, 0, span.padded(), *this);
}

template <class A>
void Block<A>::differentiate(const Interpolation& c, const A (*values)[kBlock],
                             A (*slopes)[kBlock]) const {
  const auto run = c.lookup.taps == 4   ? differentiate_taps<2, 4, A>
                   : c.lookup.rank == 2 ? differentiate_taps<2, 2, A>
                                        : differentiate_taps<3, 2, A>;
  run(c, *this, values, slopes);
}

template struct Coordinates<float>;
template struct Coordinates<double>;
template struct Block<float>;
template struct Block<double>;

}  // namespace jaxops::cpu
