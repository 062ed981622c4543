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

include(isas.cmake)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Results are defined to the bit: nothing is fused unless it is written so, and integers wrap.
add_library(transom_options INTERFACE)
target_include_directories(transom_options INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
target_compile_options(transom_options INTERFACE
  -ffp-contract=off -fno-math-errno -fwrapv -fno-strict-aliasing
  -Wall -Wextra $<$<BOOL:${TRANSOM_WERROR}>:-Werror>)

file(GLOB shared CONFIGURE_DEPENDS bindings/*.cpp core/*.cpp drivers/*.cpp)
# STABLE_ABI counts only in a wheel that asks for it.
nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${shared})
target_link_libraries(_native PRIVATE transom_options Threads::Threads)

# The kernels' formulas become C++ now, and again whenever a definition changes.
file(GLOB_RECURSE definitions CONFIGURE_DEPENDS ../transom/expr/*.py ../transom/ops/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS generate.py ${definitions})
execute_process(COMMAND ${Python_EXECUTABLE} -B generate.py ${PROJECT_BINARY_DIR}/generated
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
file(GLOB formulas ${PROJECT_BINARY_DIR}/generated/*_formulas.cpp)

file(GLOB loops CONFIGURE_DEPENDS ops/*.cpp)
transom_isa_sources(ISAS scalar avx2 neon SOURCES ${formulas} ${loops})
transom_isa_sources(ISAS avx512_wide SOURCES ${PROJECT_BINARY_DIR}/generated/wide.cpp
  ops/attention.cpp ops/blockwise.cpp ops/fft.cpp ops/groups.cpp ops/lookup.cpp ops/normalize.cpp
  ops/panels.cpp ops/pixels.cpp ops/quantize_dynamic.cpp ops/ranks.cpp ops/remap.cpp ops/softmax.cpp
  ops/weigh.cpp)
include(gemm/sources.cmake)
transom_index_exports()

install(TARGETS _native DESTINATION transom)
