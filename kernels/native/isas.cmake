# Compiling sources once per instruction set. core/target.cpp chooses among them at run time.

# The compiler says what the target is. CMAKE_SYSTEM_PROCESSOR is the kernel's, which is aarch64
# under a 32-bit Raspberry Pi OS too.
if(NOT CMAKE_SIZEOF_VOID_P EQUAL 8 OR NOT CMAKE_CXX_BYTE_ORDER STREQUAL LITTLE_ENDIAN)
  message(FATAL_ERROR "transom needs a 64-bit little-endian system, and ${CMAKE_CXX_COMPILER} "
    "compiles for another kind. A 64-bit kernel is not enough: on Arm, install the arm64 edition "
    "of the operating system.")
endif()
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" TRANSOM_X86_64)
check_cxx_symbol_exists(__aarch64__ "" TRANSOM_AARCH64)
if(TRANSOM_X86_64)
  set(TRANSOM_ISAS scalar avx2 avx512_vnni avx512_wide)
elseif(TRANSOM_AARCH64)
  set(TRANSOM_ISAS scalar neon neon_dot neon_i8mm)
else()
  set(TRANSOM_ISAS scalar)
endif()

set(TRANSOM_FLAGS_scalar -DTRANSOM_SCALAR_LANES)
set(TRANSOM_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(TRANSOM_FLAGS_avx512_vnni
  ${TRANSOM_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
# The same CPUs. Its types differ, so its code needs a namespace of its own.
set(TRANSOM_FLAGS_avx512_wide ${TRANSOM_FLAGS_avx512_vnni} -DTRANSOM_WIDE_LANES)
set(TRANSOM_FLAGS_amx ${TRANSOM_FLAGS_avx512_vnni})
set(TRANSOM_FLAGS_neon "")
set(TRANSOM_FLAGS_neon_dot -march=armv8.2-a+dotprod)
set(TRANSOM_FLAGS_neon_i8mm -march=armv8.2-a+dotprod+i8mm)

# GCC's first scheduling pass hoists these NEON loops' loads until their sums spill or change
# registers. bench/arm_loops.py shows the effect, and reads the flags from here.
if(neon IN_LIST TRANSOM_ISAS AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(gemm/floats.cpp gemm/integers.cpp gemm/strassen.cpp gemm/winograd.cpp
    ops/attention.cpp ops/blockwise.cpp ops/panels.cpp
    PROPERTIES COMPILE_OPTIONS "-fno-schedule-insns;-fno-tree-ter;-frename-registers")
  set_source_files_properties(ops/ranks.cpp PROPERTIES COMPILE_OPTIONS "-fno-schedule-insns")
endif()

# Compiles SOURCES for those of ISAS that this architecture has. In each, the macro TRANSOM_ISA is
# the name of the namespace that must hold everything it defines.
function(transom_isa_sources)
  cmake_parse_arguments(PARSE_ARGV 0 ARG "" "" "ISAS;SOURCES")
  foreach(isa IN LISTS ARG_ISAS)
    if(NOT isa IN_LIST TRANSOM_ISAS)
      continue()
    endif()
    if(NOT TARGET isa_${isa})
      _transom_add_isa(${isa})
    endif()
    target_sources(isa_${isa} PRIVATE ${ARG_SOURCES})
    foreach(source IN LISTS ARG_SOURCES)
      file(STRINGS ${source} exports REGEX "^TRANSOM_EXPORTS")
      if(exports)
        cmake_path(GET source STEM stem)
        set_property(SOURCE ${source} PROPERTY COMPILE_DEFINITIONS TRANSOM_UNIT=${stem}_exports)
        set_property(GLOBAL APPEND PROPERTY TRANSOM_UNITS ${isa}::${stem}_exports)
      endif()
    endforeach()
  endforeach()
endfunction()

# Defines kUnits of core/exports.h, from the sources given so far.
function(transom_index_exports)
  get_property(units GLOBAL PROPERTY TRANSOM_UNITS)
  string(REGEX REPLACE "([^:;]+)::([^;]+);?" "namespace \\1 { extern const Export \\2[]@END@ }\n"
    declarations "${units}")
  string(REGEX REPLACE "([^:;]+)::([^;]+);?" "{Isa::\\1, \\1::\\2},\n" entries "${units}")
  string(REPLACE Isa::avx512_wide Isa::avx512_vnni entries "${entries}")
  set(END ";")
  file(CONFIGURE OUTPUT units.cpp @ONLY CONTENT "#include \"core/exports.h\"
namespace transom {\n${declarations}const Unit kUnits[] = {\n${entries}{}};\n}\n")
  target_sources(_native PRIVATE ${PROJECT_BINARY_DIR}/units.cpp)
endfunction()

function(_transom_add_isa isa)
  add_library(isa_${isa} OBJECT)
  target_compile_definitions(isa_${isa} PRIVATE TRANSOM_ISA=${isa})
  target_compile_options(isa_${isa} PRIVATE ${TRANSOM_FLAGS_${isa}} -fno-exceptions -falign-loops=32)
  target_link_libraries(isa_${isa} PRIVATE transom_options)
  target_link_libraries(_native PRIVATE isa_${isa})
  if(TRANSOM_WERROR)
    add_custom_target(check_${isa} VERBATIM COMMAND
      ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} "-DOBJECTS=$<TARGET_OBJECTS:isa_${isa}>"
      -P ${PROJECT_SOURCE_DIR}/check_symbols.cmake)
    add_dependencies(check_${isa} isa_${isa})
    add_dependencies(_native check_${isa})
  endif()
endfunction()
