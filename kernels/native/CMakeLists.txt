cmake_minimum_required(VERSION 3.20)
project(transom_native LANGUAGES CXX)

option(TRANSOM_WERROR "Fail on compiler warnings and on symbols that leak from an ISA's objects" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# The loops are vectorised by hand, so -O3 would only make the build longer.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Results are defined to the bit: nothing is fused unless it is written so, and integers wrap.
add_library(transom_options INTERFACE)
target_include_directories(transom_options INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(transom_options INTERFACE
  -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing
  -Wall -Wextra $<$<BOOL:${TRANSOM_WERROR}>:-Werror>)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  bindings/arrays.cpp
  bindings/kernels.cpp
  bindings/module.cpp
  core/nest.cpp
  core/pool.cpp
  core/target.cpp
  core/tiling.cpp
  drivers/chunked_reduce.cpp
  drivers/copy.cpp
  drivers/integral.cpp
  drivers/lines.cpp
  drivers/map.cpp
  drivers/movement.cpp
  drivers/pooling.cpp
  drivers/reduce.cpp
  drivers/resize.cpp
  drivers/resize_taps.cpp
  drivers/rows.cpp
)
target_link_libraries(_native PRIVATE transom_options Threads::Threads)

include(isas.cmake)
transom_isa_sources(ISAS scalar avx2 neon SOURCES
  ops/activation.cpp
  ops/arithmetic.cpp
  ops/cast.cpp
  ops/comparison.cpp
  ops/copy.cpp
  ops/extremes.cpp
  ops/finishing.cpp
  ops/integral.cpp
  ops/quantization.cpp
  ops/ranking.cpp
  ops/resize.cpp
  ops/softmax.cpp
  ops/table.cpp
  ops/totals.cpp
)

include(gemm/sources.cmake)

install(TARGETS _native DESTINATION transom)
