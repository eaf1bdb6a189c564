// Presents a part of a batch of images as channels-last pixels of A, the type of sums.
//
// Pixels are numbered through the whole batch. Where a buffer is not stored so, the part is a copy,
// small enough for the cache.
#pragma once

#include "cpu/conv/blocks.h"
#include "cpu/conv/mask_scan.h"

namespace jaxops::cpu::conv {

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  bool holds(int64_t i) const { return i >= begin && i < end; }
  bool operator==(const Range&) const = default;
};

// Piece `index` of those, `length` long, into which [0, count) is cut.
inline Range piece(int64_t index, int64_t length, int64_t count) {
  return {index * length, std::min((index + 1) * length, count)};
}

// Share `index` of `shares` nearly equal ones.
inline Range share(int64_t index, int64_t shares, int64_t count) {
  return {count * index / shares, count * (index + 1) / shares};
}

// The length, a multiple of `unit`, that cuts `count` into even pieces of about `most` or less.
inline int64_t even_length(int64_t count, int64_t most, int64_t unit = 1) {
  return round_up(ceil_div(count, ceil_div(count, std::max(most / unit * unit, unit))), unit);
}

// Copies one tap's weights within a group, with a row for each of the `sources` channels and a
// column for each of the `targets`. The sources are input channels unless it is `transposed`.
template <class A>
void read_tap(const Conv& c, bool transposed, int64_t tap, int64_t group, Range sources,
              Range targets, A* to, int64_t step) {
  const ConvShape& s = c.shape;
  const Range in = transposed ? targets : sources, out = transposed ? sources : targets;
  const int64_t first = (tap * s.group_in() + in.begin) * s.out_channels + group * s.group_out();
  read_kernel(c, {first + out.begin, s.out_channels, in.size(), out.size()}, transposed, to, step);
}

// Some channels of some pixels.
template <class A>
struct View {
  A* data;
  Range pixels;
  int64_t step;

  A* at(int64_t pixel) const { return data + (pixel - pixels.begin) * step; }
};

struct Images {
  const Buffer& buffer;
  int64_t plane, channels;
  bool channels_first;
  const uint8_t* select = nullptr;  // see `Conv::y_select`
  const Buffer* base = nullptr;

  static Images input(const Conv& c) {
    return of(c, c.x, c.x_select, c.shape.in_plane(), c.shape.in_channels);
  }
  static Images output(const Conv& c) {
    return of(c, c.y, c.y_select, c.shape.out_plane(), c.shape.out_channels);
  }
  static Images of(const Conv& c, const Buffer& buffer, const Buffer& select, int64_t plane,
                   int64_t channels) {
    const bool channels_first = c.shape.channels_first && channels > 1 && plane > 1;
    const Buffer* const base = select.data && c.base.data ? &c.base : nullptr;
    return {buffer, plane, channels, channels_first, select.as<uint8_t>(), base};
  }

  bool staged() const { return channels_first || buffer.item_size < 4; }
  // Whether reading a part copies it.
  bool is_copied() const { return staged() || select; }

  // Copies the `chosen` channels of some pixels to the view, and `write` copies them back.
  template <class A>
  void read(Range chosen, const View<A>& to) const {
    for_blocks(to.pixels, chosen, to.step, [&](Block block, int64_t pixel) {
      read_block(buffer, block, channels_first, to.at(pixel), to.step);
    });
  }
  template <class A>
  void write(Range chosen, const View<A>& from) const {
    for_blocks(from.pixels, chosen, from.step, [&](Block block, int64_t pixel) {
      write_block(buffer, block, channels_first, from.at(pixel), from.step);
    });
  }

  // Copies a part from an array like this one, or zeroes it if that has no data.
  void fill(Range pixels, Range chosen, const Buffer& source = {}) const {
    if (source.data == buffer.data) return;
    for_blocks(pixels, chosen, channels, [&](Block b, int64_t) {
      for (int64_t r = 0; r < b.rows; ++r) {
        const int64_t at = (b.offset + r * b.step) * buffer.item_size;
        const int64_t bytes = b.columns * buffer.item_size;
        if (source.data) {
          std::memcpy(buffer.as<char>() + at, source.as<char>() + at, bytes);
        } else {
          std::memset(buffer.as<char>() + at, 0, bytes);
        }
      }
    });
  }

 private:
  // Calls f(block, first pixel) for the blocks of the buffer that make up a part. Pixels make one
  // run if they are whole and contiguous on the other side too, where they are `step` apart.
  template <class F>
  void for_blocks(Range pixels, Range chosen, int64_t step, F&& f) const {
    if (!channels_first) {
      const int64_t offset = pixels.begin * channels + chosen.begin;
      const bool joined = chosen.size() == channels && step == channels;
      return f(joined ? Block{offset, 0, 1, pixels.size() * channels}
                      : Block{offset, channels, pixels.size(), chosen.size()},
               pixels.begin);
    }
    for (int64_t pixel = pixels.begin, stop; pixel < pixels.end; pixel = stop) {
      const int64_t image = pixel / plane;
      stop = std::min(pixels.end, (image + 1) * plane);
      const int64_t offset = (image * channels + chosen.begin) * plane + pixel % plane;
      f(Block{offset, plane, chosen.size(), stop - pixel}, pixel);
    }
  }
};

// One thread's view of some images. It holds one part at a time.
template <class A>
class Stage {
 public:
  explicit Stage(const Images& images) : images_(images) {}

  // A part that is about to be overwritten.
  View<A> place(Range pixels, Range channels) {
    set_view(pixels, channels, images_.staged());
    if (images_.base) save_base();
    return view_;
  }

  View<A> read(Range pixels, Range channels) {
    if (view_.data && pixels == view_.pixels && channels == channels_) return view_;
    set_view(pixels, channels, images_.is_copied());
    if (images_.is_copied()) images_.read(channels, view_);
    if (images_.select) fill_unselected(view_);
    return view_;
  }

  // A part of a result, set to that of `base`, or to zeros if that has no data.
  View<A> start(Range pixels, Range channels, const Buffer& base = {}) {
    place(pixels, channels);
    if (base.data || !images_.staged()) images_.fill(pixels, channels, base);
    if (images_.staged() && base.data) images_.read(channels, view_);
    if (images_.staged() && !base.data) std::fill_n(view_.data, pixels.size() * view_.step, A{});
    return view_;
  }

  // Makes changes to the part last.
  void write() const {
    if (images_.select) fill_unselected(view_, saved_base_);
    if (images_.staged()) images_.write(channels_, view_);
  }

 private:
  // Memory that grows to hold the largest part so far.
  struct Copy {
    View<A> make_view(Range pixels, Range channels) {
      const int64_t size = pixels.size() * channels.size();
      if (size > capacity) data = Scratch<A>(capacity = size + size / 2);
      return {data.data(), pixels, channels.size()};
    }

    Scratch<A> data;
    int64_t capacity = 0;
  };

  View<A> view_in_place(const Buffer& buffer, Range pixels) const {
    return {buffer.as<A>() + pixels.begin * images_.channels + channels_.begin, pixels,
            images_.channels};
  }

  void set_view(Range pixels, Range channels, bool copied) {
    channels_ = channels;
    view_ = copied ? copy_.make_view(pixels, channels) : view_in_place(images_.buffer, pixels);
  }

  // The base may be the result itself, whose unselected pixels are about to be overwritten.
  void save_base() {
    saved_base_ = base_copy_.make_view(view_.pixels, channels_);
    if (images_.staged()) {
      const Images base{*images_.base, images_.plane, images_.channels, images_.channels_first};
      base.read(channels_, saved_base_);
    } else {
      fill_unselected(saved_base_, view_in_place(*images_.base, view_.pixels));
    }
  }

  // Copies the unselected pixels, or zeroes them if `from` has no data.
  void fill_unselected(const View<A> to, const View<A> from = {}) const {
    const uint8_t* const select = images_.select;
    const int64_t count = channels_.size();
    int64_t i = to.pixels.begin;
    for (; images_.channels == 1 && i + kLanes<A> <= to.pixels.end; i += kLanes<A>) {
      const Vec<A> other = from.data ? load(from.at(i)) : Vec<A>{};
      store(to.at(i), load_as<A>(select + i) != 0 ? load(to.at(i)) : other);
    }
    for_pixels<false>(select, i, to.pixels.end, [&](int64_t pixel) JAXOPS_LAMBDA {
      from.data ? std::copy_n(from.at(pixel), count, to.at(pixel))
                : std::fill_n(to.at(pixel), count, A{});
    });
  }

  const Images images_;
  View<A> view_{}, saved_base_{};
  Range channels_{};
  Copy copy_, base_copy_;
};

}  // namespace jaxops::cpu::conv
