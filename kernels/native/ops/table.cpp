#include "lanes/lanes.h"
#include "ops/exports.h"

namespace transom::TRANSOM_ISA {

constexpr const RowKernel* kRowKernels[] = {kArithmeticRows,   kActivationRows, kComparisonRows,
                                            kQuantizationRows, kFinishingRows,  kRankingRows,
                                            kCastRows,         nullptr};
constexpr const FoldKernel* kFoldKernels[] = {kTotalFolds, kExtremeFolds, nullptr};

constinit const MicroKernels kMicroKernels = {
    .isa = kLaneIsa,
    .row_kernels = kRowKernels,
    .fold_kernels = kFoldKernels,
    .copy_plane = copy_plane,
    .pack_planes = pack_planes,
    .finish_streaming = [] { end_streaming(); },
    .integral_row = integral_row,
    .stream_integral_row = stream_integral_row,
    .first_above = first_above,
    .reached_by = reached_by,
    .softmax = &kSoftmaxKernels,
    .resize = &kResizeKernels,
};

}  // namespace transom::TRANSOM_ISA
