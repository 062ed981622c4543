// Normalizes hog's blocks. Each lane sums a block of its own, so the sums run in order.

#include "core/exports.h"
#include "lanes/transpose.h"
#include "ops/hog_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

// Divides each of kLanes blocks by its norm, and keeps its values up to `ceiling`.
template <bool Squares>
TRANSOM_INLINE void divide_by_norms(f32* blocks, Index pitch, f32 softening, f32 ceiling) {
  F32 sums{};
  for (Index at = 0; at < pitch; at += kLanes) {
    transpose_square([&](int block) { return load<f32>(blocks + block * pitch + at); },
                     [&](int, F32 values) { sums += Squares ? values * values : values; });
  }
  f32 factors[kLanes];
  store(factors, 1 / (sqrt(sums) + softening));
  for (Index at = 0; at < pitch; at += kLanes) {
    unroll<kLanes>([&](int block) {
      f32* const values = blocks + block * pitch + at;
      store(values, min<F32>(load<f32>(values) * factors[block], splat(ceiling)));
    });
  }
}

[[gnu::flatten]] void normalize(f32* blocks, Index pitch, BlockNorm norm) {
  constexpr f32 kNone = __builtin_inff();
  const bool clips = norm.kind == BlockNorm::kL2Hys;
  for (Index first = 0; first < kBlocksAtOnce; first += kLanes, blocks += kLanes * pitch) {
    if (norm.kind == BlockNorm::kL1Sqrt) {
      divide_by_norms<false>(blocks, pitch, norm.softening, kNone);
    } else {
      divide_by_norms<true>(blocks, pitch, norm.softening, clips ? norm.clip : kNone);
      if (clips) divide_by_norms<true>(blocks, pitch, 0.001f, kNone);
    }
  }
}

constexpr HogLoops kLoops{normalize};

}  // namespace

TRANSOM_EXPORTS(exported("hog", kLoops));

}  // namespace transom::TRANSOM_ISA
