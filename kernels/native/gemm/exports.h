// What an ISA's units may export. methods.cpp says which of them each ISA has.
#pragma once

#include "gemm/product.h"

#define TRANSOM_DECLARE_PRODUCTS(isa)                                                     \
  namespace transom::isa::gemm {                                                          \
  using namespace transom::gemm;                                                          \
  extern const Finishes kFinishes;                                                        \
  extern const Method kTiles, kCompactTiles, kStrassen, kFewRows, kWinograd2, kWinograd4, \
      kDepthwise, kFloatTiles, kFloatDepthwise, kDirectDepthwise, kFloatDirectDepthwise,  \
      kFloatFewRows, kAmxTiles;                                                           \
  }

#if defined(TRANSOM_ISA)
TRANSOM_DECLARE_PRODUCTS(TRANSOM_ISA)
#endif
