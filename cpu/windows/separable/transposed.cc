#include "cpu/windows/separable/transposed.h"

#include <numeric>

#include "cpu/runtime.h"
#include "cpu/simd/transpose.h"

namespace jaxops::cpu {
namespace {

constexpr int64_t kPieceBytes = 12 << 10;  // a piece and its result are to stay in L1
constexpr int kLongestWindow = 1 << 16;
// The side of the largest square that `transpose` moves.
constexpr int64_t kSquare = kBlockLanes<uint8_t>;

struct Matrix {
  void* array;
  int64_t offset, pitch;
};

void transpose_bytes(int size, Matrix from, Matrix to, int64_t rows, int64_t columns) {
  auto as = [&]<class T>(T) {
    transpose<T>(static_cast<const T*>(from.array) + from.offset, from.pitch,
                 static_cast<T*>(to.array) + to.offset, to.pitch, rows, columns);
  };
  size == 1 ? as(uint8_t{}) : size == 2 ? as(uint16_t{}) : as(uint32_t{});
}

class Transposed : public Pass {
 public:
  Transposed(const Axis& axis, const Transposition& how, std::function<Pass*()> new_wide)
      : axis_(axis), how_(how), new_wide_(std::move(new_wide)) {}

  void prepare(const Line& line) override {
    if (line.in_pitch != line.width || line.out_pitch != line.width) {
      pieces_.clear();
      unsuited_.reset(new_wide_());
      return unsuited_->prepare(line);
    }
    // Pieces are longer than the inputs that they share, and are whole vectors of outputs.
    const int64_t pixel = line.width * how_.lines;
    const double outputs = std::max(
        kPieceBytes / (pixel * (slope(axis_) * how_.in_size + how_.out_size + how_.tag_size)),
        4 * (axis_.high - axis_.low) / slope(axis_));
    const int64_t vector = kVectorBytes / how_.out_size, total = line.end - line.begin;
    const int64_t length = round_up<int64_t>(outputs + 1, vector / std::gcd(vector, line.width));
    pieces_.resize(std::max<int64_t>(1, (total + length / 2) / length));
    int64_t most_in = 0, most_out = 0;
    for (int32_t begin = line.begin; Piece& piece : pieces_) {
      const int32_t end = &piece == &pieces_.back() ? line.end : begin + length;
      auto [first, count] = inputs_of(axis_, begin, end);
      if (count == 0) first = line.in_begin, count = 1;
      piece.from = (first - line.in_begin) * line.width;
      piece.to = (begin - line.begin) * line.width;
      most_in = std::max(most_in, piece.in_length = count * line.width);
      most_out = std::max(most_out, piece.out_length = (end - begin) * line.width);
      if (!piece.pass) piece.pass.reset(new_wide_());
      piece.pass->prepare({begin, end, first, count, pixel, pixel, pixel, 1});
      begin = end;
    }
    // The lanes of missing lines are folded too, and so must hold something.
    const int64_t in_bytes = round_up<int64_t>(most_in * how_.lines * how_.in_size, 64);
    const int64_t out_bytes = round_up<int64_t>(most_out * how_.lines * how_.out_size, 64);
    buffer_ = Scratch<char>(in_bytes + out_bytes + most_out * how_.lines * how_.tag_size);
    std::memset(buffer_.data(), 0, in_bytes);
    result_ = {buffer_.data() + in_bytes, buffer_.data() + in_bytes + out_bytes};
  }

  void run(const Port& from, const Port& to, const Lines& lines) const override {
    if (pieces_.empty()) return unsuited_->run(from, to, lines);
    for (int64_t next = 0; next < lines.count; next += how_.lines) {
      const int64_t fewest = std::min<int64_t>(kSquare, how_.lines);
      const int64_t line = std::max<int64_t>(0, min(next, lines.count - fewest));
      const int64_t count = min<int64_t>(how_.lines, lines.count - line);
      for (const Piece& piece : pieces_) {
        const int64_t in = from.offset + line * lines.from + piece.from;
        const int64_t out = to.offset + line * lines.to + piece.to;
        transpose_bytes(how_.in_size, {from.value_array, in, lines.from},
                        {buffer_.data(), 0, how_.lines}, count, piece.in_length);
        piece.pass->lookahead = lookahead;
        piece.pass->run({buffer_.data(), nullptr, 0, from.constant}, result_, {1, 0, 0});
        lookahead = piece.pass->lookahead;
        transpose_bytes(how_.out_size, {result_.value_array, 0, how_.lines},
                        {to.value_array, out, lines.to}, piece.out_length, count);
        if (!how_.tag_size) continue;
        transpose_bytes(how_.tag_size, {result_.tag_array, 0, how_.lines},
                        {to.tag_array, out, lines.to}, piece.out_length, count);
      }
    }
  }

 private:
  struct Piece {
    int64_t from, to, in_length, out_length;
    std::unique_ptr<Pass> pass;
  };

  const Axis axis_;
  const Transposition how_;
  const std::function<Pass*()> new_wide_;
  std::vector<Piece> pieces_;
  std::unique_ptr<Pass> unsuited_;
  Scratch<char> buffer_;
  Port result_;
};

// The cycles to transpose a line of `length` elements. One under 16 bytes goes element by element.
double transposing(double length, int item_size) {
  if (length * item_size < 16) return length * 1.5;
  return length * item_size / kVectorBytes * (item_size == 1 ? 5 : item_size == 2 ? 3.2 : 2.2);
}

// `folding` is the cycles for one output of each of `lines`.
Estimate estimate(const Situation& s, int lines, double folding, int in_size, int out_size) {
  const Axis& a = s.axis;
  const int arrays = s.traits.tag_size ? 2 : 1;
  const double line = transposing(a.n * s.width, in_size) +
                      arrays * transposing(a.m * s.width, out_size) + 200.0 / lines;
  return {(folding / lines + line / a.m) * std::max(1.0, lines / s.lines), lines};
}

}  // namespace

Estimate estimate_transposed(const Situation& s) {
  const Axis& a = s.axis;
  if (a.high - a.low > kLongestWindow) return {};
  if (s.traits.bytes) {
    if (s.width >= kVectorBytes) return {};
    const int lines = kVectorBytes / (s.first || s.width == 1 ? 1 : 2);
    const double folding = std::ceil(s.width * lines / kVectorBytes) * (groups_cycles(s) + 3);
    return estimate(s, lines, folding, 2 - s.first, 2 - s.last);
  }
  if (!s.contiguous || s.width != 1 || !s.untagged(Access::kRuns) || slope(a) < 2) return {};
  const int size = s.traits.value_size, vectors = a.taps > 4 ? 4 : 2;  // in flight
  const int lines = std::max<int>(16, s.lanes * vectors);
  return estimate(s, lines, lines / s.lanes * (a.taps * s.tap + 4), size, size);
}

Pass* new_transposed(const Axis& axis, const Transposition& how, std::function<Pass*()> new_wide) {
  return new Transposed(axis, how, std::move(new_wide));
}

}  // namespace jaxops::cpu
