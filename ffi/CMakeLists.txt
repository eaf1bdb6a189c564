# The handlers are compiled once, and linked into the module of every back end.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/module\\.cc$")
add_library(ffi OBJECT ${sources})
target_compile_options(ffi PRIVATE -O1)
set_source_files_properties(runtime/plan.cc PROPERTIES COMPILE_OPTIONS -O2)  # it checks every window

# A handler takes only the calls of its own version.
file(STRINGS ../pyproject.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REPLACE "version = " "JAXOPS_VERSION=" version "${version}")
set_source_files_properties(runtime/call.cc PROPERTIES COMPILE_DEFINITIONS "${version}")
