// Cropping. A task writes one row of the result, or a piece of a long one: a margin, a copy and a
// margin.
//
// It runs at the speed of memory, where streaming stores and memcpy gain nothing.
#include "ffi/regions/crop.h"

#include <span>

#include "cpu/regions/folds.h"
#include "cpu/runtime.h"
#include "cpu/simd/vectors.h"

namespace jaxops {
namespace cpu {
namespace {

constexpr int64_t kPieceBytes = 64 << 10, kPrefetchBytes = 2 << 10;

// `to` and `bytes` are whole elements, so the pattern is in phase wherever a store starts.
JAXOPS_INLINE void fill(char* to, int64_t bytes, uint64_t pattern) {
  if (bytes <= 0) return;
  const auto v = splat<Vec<uint64_t>>(pattern);
  if (pattern == 0) {
    std::memset(to, 0, bytes);
  } else if (bytes < kVectorBytes) {
    std::memcpy(to, &v, bytes);
  } else {
    for (int64_t i = 0; i < bytes - kVectorBytes; i += kVectorBytes)
      std::memcpy(to + i, &v, sizeof v);
    std::memcpy(to + bytes - kVectorBytes, &v, sizeof v);
  }
}

// The processor's prefetcher loses its way at wide gaps between rows, so this asks for the input
// that is `ahead`, unless that is 0. Over narrow gaps it does better alone. Asking for an address
// outside an array is harmless.
JAXOPS_INLINE void copy(char* to, const char* from, int64_t bytes, int64_t ahead) {
  const auto move = [&]<int kBytes>(int64_t i) JAXOPS_LAMBDA {
    constexpr int N = std::min(kBytes, kVectorBytes);
    if (ahead) {
      __builtin_prefetch(from + i + ahead);
      __builtin_prefetch(to + i + kPrefetchBytes / 2, 1);
    }
    unroll<kBytes / N>([&](auto v)
                           JAXOPS_LAMBDA { store(to + i + v * N, load<N>(from + i + v * N)); });
  };
  const auto in_blocks = [&]<int kBytes>() JAXOPS_LAMBDA {
    for (int64_t i = 0; i < bytes - kBytes; i += kBytes) move.template operator()<kBytes>(i);
    move.template operator()<kBytes>(bytes - kBytes);
  };
  if (bytes >= 64) return in_blocks.template operator()<64>();
  if (bytes >= 16) return in_blocks.template operator()<16>();
  std::memcpy(to, from, bytes);
}

// The bytes [low, high) of each row of a crop, of which [left, right) lie in the image.
struct Piece {
  int64_t low, left, right, high;
  int64_t shift;  // from a byte of the result's row to that of the input's
};

// The rows [y, last) of one layer of a crop, whose row 0 is row `top` of layer `z` of `plane`.
struct Sheet {
  char* to;
  const char* plane;
  int64_t channel, z, top, y, last;
  int64_t in_row, out_row;  // in bytes
  bool ends;                // whether what follows is another thread's to write
};

// Calls f(to, from, ahead) for each row under a mode. `ahead` turns with the rows.
template <class F>
JAXOPS_INLINE void for_rows(const Crop& c, const Sheet& s, int64_t ahead, F f) {
  const int64_t in_row = s.in_row, out_row = s.out_row;
  const char* const layer = s.plane + fold(s.z, c.n[0], c.mode) * c.n[1] * in_row;
  char* to = s.to;
  Folds(s.top, c.n[1], c.mode).for_runs(s.y, s.last, [&](const Run rows) JAXOPS_LAMBDA {
    for (int64_t i = 0; i < rows.length; ++i, to += out_row)
      f(to, layer + (rows.cell + i * rows.step) * in_row, rows.step * ahead);
  });
}

// Writes rows under a constant fill, which may differ by channel.
class Filled {
 public:
  Filled(const Crop& c, int64_t ahead) : c_(c), ahead_(ahead), pixel_(c.inner * c.x.item_size) {}

  void prepare(int64_t, const Piece& piece) { piece_ = piece; }

  JAXOPS_INLINE void write(const Sheet& s) {
    const Piece p = piece_;
    const int64_t z = s.z, top = s.top, y = s.y, last = s.last;
    const int64_t in_row = s.in_row, out_row = s.out_row, ahead = ahead_;
    char* to = s.to;
    // Rows [begin, finish) have some of the input.
    const bool live = p.left < p.right && z >= 0 && z < c_.n[0];
    const int64_t begin = live ? std::clamp(-top, y, last) : last;
    const int64_t finish = std::clamp(c_.n[1] - top, begin, last);
    const bool inside = p.right - p.left == p.high - p.low;
    if (c_.channel_fill && !(inside && finish - begin == last - y)) choose(s.channel);

    to = fill_rows(to, begin - y);
    if (begin < finish) {
      const char* from = s.plane + ((z * c_.n[1] + top + begin) * in_row + p.shift + p.left);
      const auto rows = [&](auto margin) JAXOPS_LAMBDA {
        for (int64_t i = 0; i < finish - begin; ++i, to += out_row) {
          margin(to + p.low, p.low, p.left - p.low);
          copy(to + p.left, from + i * in_row, p.right - p.left, ahead);
          margin(to + p.right, p.right, p.high - p.right);
        }
      };
      if (inside) {
        rows([](char*, int64_t, int64_t) {});
      } else if (repeated_.empty()) {
        rows([pattern = pattern_](char* at, int64_t, int64_t bytes)
                 JAXOPS_LAMBDA { fill(at, bytes, pattern); });
      } else {
        rows([&](char* at, int64_t first, int64_t bytes) { repeat(at, first, bytes); });
      }
    }
    fill_rows(to, last - finish);
  }

 private:
  // Makes the fill of a plane into a pattern of 8 bytes, or if it is none, into a run of pixels.
  void choose(int64_t channel) {
    if (std::exchange(chosen_, channel) == channel) return;
    const char* pixel = static_cast<const char*>(c_.channel_fill) + channel * pixel_;
    const int64_t item = c_.x.item_size;
    const bool alike = std::memcmp(pixel, pixel + item, pixel_ - item) == 0;
    for (int64_t i = 0; i < 8; i += item)
      std::memcpy(reinterpret_cast<char*>(&pattern_) + i, pixel, item);
    repeated_.resize(alike ? 0 : round_up(kPrefetchBytes, pixel_));
    for (size_t i = 0; i < repeated_.size(); i += pixel_) std::memcpy(&repeated_[i], pixel, pixel_);
  }

  // Fills `bytes` that begin at byte `first` of a row.
  void repeat(char* to, int64_t first, int64_t bytes) const {
    for (int64_t phase = first % pixel_; bytes > 0; phase = 0) {
      const int64_t some = min(bytes, std::ssize(repeated_) - phase);
      copy(to, repeated_.data() + phase, some, 0);
      to += some, bytes -= some;
    }
  }

  // Several rows are always whole.
  JAXOPS_INLINE char* fill_rows(char* first, int64_t count) const {
    if (count <= 0) return first;
    const int64_t out_row = c_.m[2] * pixel_, low = piece_.low;
    const int64_t bytes = (count - 1) * out_row + piece_.high - low;
    repeated_.empty() ? fill(first + low, bytes, pattern_) : repeat(first + low, low, bytes);
    return first + count * out_row;
  }

  const Crop& c_;
  const int64_t ahead_, pixel_;
  Piece piece_;
  int64_t chosen_ = -1;
  uint64_t pattern_ = c_.fill;
  std::vector<char> repeated_;
};

// Writes rows under a mode. Their margins are copied run by run, or pixel by pixel.
class Folded {
 public:
  Folded(const Crop& c, int64_t ahead) : c_(c), ahead_(ahead), pixel_(c.inner * c.x.item_size) {}

  void prepare(int64_t crop, const Piece& piece) {
    piece_ = piece;
    copies_.clear();
    list(crop, piece.low, piece.left);
    list(crop, piece.right, piece.high);
  }

  JAXOPS_INLINE void write(const Sheet& s) const {
    const Piece p = piece_;
    const std::span copies(copies_);
    for_rows(c_, s, ahead_, [=](char* to, const char* from, int64_t ahead) JAXOPS_LAMBDA {
      if (p.left < p.right) copy(to + p.left, from + (p.shift + p.left), p.right - p.left, ahead);
      for (const Copies some : copies) {
        for (int64_t i = 0; i < some.count; ++i)
          copy(to + some.to + i * some.bytes, from + some.from + i * some.step, some.bytes, 0);
      }
    });
  }

 private:
  struct Copies {
    int64_t to, from, bytes, count, step;
  };

  // The bytes [low, high) of a row may begin and end within a pixel.
  void list(int64_t crop, int64_t low, int64_t high) {
    if (low == high) return;
    const Folds across(c_.start(crop, 2), c_.n[2], c_.mode);
    const int64_t first = ceil_div(low, pixel_), end = max(first, high / pixel_);
    const auto part = [&](int64_t from, int64_t to) {
      const int64_t cell = fold(c_.start(crop, 2) + from / pixel_, c_.n[2], c_.mode);
      if (from < to) copies_.push_back({from, cell * pixel_ + from % pixel_, to - from, 1, 0});
    };
    part(low, min(first * pixel_, high));
    across.for_runs(first, end, [&](const Run& run) {
      const int64_t together = run.step == 1 ? run.length : 1;
      copies_.push_back({run.output * pixel_, run.cell * pixel_, together * pixel_,
                         run.length / together, run.step * pixel_});
    });
    part(end * pixel_, high);
  }

  const Crop& c_;
  const int64_t ahead_, pixel_;
  Piece piece_;
  std::vector<Copies> copies_;
};

// The same for narrow pixels, in whole rows of N bytes or more. A move shuffles up to N bytes of a
// margin into place, by a table that serves every row of a crop.
template <int N>
class Shuffled {
 public:
  static bool suits(const Crop& c) {
    const int64_t pixel = c.inner * c.x.item_size;
    return kFastPermute && pixel < min(N, 32) && min(c.n[2], c.m[2]) * pixel >= N &&
           c.m[2] * pixel <= kPieceBytes && c.planes * c.m[0] * c.m[1] >= kFewestRows;
  }

  Shuffled(const Crop& c, int64_t ahead)
      : c_(c), ahead_(ahead), pixel_(c.inner * c.x.item_size), spare_(c.m[2] * pixel_ + N) {}

  void prepare(int64_t crop, const Piece& piece) {
    piece_ = piece;
    const int64_t start = c_.start(crop, 2), begin = std::clamp<int64_t>(-start, 0, c_.m[2]);
    if (std::exchange(start_, start) == start) return;
    moves_.clear();
    tabulate(0, begin);
    left_moves_ = moves_.size();
    tabulate(std::clamp(c_.n[2] - start, begin, c_.m[2]), c_.m[2]);
  }

  JAXOPS_INLINE void write(const Sheet& s) const {
    const Piece p = piece_;
    const Move *const first = moves_.data(), *const middle = first + left_moves_;
    const Move* const end = first + moves_.size();
    // A move spills into the bytes that follow, so a thread makes its last row apart.
    char* const last = s.ends ? s.to + (s.last - s.y - 1) * p.high : nullptr;
    char* const spare = spare_.data();
    for_rows(c_, s, ahead_, [=](char* to, const char* from, int64_t ahead) JAXOPS_LAMBDA {
      char* const row = to == last ? spare : to;
      shuffle_margin(row, from, ahead, first, middle);
      if (p.left < p.right) copy(row + p.left, from + (p.shift + p.left), p.right - p.left, ahead);
      shuffle_margin(row, from, ahead, middle, end);
      if (row != to) std::memcpy(to, row, p.high);
    });
  }

 private:
  static constexpr int kFewestRows = 4;

  struct Move {
    Vec<uint8_t, N> index;
    int64_t from, to;
  };

  // Each move takes as many of the outputs [begin, end) as lie within N bytes of the input's row.
  void tabulate(int64_t begin, int64_t end) {
    const int64_t pixel = pixel_, last_base = c_.n[2] * pixel - N;
    // Sources count modulo 256, which keeps their distances from a base.
    uint8_t sources[2 * N] = {};
    int64_t to = begin * pixel, count = 0, least = 0, most = 0;
    const auto flush = [&] {
      const int64_t base = min(least, last_base);
      moves_.push_back({load<N>(sources) - uint8_t(base), base, to});
      to += std::exchange(count, 0);
    };
    Folds(start_, c_.n[2], c_.mode).for_runs(begin, end, [&](const Run& run) {
      for (int64_t i = 0; i < run.length; ++i, count += pixel) {
        const int64_t from = (run.cell + i * run.step) * pixel;
        if (count && max(max(most, from) - min(least, from), count) + pixel > N) flush();
        least = count ? min(least, from) : from, most = count ? max(most, from) : from;
        store(sources + count, iota<Vec<uint8_t, std::min(N, 32)>>() + uint8_t(from));
      }
    });
    if (count) flush();
  }

  static JAXOPS_INLINE void shuffle_margin(char* to, const char* from, int64_t ahead,
                                           const Move* move, const Move* end) {
    for (; move != end; ++move) {
      if constexpr (N > 16)
        prefetch(from + move->from, ahead), prefetch(to + move->to, kPrefetchBytes / 2);
      const auto bytes = load<N>(reinterpret_cast<const uint8_t*>(from + move->from));
      store(reinterpret_cast<uint8_t*>(to + move->to), permute(bytes, move->index));
    }
  }

  const Crop& c_;
  const int64_t ahead_, pixel_;
  Piece piece_;
  int64_t start_ = INT64_MIN, left_moves_ = 0;
  std::vector<Move> moves_;
  Scratch<char> spare_;
};

// Writes the rows [row, end) of the result, or bytes [low, high) of one row.
template <class Writer>
void crop_rows(const Crop& c, Writer& writer, int64_t row, int64_t end, int64_t low, int64_t high) {
  const int64_t pixel = c.inner * c.x.item_size, in_row = c.n[2] * pixel, out_row = c.m[2] * pixel;
  const int64_t crop_rows = c.planes * c.m[0] * c.m[1], height = c.m[1];
  const int64_t in_plane = c.n[0] * c.n[1] * in_row;
  char* const y_data = c.y.as<char>();
  int64_t y = row % height, z = row / height % c.m[0], plane = row / height / c.m[0] % c.planes;

  for (int64_t crop = row / crop_rows; row < end; ++crop, plane = 0) {
    const int64_t front = c.start(crop, 0), top = c.start(crop, 1);
    const char* const image = c.x.as<char>() + crop / c.fan * c.planes * in_plane;
    const int64_t shift = std::clamp(c.start(crop, 2), -c.m[2], c.n[2]) * pixel;
    const int64_t left = std::clamp(-shift, low, high);
    writer.prepare(crop, {low, left, std::clamp(in_row - shift, left, high), high, shift});
    for (const int64_t stop = min(end, (crop + 1) * crop_rows); row < stop; y = 0) {
      const int64_t last = min(height, y + stop - row);
      writer.write({y_data + row * out_row, image + plane * in_plane, plane, front + z, top, y,
                    last, in_row, out_row, row + last - y == end});
      row += last - y;
      if (++z == c.m[0]) z = 0, ++plane;
    }
  }
}

template <class Writer>
void crop(Device device, const Crop& c) {
  const int64_t pixel = c.inner * c.x.item_size, in_row = c.n[2] * pixel, out_row = c.m[2] * pixel;
  const int64_t rows = c.y.bytes() / out_row, pieces = ceil_div(out_row, kPieceBytes);
  const int64_t ahead = 4 * in_row <= 5 * out_row      ? 0
                        : out_row > 8 * kPrefetchBytes ? kPrefetchBytes
                                                       : ceil_div(kPrefetchBytes, out_row) * in_row;
  parallel(device, rows * pieces, 2 * c.y.bytes(), [&](Tasks& tasks) {
    Writer writer(c, ahead);
    if (pieces == 1) {
      for (int64_t begin, end; tasks.claim(begin, end);)
        crop_rows(c, writer, begin, end, 0, out_row);
      return;
    }
    tasks.for_each([&](int64_t task) {
      const int64_t row = task / pieces, low = task % pieces * kPieceBytes;
      crop_rows(c, writer, row, row + 1, low, min(low + kPieceBytes, out_row));
    });
  });
}

}  // namespace
}  // namespace cpu

void launch(Device device, const Crop& c) {
  using namespace cpu;
  prepare_result(c.y);
  if (c.mode == FillMode::kConstant) return crop<Filled>(device, c);
  // Longer moves pay only in rows that are long enough for wide margins.
  const bool wide = c.m[2] * c.inner * c.x.item_size > 4 * kVectorBytes;
  if (wide && Shuffled<kVectorBytes>::suits(c)) return crop<Shuffled<kVectorBytes>>(device, c);
  (Shuffled<16>::suits(c) ? crop<Shuffled<16>> : crop<Folded>)(device, c);
}

}  // namespace jaxops
