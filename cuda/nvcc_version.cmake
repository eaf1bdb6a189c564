# Stops at an nvcc with no C++20, before CMake's own trial of it fails with an obscure message.
if(CMAKE_CUDA_COMPILER)
  set(nvcc ${CMAKE_CUDA_COMPILER})
elseif(DEFINED ENV{CUDACXX})
  separate_arguments(nvcc UNIX_COMMAND "$ENV{CUDACXX}")
else()
  set(nvcc nvcc)
endif()
execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
if(banner MATCHES "release ([0-9.]+)" AND CMAKE_MATCH_1 VERSION_LESS 12.0)
  message(FATAL_ERROR
          "The CUDA kernels need nvcc 12.0 or later, but ${nvcc} is ${CMAKE_MATCH_1}. Put a newer "
          "one on the PATH, or install with JAXOPS_NVCC=wheels to fetch one, or with "
          "CMAKE_ARGS=-DJAXOPS_CUDA=OFF for the CPU kernels alone.")
endif()
