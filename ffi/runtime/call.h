// One custom call, decoded, and the registry of handlers.
#pragma once

#include <map>
#include <string_view>

#include "ffi/runtime/types.h"

struct XLA_FFI_CallFrame;
struct XLA_FFI_Error;

namespace jaxops {

// Operands come in the order of the primitive's, followed by its tables. Scratch, where the
// primitive asks for it, is the last result. A missing or mistyped entry throws, and so does a
// buffer that is misaligned or that overlaps a result.
class Call {
 public:
  virtual Device device() const = 0;
  virtual int operand_count() const = 0;
  virtual int result_count() const = 0;
  virtual Buffer operand(int index) const = 0;
  // An operand whose memory may be exactly that of the first result.
  virtual Buffer reusable_operand(int index) const = 0;
  virtual Buffer result(int index) const = 0;
  virtual int64_t integer(std::string_view name) const = 0;
  virtual double real(std::string_view name) const = 0;
  virtual std::vector<int64_t> integers(std::string_view name) const = 0;

 protected:
  ~Call() = default;
};

// Whether handlers can read their operands. Each back end defines it.
extern const bool kHostMemory;

// The version of jaxops, which every call must name in its attribute "version".
extern const std::string_view kVersion;

using Handler = void (*)(const Call&);
using Entry = XLA_FFI_Error* (*)(XLA_FFI_CallFrame*);

struct Binding;
const Binding* bind(const char* name, Handler handler);
XLA_FFI_Error* invoke(const Binding* binding, XLA_FFI_CallFrame* frame);

// Every handler, by the name of its custom call.
std::map<std::string, Entry>& registry();

// Defines the handler of the custom call `jaxops_<name>`: JAXOPS_HANDLER(name, call) { ... }
#define JAXOPS_HANDLER(name, call)                               \
  static void name##_handler(const Call&);                       \
  static XLA_FFI_Error* name##_entry(XLA_FFI_CallFrame* frame) { \
    static const Binding* binding = bind(#name, name##_handler); \
    return invoke(binding, frame);                               \
  }                                                              \
  [[maybe_unused]] static const bool name##_registered =         \
      registry().emplace("jaxops_" #name, name##_entry).second;  \
  static void name##_handler(const Call& call)

}  // namespace jaxops
