# Uses the nvcc of the NVIDIA wheels that pip has put in the build environment.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import nvidia.cu13; print(nvidia.cu13.__path__[0], end='')"
  OUTPUT_VARIABLE toolkit COMMAND_ERROR_IS_FATAL ANY)
set(CMAKE_CUDA_COMPILER ${toolkit}/bin/nvcc CACHE FILEPATH "" FORCE)
# nvcc looks in lib64, which the wheels call lib.
set(CMAKE_CUDA_FLAGS "-L${toolkit}/lib" CACHE STRING "" FORCE)
