#include "gemm/methods.h"

#include <algorithm>
#include <array>

#include "core/array.h"
#include "gemm/exports.h"

TRANSOM_DECLARE_PRODUCTS(scalar)
TRANSOM_DECLARE_PRODUCTS(avx2)
TRANSOM_DECLARE_PRODUCTS(avx512_vnni)
TRANSOM_DECLARE_PRODUCTS(neon)
TRANSOM_DECLARE_PRODUCTS(neon_dot)
TRANSOM_DECLARE_PRODUCTS(neon_i8mm)

namespace transom::gemm {
namespace {

template <size_t Count>
constexpr auto extended(const NamedMethod (&methods)[Count], NamedMethod another) {
  std::array<NamedMethod, Count + 1> all;
  *std::ranges::copy(methods, all.begin()).out = another;
  return all;
}

constexpr NamedMethod kScalar[] = {
    {"tiles", &scalar::gemm::kTiles},
    {"depthwise", &scalar::gemm::kDepthwise},
    {"float_tiles", &scalar::gemm::kFloatTiles},
    {"float_depthwise", &scalar::gemm::kFloatDepthwise},
};

// Strassen's and Winograd's sums need words, so they pay only where tiles multiply words anyway.
#if defined(__x86_64__)
constexpr NamedMethod kAvx2[] = {
    {"tiles", &avx2::gemm::kTiles},
    {"compact_tiles", &avx2::gemm::kCompactTiles},
    {"strassen", &avx2::gemm::kStrassen},
    {"few_rows", &avx2::gemm::kFewRows},
    {"winograd2", &avx2::gemm::kWinograd2},
    {"winograd4", &avx2::gemm::kWinograd4},
    {"depthwise", &avx2::gemm::kDepthwise},
    {"float_tiles", &avx2::gemm::kFloatTiles},
    {"float_few_rows", &avx2::gemm::kFloatFewRows},
    {"float_depthwise", &avx2::gemm::kFloatDepthwise},
    {"direct_depthwise", &avx2::gemm::kDirectDepthwise},
    {"float_direct_depthwise", &avx2::gemm::kFloatDirectDepthwise},
};

constexpr NamedMethod kAvx512Vnni[] = {
    {"tiles", &avx512_vnni::gemm::kTiles},
    {"few_rows", &avx512_vnni::gemm::kFewRows},
    {"depthwise", &avx512_vnni::gemm::kDepthwise},
    {"float_tiles", &avx512_vnni::gemm::kFloatTiles},
    {"float_few_rows", &avx512_vnni::gemm::kFloatFewRows},
    {"float_depthwise", &avx512_vnni::gemm::kFloatDepthwise},
    {"direct_depthwise", &avx512_vnni::gemm::kDirectDepthwise},
    {"float_direct_depthwise", &avx512_vnni::gemm::kFloatDirectDepthwise},
};

#if defined(TRANSOM_AMX)
constexpr auto kAmx = extended(kAvx512Vnni, {"amx_tiles", &avx512_vnni::gemm::kAmxTiles});
#endif
#elif defined(__aarch64__)
constexpr NamedMethod kNeon[] = {
    {"tiles", &neon::gemm::kTiles},
    {"few_rows", &neon::gemm::kFewRows},
    {"strassen", &neon::gemm::kStrassen},
    {"winograd2", &neon::gemm::kWinograd2},
    {"winograd4", &neon::gemm::kWinograd4},
    {"depthwise", &neon::gemm::kDepthwise},
    {"float_tiles", &neon::gemm::kFloatTiles},
    {"float_few_rows", &neon::gemm::kFloatFewRows},
    {"float_depthwise", &neon::gemm::kFloatDepthwise},
    {"direct_depthwise", &neon::gemm::kDirectDepthwise},
    {"float_direct_depthwise", &neon::gemm::kFloatDirectDepthwise},
};

template <const Method* Tiles>
constexpr NamedMethod kNeonWithBytes[] = {
    {"tiles", Tiles},
    {"few_rows", &neon::gemm::kFewRows},
    {"depthwise", &neon::gemm::kDepthwise},
    {"float_tiles", &neon::gemm::kFloatTiles},
    {"float_few_rows", &neon::gemm::kFloatFewRows},
    {"float_depthwise", &neon::gemm::kFloatDepthwise},
    {"direct_depthwise", &neon::gemm::kDirectDepthwise},
    {"float_direct_depthwise", &neon::gemm::kFloatDirectDepthwise},
};
#endif

}  // namespace

const Method& find_method(Isa isa, std::string_view name) {
  const auto methods = toolbox_for(isa).methods;
  const auto found = std::ranges::find(methods, name, &NamedMethod::name);
  require(found != methods.end(), "this ISA lacks that method");
  return *found->method;
}

Toolbox toolbox_for(Isa isa) {
  switch (isa) {
#if defined(__x86_64__)
    case Isa::avx2:
      return {kAvx2, &avx2::gemm::kFinishes};
    case Isa::avx512_vnni:
      return {kAvx512Vnni, &avx2::gemm::kFinishes};
#if defined(TRANSOM_AMX)
    case Isa::amx:
      return {kAmx, &avx2::gemm::kFinishes};
#endif
#elif defined(__aarch64__)
    case Isa::neon:
      return {kNeon, &neon::gemm::kFinishes};
    case Isa::neon_dot:
      return {kNeonWithBytes<&neon_dot::gemm::kTiles>, &neon::gemm::kFinishes};
    case Isa::neon_i8mm:
      return {kNeonWithBytes<&neon_i8mm::gemm::kTiles>, &neon::gemm::kFinishes};
#endif
    default:
      return {kScalar, &scalar::gemm::kFinishes};
  }
}

}  // namespace transom::gemm
