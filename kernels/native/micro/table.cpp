#include "lanes/lanes.h"
#include "micro/exports.h"

namespace transom::TRANSOM_ISA {

constexpr const RowKernel* kRowKernels[] = {kArithmeticRows, nullptr};

constinit const MicroKernels kMicroKernels = {
    .isa = kLaneIsa,
    .row_kernels = kRowKernels,
    .copy_plane = copy_plane,
};

}  // namespace transom::TRANSOM_ISA
