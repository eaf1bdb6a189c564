// RoIAlign, as two passes for each row of bins. Forwards, the rows under it are summed into one,
// in vectors along the width, and that row's columns are summed into bins, in vectors along the
// channels. Backwards, a task owns a band of rows, and adds the boxes into it in their order.
#include <numeric>

#include "cpu/regions/align_plan.h"
#include "cpu/regions/align_slabs.h"
#include "cpu/runtime.h"

namespace jaxops {
namespace cpu {
namespace {

constexpr int64_t kBandBytes = 512 << 10, kBinBytes = 16 << 10;
constexpr int64_t kFewestTasks = 16;
constexpr int kUnroll = 4;

// Whole vectors run this far past the end of a scratch array.
constexpr int64_t kSlack = 16;

// Scratch for a row of pixels, with the pixel of zeros before it.
template <class A>
class PixelRow {
 public:
  PixelRow(int64_t length, int64_t width)
      : margin_(round_up(width, kSlack)), memory_(margin_ + length + kSlack) {
    std::fill_n(memory_.data(), margin_, 0);
  }
  A* data() const { return memory_.data() + margin_; }

 private:
  int64_t margin_;
  Scratch<A> memory_;
};

// to[i] = the sum of weight * from[index * pitch + i], for i in [0, U * N).
template <int N, int U, class T, class A, size_t kTaps>
JAXOPS_INLINE void sum_taps(std::span<const Tap<A>, kTaps> taps, const T* from, int64_t pitch,
                            A* to) {
  Vec<A, N> sums[U] = {};
  const auto add = [&](const Tap<A>& tap) JAXOPS_LAMBDA {
    const T* at = from + tap.index * pitch;
    unroll<U>([&](auto u) JAXOPS_LAMBDA { sums[u] += tap.weight * load_as<A, N>(at + u * N); });
  };
  if constexpr (kTaps == std::dynamic_extent) {
    for (const Tap<A>& tap : taps) add(tap);
  } else {
    unroll<kTaps>([&](auto t) JAXOPS_LAMBDA { add(taps[t]); });
  }
  unroll<U>([&](auto u) JAXOPS_LAMBDA { store(to + u * N, sums[u]); });
}

template <class T, class A>
void sum_rows(std::span<const Tap<A>> taps, const std::vector<Interval>& runs, const T* slab,
              int64_t pitch, int64_t width, A* row) {
  constexpr int N = kLanes<A>;
  for (const Interval& run : runs) {
    const int64_t end = run.end * width;
    int64_t i = run.begin * width;
    for (; i + kUnroll * N <= end; i += kUnroll * N)
      sum_taps<N, kUnroll>(taps, slab + i, pitch, row + i);
    for (; i + N <= end; i += N) sum_taps<N, 1>(taps, slab + i, pitch, row + i);
    if (i < end && end >= N) {
      sum_taps<N, 1>(taps, slab + end - N, pitch, row + end - N);
    } else {
      for (; i < end; ++i) sum_taps<1, 1>(taps, slab + i, pitch, row + i);
    }
  }
}

template <class A, size_t kTaps>
using Fixed = std::span<const Tap<A>, kTaps>;

// Makes a pixel of `to` from each of the lists [begin, end). A vector that is wider than a pixel
// spills into the next one, before that is written.
template <class A>
void sum_pixels(const TapLists<A>& lists, int64_t begin, int64_t end, const A* from, int64_t width,
                A* to) {
  const auto in_vectors = [&]<int N, int U, bool kNarrow = false>() JAXOPS_LAMBDA {
    const auto each = [&](auto list) JAXOPS_LAMBDA {
      for (int64_t i = begin; i < end; ++i, to += width) {
        for (int64_t c = 0; c < (kNarrow ? 1 : width); c += N * U) {
          sum_taps<N, U>(list(i), from + c, N == 1 ? 1 : width, to + c);
        }
      }
    };
    const Tap<A>* const taps = lists.taps.data();
    const int64_t* const starts = lists.starts.data();
    if (lists.length == 2) return each([=](int64_t i) { return Fixed<A, 2>(taps + 2 * i, 2); });
    if (lists.length == 3) return each([=](int64_t i) { return Fixed<A, 3>(taps + 3 * i, 3); });
    if (lists.length == 4) return each([=](int64_t i) { return Fixed<A, 4>(taps + 4 * i, 4); });
    each([=](int64_t i) { return std::span(taps + starts[i], taps + starts[i + 1]); });
  };
  constexpr int N = kLanes<A>;
  if (width == 1) return in_vectors.template operator()<1, 1, true>();
  if (width <= 4) return in_vectors.template operator()<4, 1, true>();
  if (width % (4 * N) == 0) return in_vectors.template operator()<N, 4>();
  if (width % (2 * N) == 0) return in_vectors.template operator()<N, 2>();
  in_vectors.template operator()<N, 1>();
}

// The transpose of `sum_taps`, into the rows from `top`.
template <int U, class A>
JAXOPS_INLINE void add_taps(std::span<const Tap<A>> taps, const A* from, int32_t top, int64_t pitch,
                            A* to) {
  constexpr int N = kLanes<A>;
  Vec<A> v[U];
  unroll<U>([&](auto u) JAXOPS_LAMBDA { v[u] = load(from + u * N); });
  for (const Tap<A> tap : taps) {
    A* at = to + (tap.index - top) * pitch;
    unroll<U>([&](auto u)
                  JAXOPS_LAMBDA { store(at + u * N, load(at + u * N) + tap.weight * v[u]); });
  }
}

// Adds one row of bins to the rows `taps` of a band that starts at row `top`.
template <class A>
void spread(const BoxPlan<A>& plan, std::span<const Tap<A>> taps, const A* bins, int64_t width,
            A* row, int32_t top, int64_t pitch, A* band) {
  constexpr int N = kLanes<A>;
  const int32_t left = plan.runs[0].begin;
  for (const Interval& run : plan.runs) {
    const int64_t length = (run.end - run.begin) * width;
    sum_pixels(plan.columns, run.begin - left, run.end - left, bins, width, row);
    if (length % N) store(row + length, Vec<A>{});  // the last vector adds zeros to what follows
    A* to = band + run.begin * width;
    int64_t i = 0;
    for (; i + kUnroll * N <= length; i += kUnroll * N)
      add_taps<kUnroll>(taps, row + i, top, pitch, to + i);
    for (; i < length; i += N) add_taps<1>(taps, row + i, top, pitch, to + i);
  }
}

// The boxes of one level, by image, and within an image in their order.
struct Members {
  template <class A>
  Members(const Align& a, A) : starts(a.images() + 2) {
    const auto each = [&](auto visit) {
      for (int64_t box = 0; box < a.all_boxes(); ++box) {
        const int64_t image = a.boxes.image<A>(box);
        if (image >= 0) visit(box, box / a.boxes.count * a.boxes.stack + image);
      }
    };
    each([&](int64_t, int64_t image) { ++starts[image + 2]; });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    boxes.resize(starts.back());
    each([&](int64_t box, int64_t image) { boxes[starts[image + 1]++] = box; });
  }

  std::vector<int64_t> starts, boxes;  // an image's members are [starts[image], starts[image + 1])
};

template <class A>
struct Job : Members {
  Job(Device device, const Align& call)
      : Members(call, A{}),
        a(call),
        slabs(call, double(boxes.size()) / max<int64_t>(a.images(), 1)),
        plans(boxes.size()),
        pitch(a.x.n * slabs.width) {
    const int64_t cost = std::ssize(plans) * (a.y.bins + int64_t{a.x.bins}) * 2048;
    parallel(device, plans.size(), cost, [&](Tasks& tasks) {
      tasks.for_each(
          [&](int64_t i) { plans[i] = BoxPlan<A>(a, a.boxes.row<A>(boxes[i]), slabs.width); });
    });
  }

  // The bytes that the passes move.
  int64_t cost() const {
    double cells = 0;
    for (const BoxPlan<A>& p : plans) cells += double(p.rows.taps.size()) * p.columns.taps.size();
    return min((cells + 4.0 * plans.size() * box_pixels) * channels * sizeof(A), 0x1p60);
  }

  const Align& a;
  const Slabs slabs;
  std::vector<BoxPlan<A>> plans;
  const int64_t pitch;  // of a slab's rows
  const int64_t map_pixels = int64_t{a.y.n} * a.x.n, box_pixels = int64_t{a.y.bins} * a.x.bins;
  const int64_t channels = a.planes * a.inner, bin_row = a.x.bins * slabs.width;
};

// Writes the rows [begin, end) of a box's bins.
template <class T, class A>
void pool_rows(const Job<A>& job, const BoxPlan<A>& plan, int64_t begin, int64_t end, const T* slab,
               A* row, A* bins) {
  for (int64_t y = begin; y < end; ++y, bins += job.bin_row) {
    if (plan.runs.empty() || plan.rows[y].empty()) {
      std::fill_n(bins, job.bin_row, 0);
    } else {
      sum_rows(plan.rows[y], plan.runs, slab, job.pitch, job.slabs.width, row);
      sum_pixels(plan.columns, 0, job.a.x.bins, row, job.slabs.width, bins);
    }
  }
}

template <class A>
void clear_strays(Device device, const Align& a) {
  if (a.boxes.columns == 4 || a.boxes.level > 0) return;
  const int64_t bytes = a.bins.bytes() / a.all_boxes();
  std::vector<int64_t> strays;
  for (int64_t box = 0; box < a.all_boxes(); ++box) {
    if (a.boxes.image<A>(box) == BoxList::kNowhere) strays.push_back(box);
  }
  parallel(device, strays.size(), strays.size() * bytes, [&](Tasks& tasks) {
    tasks.for_each(
        [&](int64_t i) { std::memset(a.bins.as<char>() + strays[i] * bytes, 0, bytes); });
  });
}

template <class T, class Bin, class A>
void forward(Device device, const Job<A>& job) {
  const Align& a = job.a;
  const Slabs& slabs = job.slabs;
  clear_strays<A>(device, a);
  if (job.boxes.empty()) return;
  // Going down the image lets a box find in cache what its neighbours read.
  std::vector<int64_t> order(job.plans.size());
  std::iota(order.begin(), order.end(), 0);
  for (int64_t image = 0; image < a.images(); ++image) {
    std::sort(order.begin() + job.starts[image], order.begin() + job.starts[image + 1],
              [&](int64_t i, int64_t j) {
                return job.plans[i].height.begin < job.plans[j].height.begin;
              });
  }

  // A step is some rows of one box's bins. Each thread that shares an interleaved slab has to
  // make its own copy, so such a slab is shared only when there are few.
  const int64_t rows = std::clamp<int64_t>(kBinBytes / (job.bin_row * sizeof(A)), 1, a.y.bins);
  const int64_t parts = ceil_div<int64_t>(a.y.bins, rows);
  const int64_t most_shares =
      slabs.interleaved ? ceil_div(kFewestTasks, a.images() * slabs.count) : INT64_MAX;
  const auto steps_of = [&](int64_t i) { return (job.starts[i + 1] - job.starts[i]) * parts; };
  std::vector<int64_t> first_task{0};  // of each image
  for (int64_t image = 0; image < a.images(); ++image)
    first_task.push_back(first_task.back() + slabs.count * min(steps_of(image), most_shares));

  parallel(device, first_task.back(), job.cost(), [&](Tasks& tasks) {
    const PixelRow<A> row(job.pitch, slabs.width);
    const Scratch<A> bins(rows * job.bin_row + kSlack);
    const Scratch<A> copy(slabs.interleaved ? a.y.n * job.pitch : 0);
    int64_t copied = -1, image = 0;
    tasks.for_each([&](int64_t task) {
      while (task >= first_task[image + 1]) ++image;  // a thread's tasks only rise
      task -= first_task[image];
      const int64_t steps = steps_of(image), shares = min(steps, most_shares);
      const int64_t slab = task / shares, current = image * slabs.count + slab;
      const int64_t grain = ceil_div(steps, shares), first = task % shares * grain;
      const T* map = a.maps.as<T>() + image * job.channels * job.map_pixels;
      if (slabs.interleaved && std::exchange(copied, current) != current) {
        slabs.get(slab, map, job.map_pixels, 0, job.map_pixels, copy.data());
      }
      for (int64_t step = first; step < min(first + grain, steps); ++step) {
        const int64_t member = order[job.starts[image] + step / parts], begin = step % parts * rows;
        const int64_t end = min<int64_t>(begin + rows, a.y.bins);
        const auto pool = [&](const auto* source) {
          pool_rows(job, job.plans[member], begin, end, source, row.data(), bins.data());
        };
        slabs.interleaved ? pool(copy.data()) : pool(map + slab * a.y.n * job.pitch);
        slabs.put(slab, a.bins.as<Bin>() + job.boxes[member] * job.channels * job.box_pixels,
                  job.box_pixels, begin * a.x.bins, (end - begin) * a.x.bins, bins.data());
      }
    });
  });
}

template <class T, class A>
void backward(Device device, const Job<A>& job) {
  const Align& a = job.a;
  const Slabs& slabs = job.slabs;
  const int64_t fewest_bands = ceil_div(kFewestTasks, a.images() * slabs.count);
  const int64_t rows = std::clamp<int64_t>(kBandBytes / (job.pitch * sizeof(A)), 1,
                                           ceil_div<int64_t>(a.y.n, fewest_bands));
  const int64_t bands = ceil_div<int64_t>(a.y.n, rows);

  parallel(
      device, a.images() * bands * slabs.count, job.cost() + a.maps.bytes(), [&](Tasks& tasks) {
        const Scratch<A> band(rows * job.pitch + kSlack), row(job.pitch + kSlack);
        const PixelRow<A> bins(job.bin_row, slabs.width);
        tasks.for_each([&](int64_t task) {
          const int64_t slab = task % slabs.count, image = task / slabs.count / bands;
          const int32_t top = task / slabs.count % bands * rows;
          const int32_t bottom = min<int64_t>(top + rows, a.y.n);
          std::memset(band.data(), 0, ((bottom - top) * job.pitch + kSlack) * sizeof(A));
          for (int64_t member = job.starts[image]; member < job.starts[image + 1]; ++member) {
            const BoxPlan<A>& plan = job.plans[member];
            const int64_t box = job.boxes[member];
            if (plan.height.end <= top || plan.height.begin >= bottom) continue;
            for (int64_t y = 0; y < a.y.bins; ++y) {
              auto taps = plan.rows[y];
              if (taps.empty() || taps.back().index < top || taps.front().index >= bottom) continue;
              const auto from = [&](int32_t cell) {
                return std::ranges::lower_bound(taps, cell, {}, &Tap<A>::index);
              };
              taps = {from(top), from(bottom)};
              if (taps.empty()) continue;
              slabs.get(slab, a.bins.as<T>() + box * job.channels * job.box_pixels, job.box_pixels,
                        y * a.x.bins, a.x.bins, bins.data());
              spread(plan, taps, bins.data(), slabs.width, row.data(), top, job.pitch, band.data());
            }
          }
          slabs.put(slab, a.maps.as<T>() + image * job.channels * job.map_pixels, job.map_pixels,
                    int64_t{top} * a.x.n, int64_t{bottom - top} * a.x.n, band.data());
        });
      });
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Align& a) {
  if (a.boxes.level == 0) cpu::prepare_result(a.transposed ? a.maps : a.bins);
  with_types(a, [&]<class T, class Bin>(T, Bin) {
    const cpu::Job<SumOf<T>> job(device, a);
    a.transposed ? cpu::backward<Bin>(device, job) : cpu::forward<T, Bin>(device, job);
  });
}

}  // namespace jaxops
