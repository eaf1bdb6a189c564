// Static selection. The result is cut into lines that all pick their pixels alike: rows, segments
// of long rows, or whole small planes. A thread works that pattern out once, and then each line
// takes one load and one store for a wide pixel, or one shuffle more for a vector of narrow ones.
//
// It runs at the speed of memory, where streaming stores and memcpy gain nothing.
#include "ffi/select.h"

#include "cpu/runtime.h"
#include "cpu/simd/vectors.h"

namespace jaxops {
namespace cpu {
namespace {

constexpr int64_t kLinePixels = 4096, kLineBytes = 48 << 10;
constexpr int64_t kShortRowBytes = 256;

// The lines that repay the making of a pattern of shuffles, or of one for a whole plane.
constexpr int64_t kFewestLines = 12;

// Every S-th element of S vectors.
template <int S, class U>
JAXOPS_INLINE Vec<U> every(const U* from) {
  if constexpr (S == 1) {
    return load(from);
  } else {
    return shuffle<kLanes<U>>(every<S / 2>(from), every<S / 2>(from + S / 2 * kLanes<U>),
                              [](int i) { return 2 * i; });
  }
}

// The last element is copied alone, since its vectors would reach past the line.
template <class U, int S>
void decimate(const char* in, char* out, int64_t count) {
  const U* from = reinterpret_cast<const U*>(in);
  U* to = reinterpret_cast<U*>(out);
  const int64_t last = count - 1 - kLanes<U>;
  for (int64_t i = 0; i < last; i += kLanes<U>) store(to + i, every<S>(from + S * i));
  store(to + last, every<S>(from + S * last));
  to[count - 1] = from[S * (count - 1)];
}

// Which input pixel each pixel of a line copies. Moves are whole vectors, which may read and write
// up to kVectorBytes past the line's ends where there is `room`.
class Pattern {
 public:
  Pattern(int64_t pixel, int64_t capacity, bool shuffled)
      : pixel_(pixel), shuffled_(shuffled), from_(capacity) {}

  // Where the caller puts each pixel's offset in bytes, before it calls `finish`.
  int64_t* offsets() { return from_.data(); }

  void finish(int64_t count, int64_t in_bytes) {
    count_ = count;
    const auto fits = [&](int64_t from, int64_t to) {
      return from + kVectorBytes <= in_bytes && to + kVectorBytes <= count * pixel_;
    };
    decimate_ = decimation();
    if (decimate_) return;
    if (shuffled_) {
      pixel_ % 4 ? plan_shuffles<uint8_t, 16>() : plan_shuffles<uint32_t, kLanes<uint32_t>>();
      const auto last = std::ranges::find_if(steps_, [&](Step s) { return !fits(s.from, s.to); });
      safe_steps_ = last - steps_.begin();
      safe_pixels_ = last == steps_.end() ? count : last->to / pixel_;
    } else {
      const bool exact = pixel_ >= kVectorBytes || std::has_single_bit(uint64_t(pixel_));
      safe_pixels_ = exact ? count : 0;
      while (safe_pixels_ < count && fits(from_[safe_pixels_], safe_pixels_ * pixel_))
        ++safe_pixels_;
    }
  }

  JAXOPS_INLINE void copy(const char* in, char* out, bool room) const {
    if (decimate_) return decimate_(in + from_[0], out, count_);
    const int64_t pixels = room ? count_ : safe_pixels_;
    const int64_t steps = room ? std::ssize(steps_) : safe_steps_;
    if (!shuffled_) {
      move_pixels(in, out, pixels);
    } else if (pixel_ % 4) {
      run_shuffles<uint8_t, 16>(in, out, steps);
    } else {
      run_shuffles<uint32_t, kLanes<uint32_t>>(in, out, steps);
    }
    for (int64_t i = pixels; i < count_; ++i) std::memcpy(out + i * pixel_, in + from_[i], pixel_);
  }

 private:
  struct Step {
    int32_t from, to;
  };

  using Decimate = void (*)(const char* in, char* out, int64_t count);

  // The kernel for this line, if it keeps every second or fourth of its small pixels.
  Decimate decimation() const {
    if ((count_ - 1) * pixel_ < kVectorBytes) return nullptr;
    const int64_t step = from_[1] - from_[0];
    for (int64_t i = 2; i < count_; ++i) {
      if (from_[i] - from_[i - 1] != step) return nullptr;
    }
    const auto of = [&]<class U>(U) -> Decimate {
      return step == 2 * pixel_ ? decimate<U, 2> : step == 4 * pixel_ ? decimate<U, 4> : nullptr;
    };
    return pixel_ == 1   ? of(uint8_t{})
           : pixel_ == 2 ? of(uint16_t{})
           : pixel_ == 4 ? of(uint32_t{})
                         : nullptr;
  }

  // Each step takes as many units U as lie within one vector of the input.
  template <class U, int N>
  void plan_shuffles() {
    const int64_t per_pixel = pixel_ / sizeof(U), units = count_ * per_pixel;
    std::vector<int32_t> source(units);
    for (int64_t i = 0, unit = 0; i < count_; ++i) {
      for (int64_t j = 0; j < per_pixel; ++j) source[unit++] = from_[i] / sizeof(U) + j;
    }
    steps_.clear();
    lanes_.clear();
    for (int64_t begin = 0, end = 0; begin < units; begin = end) {
      int32_t low = source[begin], high = low;
      for (; end < min(begin + N, units) && max(high, source[end]) - min(low, source[end]) < N;
           ++end) {
        low = min(low, source[end]);
        high = max(high, source[end]);
      }
      U lanes[N] = {};
      for (int64_t i = begin; i < end; ++i) lanes[i - begin] = source[i] - low;
      steps_.push_back({int32_t(low * sizeof(U)), int32_t(begin * sizeof(U))});
      lanes_.insert(lanes_.end(), reinterpret_cast<char*>(lanes),
                    reinterpret_cast<char*>(lanes + N));
    }
  }

  template <class U, int N>
  JAXOPS_INLINE void run_shuffles(const char* in, char* out, int64_t count) const {
    const U* lanes = reinterpret_cast<const U*>(lanes_.data());
    const Step* const steps = steps_.data();
#pragma GCC unroll 2
    for (int64_t i = 0; i < count; ++i) {
      const auto v = load<N>(reinterpret_cast<const U*>(in + steps[i].from));
      store(reinterpret_cast<U*>(out + steps[i].to), permute(v, load<N>(lanes + i * N)));
    }
  }

  void move_pixels(const char* in, char* out, int64_t count) const {
    const int64_t* const from = from_.data();
    const int64_t pixel = pixel_;
    const auto each = [&](auto bytes) JAXOPS_LAMBDA {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * pixel, in + from[i], bytes);
    };
    bool done = false;
    unroll<std::bit_width(unsigned{kVectorBytes})>([&](auto log) JAXOPS_LAMBDA {
      if (done || pixel > 1 << log) return;
      each(std::integral_constant<size_t, 1 << log>{});
      done = true;
    });
    for (int64_t i = 0; i < count && !done; ++i, out += pixel) {
      const char* at = in + from[i];
      for (int64_t j = 0; j < pixel - kVectorBytes; j += kVectorBytes) store(out + j, load(at + j));
      store(out + pixel - kVectorBytes, load(at + pixel - kVectorBytes));
    }
  }

  const int64_t pixel_;
  const bool shuffled_;
  Scratch<int64_t> from_;
  std::vector<Step> steps_;
  std::vector<char> lanes_;
  Decimate decimate_ = nullptr;
  int64_t count_ = 0, safe_pixels_ = 0, safe_steps_ = 0;
};

// Task `segment * lines + line` writes one segment of one line.
class Lines {
 public:
  explicit Lines(const Select& call)
      : call_(call), across_(call.plan.axes[2]), pixel_(call.plan.inner * call.x.item_size) {
    const Plan& p = call.plan;
    whole_planes_ = across_.m * pixel_ < kShortRowBytes && p.out_plane() <= kLinePixels &&
                    p.out_plane() * pixel_ <= kLineBytes && p.outer >= 4 * kFewestLines;
    in_pixels_ = whole_planes_ ? p.in_plane() : across_.n;
    out_pixels_ = whole_planes_ ? p.out_plane() : across_.m;
    lines_ = call.y.size() / p.inner / out_pixels_;
    // Threads that share a line's pages both fault on them, so only a few lines are cut up finely.
    length_ = lines_ >= kFewestLines ? kLinePixels
                                     : std::clamp<int64_t>(kLineBytes / pixel_, 1, kLinePixels);
    periodic_ = across_.repeats > 0 && across_.period <= 4 * length_;
    if (periodic_) length_ = round_up<int64_t>(length_, across_.period);
    length_ = min(length_, out_pixels_);
    segments_ = ceil_div(out_pixels_, length_);

    // A shuffle costs as much as two or three moves.
    const int64_t vector = pixel_ % 4 ? 16 : kVectorBytes;
    const double pixels = vector * min(1.0, double(across_.m) / across_.n) / pixel_;
    shuffled_ = kFastPermute && pixels >= 2.5 && in_pixels_ * pixel_ <= INT32_MAX &&
                lines_ * (periodic_ ? segments_ / 4 + 1 : 1) >= kFewestLines;
  }

  int64_t tasks() const { return segments_ * lines_; }

  void work(Tasks& tasks) const {
    Pattern pattern(pixel_, length_, shuffled_);
    int64_t planned = -1;
    for (int64_t task, end; tasks.claim(task, end);) {
      while (task < end) {
        const int64_t segment = task / lines_, line = task % lines_;
        const int64_t count = min(end - task, lines_ - line);
        if (segment != planned && !(in_loop(segment) && in_loop(planned))) plan(segment, pattern);
        planned = segment;
        copy(pattern, segment, line, count);
        task += count;
      }
    }
  }

 private:
  // Whether a segment is whole periods, and so has the pattern of every other such segment.
  bool in_loop(int64_t segment) const {
    const int64_t begin = segment * length_ - across_.loop_start;
    return periodic_ && begin >= 0 && begin + length_ <= int64_t{across_.repeats} * across_.period;
  }

  // The first input pixel that a segment may read. Selection never goes backwards.
  int64_t origin(int64_t segment) const {
    return segment == 0 ? 0 : across_.window(segment * length_).first;
  }

  void plan(int64_t segment, Pattern& pattern) const {
    const Axis* a = call_.plan.axes;
    int64_t* to = pattern.offsets();
    const int64_t first = segment * length_, count = min(length_, out_pixels_ - first);
    const int64_t base = origin(segment), pixel = pixel_;
    if (whole_planes_) {
      for (int32_t z = 0; z < a[0].m; ++z) {
        for (int32_t y = 0; y < a[1].m; ++y) {
          const int64_t row = int64_t{a[0].window(z).first} * a[1].n + a[1].window(y).first;
          for (int32_t x = 0; x < a[2].m; ++x)
            *to++ = (row * a[2].n + a[2].window(x).first) * pixel;
        }
      }
    } else {
      const Axis across = across_;
      for (int64_t i = 0; i < count; ++i) to[i] = (across.window(first + i).first - base) * pixel;
    }
    pattern.finish(count, pattern.offsets()[count - 1] + pixel);
  }

  void copy(const Pattern& pattern, int64_t segment, int64_t line, int64_t count) const {
    const int64_t in_pitch = in_pixels_ * pixel_, out_pitch = out_pixels_ * pixel_;
    const int64_t bytes = min(length_, out_pixels_ - segment * length_) * pixel_;
    const char* const in = call_.x.as<char>() + origin(segment) * pixel_;
    char* out = call_.y.as<char>() + line * out_pitch + segment * length_ * pixel_;
    // There is room to overrun a line if what follows is this thread's to write, and may be read.
    const int64_t last_source = (call_.x.bytes() - kVectorBytes) / in_pitch - 1;
    const int64_t cramped = segments_ == 1 ? ceil_div<int64_t>(kVectorBytes, out_pitch) : count;
    const Axis deep = call_.plan.axes[0], down = call_.plan.axes[1];
    int64_t y = line % down.m, z = line / down.m % deep.m, plane = line / down.m / deep.m;
    for (int64_t previous = -1; count > 0; --count, out += out_pitch) {
      int64_t source = line++;
      if (!whole_planes_) {
        source = (plane * deep.n + deep.window(z).first) * down.n + down.window(y).first;
        if (++y == down.m) y = 0, ++z;
        if (z == deep.m) z = 0, ++plane;
      }
      if (std::exchange(previous, source) == source && bytes <= kLineBytes) {
        std::memcpy(out, out - out_pitch, bytes);
      } else {
        pattern.copy(in + source * in_pitch, out, count > cramped && source <= last_source);
      }
    }
  }

  const Select& call_;
  const Axis& across_;
  const int64_t pixel_;
  int64_t in_pixels_, out_pixels_, lines_, length_, segments_;
  bool whole_planes_, periodic_, shuffled_;
};

}  // namespace
}  // namespace cpu

void launch(Device device, const Select& call) {
  cpu::prepare_result(call.y);
  const cpu::Lines lines(call);
  const int64_t cost = call.y.bytes() + std::min(call.x.bytes(), 16 * call.y.bytes());
  cpu::parallel(device, lines.tasks(), cost, [&](cpu::Tasks& tasks) { lines.work(tasks); });
}

}  // namespace jaxops
