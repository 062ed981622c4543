# The products. An ISA that lacks a method takes that of the ISA which it extends.

target_sources(_native PRIVATE gemm/bindings.cpp gemm/driver.cpp gemm/partition.cpp)

transom_isa_sources(ISAS scalar avx2 avx512_vnni neon neon_dot neon_i8mm SOURCES gemm/integers.cpp)
transom_isa_sources(ISAS avx2 SOURCES gemm/compact.cpp)
transom_isa_sources(ISAS avx2 neon SOURCES gemm/strassen.cpp)
transom_isa_sources(ISAS avx2 avx512_vnni neon SOURCES gemm/winograd.cpp)
transom_isa_sources(ISAS scalar avx2 avx512_wide neon SOURCES
  gemm/depthwise.cpp gemm/finish_floats.cpp gemm/floats.cpp)
transom_isa_sources(ISAS avx2 avx512_vnni neon SOURCES gemm/few_rows.cpp)
transom_isa_sources(ISAS avx2 avx512_vnni neon neon_dot SOURCES gemm/direct_depthwise.cpp)
transom_isa_sources(ISAS avx2 avx512_wide neon SOURCES gemm/float_few_rows.cpp gemm/line_depthwise.cpp)
transom_isa_sources(ISAS scalar avx2 neon SOURCES gemm/finish.cpp)

# AMX adds a method to AVX-512 VNNI's. It needs Linux, and an assembler that knows its instructions.
if(avx512_vnni IN_LIST TRANSOM_ISAS AND CMAKE_SYSTEM_NAME STREQUAL Linux)
  include(CheckCXXSourceCompiles)
  check_cxx_source_compiles([[int main() { asm("tilerelease"); }]] TRANSOM_AMX)
  if(TRANSOM_AMX)
    target_compile_definitions(_native PRIVATE TRANSOM_AMX)
    list(APPEND TRANSOM_ISAS amx)
    transom_isa_sources(ISAS amx SOURCES gemm/amx.cpp)
  endif()
endif()
