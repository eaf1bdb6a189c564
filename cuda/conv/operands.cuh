// What the kernels of masked convolution share: addresses, and the list of active pixels.
//
// Pixels are numbered through the whole batch, in 32 bits. Offsets of elements have 64.
#pragma once

#include "cuda/device/divider.cuh"
#include "cuda/device/elements.cuh"
#include "ffi/conv.h"

namespace jaxops::cuda {

constexpr int kConvThreads = 256;

// How the threads of a block move a matrix whose rows are pixels, or rows of the kernel.
enum class Access {
  kVectors,       // 16 bytes of a row each
  kAlongRows,     // one element each
  kAlongColumns,  // one element each, where neighbouring pixels are contiguous
};

template <class T>
Access row_access(int columns) {
  return columns % kLanes<T> ? Access::kAlongRows : Access::kVectors;
}

template <class T>
struct Images {
  T* data;
  int64_t image_step;
  int pixel_step, channel_step;
  Access access;  // to the channels of one group

  Images(const Buffer& buffer, const ConvShape& s, int64_t plane, int channels)
      : data(buffer.as<T>()),
        image_step(plane * channels),
        pixel_step(s.channels_first ? 1 : channels),
        channel_step(s.channels_first ? static_cast<int>(plane) : 1),
        access(s.channels_first ? Access::kAlongColumns : row_access<T>(channels / s.groups)) {}

  // `place` counts the pixels of one image.
  JAXOPS_DEVICE T* at(int image, int place, int channel) const {
    return data + image * image_step + int64_t{place} * pixel_step +
           int64_t{channel} * channel_step;
  }
};

// An output pixel, and the row and column of its first tap. With a negative `image` there is none.
struct alignas(16) Window {
  int image, place, y, x;
};

// The operands and the result of any pass. The kernel's gradient has its own type and pointer.
//
// A *row of taps* is numbered through the layers of the kernel.
template <class T>
struct Operands {
  ConvAxis layers, rows, columns;
  bool layered;  // or the first axis costs nothing
  int tap_rows;
  int in_pixels, out_pixels;
  int group_in, group_out, out_channels, depth;
  Divider by_in_plane, by_in_width, by_out_plane, by_out_width;
  Divider by_in_height, by_out_height, by_layer_stride, by_tap_height;
  Divider by_row_stride, by_column_stride, by_group_in, by_group_out, by_tap_columns;
  Images<T> x, y;
  const T* kernel;
  Access kernel_access;
  const uint8_t* mask;  // null if every pixel is active
  const void* bias;
  bool wide_bias;

  explicit Operands(const Conv& c) : Operands(c, c.shape) {}

  JAXOPS_DEVICE bool active(int pixel) const { return !mask || mask[pixel]; }

  JAXOPS_DEVICE Window window(int pixel) const {
    const int place = by_out_plane.peel(pixel);
    int row = place;
    const int column = by_out_width.peel(row);
    if (layered) row -= by_out_height.quotient(row) * rows.m;
    return {pixel, place, rows.input(row, 0), columns.input(column, 0)};
  }

  // The input under a tap of a window, or null in the padding.
  JAXOPS_DEVICE const T* under(Window w, int ky, int kx, int channel) const {
    int layer = 0;
    if (layered) {
      int kz = ky;
      ky = by_tap_height.peel(kz);
      layer = layers.input(by_out_height.quotient(by_out_width.quotient(w.place)), kz);
      if (!layers.inside(layer)) return nullptr;
    }
    const int row = w.y + ky * rows.dilation, column = w.x + kx * columns.dilation;
    const bool inside = w.image >= 0 && rows.inside(row) && columns.inside(column);
    return inside ? x.at(w.image, (layer * rows.n + row) * columns.n + column, channel) : nullptr;
  }

  // The same for row k of the kernel, which may be past its last.
  JAXOPS_DEVICE const T* under_row(Window w, int k, int group) const {
    const int channel = by_group_in.peel(k), kx = by_tap_columns.peel(k);
    return k < tap_rows ? under(w, k, kx, group * group_in + channel) : nullptr;
  }

  // The active output pixel whose tap (ky, kx) reads the input at `place`, or -1.
  JAXOPS_DEVICE int reader(int image, int place, int ky, int kx) const {
    int column = by_in_width.peel(place) - columns.input(0, kx), row = place;
    if (layered) {
      int kz = ky;
      ky = by_tap_height.peel(kz), row = by_in_height.peel(place);
      int layer = place - layers.input(0, kz);
      if (layer < 0 || by_layer_stride.peel(layer) || layer >= layers.m) return -1;
      image = image * layers.m + layer;
    }
    row -= rows.input(0, ky);
    if (row < 0 || column < 0 || by_row_stride.peel(row) || by_column_stride.peel(column))
      return -1;
    if (row >= rows.m || column >= columns.m) return -1;
    const int pixel = (image * rows.m + row) * columns.m + column;
    return active(pixel) ? pixel : -1;
  }

  JAXOPS_DEVICE T* output(int pixel, int channel) const {
    const int place = by_out_plane.peel(pixel);
    return y.at(pixel, place, channel);
  }

  // Null where there is no window.
  JAXOPS_DEVICE T* output(Window w, int channel) const {
    return w.image >= 0 ? y.at(w.image, w.place, channel) : nullptr;
  }

  JAXOPS_DEVICE SumOf<T> bias_at(int channel) const {
    if (!bias) return 0;
    if (wide_bias) return static_cast<const SumOf<T>*>(bias)[channel];
    return convert<SumOf<T>>(static_cast<const T*>(bias)[channel]);
  }

 private:
  // Leaves room for a block to run past the last pixel.
  static int count(int64_t pixels) {
    require(pixels <= 2'000'000'000, "a GPU takes at most 2,000,000,000 pixels in one call");
    return static_cast<int>(pixels);
  }

  Operands(const Conv& c, const ConvShape& s)
      : layers(s.layers),
        rows(s.rows),
        columns(s.columns),
        layered(s.layered()),
        tap_rows(s.layers.taps * s.rows.taps),
        in_pixels(count(s.images * s.in_plane())),
        out_pixels(count(s.images * s.out_plane())),
        group_in(s.group_in()),
        group_out(s.group_out()),
        out_channels(s.out_channels),
        depth(s.depth()),
        by_in_plane(s.in_plane()),
        by_in_width(s.columns.n),
        by_out_plane(s.out_plane()),
        by_out_width(s.columns.m),
        by_in_height(s.rows.n),
        by_out_height(s.rows.m),
        by_layer_stride(s.layers.stride),
        by_tap_height(s.rows.taps),
        by_row_stride(s.rows.stride),
        by_column_stride(s.columns.stride),
        by_group_in(group_in),
        by_group_out(group_out),
        by_tap_columns(s.columns.taps),
        x(c.x, s, s.in_plane(), s.in_channels),
        y(c.y, s, s.out_plane(), s.out_channels),
        kernel(c.kernel.as<T>()),
        kernel_access(row_access<T>(group_out)),
        mask(c.mask.as<uint8_t>()),
        bias(c.bias.data),
        wide_bias(c.bias.type != c.x.type) {}
};

// The active pixels, in order. It lives in the call's scratch, and only the device knows its
// length.
struct ActiveList {
  int* length;
  int* pixels;

  // This block's share of the list, which the y axis of the grid splits evenly.
  JAXOPS_DEVICE int2 share() const {
    const int64_t all = *length;
    return {static_cast<int>(all * blockIdx.y / gridDim.y),
            static_cast<int>(all * (blockIdx.y + 1) / gridDim.y)};
  }
};

// Queues the kernels that make the list.
ActiveList list_active(Device device, const Conv& call);

// Sets the whole result to the base, or to zeros.
void fill_result(Device device, const Conv& call);

// Kernel gradients that blocks write and `finish` adds, in a fixed order. They live in the scratch
// after the list. If there is only one, it is the result itself.
struct PartialSums {
  void* data;
  int count;

  PartialSums(const Conv& call, int64_t wanted);
  void finish(Device device, const Conv& call) const;
};

// For narrow groups, which would leave a tile of a matrix product nearly all padding.
void direct_forward(Device device, const Conv& call);
void direct_input_gradient(Device device, const Conv& call);
void direct_kernel_gradient(Device device, const Conv& call);

}  // namespace jaxops::cuda
