#include "ffi/runtime/call.h"

#include <algorithm>
#include <memory>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

template <>
struct ffi::CtxDecoding<jaxops::Device> {
  using Type = jaxops::Device;
  static std::optional<Type> Decode(const XLA_FFI_Api* api, XLA_FFI_InvokeContext* context,
                                    DiagnosticEngine&) {
    return Type{api, context};
  }
};

namespace jaxops {

const std::string_view kVersion = JAXOPS_VERSION;

namespace {

// The CUDA kernels move vectors of this size, and the CPU's need only whole elements.
constexpr size_t kDeviceAlignment = 16;

DType decode(ffi::DataType type) {
  using enum DType;
  constexpr std::pair<ffi::DataType, DType> kKnown[] = {
      {ffi::PRED, kBool}, {ffi::S8, kI8},   {ffi::U8, kU8},   {ffi::S16, kI16},
      {ffi::U16, kU16},   {ffi::S32, kI32}, {ffi::S64, kI64}, {ffi::F16, kF16},
      {ffi::BF16, kBF16}, {ffi::F32, kF32}, {ffi::F64, kF64}};
  for (const auto& [theirs, ours] : kKnown) {
    if (theirs == type) return ours;
  }
  return kOther;
}

uintptr_t address(const ffi::AnyBuffer& buffer) {
  return reinterpret_cast<uintptr_t>(buffer.untyped_data());
}

bool overlap(const ffi::AnyBuffer& a, const ffi::AnyBuffer& b) {
  return std::max(address(a), address(b)) <
         std::min(address(a) + a.size_bytes(), address(b) + b.size_bytes());
}

Buffer decode(const ffi::AnyBuffer& buffer) {
  const ffi::DataType type = buffer.element_type();
  for (auto packed : {ffi::S1, ffi::S2, ffi::S4, ffi::U1, ffi::U2, ffi::U4, ffi::F4E2M1FN}) {
    require(type != packed, "elements must be whole bytes");
  }
  const size_t alignment = kHostMemory ? ffi::ByteWidth(type) : kDeviceAlignment;
  require(buffer.size_bytes() == 0 || address(buffer) % alignment == 0, "a buffer is misaligned");
  const auto dims = buffer.dimensions();
  return {buffer.untyped_data(),
          decode(type),
          static_cast<int>(ffi::ByteWidth(type)),
          {dims.begin(), dims.end()}};
}

template <class T>
T unwrap(ffi::ErrorOr<T> value) {
  if (value.has_error()) throw std::invalid_argument(value.error().message());
  return *value;
}

// What the attributes and the tables mean changes between versions, and an export keeps them.
void check_version(const ffi::Dictionary& attributes) {
  const auto version = unwrap(attributes.get<std::string_view>("version"));
  if (version == kVersion) return;
  throw std::invalid_argument("this call was made for version " + std::string(version) +
                              " of jaxops, but version " + std::string(kVersion) +
                              " is installed; export the function again");
}

class XlaCall final : public Call {
 public:
  XlaCall(Device device, ffi::RemainingArgs operands, ffi::RemainingRets results,
          ffi::Dictionary attributes)
      : device_(device), operands_(operands), results_(results), attributes_(attributes) {}

  Device device() const override { return device_; }
  int operand_count() const override { return static_cast<int>(operands_.size()); }
  int result_count() const override { return static_cast<int>(results_.size()); }
  Buffer operand(int index) const override { return apart(given_operand(index)); }
  Buffer reusable_operand(int index) const override {
    const ffi::AnyBuffer buffer = given_operand(index);
    return apart(buffer, address(buffer) == address(given_result(0)) ? 0 : kNoResult);
  }
  Buffer result(int index) const override { return apart(given_result(index), index); }
  int64_t integer(std::string_view name) const override {
    return unwrap(attributes_.get<int64_t>(name));
  }
  double real(std::string_view name) const override {
    return unwrap(attributes_.get<double>(name));
  }
  std::vector<int64_t> integers(std::string_view name) const override {
    const auto values = unwrap(attributes_.get<ffi::Span<const int64_t>>(name));
    return {values.begin(), values.end()};
  }

 private:
  static constexpr int kNoResult = -1;

  ffi::AnyBuffer given_operand(int i) const { return unwrap(operands_.get<ffi::AnyBuffer>(i)); }
  ffi::AnyBuffer given_result(int i) const { return *unwrap(results_.get<ffi::AnyBuffer>(i)); }

  // Decodes a buffer that must share no memory with any result but the one numbered `own`.
  Buffer apart(const ffi::AnyBuffer& buffer, int own = kNoResult) const {
    for (int i = 0; i < result_count(); ++i) {
      require(i == own || !overlap(buffer, given_result(i)), "a buffer overlaps a result");
    }
    return decode(buffer);
  }

  Device device_;
  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  ffi::Dictionary attributes_;
};

}  // namespace

struct Binding {
  std::unique_ptr<ffi::Ffi> handler;
};

const Binding* bind(const char* name, Handler handler) {
  auto guarded = [name, handler](Device device, ffi::RemainingArgs operands,
                                 ffi::RemainingRets results, ffi::Dictionary attributes) {
    auto describe = [&](const std::exception& e) {
      return std::string("jaxops_") + name + ": " + e.what();
    };
    try {
      check_version(attributes);
      handler(XlaCall(device, operands, results, attributes));
      return ffi::Error::Success();
    } catch (const std::invalid_argument& e) {
      return ffi::Error::InvalidArgument(describe(e));
    } catch (const std::exception& e) {
      return ffi::Error::Internal(describe(e));
    }
  };
  // The trait lets XLA record the call in a CUDA graph, so no CUDA launcher may allocate,
  // synchronise or copy from the host. The binding lives as long as the process: XLA may still
  // call it while static destructors run.
  return new Binding{ffi::Ffi::Bind().Ctx<Device>().RemainingArgs().RemainingRets().Attrs().To(
      guarded, {ffi::Traits::kCmdBufferCompatible})};
}

XLA_FFI_Error* invoke(const Binding* binding, XLA_FFI_CallFrame* frame) {
  return binding->handler->Call(frame);
}

std::map<std::string, Entry>& registry() {
  static std::map<std::string, Entry> entries;
  return entries;
}

}  // namespace jaxops
