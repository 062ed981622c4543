// The vector parts of non_max_suppression: passing over low scores, and comparing boxes.

#include "core/exports.h"
#include "lanes/lanes.h"
#include "ops/suppression_loops.h"

namespace transom::TRANSOM_ISA {
namespace {

Index first_above(const Byte* scores, Index stride, Index begin, Index end, f32 threshold) {
  for (; stride == kSize<f32> && begin + kLanes <= end; begin += kLanes) {
    const auto above = load<f32>(scores + begin * kSize<f32>) > threshold;
    if (any(above)) return begin + first_set<s32>(above);
  }
  while (begin < end && !(read<f32>(scores + begin * stride) > threshold)) ++begin;
  return begin;
}

// A box with a NaN has an area of NaN, so it does not matter which operand `min` and `max` pick.
bool is_suppressed(const BoxOf<f32>& box, const BoxGroup* groups, Index count, f32 threshold) {
  const F32 left = splat(box.left), top = splat(box.top);
  const F32 right = splat(box.right), bottom = splat(box.bottom);
  for (const BoxGroup* group = groups; group < groups + count; ++group) {
    for (Index at = 0; at < kBoxesPerGroup; at += kLanes) {
      const F32 width = min<F32>(right, load<f32>(group->right + at)) -
                        max<F32>(left, load<f32>(group->left + at));
      const F32 height = min<F32>(bottom, load<f32>(group->bottom + at)) -
                         max<F32>(top, load<f32>(group->top + at));
      const auto meets = min<F32>(width, height) > 0;
      if (!any(meets)) continue;
      const F32 overlap = width * height, both = load<f32>(group->area + at) + box.area;
      if (any(meets & (overlap / (both - overlap) > threshold))) return true;
    }
  }
  return false;
}

constexpr SuppressionLoops kLoops{first_above, is_suppressed};

}  // namespace

TRANSOM_EXPORTS(exported("suppression", kLoops));

}  // namespace transom::TRANSOM_ISA
