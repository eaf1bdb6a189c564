#include "cpu/windows/separable/tiles.h"

#include <span>

#include "cpu/runtime.h"
#include "cpu/simd/vectors.h"

namespace jaxops::cpu {
namespace {

// A thread keeps the tables of this many tiles along each of the last two axes.
constexpr int kKeptTiles = 16;
// More bytes than this, if asked for ahead of their use, would push each other out of L2.
constexpr int64_t kMostAhead = 192 << 10;
// Asking for this many times the bytes that are needed is still faster than asking for none.
constexpr int64_t kMostGaps = 3;

// Part of an array (plane, z, y, x, inner). Each row is contiguous.
struct View {
  Port port;
  std::array<int64_t, 4> size, stride;
};

View dense(Port port, const std::array<int64_t, 4>& size, int64_t inner) {
  View view{port, size, {}};
  for (int d = 3; d >= 0; inner *= size[d--]) view.stride[d] = inner;
  return view;
}

// The loops that repeat a pass along dimension `along`, or a copy if that is -1.
struct Loops {
  int64_t width;
  Lines nest[3] = {{1, 0, 0}, {1, 0, 0}, {1, 0, 0}};  // the innermost first

  Loops(const View& from, const View& to, int along, int64_t inner) : width(inner) {
    int used = 0;
    for (int d = 3; d >= 0; --d) {
      if (d == along || to.size[d] == 1) continue;
      const Lines loop{to.size[d], from.stride[d], to.stride[d]};
      Lines& last = nest[std::max(used - 1, 0)];
      if (d > along && !used && loop.from == width && loop.to == width) {
        width *= loop.count;
      } else if (used && loop.from == last.count * last.from && loop.to == last.count * last.to) {
        last.count *= loop.count;
      } else {
        nest[used++] = loop;
      }
    }
  }

  template <class F>
  void run(Port from, Port to, F&& f) const {
    for (int64_t i = 0; i < nest[2].count; ++i) {
      for (int64_t j = 0; j < nest[1].count; ++j) {
        f(from + (i * nest[2].from + j * nest[1].from), to + (i * nest[2].to + j * nest[1].to));
      }
    }
  }
};

// The outputs of a tile along one axis, moved back by whole periods, and the inputs behind them.
struct Span {
  int32_t begin = -1, end = -1, in_begin = 0, in_count = 0;

  // Returns how many inputs the span was moved by.
  int32_t cover(const Axis& a, int32_t new_begin, int32_t new_end, bool movable) {
    int32_t periods = 0;
    if (movable && a.repeats && new_begin >= a.loop_start &&
        new_end <= a.loop_start + a.repeats * a.period) {
      periods = (new_begin - a.loop_start) / a.period;
    }
    new_begin -= periods * a.period;
    new_end -= periods * a.period;
    if (new_begin != begin || new_end != end) {
      begin = new_begin, end = new_end;
      std::tie(in_begin, in_count) = inputs_of(a, begin, end);
      // A whole axis keeps its lines contiguous, which is worth an input or two that nothing reads.
      if (end - begin == a.m && in_count + 2 >= a.n) in_begin = 0, in_count = a.n;
      in_count = std::max(in_count, 1);
    }
    return periods * a.advance;
  }
};

// One thread's passes and intermediates.
class Worker {
 public:
  Worker(const Plan& plan, const Separable& job, const Schedule& schedule)
      : plan_(plan), job_(job), stages_(schedule.stages), finish_(job.finish) {
    const Strategy &first = *stages_.front().strategy, &last = *stages_.back().strategy;
    const Access in = job.traits.in_access, out = job.traits.out_access;
    reads_in_ = in >= first.reads;
    const bool converts_twice = stages_.size() == 1 && reads_in_ && in != Access::kNative;
    writes_out_ = !finish_ && out >= (converts_twice ? Access::kNative : last.writes);
    // A single pass reads as it writes, unless it transposes. Skipped rows are never needed.
    auto skips = [](const Axis& a) { return int64_t{a.taps} * a.period < a.advance; };
    whole_rows_ = schedule.extent[2] == plan.axes[2].m;
    skips_rows_ = skips(plan.axes[1]);
    reads_ahead_ = (stages_.size() > 1 || first.transposes) && !skips_rows_ && !skips(plan.axes[0]);
  }

  void run(int64_t plane, const Box& box, int64_t row, int64_t column) {
    const Axis* a = plan_.axes;
    View in = dense(job_.in, {plan_.outer, a[0].n, a[1].n, a[2].n}, plan_.inner);
    View out = dense(job_.out, {plan_.outer, a[0].m, a[1].m, a[2].m}, plan_.inner);
    in.port.offset = plane * in.stride[0];
    out.port.offset = plane * out.stride[0];
    in.size[0] = out.size[0] = box.planes;
    Kept* kept[3] = {&deep_, &rows_[row % kKeptTiles], &columns_[column % kKeptTiles]};
    for (int i = 0; i < 3; ++i) {
      Span& span = kept[i]->span;
      const int32_t moved = span.cover(a[i], box.begin[i], box.end[i], !job_.traits.positional);
      in.port.offset += (span.in_begin + moved) * in.stride[i + 1];
      in.size[i + 1] = span.in_count;
      out.port.offset += box.begin[i] * out.stride[i + 1];
      out.size[i + 1] = box.end[i] - box.begin[i];
    }

    if (skips_rows_ && stages_.front().strategy->skips) list_rows(kept[1]->span);

    // The first of several passes asks for this tile's result, and the rest for the next input.
    int64_t written[3] = {}, cells = elements(in);
    for (size_t i = 0; i < stages_.size(); ++i) {
      const int d = stages_[i].axis + 1;
      written[i] = cells = cells / in.size[d] * out.size[d];
    }
    const bool alone = stages_.size() == 1;
    const Lookahead for_result = look(out, job_.out_size, false, written[0]);
    Lookahead for_input =
        look(in, job_.in_size, true, alone ? written[0] : written[1] + written[2]);
    if (!reads_ahead_) for_input = idle();

    View from = reads_in_ ? in : copy(job_.copy_in, in, intermediate(in.size));
    for (const Stage& stage : stages_) {
      const bool reads_in = reads_in_ && &stage == &stages_.front();
      const bool writes_out = writes_out_ && &stage == &stages_.back();
      Kept& axis = *kept[stage.axis];
      if (!axis.pass) axis.pass.reset(job_.new_pass(stage, reads_in, writes_out));
      auto size = from.size;
      size[stage.axis + 1] = out.size[stage.axis + 1];
      const View to = writes_out ? out : intermediate(size);
      const bool first = &stage == &stages_.front();
      axis.pass->lookahead = first && stages_.size() > 1 ? for_result : for_input;
      from = pass(axis, stage, from, to, !reads_in);
      if (!first) for_input = axis.pass->lookahead;
    }
    if (finish_) finish_(box, from.port);
    if (!writes_out_) copy(job_.copy_out, from, out);
  }

 private:
  struct Kept {
    Span span;
    Line line{};
    std::unique_ptr<Pass> pass;
  };

  View pass(Kept& kept, const Stage& stage, const View& from, const View& to, bool slack) {
    const int d = stage.axis + 1;
    const Loops loops(from, to, d, plan_.inner);
    Lines lines = loops.nest[0];
    if (stage.strategy->skips && from.size[0] * from.size[1] == 1) lines.needed = needed_rows_;
    const Span& s = kept.span;
    Line line{s.begin,        s.end,        s.in_begin, s.in_count, loops.width,
              from.stride[d], to.stride[d], 1,          slack};
    const int64_t in_length = s.in_count * loops.width, out_length = to.size[d] * loops.width;
    if (stage.strategy->joins && lines.from == in_length && lines.to == out_length) {
      const int64_t lanes = kVectorBytes / job_.traits.value_size;
      line.group = std::min(lines.count, ceil_div(4 * lanes, std::min(out_length, 2 * in_length)));
    }
    if (line != kept.line) kept.pass->prepare(kept.line = line);
    loops.run(from.port, to.port,
              [&](const Port& a, const Port& b) { kept.pass->run(a, b, lines); });
    return to;
  }

  void list_rows(const Span& span) {
    const Axis& a = plan_.axes[1];
    needed_rows_.clear();
    for (int32_t o = span.begin; o < span.end; ++o) {
      const Window w = a.window(o);
      for (int32_t t = 0; t < w.count; ++t)
        needed_rows_.push_back(w.first + t * a.step - span.in_begin);
    }
  }

  int64_t elements(const View& v) const {
    return v.size[0] * v.size[1] * v.size[2] * v.size[3] * plan_.inner;
  }

  // Spreads `target`, or as much memory after it, over the writing of some elements.
  Lookahead look(const View& target, int item_size, bool after, int64_t written) const {
    int64_t span = plan_.inner;
    for (int d = 0; d < 4; ++d) span += (target.size[d] - 1) * target.stride[d];
    // Tiles of whole rows of outputs follow each other, even if they read a part of each row.
    const bool follows = after && whole_rows_ && span <= kMostGaps * elements(target);
    if ((span != elements(target) && !follows) || span * item_size > kMostAhead) return idle();
    return {reinterpret_cast<uintptr_t>(target.port.value_array) +
                (target.port.offset + after * span) * item_size,
            uintptr_t(span * item_size * Lookahead::kPer / written)};
  }

  Lookahead idle() const { return {reinterpret_cast<uintptr_t>(this), 0}; }

  View copy(Separable::Copy copy_lines, const View& from, const View& to) const {
    const Loops loops(from, to, -1, plan_.inner);
    loops.run(from.port, to.port,
              [&](const Port& a, const Port& b) { copy_lines(a, b, loops.width, loops.nest[0]); });
    return to;
  }

  // Takes turns between two buffers, each with a vector of slack. That holds zeros or earlier
  // values, so it is finite if they are.
  View intermediate(const std::array<int64_t, 4>& size) {
    View view = dense({}, size, plan_.inner);
    const int64_t count = elements(view);
    const int64_t values = round_up<int64_t>(count * job_.traits.value_size, 64) + kVectorBytes;
    const int64_t bytes = values + count * job_.traits.tag_size + kVectorBytes;
    turn_ = stages_.size() + !reads_in_ - writes_out_ > 1 && !turn_;
    if (capacity_[turn_] < bytes) {
      buffers_[turn_] = Scratch<char>(capacity_[turn_] = bytes);
      std::memset(buffers_[turn_].data(), 0, bytes);
    }
    view.port = {buffers_[turn_].data(), buffers_[turn_].data() + values};
    return view;
  }

  const Plan& plan_;
  const Separable& job_;
  const std::vector<Stage>& stages_;
  Finish finish_;
  bool reads_in_, writes_out_, reads_ahead_, skips_rows_, whole_rows_, turn_ = false;
  std::vector<int32_t> needed_rows_;
  Kept deep_, rows_[kKeptTiles], columns_[kKeptTiles];
  Scratch<char> buffers_[2];
  int64_t capacity_[2] = {};
};

}  // namespace

void run_tiles(Device device, const Plan& plan, const Schedule& schedule, const Separable& job) {
  int64_t tiles[3];
  for (int i = 0; i < 3; ++i) tiles[i] = ceil_div<int64_t>(plan.axes[i].m, schedule.extent[i]);
  const int64_t stacks = ceil_div(plan.outer, schedule.planes);
  // Successive tasks go down a column of tiles, whose inputs overlap. With more columns than a
  // thread keeps tables for, or columns that share theirs, a column goes on through all the planes.
  const bool many = tiles[2] > kKeptTiles || plan.axes[2].repeats;
  const int64_t count = stacks * tiles[0] * tiles[1] * tiles[2];

  parallel(device, count, schedule.cost, [&](Tasks& tasks) {
    Worker worker(plan, job, schedule);
    tasks.for_each([&](int64_t task) {
      auto digit = [&](int64_t radix) {
        return radix == 1 ? 0 : std::exchange(task, task / radix) % radix;
      };
      int64_t at[3];
      at[1] = digit(tiles[1]);
      at[0] = digit(tiles[0]);
      const int64_t stack = many ? digit(stacks) : task / tiles[2];
      at[2] = digit(tiles[2]);
      const int64_t plane = stack * schedule.planes;
      Box box{std::min(schedule.planes, plan.outer - plane), {}, {}};
      for (int i = 0; i < 3; ++i) {
        box.begin[i] = at[i] * schedule.extent[i];
        box.end[i] = std::min<int64_t>(plan.axes[i].m, (at[i] + 1) * schedule.extent[i]);
      }
      worker.run(plane, box, tiles[1] > kKeptTiles ? 0 : at[1], many ? 0 : at[2]);
    });
  });
}

}  // namespace jaxops::cpu
