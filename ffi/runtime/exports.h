#pragma once

#include <Python.h>

#include <map>
#include <string>
#include <variant>
#include <vector>

namespace jaxops {

using QueryResult = std::variant<int, std::string, std::vector<int>>;

// Functions that a back end adds to its module, by name.
std::map<std::string, QueryResult (*)()>& queries();

// Makes the module of a back end, once. Returns null with a Python error set if that fails.
PyObject* create_module(const char* name, const char* backend);

}  // namespace jaxops
