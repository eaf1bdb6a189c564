# One module per instruction set, from the same sources. Separate modules keep the linker from
# merging an AVX copy of a template into the baseline.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(all_sets baseline avx2 avx512)
  set(baseline_flags -O1)  # see kSpecialised, in simd/vectors.h
else()
  set(all_sets baseline)
endif()
set(JAXOPS_CPU_SETS "${all_sets}" CACHE STRING "The CPU instruction sets to build")
set(sets baseline ${JAXOPS_CPU_SETS})  # the baseline tells which of the others a processor runs
list(REMOVE_DUPLICATES sets)

set(avx2_flags -mavx2 -mfma -mf16c -mbmi2 -mtune=znver2)
# Without VBMI a shuffle of bytes is a scalar loop, so processors before Ice Lake run AVX2.
set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi -mavx512vnni -mfma
                 -mf16c -mbmi2 -mprefer-vector-width=512 -mtune=icelake-server)

set(avx2_headers <immintrin.h>)
set(avx512_headers <immintrin.h>)

option(JAXOPS_CPU_STRICT "Make warnings in the CPU kernels errors" OFF)
if(JAXOPS_CPU_STRICT)
  # GCC 12's own AVX-512 headers initialise their undefined vectors with themselves.
  add_compile_options(-Wall -Wextra -Werror -Wno-init-self)
endif()

add_library(cpu_runtime OBJECT runtime.cc)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/runtime\\.cc$")

set_source_files_properties(../ffi/runtime/module.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

foreach(set IN LISTS sets)
  jaxops_module(_cpu_${set} cpu ${sources})
  target_link_libraries(_cpu_${set} PRIVATE cpu_runtime)
  target_compile_options(_cpu_${set} PRIVATE -O2 -Wno-psabi -fno-math-errno
                                             -fno-strict-aliasing -ffp-contract=fast ${${set}_flags})
  target_precompile_headers(_cpu_${set} PRIVATE ${${set}_headers} <algorithm> <array> <atomic> <cmath>
                            <functional> <memory> <numeric> <optional> <span> <stdexcept> <vector>)
endforeach()
