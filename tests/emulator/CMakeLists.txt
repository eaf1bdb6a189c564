# The sources of cuda/ and of cpu/, compiled for the host under sanitizers. It needs no CUDA toolkit.
cmake_minimum_required(VERSION 3.24)
project(emulator LANGUAGES CXX)

set(CMAKE_BUILD_TYPE Release)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(JAXOPS_CUDA OFF CACHE BOOL "")
get_filename_component(root ../.. ABSOLUTE)
add_subdirectory(${root} jaxops EXCLUDE_FROM_ALL)

# Only the kernels are instrumented, and not their stacks, which fibers would confuse: the bounds
# check covers arrays in registers.
set(sanitize -fsanitize=address,alignment,bounds-strict,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow,return,unreachable)
set(flags -xc++ ${sanitize} -fno-sanitize-recover=all -fno-sanitize-address-use-after-scope
          --param=asan-stack=0 --param=asan-globals=0
          --param=asan-instrumentation-with-call-threshold=0 -Wall -Wextra -Wno-unknown-pragmas)

include_directories(include ${root})
include_directories(SYSTEM $<TARGET_PROPERTY:ffi,INCLUDE_DIRECTORIES>)
add_library(device OBJECT block.cc device.cc)
target_compile_options(device PRIVATE -O1 -g1 -fno-strict-aliasing)

# sanitized(<back end> <kernels>...) builds <back end>.so, whose module is _emulator.
function(sanitized backend)
  add_library(${backend} MODULE module.cc ${ARGN})
  set_target_properties(${backend} PROPERTIES PREFIX "")
  target_compile_definitions(${backend} PRIVATE JAXOPS_BACKEND="${backend}")
  target_compile_options(${backend} PRIVATE -O1 -g1 -fno-strict-aliasing -ffp-contract=off)
  target_link_libraries(${backend} PRIVATE device ffi ${CMAKE_DL_LIBS})
  target_link_options(${backend} PRIVATE ${sanitize})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${flags}")
endfunction()

file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${root}/cuda/*.cu *.cu)
sanitized(cuda ${kernels})

# AVX-512's vector length, on whatever instructions this processor has. GCC then splits many
# operations into scalars, and takes three times as long if it also copies them into each caller.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${root}/cpu/*.cc)
sanitized(cpu ${kernels})
target_compile_options(cpu PRIVATE -DJAXOPS_VECTOR_BYTES=64 -march=native -Wno-psabi -fno-math-errno
                                   -Og -Dalways_inline=noinline -Wno-attributes)

# What Python must load before anything else.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libasan.so OUTPUT_VARIABLE asan)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.so OUTPUT_VARIABLE stdcxx)
file(WRITE ${CMAKE_BINARY_DIR}/preload.txt "${asan}${stdcxx}")
