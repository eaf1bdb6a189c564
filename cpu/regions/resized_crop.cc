// Resized crops. A task plans one crop, and hands it to the engine that would run that resize.
//
// The engine reads the image and writes the crop in place. If windows hang over the image, their
// cells are first cropped out with a border of fill. If some outputs are only fill, the others are
// computed apart, and then cropped into place.
#include "ffi/regions/resized_crop.h"

#include <array>
#include <span>

#include "cpu/regions/add_row.h"
#include "cpu/regions/axis_plan.h"
#include "cpu/runtime.h"
#include "ffi/regions/crop.h"
#include "ffi/select.h"

namespace jaxops {
namespace cpu {
namespace {

// A task shares its engine among the threads only if there are fewer tasks, or it has more bytes.
constexpr int64_t kFewestTasks = 4, kMostBytesAlone = 16 << 20;
// Planning a crop takes as long as moving this many bytes.
constexpr int64_t kPlanningCost = 32 << 10;

using Sizes = std::array<int64_t, 3>;

// One image or a part of one: (planes, sizes..., inner).
struct Block : Buffer {
  Sizes sizes() const { return {dims[1], dims[2], dims[3]}; }
};

class Worker {
 public:
  Worker(Device device, const ResizedCrop& call)
      : device_(device),
        c_(call),
        weight_type_(call.x.type == DType::kF64 ? DType::kF64 : DType::kF32) {}

  void forward(int64_t crop) {
    Block x = block(c_.x, c_.n, crop / c_.fan);
    const Block y = block(c_.y, c_.m, crop);
    if (!plan(crop)) return copy(block(c_.y, {1, 1, 1}, 0), {1, 1, 1}, y, c_.y_fill);

    Sizes first{};
    const std::vector<int> passes = order(crop);
    if (!narrow(x, first, passes)) {
      first = each([](const AxisPlan& a) { return a.low; });
      const Block part = spare(0, c_.x, each(std::mem_fn(&AxisPlan::inputs)));
      copy(x, first, part, c_.x_fill);
      x = part;
    }
    const Sizes outputs = each(std::mem_fn(&AxisPlan::outputs));
    const Block to = outputs == y.sizes() ? y : spare(1, c_.y, outputs);
    if (c_.ceiling) {
      resize_in_passes(passes, x, first, to);
    } else {
      run(x, to, [&](int i) { return axes_[i].forward(first[i], x.sizes()[i], weight_type_); });
    }
    if (outputs != y.sizes())
      copy(to, each([](const AxisPlan& a) { return -a.begin; }), y, c_.y_fill);
  }

  // Adds the crops of an image in their order.
  void backward(int64_t image) {
    const Block y = block(c_.y, c_.n, image);
    bool written = false;
    for (int64_t crop = image * c_.fan; crop < (image + 1) * c_.fan; ++crop) {
      if (!plan(crop)) continue;
      const Block x = block(c_.x, c_.m, crop);
      const Sizes inputs = each(std::mem_fn(&AxisPlan::inputs));
      const bool whole = !written && inputs == y.sizes();
      const Block part = whole ? y : spare(0, c_.y, inputs);
      run(x, part, [&](int i) { return axes_[i].backward(c_.m[i], weight_type_); });
      if (std::exchange(written, true)) {
        with_float(c_.y.type, [&]<class T>(T) { add<T>(part, y); });
      } else if (!whole) {
        copy(part, each([](const AxisPlan& a) { return -a.low; }), y, nullptr);
      }
    }
    if (!written) std::memset(y.data, 0, y.bytes());
  }

 private:
  bool plan(int64_t crop) {
    return axes_[0].build(c_, crop, 0) && axes_[1].build(c_, crop, 1) &&
           axes_[2].build(c_, crop, 2);
  }

  Sizes each(auto number) const { return {number(axes_[0]), number(axes_[1]), number(axes_[2])}; }

  // Block `index` of those that `array` consists of.
  Block block(const Buffer& array, const int64_t (&sizes)[3], int64_t index) const {
    Buffer b{array.data,
             array.type,
             array.item_size,
             {c_.planes, sizes[0], sizes[1], sizes[2], c_.inner}};
    b.data = array.as<char>() + index * b.bytes();
    return {b};
  }

  Block spare(int which, const Buffer& like, const Sizes& sizes) {
    Block b = block(like, {sizes[0], sizes[1], sizes[2]}, 0);
    if (capacity_[which] < b.bytes()) spares_[which] = Scratch<char>(capacity_[which] = b.bytes());
    b.data = spares_[which].data();
    return b;
  }

  // Crops `from` into `to`. With no `fill`, it fills with zeros.
  void copy(const Block& from, const Sizes& first, const Block& to, const void* fill) const {
    const Sizes n = from.sizes(), m = to.sizes();
    const int32_t start[] = {int32_t(first[0]), int32_t(first[1]), int32_t(first[2])};
    const CropShape shape{1, 1, c_.planes, c_.inner, {n[0], n[1], n[2]}, {m[0], m[1], m[2]}, 3};
    launch(device_, Crop{shape, {start, 3, 1}, FillMode::kConstant, 0, fill, from, to});
  }

  // Follows axis(i) along each axis that is not a copy of itself, or only along the axis `only`.
  void run(const Block& from, const Block& to, auto axis, int only = -1) {
    Plan plan{c_.planes, c_.inner, {}};
    for (int i = 0; i < 3; ++i) {
      const bool same = from.sizes()[i] == to.sizes()[i];
      const bool kept = only < 0 ? same && axes_[i].copies() : i != only;
      plan.axes[i] = kept ? identities_[i](to.sizes()[i], weight_type_) : axis(i);
    }
    if (c_.rule.picks() && !c_.transposed) return launch(device_, Select{plan, from, to});
    Weighted call;
    call.plan = plan;
    call.arithmetic = c_.rule.fixed == FixedPoint::kNo ? Arithmetic::kReal : Arithmetic::kFixed;
    call.weight_type = weight_type_;
    call.steady = false;  // a crop is alone, whatever the batch
    call.x = from, call.y = to;
    launch(device_, call);
  }

  // The axes that get passes of their own, if the rule has any.
  std::vector<int> order(int64_t crop) const {
    if (!c_.ceiling) return {};
    std::vector<int> order{2, 1, 0};
    if (c_.reorders && c_.place.favours_rows(crop)) std::swap(order[0], order[1]);
    std::erase_if(order, [&](int i) { return axes_[i].copies(); });
    return order;
  }

  // Makes an image into a part of itself, from `first`, which the engine can read in place. Returns
  // false if there is none: a pass of its own needs every other axis cut to what is read.
  bool narrow(Block& x, Sizes& first, const std::vector<int>& passes) const {
    const int outermost = c_.planes == 1 ? 3 - c_.rank : -1;
    for (int i = 0; i < 3; ++i) {
      const bool cut = i == outermost || axes_[i].inputs() == c_.n[i];
      if (axes_[i].low < 0 || axes_[i].high > c_.n[i]) return false;
      if (c_.ceiling && !cut && (passes.empty() || i != passes.front())) return false;
    }
    if (outermost < 0) return true;
    first[outermost] = axes_[outermost].low;
    x.data = x.as<char>() + first[outermost] * (x.bytes() / c_.n[outermost]);
    x.dims[1 + outermost] = axes_[outermost].inputs();
    return true;
  }

  void resize_in_passes(const std::vector<int>& order, Block x, const Sizes& first,
                        const Block& y) {
    if (order.empty()) return copy(x, {}, y, nullptr);
    for (int turn = 0; const int i : order) {
      Sizes sizes = x.sizes();
      sizes[i] = axes_[i].outputs();
      const Block to = i == order.back() ? y : spare(turn ^= 2, c_.y, sizes);
      run(x, to, [&](int) { return axes_[i].forward(first[i], x.sizes()[i], weight_type_); }, i);
      if (c_.rule.fixed == FixedPoint::kNo) {
        for (float& value : std::span(to.as<float>(), to.size()))
          value = std::clamp<float>(value, 0, c_.ceiling);
      }
      x = to;
    }
  }

  template <class T>
  void add(const Block& part, const Block& image) const {
    using A = SumOf<T>;
    const int64_t length = axes_[2].inputs() * c_.inner;
    const T* from = part.as<T>();
    for (int64_t plane = 0; plane < c_.planes; ++plane) {
      for (int64_t z = axes_[0].low; z < axes_[0].high; ++z) {
        for (int64_t y = axes_[1].low; y < axes_[1].high; ++y, from += length) {
          const int64_t pixel = ((plane * c_.n[0] + z) * c_.n[1] + y) * c_.n[2] + axes_[2].low;
          add_row<A>(from, image.as<T>() + pixel * c_.inner, length);
        }
      }
    }
  }

  const Device device_;
  const ResizedCrop& c_;
  const DType weight_type_;
  AxisPlan axes_[3];
  IdentityAxis identities_[3];
  Scratch<char> spares_[3];
  int64_t capacity_[3] = {};
};

}  // namespace
}  // namespace cpu

void launch(Device device, const ResizedCrop& c) {
  using namespace cpu;
  prepare_result(c.y);
  const int64_t count = c.transposed ? c.images : c.crops();
  const int64_t bytes = c.x.bytes() + c.y.bytes();
  const bool alone = count >= kFewestTasks && bytes / count <= kMostBytesAlone;
  parallel(device, count, bytes + c.crops() * kPlanningCost, [&](Tasks& tasks) {
    Worker worker(alone ? Device{} : device, c);
    tasks.for_each([&](int64_t i) { c.transposed ? worker.backward(i) : worker.forward(i); });
  });
}

}  // namespace jaxops
