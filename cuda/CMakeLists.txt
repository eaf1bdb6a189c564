if(NOT DEFINED JAXOPS_CUDA)
  find_program(JAXOPS_NVCC nvcc)
endif()
string(COMPARE NOTEQUAL "${JAXOPS_NVCC}" JAXOPS_NVCC-NOTFOUND nvcc_found)
option(JAXOPS_CUDA "Build the CUDA kernels; on where nvcc is on the PATH" ${nvcc_found})
option(JAXOPS_CUDA_STRICT "Make register spills, local memory and warnings errors" OFF)
option(JAXOPS_CUDA_LINEINFO "Keep source lines for profilers and compute-sanitizer" OFF)
set(JAXOPS_CUDA_ARCHITECTURES "" CACHE STRING "As CMAKE_CUDA_ARCHITECTURES; empty for all from 7.5")
if(NOT JAXOPS_CUDA)
  return()
endif()

include(nvcc_version.cmake)

set(flags --expt-relaxed-constexpr -Xcompiler=-O1,-Wall,-Wextra)
set(CMAKE_CUDA_ARCHITECTURES ${JAXOPS_CUDA_ARCHITECTURES})
if(NOT JAXOPS_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real)
endif()
enable_language(CUDA)

# Everything that the module holds, which it reports to jaxops/cuda_compatibility.py.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(architectures MATCHES "^(all|all-major|native)$")
  string(TOUPPER ${architectures} keyword)
  string(REPLACE - _ keyword ${keyword})
  set(architectures ${CMAKE_CUDA_ARCHITECTURES_${keyword}})
  if(NOT architectures MATCHES "^[0-9]")
    message(FATAL_ERROR "JAXOPS_CUDA_ARCHITECTURES is native, but no GPU was found. Name the "
                        "architectures, such as 90-real, or leave the option empty.")
  endif()
elseif(NOT JAXOPS_CUDA_ARCHITECTURES)
  # No kernel needs an instruction newer than 8.0's, so its PTX, the slow part to compile, also gives
  # the machine code of each later major version. That code runs on every minor version.
  set(capabilities 80 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND capabilities 100 120)
  endif()
  list(JOIN capabilities ,sm_ targets)
  list(APPEND flags "--generate-code=arch=compute_80,code=[compute_80,sm_${targets}]")
  list(TRANSFORM capabilities APPEND -real)
  list(APPEND architectures ${capabilities} 80-virtual)
endif()
list(JOIN architectures : architectures)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu)
set_source_files_properties(device/driver.cc PROPERTIES LANGUAGE CUDA
                            COMPILE_DEFINITIONS JAXOPS_CUDA_ARCHITECTURES="${architectures}")
jaxops_module(_cuda cuda ${sources} device/driver.cc)
# A static runtime lets the module import where there is no driver.
set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 20
                                       CUDA_VISIBILITY_PRESET hidden)

if(JAXOPS_CUDA_STRICT)
  list(APPEND flags -Xptxas=-warn-spills,-warn-lmem-usage,-Werror -Werror=all-warnings)
endif()
if(JAXOPS_CUDA_LINEINFO)
  list(APPEND flags -lineinfo)
endif()
# Device code is optimised whatever these say, and the host code only launches it.
set(CMAKE_CUDA_FLAGS_RELEASE -DNDEBUG)
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
