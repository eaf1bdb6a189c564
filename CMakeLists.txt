cmake_minimum_required(VERSION 3.26)  # earlier ones lack C++20 for CUDA
project(jaxops LANGUAGES CXX)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${PROJECT_BINARY_DIR}/include ${Python_INCLUDE_DIRS})

# pip installs the build's requirements in a new folder each time. Compiling against copies of their
# headers keeps the commands and the dates the same, so that a second install reuses the objects.
function(copy_headers package folder)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import ${package}; print(${package}.__path__[0], end='')"
    OUTPUT_VARIABLE path COMMAND_ERROR_IS_FATAL ANY)
  file(GLOB_RECURSE headers RELATIVE ${path} ${path}/include/${folder}/*.h)
  foreach(header IN LISTS headers)
    configure_file(${path}/${header} ${PROJECT_BINARY_DIR}/${header} COPYONLY)
  endforeach()
endfunction()
copy_headers(jaxlib xla/ffi)
copy_headers(pybind11 pybind11)

# Fewer collections of GCC's garbage shorten the build.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=786432>")

# An editable install builds in place, so that it never hides a later `python build.py`.
if(SKBUILD_STATE STREQUAL "editable")
  set(package ${PROJECT_SOURCE_DIR}/jaxops)
else()
  set(package jaxops)
endif()

# jaxops_module(<name> <back end> <sources>...) builds the extension module jaxops.<name>.
function(jaxops_module name backend)
  python_add_library(${name} MODULE WITH_SOABI ${PROJECT_SOURCE_DIR}/ffi/runtime/module.cc ${ARGN})
  target_compile_definitions(${name} PRIVATE JAXOPS_INIT=PyInit_${name} JAXOPS_MODULE="${name}"
                                             JAXOPS_BACKEND="${backend}")
  target_link_libraries(${name} PRIVATE ffi)
  install(TARGETS ${name} LIBRARY DESTINATION ${package})
endfunction()

add_subdirectory(cuda)  # first, since its files take the longest
add_subdirectory(cpu)
add_subdirectory(ffi)
