# The products. methods.cpp has to agree with what is compiled for each ISA.

target_sources(_native PRIVATE gemm/bindings.cpp gemm/driver.cpp gemm/methods.cpp gemm/partition.cpp)

transom_isa_sources(ISAS ${TRANSOM_ISAS} SOURCES gemm/integers.cpp)
transom_isa_sources(ISAS avx2 SOURCES gemm/compact.cpp)
transom_isa_sources(ISAS avx2 neon SOURCES gemm/few_rows.cpp gemm/strassen.cpp gemm/winograd.cpp)
transom_isa_sources(ISAS scalar avx2 avx512_vnni neon SOURCES gemm/floats.cpp)
transom_isa_sources(ISAS scalar avx2 neon SOURCES gemm/depthwise.cpp gemm/finish.cpp)
