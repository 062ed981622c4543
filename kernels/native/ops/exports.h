// What the files of one ISA contribute to its table. table.h describes them.
#pragma once

#include "ops/table.h"

namespace transom::TRANSOM_ISA {

extern const MicroKernels kMicroKernels;

extern const RowKernel kActivationRows[], kArithmeticRows[], kCastRows[], kComparisonRows[],
    kFinishingRows[], kQuantizationRows[], kRankingRows[];
extern const FoldKernel kExtremeFolds[], kTotalFolds[];
extern const SoftmaxKernels kSoftmaxKernels;
extern const ResizeKernels kResizeKernels;

void copy_plane(const PlaneCopy& plane);
u32 integral_row(const Byte* x, const Byte* above, Byte* out, Index count, u32 carry);
void stream_integral_row(const Byte* x, Byte* above, Byte* out, Index count);
void pack_planes(const PlanePacking& packing);
Index first_above(const s32* keys, Index begin, Index end, s32 threshold);
s32 reached_by(const s32* keys, Index count, Index k);

}  // namespace transom::TRANSOM_ISA
