// The entry point of one back end's module. The build defines its names and its back end.
#include "ffi/runtime/exports.h"

PyMODINIT_FUNC JAXOPS_INIT() { return jaxops::create_module(JAXOPS_MODULE, JAXOPS_BACKEND); }
