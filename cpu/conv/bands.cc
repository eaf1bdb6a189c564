#include "cpu/conv/bands.h"

#include "cpu/conv/partial_sums.h"
#include "cpu/simd/sums.h"

namespace jaxops::cpu::conv {
namespace {

// A band's inputs and outputs stay in L2.
constexpr int64_t kBandBytes = 512 << 10, kMostBandPixels = 4096;
// Enough tasks to share out, each with enough pixels to repay a pass over the weights.
constexpr int64_t kTasks = 32, kFewTasks = 8;
constexpr int64_t kFewestPixelsPerBand = 24, kFewestProductsPerBand = 1 << 19;

// The share of an image that lies between the first tap of a window and its last.
double overlap(const ConvShape& s) {
  return double(s.layers.extent() - 1) / s.layers.n +
         double(s.rows.extent() - 1) / s.rows.n / s.layers.n +
         double(s.columns.extent() - 1) / s.in_plane();
}

// Cuts the inputs or the outputs into bands, of which `active(range)` counts the pixels.
template <class A, class F>
std::vector<Range> cut(const Conv& c, const Mask& mask, std::span<const Slab> slabs, bool inputs,
                       F&& active) {
  const ConvShape& s = c.shape;
  const int64_t plane = inputs ? s.in_plane() : s.out_plane(), size = s.images * plane;
  const int64_t row = inputs ? s.columns.n : s.columns.m;
  const double image =
      double(s.in_plane()) * slabs[0].in.size() + s.out_plane() * slabs[0].out.size();
  int64_t shortest = 1, longest = kBandBytes / sizeof(A) * plane / image;
  if (inputs || Images::input(c).is_copied()) {
    // Neighbouring bands both copy the inputs where they overlap, or both list the outputs.
    longest = std::max<int64_t>(longest, std::min(2 * overlap(s), 1.0) * plane);
    shortest += std::min<int64_t>(std::min(4 * overlap(s), 1.0) * plane, size / kFewTasks);
  } else {
    longest = std::min(longest, kMostBandPixels * mask.size() / (mask.total() + 1));
  }
  longest = std::max(longest, 4 * kFewestPixelsPerBand), shortest = std::min(shortest, longest);
  const int64_t bands = std::ssize(slabs) >= kFewTasks ? 1 : kTasks / std::ssize(slabs);
  const int64_t enough =
      std::max({ceil_div(mask.total(), bands), kFewestProductsPerBand / s.weights(),
                std::min(kFewestPixelsPerBand, mask.total() / 2 + 1)});
  std::vector<Range> found;
  for (int64_t begin = 0, end; begin < size; begin = end) {
    end = first_where({std::min(begin + shortest, size), std::min(begin + longest, size)},
                      [&](int64_t end) { return active(Range{begin, end}) >= enough; });
    if (end - begin >= row) end = end - begin >= plane ? end / plane * plane : round_up(end, row);
    found.push_back({begin, end});
  }
  return found;
}

template <class A>
std::vector<Range> cut_outputs(const Conv& c, const Mask& mask, std::span<const Slab> slabs) {
  return cut<A>(c, mask, slabs, false, [&](Range outputs) { return mask.count(outputs); });
}

// What one thread works with.
template <class A>
struct Worker {
  explicit Worker(const Conv& c) : x(Images::input(c)), y(Images::output(c)) {}

  // Returns the range from the first active output to the last.
  Range list(const Mask& mask, Range outputs) {
    mask.list(outputs, pixels);
    if (pixels.empty()) return {outputs.end, outputs.end};
    return {pixels.front().index, pixels.back().index + 1};
  }

  Stage<A> x, y;
  std::vector<Pixel> pixels;
};

// Calls f(worker, work, slab, i) for each slab and each i below `count`.
template <class A, class Make, class F>
void for_tasks(Device device, const Conv& c, const Mask& mask, std::span<const Slab> slabs,
               int64_t count, const Make& make, F&& f) {
  parallel(device, slabs.size() * count, cost_of(c, mask.total()), [&](Tasks& tasks) {
    Worker<A> worker(c);
    const auto work = make();
    tasks.for_each([&](int64_t task) { f(worker, work, slabs[task / count], task % count); });
  });
}

}  // namespace

std::vector<Slab> slabs_of(const ConvShape& s, int64_t groups, int64_t taps, int64_t in,
                           int64_t out) {
  const int64_t gi = s.group_in(), go = s.group_out();
  std::vector<Slab> slabs;
  for (int64_t g = 0; g < s.groups; g += groups) {
    const int64_t last = std::min<int64_t>(g + groups, s.groups) - 1;
    for (int64_t t = 0; t < s.taps(); t += taps) {
      for (int64_t i = 0; i < gi; i += in) {
        for (int64_t o = 0; o < go; o += out) {
          slabs.push_back({{g * gi + i, last * gi + std::min(i + in, gi)},
                           {g * go + o, last * go + std::min(o + out, go)},
                           {t, std::min<int64_t>(t + taps, s.taps())}});
        }
      }
    }
  }
  return slabs;
}

template <class A>
void sweep_forward(Device device, const Conv& c, const Mask& mask, std::span<const Slab> slabs,
                   const MakeWork<A>& make) {
  const Images y = Images::output(c);
  const auto bands = cut_outputs<A>(c, mask, slabs);
  if (c.base.data != c.y.data) prepare_result(c.y);
  const auto task = [&](Worker<A>& w, const Work<A>& work, const Slab& slab, int64_t band) {
    const Range all = bands[band], out = w.list(mask, all);
    y.fill({all.begin, out.begin}, slab.out, c.base);
    y.fill({out.end, all.end}, slab.out, c.base);
    if (w.pixels.empty()) return;
    const bool full = std::ssize(w.pixels) == out.size();
    work({slab, w.pixels, w.x.read(read_by(c.shape, out), slab.in),
          full ? w.y.place(out, slab.out) : w.y.start(out, slab.out, c.base)});
    w.y.write();
  };
  for_tasks<A>(device, c, mask, slabs, bands.size(), make, task);
}

template <class A>
void sweep_input_gradient(Device device, const Conv& c, const Mask& mask,
                          std::span<const Slab> slabs, bool overwrites, const MakeWork<A>& make) {
  const ConvShape& s = c.shape;
  const auto bands = cut<A>(c, mask, slabs, true, [&](Range inputs) {
    const auto near = [&](int64_t input) {
      return std::min<int64_t>(double(input) * s.out_plane() / s.in_plane(), mask.size());
    };
    return mask.count({near(inputs.begin), near(inputs.end)});
  });
  prepare_result(c.x);
  const auto task = [&](Worker<A>& w, const Work<A>& work, const Slab& slab, int64_t band) {
    const Range in = bands[band], out = w.list(mask, readers_of(s, in));
    if (!w.pixels.empty()) {
      work({slab, w.pixels, overwrites ? w.x.place(in, slab.in) : w.x.start(in, slab.in),
            w.y.read(out, slab.out)});
    } else if (c.x_select.data) {
      w.x.start(in, slab.in);
    } else {
      return Images::input(c).fill(in, slab.in);
    }
    w.x.write();
  };
  for_tasks<A>(device, c, mask, slabs, bands.size(), make, task);
}

template <class A>
void sweep_kernel_gradient(Device device, const Conv& c, const Mask& mask,
                           std::span<const Slab> slabs, int64_t tile,
                           const std::function<SumWork<A>()>& make) {
  const ConvShape& s = c.shape;
  const auto bands = cut_outputs<A>(c, mask, slabs);
  const PartialSums<A> partial(c, slabs.size(), mask.total(), mask.total());
  // The additions to the sums between two carries. Tiles and partial sums take their own share.
  const int64_t block = kLongestFloatSum - kMostPartialSums - tile;

  const auto task = [&](Worker<A>& w, const SumWork<A>& work, const Slab& slab, int64_t part) {
    const int64_t channels = std::min<int64_t>(slab.in.size(), s.group_in());
    const int64_t step = odd_step<A>(slab.out.size()), size = slab.taps.size() * channels * step;
    const Scratch<A> sums(size);
    std::fill_n(sums.data(), size, A{});
    Totals<A> totals;
    int64_t room = block;
    const Range wanted = share(part, partial.count(), mask.total());
    const auto output = [&](int64_t active) {
      return first_where({0, mask.size()}, [&](int64_t o) { return mask.count({0, o}) >= active; });
    };
    const Range mine{output(wanted.begin), output(wanted.end)};
    for (const Range& band : bands) {
      if (band.end <= mine.begin || band.begin >= mine.end) continue;
      const Range out =
          w.list(mask, {std::max(band.begin, mine.begin), std::min(band.end, mine.end)});
      if (w.pixels.empty()) continue;
      Band<A> some{slab, {}, w.x.read(read_by(s, out), slab.in), w.y.read(out, slab.out)};
      for (std::span<const Pixel> rest = w.pixels; !rest.empty();) {
        if (room == 0) totals.carry(sums.data(), size, false), room = block;
        some.pixels = rest.first(std::min<int64_t>(rest.size(), room * tile));
        work(some, sums.data(), step);
        room -= ceil_div<int64_t>(some.pixels.size(), tile);
        rest = rest.subspan(some.pixels.size());
      }
    }
    totals.carry(sums.data(), size, true);
    const A* from = sums.data();
    for (int64_t tap = slab.taps.begin; tap < slab.taps.end; ++tap) {
      const int64_t first = tap * s.group_in() + slab.in.begin % s.group_in();
      for (int64_t row = first; row < first + channels; ++row, from += step) {
        copy_run(from, partial[part] + row * s.out_channels + slab.out.begin, slab.out.size());
      }
    }
  };
  for_tasks<A>(device, c, mask, slabs, partial.count(), make, task);
  partial.finish(device);
}

#define JAXOPS_SWEEPS(A)                                                                       \
  template void sweep_forward(Device, const Conv&, const Mask&, std::span<const Slab>,         \
                              const MakeWork<A>&);                                             \
  template void sweep_input_gradient(Device, const Conv&, const Mask&, std::span<const Slab>,  \
                                     bool, const MakeWork<A>&);                                \
  template void sweep_kernel_gradient(Device, const Conv&, const Mask&, std::span<const Slab>, \
                                      int64_t, const std::function<SumWork<A>()>&);
JAXOPS_SWEEPS(float)
JAXOPS_SWEEPS(double)

}  // namespace jaxops::cpu::conv
