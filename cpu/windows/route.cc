// Routes cotangents to the winners of their windows, and picks tangents from them.
#include "cpu/windows/separable/separable.h"
#include "ffi/maximum.h"

namespace jaxops {
namespace cpu {
namespace {

// Small windows are gathered with vectors, one axis at a time from the first. The tag is what is
// left of a winner's tap: its leading digit says which input along this axis gets the value.
// Windows that choose the same row also choose the same cell in it, so their tags agree.
template <class A>
struct Gather : Operation {
  using Value = A;
  using Payload = TagOf<A>;
  static constexpr bool kTagged = true, kChooses = true;
  static constexpr Payload kAbsent = 1 << 16;

  // Tags have their sign bit set, so that one signed comparison tests a range.
  static constexpr Payload kSign = std::numeric_limits<Payload>::min();

  Payload radix = 1;  // the worth of this axis's digit

  Payload payload(const Window& w, int32_t t) const { return axis.weight<Payload>(w, t); }

  template <int N>
  static JAXOPS_INLINE State<A, N> empty() {
    return {Vec<A, N>{}};
  }

  template <bool kPadded, int N>
  JAXOPS_INLINE State<A, N> next(State<A, N> sum, State<A, N> tap, Vec<Payload, N> digit) const {
    using Unsigned = Vec<std::make_unsigned_t<Payload>, N>;
    const auto rest = Vec<Payload, N>(Unsigned(tap.tag) - Unsigned(digit));
    const auto chosen = rest < kSign + radix;
    return {sum.value + (chosen ? tap.value : 0), sum.tag | (rest & chosen)};
  }

  static JAXOPS_INLINE Vec<A> add_chosen(Vec<A> sum, State<A, kLanes<A>> tap, Payload code) {
    return tap.tag == (code | kSign) ? sum + tap.value : sum;
  }
};

template <class A, class T>
struct WithTaps : Converted<A, T, uint8_t, Access::kRuns> {
  template <int N>
  static JAXOPS_INLINE State<A, N> load(const Port& port, int64_t i) {
    const State<A, N> state = Converted<A, T, uint8_t>::template load<N>(port, i);
    return {state.value, state.tag | Gather<A>::kSign};
  }
};

template <class T>
void gather(Device device, const Route& call) {
  using A = SumOf<T>;
  std::array<Gather<A>, 3> ops;
  std::vector<Window> windows[3];
  std::vector<TagOf<A>> digits[3];
  for (int i = 2, radix = 1; i >= 0; radix *= call.plan.axes[i--].taps) {
    const Axis &forward = call.plan.axes[i], &a = call.transposed.axes[i];
    windows[i].assign(a.windows, a.windows + a.entries());
    for (int32_t cell = 0; cell < a.entries(); ++cell) {
      Window& w = windows[i][cell];
      w.offset = digits[i].size();
      for (int32_t t = 0; t < w.count; ++t) {
        const int32_t output = std::min(w.first + t * a.step, forward.entries() - 1);
        digits[i].push_back((cell - forward.windows[output].first) / forward.step * radix);
      }
    }
    ops[i].radix = radix;
    ops[i].axis = a;
    ops[i].axis.windows = windows[i].data();
    ops[i].axis.weights = digits[i].data();
    ops[i].axis.weight_step = 1;
  }
  run_separable<WithTaps<A, T>, Converted<A, T>>(
      device, call.transposed, ops, Order::kFirstAxisFirst, {call.values.data, call.winners.data},
      {call.out.data});
}

// Visits the winners of windows, in either form.
class Winners {
 public:
  Winners(const Plan& plan, const Buffer& winners) : plan_(plan), winners_(winners) {
    if (winners.type != DType::kU8) return;
    const Axis* a = plan.axes;
    for (int32_t tap = 0; tap < a[0].taps * a[1].taps * a[2].taps; ++tap) {
      const int64_t z = tap / a[2].taps / a[1].taps, y = tap / a[2].taps % a[1].taps;
      distance_[tap] =
          (z * a[0].step * a[1].n + y * a[1].step) * a[2].n + tap % a[2].taps * a[2].step;
    }
  }

  // Calls f(i, cell, channel) for each output i of `plane` whose index along `axis`, the first that
  // is longer than 1, is in [begin, end). An empty window's cell is negative.
  template <class F>
  void visit(int64_t plane, int axis, int32_t begin, int32_t end, F f) const {
    const Axis* a = plan_.axes;
    const int64_t inner = plan_.inner;
    int32_t low[3] = {}, high[3] = {a[0].m, a[1].m, a[2].m};
    low[axis] = begin, high[axis] = end;
    for (int32_t z = low[0]; z < high[0]; ++z) {
      for (int32_t y = low[1]; y < high[1]; ++y) {
        int64_t i = (((plane * a[0].m + z) * a[1].m + y) * a[2].m + low[2]) * inner;
        if (winners_.type == DType::kI32) {
          const int32_t* index = winners_.as<int32_t>();
          for (int32_t x = low[2]; x < high[2]; ++x) {
            for (int64_t c = 0; c < inner; ++c, ++i) f(i, index[i], c);
          }
          continue;
        }
        const uint8_t* tap = winners_.as<uint8_t>();
        const Window wz = a[0].window(z), wy = a[1].window(y);
        const int64_t row = (int64_t{wz.first} * a[1].n + wy.first) * a[2].n;
        const Axis last = a[2];
        for (int32_t x = low[2]; x < high[2]; ++x) {
          const Window wx = last.window(x);
          const int64_t first =
              wz.count && wy.count && wx.count ? row + wx.first : -plan_.in_plane();
          for (int64_t c = 0; c < inner; ++c, ++i) f(i, first + distance_[tap[i]], c);
        }
      }
    }
  }

 private:
  const Plan& plan_;
  const Buffer& winners_;
  int64_t distance_[256] = {};  // of each tap from its window's first
};

// Cuts the results of a plan into tasks, along its first axis that is longer than 1.
struct Bands {
  static constexpr int64_t kElements = 16 << 10;

  explicit Bands(const Plan& plan) {
    while (axis < 2 && plan.axes[axis].n == 1 && plan.axes[axis].m == 1) ++axis;
    const Axis& a = plan.axes[axis];
    slice = plan.out_plane() / a.m;
    // A band visits every window that reaches it, so it is longer than windows overlap.
    const int64_t overlap = int64_t{a.taps - 1} * a.step * a.period / a.advance;
    length = std::clamp<int64_t>(std::max(kElements / (slice * plan.inner), 4 * overlap), 1, a.m);
    count = ceil_div<int64_t>(a.m, length);
  }

  int axis = 0;
  int64_t slice, length, count;  // cells for each index, indices in a band, bands in a plane
};

// One addition for each window. A task owns a band of the result, so the order is fixed.
template <class T, class A>
void scatter(Device device, const Route& call) {
  const Winners winners(call.plan, call.winners);
  const Bands bands(call.transposed);
  const Axis& a = call.transposed.axes[bands.axis];
  const int64_t inner = call.plan.inner, cost = call.out.bytes() + 32 * call.values.size();
  parallel(device, call.plan.outer * bands.count, cost, [&](Tasks& tasks) {
    const Scratch<A> scratch(std::is_same_v<A, T> ? 0 : bands.length * bands.slice * inner);
    int64_t band = -1;
    int32_t low = 0, count = 0;  // the windows that reach the band
    tasks.for_each([&](int64_t task) {
      const int64_t plane = task / bands.count, begin = task % bands.count * bands.length;
      const int64_t end = std::min<int64_t>(a.m, begin + bands.length);
      if (std::exchange(band, begin) != begin) {
        std::tie(low, count) = inputs_of(a, begin, end);
      }
      const int64_t first = begin * bands.slice, cells = (end - begin) * bands.slice;
      const T* values = call.values.as<T>();
      T* out = call.out.as<T>() + (plane * call.plan.in_plane() + first) * inner;
      A* sums = scratch.data() ? scratch.data() : reinterpret_cast<A*>(out);
      std::fill_n(sums, cells * inner, 0);
      winners.visit(plane, bands.axis, low, low + count, [=](int64_t i, int64_t cell, int64_t c) {
        if (uint64_t(cell - first) < uint64_t(cells))
          sums[(cell - first) * inner + c] += read<A>(values + i);
      });
      if constexpr (!std::is_same_v<A, T>) convert<A>(sums, out, cells * inner);
    });
  });
}

}  // namespace

// A scatter takes what a gather cannot, and what it does faster. It takes about as long as a few
// taps of a gather, for each lane. Its additions miss the cache more often where pixels are wide.
bool try_scatter(Device device, const Route& call) {
  const Plan& plan = call.plan;
  double taps = 0, readers = 1, size = plan.out_plane();
  for (const Axis& a : call.transposed.axes) {
    size *= double(a.m) / a.n;
    if (a.m > 1) taps += size * a.taps;
    readers *= a.taps;
  }
  const double lanes = kVectorBytes / std::max(4, call.out.item_size);
  if (call.winners.type == DType::kU8 && (kFastPermute || plan.inner > 3) &&
      taps < (plan.inner >= 16 ? 4 : 2) * lanes * plan.out_plane())
    return false;
  with_float(call.out.type, [&]<class T>(T) {
    (readers > kLongestFloatSum ? scatter<T, double> : scatter<T, SumOf<T>>)(device, call);
  });
  return true;
}

}  // namespace cpu

void launch(Device device, const Route& call) {
  cpu::prepare_result(call.out);
  if (cpu::Strategies::take(device, call)) return;
  with_float(call.out.type, [&]<class T>(T) { cpu::gather<T>(device, call); });
}

void launch(Device device, const Pick& call) {
  using namespace cpu;
  prepare_result(call.out);
  const Plan& plan = call.plan;
  const Winners winners(plan, call.winners);
  const Bands bands(plan);
  with_float(call.out.type, [&]<class T>(T) {
    parallel(device, plan.outer * bands.count, 32 * call.out.size(), [&](Tasks& tasks) {
      tasks.for_each([&](int64_t task) {
        const int64_t plane = task / bands.count, begin = task % bands.count * bands.length;
        const int64_t end = std::min<int64_t>(plan.axes[bands.axis].m, begin + bands.length);
        const int64_t cells = plan.in_plane(), inner = plan.inner;
        const T* values = call.values.as<T>() + plane * cells * inner;
        T* out = call.out.as<T>();
        winners.visit(plane, bands.axis, begin, end, [=](int64_t i, int64_t cell, int64_t c) {
          out[i] = uint64_t(cell) < uint64_t(cells) ? values[cell * inner + c] : T{};
        });
      });
    });
  });
}

}  // namespace jaxops
