// The taps of every output of a plane: which rows to fold, and how to shuffle what that gives.
#pragma once

#include <span>

#include "cpu/windows/separable/formats.h"

namespace jaxops::cpu {

// A block is as many neighbouring outputs, up to a vector of them, as have all their taps within a
// few neighbouring vectors of a row, its sources. Its other lanes hold nothing of use. Every row of
// outputs has the same blocks.
template <class Op>
class PlaneTable {
  using A = typename Op::Value;
  using Payload = typename Op::Payload;
  static constexpr int L = kLanes<A>;

 public:
  using Index = std::make_unsigned_t<TagOf<A>>;
  // A tap along the first two axes together.
  struct Row {
    int32_t from;
    Payload payload;
  };
  // A tap along the last axis, of each output of a block.
  struct Tap {
    Vec<Index> index;  // in the sources
    Vec<Payload> payload;
  };
  struct Block {
    int32_t from, to, taps;
  };

  // Returns false if a window is longer than the sources, or is empty and has no tap to repeat.
  [[gnu::noinline]] bool build(const std::array<Op, 3>& ops, int32_t width, int sources) {
    list_rows(ops[0], ops[1], ops[2].axis.n * width);
    return list_blocks(ops[2], width, sources * L);
  }

  // Those of the windows of one row of outputs, in order.
  std::span<const Row> rows(int64_t row) const {
    return {rows_.data() + ends_[row], rows_.data() + ends_[row + 1]};
  }

  std::vector<Block> blocks;
  std::vector<Tap> taps;  // of each block in turn

 private:
  void list_rows(const Op& deep, const Op& down, int32_t pitch) {
    ends_.reserve(deep.axis.m * down.axis.m + 1);
    rows_.reserve(ends_.capacity() * deep.axis.taps * down.axis.taps);
    for (int32_t z = 0; z < deep.axis.m; ++z) {
      for (int32_t y = 0; y < down.axis.m; ++y) {
        const Window wz = deep.axis.window(z), wy = down.axis.window(y);
        for (int32_t a = 0; a < wz.count; ++a) {
          const int32_t top = (wz.first + a * deep.axis.step) * down.axis.n + wy.first;
          for (int32_t b = 0; b < wy.count; ++b) {
            const Payload p = deep.payload(wz, a), q = down.payload(wy, b);
            const Row row{(top + b * down.axis.step) * pitch, Payload(Op::kSum ? p * q : p + q)};
            if (!Op::kSum || row.payload != 0) rows_.push_back(row);
          }
        }
        ends_.push_back(rows_.size());
      }
    }
  }

  bool list_blocks(const Op& op, int32_t width, int32_t span) {
    const Axis& a = op.axis;
    const int32_t pitch = a.step * width;
    for (int32_t o = 0, channel = 0; o < a.m;) {
      Block block{0, o * width + channel, 1};
      Window windows[L];
      int32_t from[L], used = 0;
      for (int32_t low = INT32_MAX, high = 0; used < L && o < a.m; ++used) {
        const Window w = windows[used] = a.window(o);
        from[used] = w.first * width + channel;
        if (Op::kIdempotent && w.count == 0) return false;
        if (w.count) {
          low = min(low, from[used]), high = max(high, from[used] + (w.count - 1) * pitch);
          if (high - low >= span) break;
          block.from = low, block.taps = max(block.taps, w.count);
        }
        if (++channel == width) channel = 0, ++o;
      }
      if (used == 0) return false;
      blocks.push_back(block);
      for (int32_t t = 0; t < block.taps; ++t) {
        Tap& tap = taps.emplace_back();
        for (int lane = 0; lane < used; ++lane) {
          const Window& w = windows[lane];
          tap.index[lane] = w.count ? from[lane] + min(t, w.count - 1) * pitch - block.from : 0;
          tap.payload[lane] = padded_payload(op, w, t);
        }
      }
    }
    return true;
  }

  std::vector<Row> rows_;
  std::vector<int32_t> ends_{0};
};

}  // namespace jaxops::cpu
