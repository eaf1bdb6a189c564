// What every extension module offers to jaxops/backends.py.
#include "ffi/runtime/exports.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "ffi/runtime/call.h"

namespace py = pybind11;

namespace jaxops {
namespace {

// The instruction sets that this processor runs, best first.
py::list instruction_sets() {
  py::list sets;
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  if (avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("avx512vnni")) {
    sets.append("avx512");
  }
  if (avx2) sets.append("avx2");
#endif
  sets.append("baseline");
  return sets;
}

}  // namespace

std::map<std::string, QueryResult (*)()>& queries() {
  static std::map<std::string, QueryResult (*)()> functions;
  return functions;
}

PyObject* create_module(const char* name, const char* backend) {
  static PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = name, .m_size = -1};
  try {
    auto module = py::reinterpret_steal<py::object>(PyModule_Create(&definition));
    if (!module) return nullptr;
    py::dict handlers;
    for (const auto& [target, entry] : registry()) {
      handlers[target.c_str()] = py::capsule(reinterpret_cast<void*>(entry));
    }
    module.attr("handlers") = handlers;
    module.attr("backend") = backend;
    module.attr("version") = kVersion;
    module.attr("instruction_sets") = instruction_sets();
    for (const auto& [key, query] : queries()) module.attr(key.c_str()) = py::cpp_function(query);
    return module.release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
    return nullptr;
  }
}

}  // namespace jaxops
