// Any convolution, as matrix products with a row for each active pixel. A table of pointers finds
// each window where it lies, and the products go straight to the result. The input's gradient goes
// the other way: it multiplies the pixels' cotangents with a run's weights, and adds the rows to
// that run of their windows.
#include "cpu/conv/bands.h"
#include "cpu/conv/product.h"
#include "cpu/conv/strategies.h"
#include "cpu/conv/windows.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

constexpr int64_t kTile = 4 * kRowsAtOnce;  // pixels
// A slab of weights stays in L2, and so does a slab of their gradient with its totals.
constexpr int64_t kSlabBytes = 512 << 10;
constexpr int64_t kSumBytes = 160 << 10;
constexpr int64_t kMostColumnsAside = 256;
constexpr int64_t kMostRunsAtOnce = 256;  // which bounds the table

// Slabs of at most these taps, and channels of a group. Whole groups come together up to `weights`.
std::vector<Slab> cut(const ConvShape& s, int64_t weights, int64_t taps, int64_t in, int64_t out) {
  const bool whole = taps >= s.taps() && in >= s.group_in() && out >= s.group_out();
  const int64_t groups = whole ? even_length(s.groups, weights / s.depth() / s.group_out()) : 1;
  return slabs_of(s, groups, taps, in, out);
}

// The columns of a slab of weights, which has whole panels. With few pixels, only slabs make tasks.
template <class A>
int64_t slab_columns(const Mask& mask, int64_t columns, int64_t depth) {
  constexpr int64_t kFewPixels = 8 * kTile, kFewestSlabs = 8;
  const int64_t fitting = kSlabBytes / sizeof(A) / depth;
  const bool few = mask.full() && mask.total() <= kFewPixels;
  return even_length(columns, few ? std::min(fitting, columns / kFewestSlabs) : fitting, kPanel<A>);
}

// Whether so many taps fall on the padding that skipping them repays adding up the others in
// memory.
bool often_padded(const ConvShape& s, const Windows& windows) {
  return !windows.joins() && s.taps() <= kLongestFloatSum && estimate_cost_by_taps(s) < 0.95;
}

// A slab's groups, and the channels that it has of each.
struct Extent {
  int64_t groups, in, out;

  Extent(const ConvShape& s, const Slab& slab)
      : groups(ceil_div<int64_t>(slab.in.size(), s.group_in())),
        in(slab.in.size() / groups),
        out(slab.out.size() / groups) {}
};

// Calls f(tile) for tiles of nearly equal sizes.
template <class F>
void for_tiles(std::span<const Pixel> pixels, F&& f) {
  const int64_t count = pixels.size(), size = even_length(count, kTile, kRowsAtOnce);
  for (int64_t i = 0; i < count; i += size) f(pixels.subspan(i, std::min(size, count - i)));
}

// One thread's memory, for any pass.
template <class A>
class Tile {
 public:
  Tile(const Conv& c, const Windows& windows, int64_t runs)
      : c_(c),
        windows_(windows),
        often_padded_(often_padded(c.shape, windows)),
        table_(runs * kTile),
        zeros_(c.shape.in_channels * windows.taps_per_run()),
        edges_(windows.joins() ? runs * kTile * windows.length() : 0) {}

  void forward(const Band<A>& band, const A* bias) {
    const Extent e(c_.shape, band.slab);
    const Panels<A> panels{c_.shape.depth(), e.out};
    if (pack(band.slab, panels, 1, false) && often_padded_) {
      by_taps_ = all_finite(right_.data(), e.groups * panels.size());
    }
    if (by_taps_) return forward_by_taps(band, panels, bias);
    for_tiles(band.pixels, [&](std::span<const Pixel> pixels) {
      for (size_t i = 0; i < pixels.size(); ++i) y_[i] = band.y.at(pixels[i].index);
      Ahead ahead = look_ahead(band, pixels);
      for (int64_t first = 0; first < windows_.runs(); first += kMostRunsAtOnce) {
        const Range runs{first, std::min(first + kMostRunsAtOnce, windows_.runs())};
        point(band.x, pixels, runs);
        for (int64_t g = 0; g < e.groups; ++g) {
          panels.for_each([&](int64_t column, int64_t count, int64_t offset, int64_t step) {
            const int64_t channel = g * e.out + column;
            multiply<A>({table_.data(), g * e.in, std::ssize(pixels), runs.size(), kTile},
                        &right_[g * panels.size() + offset + first * windows_.length() * step],
                        {runs.size() * windows_.length(), count},
                        {y_, channel, first > 0, bias + band.slab.out.begin + channel}, ahead);
          });
        }
      }
    });
  }

  // Each run is one tap, and its products go straight to the input's gradient.
  void input_gradient(const Band<A>& band, bool add) {
    const Extent e(c_.shape, band.slab);
    const Panels<A> panels{e.out, e.in};
    pack(band.slab, panels, windows_.runs(), true);
    for_taps(band, add, [&](int64_t tap, int64_t rows, Ahead& ahead) {
      for (int64_t g = 0; g < e.groups; ++g) {
        multiply<A>({y_, g * e.out, rows}, &right_[(g * windows_.runs() + tap) * panels.size()],
                    panels, {table_.data(), g * e.in, add}, ahead);
      }
    });
  }

  // Runs of few channels would leave vectors part empty, so several are multiplied aside at once.
  void joined_input_gradient(const Band<A>& band, int64_t together) {
    const int64_t length = windows_.length(), channels = band.x.step;
    const Panels<A> panels{c_.shape.out_channels, together * length};
    const std::vector<A*> aside = row_pointers(edges_.data(), kTile, panels.columns);
    pack(band.slab, panels, windows_.runs() / together, true);
    for_tiles(band.pixels, [&](std::span<const Pixel> pixels) {
      Ahead ahead = look_ahead(band, pixels);
      int listed[kTile], whole = 0;
      for_inner(band.x, pixels, true, [&](int i) JAXOPS_LAMBDA {
        y_[whole] = band.y.at(pixels[i].index), listed[whole++] = i;
      });
      for (int64_t first = 0; first < windows_.runs(); first += together) {
        int rows = whole;
        for (const int i : at_edges_) {
          int64_t run = first;
          while (run < first + together && !windows_.held(band.x, pixels[i], run).second) ++run;
          if (run < first + together) y_[rows] = band.y.at(pixels[i].index), listed[rows++] = i;
        }
        multiply<A>({y_, 0, rows}, &right_[first / together * panels.size()], panels,
                    {aside.data(), 0, false}, ahead);
        for (int64_t run = first; run < first + together; ++run) {
          const int64_t column = (run - first) * length, offset = windows_.offset(run) * channels;
          for (int r = 0; r < whole; ++r)
            add_run(aside[r] + column, corners_[listed[r]] + offset, length);
          for (int r = whole; r < rows; ++r) {
            const auto [taps, to] = windows_.held(band.x, pixels[listed[r]], run);
            if (to) add_run(aside[r] + column + taps.begin * channels, to, taps.size() * channels);
          }
        }
      }
    });
  }

  void kernel_gradient(const Band<A>& band, A* sums, int64_t step) {
    const Extent e(c_.shape, band.slab);
    const int joined = windows_.taps_per_run();
    const Range runs{band.slab.taps.begin / joined, band.slab.taps.end / joined};
    const int64_t length = joined * e.in;
    const std::vector<A*> rows = row_pointers(sums, length, step);
    reserve(kTile * kPanel<A>);
    // Multiplies `count` pairs of a row of the table and of `y_`, for some of the runs.
    const auto add = [&](Range some, int64_t count, bool neighbours, Ahead& ahead) {
      const Panels<A> panels{count, e.out};
      const bool in_place = neighbours && e.out % kLanes<A> == 0;
      for (int64_t g = 0; g < e.groups; ++g) {
        panels.for_each([&](int64_t column, int64_t size, int64_t, int64_t width) {
          const int64_t channel = g * e.out + column;
          for (int64_t i = 0; i < count && !in_place; ++i)
            copy_run(y_[i] + channel, &right_[i * width], size);
          for (int64_t r = some.begin; r < some.end; ++r) {
            multiply_transposed<A>({&table_[(r - some.begin) * kTile], g * e.in, length},
                                   in_place ? y_[0] + channel : right_.data(),
                                   {count, size, in_place ? band.y.step : width},
                                   {rows.data(), (r - runs.begin) * length * step + channel, true},
                                   ahead);
          }
        });
      }
    };
    if (often_padded_) {
      for_taps(band, false, [&](int64_t tap, int64_t count, Ahead& ahead) {
        add({tap, tap + 1}, count, false, ahead);
      });
      // That skips the padding, whose product with a cotangent that is not finite is NaN.
      for (const Pixel& p : band.pixels) {
        if (all_finite(band.y.at(p.index), band.slab.out.size())) continue;
        table_[0] = zeros_.data();
        y_[0] = band.y.at(p.index);
        Ahead none;
        for (int64_t tap = runs.begin; tap < runs.end; ++tap) {
          if (!windows_.held(band.x, p, tap).second) add({tap, tap + 1}, 1, false, none);
        }
      }
      return;
    }
    for_tiles(band.pixels, [&](std::span<const Pixel> pixels) {
      point(band.x, pixels, runs);
      for (size_t i = 0; i < pixels.size(); ++i) y_[i] = band.y.at(pixels[i].index);
      Ahead ahead = look_ahead(band, pixels);
      add(runs, pixels.size(), contiguous(pixels), ahead);
    });
  }

 private:
  static bool contiguous(std::span<const Pixel> pixels) {
    return pixels.back().index - pixels.front().index < std::ssize(pixels);
  }

  void find_corners(const View<A>& x, std::span<const Pixel> pixels) {
    int* edge = edge_list_;
    windows_.for_corners(x, pixels, [&](size_t i, A* corner) JAXOPS_LAMBDA {
      corners_[i] = corner;
      if (!corner) *edge++ = i;
    });
    at_edges_ = {edge_list_, edge};
  }

  // Finds the corners, and calls f(i) for the pixels that have one. Neighbours that are `added` to
  // come far apart if their vectors overlap, or each load would wait for the store before it.
  template <class F>
  JAXOPS_INLINE void for_inner(const View<A>& x, std::span<const Pixel> pixels, bool added, F&& f) {
    find_corners(x, pixels);
    const int apart = added && c_.shape.group_in() % kLanes<A> ? kLanes<A> / 2 : 1;
    for (int first = 0; first < apart; ++first) {
      for (int i = first; i < std::ssize(pixels); i += apart) {
        if (corners_[i]) f(i);
      }
    }
  }

  // Calls f(tap, rows, ahead) for each tile and tap, with the table and `y_` pointing at the pairs
  // of an input and an output that the tap joins. Each run must be one tap.
  template <class F>
  JAXOPS_INLINE void for_taps(const Band<A>& band, bool added, F&& f) {
    for_tiles(band.pixels, [&](std::span<const Pixel> pixels) {
      Ahead ahead = look_ahead(band, pixels);
      A* inner[kTile] = {};
      int64_t whole = 0;
      for_inner(band.x, pixels, added, [&](int i) JAXOPS_LAMBDA {
        y_[whole] = band.y.at(pixels[i].index), inner[whole++] = corners_[i];
      });
      for (int64_t tap = band.slab.taps.begin; tap < band.slab.taps.end; ++tap) {
        shift(inner, whole, windows_.offset(tap) * band.x.step, table_.data());
        int64_t rows = whole;
        for (const int i : at_edges_) {
          A* const at = windows_.held(band.x, pixels[i], tap).second;
          if (at) y_[rows] = band.y.at(pixels[i].index), table_[rows++] = at;
        }
        if (rows) f(tap, rows, ahead);
      }
    });
  }

  // Adds the result up tap by tap, which skips the padding.
  void forward_by_taps(const Band<A>& band, Panels<A> panels, const A* bias) {
    const Extent e(c_.shape, band.slab);
    for (const Pixel& p : band.pixels) {
      copy_run(bias + band.slab.out.begin, band.y.at(p.index), band.slab.out.size());
    }
    for_taps(band, false, [&](int64_t tap, int64_t rows, Ahead& ahead) {
      for (int64_t g = 0; g < e.groups; ++g) {
        panels.for_each([&](int64_t column, int64_t count, int64_t offset, int64_t step) {
          multiply<A>({table_.data(), g * e.in, rows},
                      &right_[g * panels.size() + offset + tap * e.in * step], {e.in, count},
                      {y_, g * e.out + column, true}, ahead);
        });
      }
    });
  }

  // Adds to each pointer, and to a few more.
  static void shift(A* const* from, int64_t count, int64_t offset, A** to) {
    for (int64_t i = 0; i < count; i += kLanes<uintptr_t>) {
      store(reinterpret_cast<uintptr_t*>(to + i),
            load(reinterpret_cast<const uintptr_t*>(from + i)) + uintptr_t(offset * sizeof(A)));
    }
  }

  // Fills the table. Padding points at zeros, and a run that is cut short at a padded copy.
  void point(const View<A>& x, std::span<const Pixel> pixels, Range runs) {
    find_corners(x, pixels);
    A* edge = edges_.data();
    for (int64_t run = runs.begin; run < runs.end; ++run) {
      A** const row = &table_[(run - runs.begin) * kTile];
      shift(corners_, pixels.size(), windows_.offset(run) * x.step, row);
      for (const int i : at_edges_) {
        const auto [taps, at] = windows_.held(x, pixels[i], run);
        row[i] = at ? at : zeros_.data();
        if (!at || taps.size() == windows_.taps_per_run()) continue;
        copy_run(zeros_.data(), edge, windows_.length());
        copy_run(at, edge + taps.begin * x.step, taps.size() * x.step);
        row[i] = std::exchange(edge, edge + windows_.length());
      }
    }
  }

  // What the next tile will be the first to touch, if these pixels and their channels have no gaps.
  Ahead look_ahead(const Band<A>& band, std::span<const Pixel> pixels) const {
    const Pixel& last = pixels.back();
    const int64_t count = pixels.size();
    Ahead ahead;
    if (!contiguous(pixels)) return ahead;
    if (!Images::output(c_).staged() && band.slab.out.size() == band.y.step) {
      ahead.add(band.y.at(last.index), band.y.step, count * band.y.step);
    }
    if (!Images::input(c_).staged() && band.slab.in.size() == band.x.step) {
      const int64_t end = std::clamp(windows_.end(last), band.x.pixels.begin, band.x.pixels.end);
      ahead.add(band.x.at(end), 0,
                count * c_.shape.in_plane() / c_.shape.out_plane() * band.x.step);
    }
    return ahead;
  }

  // Makes a slab into right factors: `pieces` for each group, which share out its rows. Returns
  // false if they were made already.
  bool pack(const Slab& slab, Panels<A> panels, int64_t pieces, bool transposed) {
    if (std::exchange(packed_, slab) == slab) return false;
    const ConvShape& s = c_.shape;
    const int64_t matrices = Extent(s, slab).groups * pieces, step = s.out_channels;
    reserve(matrices * panels.size());
    for (int64_t matrix = 0; matrix < matrices; ++matrix) {
      const int64_t row = matrix % pieces * (s.depth() / pieces) + slab.in.begin % s.group_in();
      const int64_t origin = row * step + slab.out.begin + matrix / pieces * s.group_out();
      panels.for_each([&](int64_t column, int64_t count, int64_t offset, int64_t width) {
        A* const to = &right_[matrix * panels.size() + offset];
        if (count < width) std::fill_n(to, panels.depth * width, A{});
        const Block block = transposed ? Block{origin + column * step, step, count, panels.depth}
                                       : Block{origin + column, step, panels.depth, count};
        read_kernel(c_, block, transposed, to, width);
      });
    }
    return true;
  }

  void reserve(int64_t size) {
    if (size > capacity_) right_ = Scratch<A>(capacity_ = size);
  }

  const Conv& c_;
  const Windows& windows_;
  const bool often_padded_;
  std::vector<A*> table_;  // (runs, kTile)
  A *y_[kTile], *corners_[kTile] = {};
  int edge_list_[kTile];
  std::span<const int> at_edges_;  // the pixels of a tile that have no corner
  std::vector<A> zeros_;
  Scratch<A> edges_, right_;
  int64_t capacity_ = 0;
  Slab packed_{};
  bool by_taps_ = false;
};

template <class A>
void forward(Device device, const Conv& c, const Mask& mask) {
  const ConvShape& s = c.shape;
  const Windows windows(s);
  const std::vector<A> bias = read_bias<A>(c);
  const auto slabs = cut(s, kSlabBytes / sizeof(A), s.taps(), s.group_in(),
                         slab_columns<A>(mask, s.group_out(), s.depth()));
  sweep_forward<A>(device, c, mask, slabs, [&]() -> Work<A> {
    const auto tile =
        std::make_shared<Tile<A>>(c, windows, std::min(windows.runs(), kMostRunsAtOnce));
    return [&, tile](const Band<A>& band) { tile->forward(band, bias.data()); };
  });
}

template <class A>
void input_gradient(Device device, const Conv& c, const Mask& mask) {
  const ConvShape& s = c.shape;
  const Windows windows(s);
  const int64_t in = slab_columns<A>(mask, s.group_in(), int64_t{s.taps()} * s.group_out());
  const auto slabs =
      cut(s, kSlabBytes / sizeof(A), s.taps(), windows.joins() ? s.group_in() : in, s.group_out());
  // Whether each input lies under exactly one tap.
  const auto tiled = [](const ConvAxis& a) {
    return a.taps == a.stride && a.extent() == a.taps && int64_t{a.m} * a.stride - a.low >= a.n;
  };
  const bool overwrites =
      mask.full() && !windows.joins() && tiled(s.layers) && tiled(s.rows) && tiled(s.columns);
  int64_t together =
      windows.joins() ? std::max<int64_t>(kMostColumnsAside / windows.length(), 1) : 1;
  while (windows.runs() % together) --together;
  sweep_input_gradient<A>(device, c, mask, slabs, overwrites, [&]() -> Work<A> {
    return [&, tile = std::make_shared<Tile<A>>(c, windows, together)](const Band<A>& band) {
      windows.joins() ? tile->joined_input_gradient(band, together)
                      : tile->input_gradient(band, !overwrites);
    };
  });
}

template <class A>
void kernel_gradient(Device device, const Conv& c, const Mask& mask) {
  const ConvShape& s = c.shape;
  const Windows windows(s);
  // A slab is about as wide as it is high, so that both factors are read seldom.
  constexpr int64_t kFewestColumns = 128;
  const int64_t most = kSumBytes / sizeof(A);
  const int64_t out =
      even_length(s.group_out(), std::max(most / s.depth(), kFewestColumns), kPanel<A>);
  const int64_t rows = most / std::min<int64_t>(out, s.group_out());
  // Channels are split before taps, which read the same inputs.
  const int64_t fewest = 2 * kRowsAtOnce;
  const int64_t in = windows.joins()
                         ? s.group_in()
                         : even_length(s.group_in(), std::max(rows / s.taps(), fewest), fewest);
  const int64_t length = std::min(in * windows.taps_per_run(), windows.length());
  const int64_t runs = even_length(windows.runs(), std::min(2 * rows / length, kMostRunsAtOnce));
  const auto slabs = cut(s, most, runs * windows.taps_per_run(), in, out);
  sweep_kernel_gradient<A>(device, c, mask, slabs, kTile, [&]() -> SumWork<A> {
    const auto tile = std::make_shared<Tile<A>>(c, windows, runs);
    return [tile](const Band<A>& band, A* sums, int64_t step) {
      tile->kernel_gradient(band, sums, step);
    };
  });
}

}  // namespace

bool run_direct(Device device, Pass pass, const Conv& c, const Mask& mask) {
  with_sums(c, [&]<class A>(A) {
    (pass == Pass::kForward         ? forward<A>
     : pass == Pass::kInputGradient ? input_gradient<A>
                                    : kernel_gradient<A>)(device, c, mask);
  });
  return true;
}

}  // namespace jaxops::cpu::conv
