// A cross-correlation along up to three axes, at the output pixels that a mask marks or at all of
// them, and its gradients for the image and for the kernel.
#pragma once

#include "ffi/runtime/call.h"

namespace jaxops {

// As it starts, it stands for an axis that the call does not have.
struct ConvAxis {
  int n = 1, m = 1;  // inputs and outputs
  int taps = 1, stride = 1, dilation = 1, low = 0;

  // The input that tap k of output o reads. Outside [0, n) it is padding: a zero, which is
  // multiplied like any other value.
  JAXOPS_HOST_DEVICE int input(int o, int k) const { return o * stride - low + k * dilation; }
  JAXOPS_HOST_DEVICE bool inside(int i) const { return unsigned(i) < unsigned(n); }
  // Whether all the taps of the window that starts at input i are inside.
  bool covers(int i) const { return i >= 0 && i + (taps - 1) * dilation < n; }
  int64_t extent() const { return int64_t{taps - 1} * dilation + 1; }
};

// In both layouts the kernel is a matrix of `out_channels` columns, with a row for each tap and
// each input channel of a group. A plane is all the pixels of one image.
struct ConvShape {
  ConvAxis layers, rows, columns;
  int64_t images;
  int in_channels, out_channels, groups;
  bool channels_first;

  int group_in() const { return in_channels / groups; }
  int group_out() const { return out_channels / groups; }
  int taps() const { return layers.taps * rows.taps * columns.taps; }
  int depth() const { return taps() * group_in(); }
  int64_t weights() const { return int64_t(depth()) * out_channels; }
  int64_t in_plane() const { return int64_t(layers.n) * rows.n * columns.n; }
  int64_t out_plane() const { return int64_t(layers.m) * rows.m * columns.m; }
  bool layered() const { return layers.n > 1 || layers.m > 1 || layers.taps > 1 || layers.low; }
  bool depthwise() const { return groups > 1 && groups == in_channels && groups == out_channels; }
  // Whether a group has too few channels for a matrix product to pay.
  bool narrow() const { return int64_t{group_in()} * group_out() <= 16; }
};

// One of `x`, `kernel` and `y` is the result, which is not empty, and the other two are the
// factors. They have one float type. Where that is narrower than float32, a kernel's gradient is
// float32, and a bias may be. Nothing at an inactive pixel of `y` is multiplied.
struct Conv {
  ConvShape shape;
  bool allow_tf32;
  // Whether the kernel is stored as a transposed convolution holds it: with its taps reversed, and
  // each tap's matrix transposed. Only a CPU's input gradient takes that, and with one group.
  bool turned = false;
  Buffer x, kernel, y;
  Buffer mask;        // one byte, 0 or 1, for each pixel of `y`. With no data, all are active.
  Buffer bias, base;  // may have no data. `base` is `y` itself, unless the batch is sharded.
  Buffer scratch;     // has no data unless the primitive asked for it

  // Only the CPU uses the rest.
  bool allow_winograd;
  // A strategy that computes every pixel moves `mask` to one of these. Where it is 0, that array is
  // read as zeros, and is written as `base` or else as zeros.
  Buffer x_select, y_select;
};

struct ConvForward : Conv {};
struct ConvInputGradient : Conv {};
struct ConvKernelGradient : Conv {};  // a sum over the images, of which there may be none

void launch(Device device, const ConvForward& call);
void launch(Device device, const ConvInputGradient& call);
void launch(Device device, const ConvKernelGradient& call);

}  // namespace jaxops
