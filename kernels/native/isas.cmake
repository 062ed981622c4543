# Compiling sources once per instruction set. core/target.cpp chooses among them at run time.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(TRANSOM_ISAS scalar avx2 avx512_vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(TRANSOM_ISAS scalar neon neon_dot neon_i8mm)
else()
  set(TRANSOM_ISAS scalar)
endif()

set(TRANSOM_FLAGS_scalar -DTRANSOM_SCALAR_LANES)
set(TRANSOM_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(TRANSOM_FLAGS_avx512_vnni
  ${TRANSOM_FLAGS_avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
set(TRANSOM_FLAGS_neon "")
set(TRANSOM_FLAGS_neon_dot -march=armv8.2-a+dotprod)
set(TRANSOM_FLAGS_neon_i8mm -march=armv8.2-a+dotprod+i8mm)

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
  endforeach()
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
