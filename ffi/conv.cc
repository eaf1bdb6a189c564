#include "ffi/conv.h"

#include <algorithm>
#include <limits>

namespace jaxops {
namespace {

int narrow(int64_t value, int64_t minimum = 1) {
  require(value >= minimum && value <= std::numeric_limits<int32_t>::max(),
          "a size or a step of the convolution is out of range");
  return static_cast<int>(value);
}

DType sum_type(DType type) { return type == DType::kF64 ? type : DType::kF32; }

// The length of an axis that counts from the end.
int64_t from_end(const Buffer& buffer, int axis) { return buffer.dims[buffer.rank() + axis]; }

Conv decode(const Call& call, const Buffer& x, const Buffer& kernel, const Buffer& y) {
  Conv c;
  c.x = x, c.kernel = kernel, c.y = y;
  c.allow_tf32 = c.allow_winograd = !call.integer("highest_precision");
  if (call.result_count() > 1) c.scratch = call.result(1);
  const auto stride = call.integers("stride"), dilation = call.integers("dilation"),
             low = call.integers("low");
  const int rank = static_cast<int>(stride.size()), batch_rank = x.rank() - rank - 1;
  require(rank >= 1 && rank <= 3 && dilation.size() == stride.size() && low.size() == stride.size(),
          "there must be one to three axes");
  require(batch_rank >= 0 && y.rank() == x.rank() && kernel.rank() >= rank + 2,
          "images must have the spatial axes and the channels after the same batch axes");
  require(is_float(x.type) && y.type == x.type, "the images must be one float type");

  ConvShape& s = c.shape;
  s.channels_first = call.integer("channels_first");
  const int channel_axis = s.channels_first ? -rank - 1 : -1;
  ConvAxis* const axes[] = {&s.layers, &s.rows, &s.columns};
  int64_t taps = 1;
  for (int i = 0; i < rank; ++i) {
    const int axis = i - rank - !s.channels_first;
    ConvAxis& a = *axes[3 - rank + i];
    a = {narrow(from_end(x, axis)),
         narrow(from_end(y, axis)),
         narrow(from_end(kernel, i - rank - 2)),
         narrow(stride[i]),
         narrow(dilation[i]),
         narrow(low[i], 0)};
    narrow((a.m - 1) * stride[i] + (a.taps - 1) * dilation[i], 0);
    narrow(a.n + low[i]);
    taps = narrow(taps * a.taps);
  }
  s.images = x.extent(0, batch_rank);
  s.in_channels = narrow(from_end(x, channel_axis));
  s.out_channels = narrow(from_end(y, channel_axis));
  s.groups = narrow(s.in_channels / narrow(from_end(kernel, -2)));
  narrow(taps * s.in_channels);
  require(s.groups * from_end(kernel, -2) == s.in_channels && s.out_channels % s.groups == 0 &&
              from_end(kernel, -1) == s.out_channels,
          "the kernel must fit the channels");
  require(y.extent(0, batch_rank) == s.images, "there must be one result per image");
  if (call.integer("masked")) {
    c.mask = call.operand(2);
    require(c.mask.type == DType::kBool && c.mask.size() == s.images * s.out_plane(),
            "the mask must have one bool per output pixel");
  }
  return c;
}

void check_kernel(const Conv& c) {
  require(c.kernel.type == c.x.type && c.kernel.size() > 0, "the kernel must be like the images");
}

// Part `index` of `count` equal parts, as a flat array.
Buffer part(const Buffer& whole, int64_t index, int64_t count) {
  const int64_t size = whole.size() / count;
  if (!whole.data) return whole;
  return {whole.as<char>() + index * size * whole.item_size, whole.type, whole.item_size, {size}};
}

}  // namespace

JAXOPS_HANDLER(conv, call) {
  Conv c = decode(call, call.operand(0), call.operand(1), call.result(0));
  if (c.y.size() == 0) return;
  check_kernel(c);
  int next = call.integer("masked") ? 3 : 2;
  if (call.integer("biased")) {
    c.bias = call.operand(next++);
    require((c.bias.type == c.x.type || c.bias.type == sum_type(c.x.type)) &&
                c.bias.size() >= c.shape.out_channels,
            "the bias must have one value or one sum per output channel");
  }
  if (call.operand_count() > next) {
    c.base = call.reusable_operand(next);
    require(c.base.type == c.y.type && c.base.dims == c.y.dims, "the base must be like the result");
  }
  launch(call.device(), ConvForward{c});
}

JAXOPS_HANDLER(conv_input_gradient, call) {
  Buffer kernel = call.operand(1);
  const bool turned = call.integer("turned");
  if (turned && kernel.rank() >= 2)
    std::swap(kernel.dims[kernel.rank() - 2], kernel.dims[kernel.rank() - 1]);
  Conv c = decode(call, call.result(0), kernel, call.operand(0));
  require(!turned || c.shape.groups == 1, "a turned kernel must have one group");
  c.turned = turned;
  if (c.x.size() == 0) return;
  check_kernel(c);
  launch(call.device(), ConvInputGradient{c});
}

// Each element of the result's batch sums over its own run of images.
JAXOPS_HANDLER(conv_kernel_gradient, call) {
  const Conv all = decode(call, call.operand(0), call.result(0), call.operand(1));
  const int64_t sums = all.kernel.size() / all.shape.weights();
  require(all.kernel.type == sum_type(all.x.type), "the gradient must have the type of sums");
  require(all.shape.images % std::max<int64_t>(sums, 1) == 0, "the sums must share out the images");
  for (int64_t i = 0; i < sums; ++i) {
    Conv one = all;
    one.shape.images /= sums;
    for (Buffer* buffer : {&one.x, &one.kernel, &one.y, &one.mask, &one.scratch}) {
      *buffer = part(*buffer, i, sums);
    }
    launch(call.device(), ConvKernelGradient{one});
  }
}

}  // namespace jaxops
