// Chooses an arithmetic for each pass.
//
// Take a linear resize of uint8 along two axes, and a window on each that weighs 0.3 and 0.7.
// `measure` finds two passes, two taps and a gain of 1, so sums of 16 bits may serve.
//   - `coarse_first` tries 6 + 7 bits after the point. The weights become 2458 = 19 * 128 + 26 and
//     5734 = 45 * 128 - 26, which errs by 0.012 of a level, well within kCoarseError. The bytes 100
//     and 200 sum to 10900 in the high parts and -2600 in the low. The intermediate is
//     10900 - 2600 / 128, rounded: 10880, or 170 in 64ths.
//   - The second pass is `CoarseWords`, with 14 bits: 4915 and 11469. The intermediates 10880 and
//     3200 give products of 1632 and 1120 in 32nds, and so the byte 86.
// With int8, a third pass or more taps than kMostCoarseTaps, a pass is `Fine` instead. Its weights
// are scaled by the largest power of two that keeps them in 16 bits and their sums in 32.
#include "cpu/windows/bytes/weighted.h"

#include <numeric>

#include "cpu/windows/bytes/weights.h"
#include "cpu/windows/separable/tiles.h"
#include "cpu/windows/strategies.h"

namespace jaxops::cpu {
namespace {

constexpr double kLargestByte = 255, kLargestWord = 32767, kLargestSum = 2e9;
constexpr int kMostTaps = 256, kMostDivisor = 4096;
constexpr int kUsualPlanes = 8;
// Moves an exact half away from zero, and no other quotient by up to kMostDivisor across one.
constexpr double kNudge = 1 + 0x1p-22;

// A coarse first pass errs by kCoarseError at most, which the second may magnify by kCoarseGain.
// That one errs by 1/64 for each tap, which in all leaves less than one level.
constexpr double kCoarseError = 0.35, kCoarseGain = 1.6;
constexpr int kMostCoarseTaps = 20;

// One pass, which each thread makes for itself.
struct Recipe {
  std::optional<IntegerAxis> weights;
  std::function<Pass*(const Stage&, const Axis&)> make;
};

template <class Arithmetic>
Recipe recipe(IntegerAxis weights, Arithmetic arithmetic) {
  return {std::move(weights), [=](const Stage& stage, const Axis& axis) -> Pass* {
            return Strategies::make(stage.strategy, stage.lines, axis, arithmetic);
          }};
}

template <class T>
Recipe fine(IntegerAxis weights, float scale, bool first, bool last) {
  auto as = [&]<class From, class To>(From, To) {
    return recipe(std::move(weights), Fine<From, To>{scale});
  };
  return first ? (last ? as(T{}, T{}) : as(T{}, int16_t{}))
               : (last ? as(int16_t{}, T{}) : as(int16_t{}, int16_t{}));
}

// What the weights of a call allow.
class Sums {
 public:
  explicit Sums(const Weighted& call)
      : call_(call), axes_(call.plan.axes), mean_(call.arithmetic == Arithmetic::kMean) {}

  // Returns whether 16 bits are enough for the intermediates and the weights.
  bool measure() {
    int passes = 0, taps = 0;
    double least = kMostDivisor;
    coarse_ = call_.x.type == DType::kU8;
    for (int i = 0; i < 3; ++i) {
      const Axis& a = axes_[i];
      if (a.is_identity()) continue;
      if (a.taps > kMostTaps) return false;
      if (mean_) {  // its windows are brought to a common divisor
        for (const float d : std::span(static_cast<const float*>(a.weights), a.weight_count)) {
          if (!(d >= 1 && d <= kMostDivisor)) return false;
          if ((common_[i] = std::lcm(common_[i], int(d))) > kMostDivisor) return false;
        }
        divisor_ *= common_[i];
        least = std::min<double>(least, common_[i]);
      }
      const Magnitudes magnitudes(a, weight(i));
      largest_[i] = magnitudes.largest, gain_ *= magnitudes.gain;
      coarse_ &= ++passes <= 2 && magnitudes.gain <= kCoarseGain;
      taps = std::max(taps, a.taps);
    }
    if (passes == 0 || gain_ > 4) return false;
    if (mean_) {
      coarse_ &= (1 << (kCoarseBits - 1)) % int64_t(divisor_) == 0;  // then it is exact
      if (!coarse_)
        return divisor_ <= kMostDivisor && divisor_ / least * kLargestByte <= kLargestWord;
    }
    // Weights and intermediates share the bits of a sum.
    kept_ = taps > 32 || (!coarse_ && gain_ > 2) ? 16 : 1 << kCoarseBits;
    coarse_ &= taps <= 32;
    return true;
  }

  // The first pass along axis i in 16-bit sums, if that is precise enough.
  std::optional<Recipe> coarse_first(int i, bool last) const {
    for (int bits = 7; coarse_ && axes_[i].taps <= kMostCoarseTaps; --bits) {
      if (axes_[i].taps << bits > 1024) continue;  // hopeless
      IntegerAxis weights(axes_[i], 1 << (kCoarseBits + bits), weight(i));
      if (weights.error() > kCoarseError) break;
      if (!weights.splits(bits)) continue;
      return last ? recipe(std::move(weights), CoarseBytes<uint8_t>{bits})
                  : recipe(std::move(weights), CoarseBytes<int16_t>{bits});
    }
    return {};
  }

  // The exact pass along axis i.
  Recipe fixed(int i) const {
    const Axis& a = axes_[i];
    const FixedPoint point(a);
    auto weights = [&](int bits) { return IntegerAxis(a, std::ldexp(1, bits), weight(i)); };
    if constexpr (kFastQuads) {
      if (point.largest <= Quads<2>::kLargest)
        return recipe(weights(point.bits), Quads<2>{point.bits});
      require(point.largest <= Quads<3>::kLargest, "a fixed-point weight must be under 1.99");
      return recipe(weights(point.bits), Quads<3>{point.bits});
    } else {
      if (point.largest <= kLargestWord)
        return recipe(weights(point.bits), Fine<uint8_t, uint8_t, 1, true>{.bits = point.bits});
      return recipe(weights(kFixedBits), Fine<uint8_t, uint8_t, 2, true>{});
    }
  }

  Recipe pass(int i, bool first, bool last) const {
    const Axis& a = axes_[i];
    if (call_.arithmetic == Arithmetic::kFixed) return fixed(i);
    if (auto coarse = first ? coarse_first(i, last) : std::nullopt) return *coarse;
    if (coarse_ && !first && a.taps <= kMostCoarseTaps) {
      return recipe({a, 1 << CoarseWords::kWeightBits, weight(i)}, CoarseWords{});
    }
    double scale = common_[i], result = last ? kNudge / divisor_ : 1;
    if (!mean_ || coarse_) {
      scale = std::ldexp(1, std::ilogb(std::min((kLargestWord - 1) / largest_[i],
                                                kLargestSum / (kLargestByte * kept_ * gain_))));
      result = (last ? kNudge : kept_) / (first ? 1 : kept_) / scale;
    }
    return (call_.x.type == DType::kU8 ? fine<uint8_t> : fine<int8_t>)({a, scale, weight(i)},
                                                                       result, first, last);
  }

 private:
  struct Weight {
    double operator()(const Window& w, int32_t t) const {
      return inverse ? 1. / axis.weight<float>(w, t) : axis.weight<float>(w, t);
    }
    const Axis& axis;
    bool inverse;
  };
  Weight weight(int i) const { return {axes_[i], mean_}; }

  const Weighted& call_;
  const Axis* const axes_;
  const bool mean_;
  bool coarse_ = false;  // whether sums of 16 bits may serve
  int common_[3] = {1, 1, 1};
  double divisor_ = 1, gain_ = 1, largest_[3] = {1, 1, 1};
  double kept_ = 1;  // what an intermediate holds for a value of 1
};

// Whether some order of the passes keeps their vectors full.
bool fills_vectors(const Plan& plan) {
  const Axis* a = plan.axes;
  const int64_t lines = plan.outer * std::min(a[0].n, a[0].m) * std::min(a[1].n, a[1].m);
  return plan.inner >= kVectorBytes || ((a[2].is_identity() || lines >= kVectorBytes / 2) &&
                                        std::max(a[2].n, a[2].m) * plan.inner >= kVectorBytes);
}

}  // namespace

// The choice between bytes and floats, and the order of the passes, change how an inexact sum
// rounds. So they are made for kUsualPlanes, whatever the batch. The strategies change nothing.
bool try_bytes(Device device, const Weighted& call) {
  if (call.x.item_size != 1 || call.y.item_size != 1 || call.weight_type != DType::kF32)
    return false;
  const Plan& plan = call.plan;
  Plan usual = plan;
  if (call.arithmetic == Arithmetic::kReal) usual.outer = kUsualPlanes;
  Sums sums(call);
  const bool fixed = call.arithmetic == Arithmetic::kFixed;
  if (!fixed && !(fills_vectors(usual) && sums.measure())) return false;

  Traits traits{.value_size = 2, .bytes = true, .shuffled_taps = fixed && kFastQuads ? 4 : 2};
  Recipe recipes[3];
  const auto schedule_for = [&](const Plan& p) {
    const Schedule s = make_schedule(p, traits);
    if (s.stages.front().strategy != &kByteShuffle || fixed || recipes[2].make) return s;
    if (auto coarse = sums.coarse_first(2, false)) return recipes[2] = std::move(*coarse), s;
    traits.shuffled_taps = 0;
    return make_schedule(p, traits);
  };
  Schedule schedule = schedule_for(usual);
  if (usual.outer != plan.outer) {
    const bool forwards = schedule.stages.front().axis < schedule.stages.back().axis;
    traits.order = forwards ? Order::kFirstAxisFirst : Order::kLastAxisFirst;
    schedule = schedule_for(plan);
  }
  for (const Stage& stage : schedule.stages) {
    if (recipes[stage.axis].make) continue;
    recipes[stage.axis] = sums.pass(stage.axis, &stage == &schedule.stages.front(),
                                    &stage == &schedule.stages.back());
  }
  run_tiles(device, plan, schedule,
            {.traits = traits,
             .in = {call.x.data},
             .out = {call.y.data},
             .in_size = 1,
             .out_size = 1,
             .new_pass = [&](const Stage& stage, bool, bool) {
               return recipes[stage.axis].make(stage, recipes[stage.axis].weights->axis());
             }});
  return true;
}

}  // namespace jaxops::cpu
