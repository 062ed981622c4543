// This ISA's `IntegerTile`.
#pragma once

#if defined(TRANSOM_SCALAR_LANES)
#include "gemm/tiles/scalar.h"
#elif defined(__AVX512VNNI__)
#include "gemm/tiles/avx512_vnni.h"
#elif defined(__AVX2__)
#include "gemm/tiles/avx2.h"
#elif defined(__ARM_FEATURE_MATMUL_INT8)
#include "gemm/tiles/neon_i8mm.h"
#elif defined(__ARM_FEATURE_DOTPROD)
#include "gemm/tiles/neon_dot.h"
#else
#include "gemm/tiles/neon.h"
#endif
