// The vector parts of hog: its gradients, and the norms of its blocks.

#include "core/exports.h"
#include "lanes/transpose.h"
#include "ops/hog_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

void differentiate(const Byte* const (&rows)[3], Index count, s32* entries) {
  const auto [above, middle, below] = rows;
  for (Index at = 0; at < count; at += kLanes) {
    const S32 gx = load_widened<u8>(middle + at + 2) - load_widened<u8>(middle + at);
    const S32 gy = load_widened<u8>(below + at + 1) - load_widened<u8>(above + at + 1);
    store(entries + at, gy * kPolarSide + gx + kPolarSide * kPolarSide / 2);
  }
}

// Divides each of kLanes blocks by its norm, and keeps its values up to `ceiling`. Each lane sums a
// block of its own, so the sums run in order.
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

constexpr HogLoops kLoops{differentiate, normalize};

}  // namespace

TRANSOM_EXPORTS(exported("hog", kLoops));

}  // namespace transom::TRANSOM_ISA
