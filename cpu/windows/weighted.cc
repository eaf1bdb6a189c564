// The weighted engine: a separable sum in floats.
#include "ffi/weighted.h"

#include "cpu/windows/separable/separable.h"

namespace jaxops {
namespace cpu {
namespace {

template <class A>
struct Sum : Operation {
  using Value = A;
  using Payload = A;
  static constexpr bool kTagged = false, kSum = true, kReducible = true;
  static constexpr A kAbsent = 0;

  bool finite = false;  // whether the values are known to be

  A payload(const Window& w, int32_t t) const { return axis.weight<A>(w, t); }

  // A load of its own and an integer test leave the vector units to the sums.
  JAXOPS_INLINE bool skips(const Window& w, int32_t t) const {
    using Bits = const volatile std::make_unsigned_t<TagOf<A>>;
    return static_cast<Bits*>(axis.weights)[w.offset + t * axis.weight_step] << 1 == 0;
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> empty() {
    return {Vec<A, N>{}};
  }

  template <bool kPadded, int N>
  static JAXOPS_INLINE State<A, N> next(State<A, N> sum, State<A, N> tap, Vec<A, N> weight) {
    if constexpr (kPadded && std::is_floating_point_v<A>) tap.value = weight != 0 ? tap.value : 0;
    return {sum.value + tap.value * weight};
  }

  template <int N>
  static JAXOPS_INLINE State<A, N> merge(State<A, N> a, State<A, N> b) {
    return {a.value + b.value};
  }

  template <int N>
  JAXOPS_INLINE Vec<A, N> spread(const Window& w, int32_t, int32_t repeated) const {
    return iota<Vec<TagOf<A>, N>>() >= repeated ? splat<Vec<A, N>>(payload(w, 0)) : 0;
  }
};

// Few calls that end in integers come here, and few go from bytes to narrow floats.
template <class A, class From, class To>
using Output = std::conditional_t<std::is_integral_v<From> && !std::is_same_v<To, float>,
                                  Converted<A, To, void, Access::kCopy>, Plain<A, To>>;

template <class A, class From, class To>
void real(Device device, const Weighted& call) {
  const Flattened<A> flat(call.plan, true);
  auto sum = [&](int i) { return Sum<A>{{flat.plan.axes[i]}, std::is_integral_v<From>}; };
  const Order order = call.steady ? Order::kSteady : Order::kCheapest;
  run_separable<Plain<A, From>, Output<A, From, To>>(
      device, flat.plan, std::array{sum(0), sum(1), sum(2)}, order, {call.x.data}, {call.y.data});
}

// Divides the sums of a tile by the products of their windows' weights. Most tiles have the same
// divisors as the one before.
template <class A>
class Divide {
 public:
  explicit Divide(const Plan& plan) : plan_(plan) {}

  void operator()(const Box& box, Port tile) {
    std::vector<A> rows;
    for (int32_t z = box.begin[0]; z < box.end[0]; ++z) {
      for (int32_t y = box.begin[1]; y < box.end[1]; ++y)
        rows.push_back(divisor(0, z) * divisor(1, y));
    }
    if (rows != rows_ || box.planes != box_.planes || box.begin[2] != box_.begin[2]) {
      box_ = box;
      rows_ = std::move(rows);
      tabulate();
    }
    A* sums = tile.values<A>();
    const A* divisors = divisors_.data();
    const int64_t size = divisors_.size();
    int64_t i = 0;
    for (; i + kLanes<A> <= size; i += kLanes<A>)
      store(sums + i, load(sums + i) / load(divisors + i));
    for (; i < size; ++i) sums[i] /= divisors[i];
  }

 private:
  A divisor(int axis, int32_t output) const {
    return plan_.axes[axis].weight<A>(plan_.axes[axis].window(output), 0);
  }

  void tabulate() {
    std::vector<A> columns;
    for (int32_t x = box_.begin[2]; x < box_.end[2]; ++x)
      columns.insert(columns.end(), plan_.inner, divisor(2, x));
    divisors_.resize(box_.planes * rows_.size() * columns.size());
    A* next = divisors_.data();
    for (int64_t plane = 0; plane < box_.planes; ++plane) {
      for (const A row : rows_) {
        for (const A column : columns) *next++ = row * column;
      }
    }
  }

  const Plan& plan_;
  Box box_{};
  std::vector<A> rows_, divisors_;
};

template <class A, class T>
void mean(Device device, const Weighted& call) {
  const Flattened<A> flat(call.plan, true);
  std::array<Sum<A>, 3> sums;
  std::vector<A> ones;
  for (const Axis& a : flat.plan.axes)
    ones.resize(std::max<size_t>(ones.size(), a.weight_count), 1);
  for (int i = 0; i < 3; ++i) {
    sums[i] = {{flat.plan.axes[i]}, true};
    sums[i].axis.weights = ones.data();
  }
  run_separable<Plain<A, T>, Output<A, T, T>>(device, flat.plan, sums, Order::kCheapest,
                                              {call.x.data}, {call.y.data}, Divide<A>(flat.plan));
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Weighted& call) {
  using namespace cpu;
  prepare_result(call.y);
  if (Strategies::take(device, call)) return;
  with_number(call.x.type, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      if (call.arithmetic == Arithmetic::kMean) {
        return (call.weight_type == DType::kF64 ? mean<double, T> : mean<float, T>)(device, call);
      }
    }
    if constexpr (sizeof(T) == 1) {
      if (call.y.type == DType::kF32) return real<float, T, float>(device, call);
      if (call.y.type == DType::kBF16) return real<float, T, BF16>(device, call);
      if (call.y.type == DType::kF16) return real<float, T, F16>(device, call);
    }
    real<SumOf<T>, T, T>(device, call);
  });
}

}  // namespace jaxops
