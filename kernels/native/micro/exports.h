// What the files of one ISA contribute to its table.
#pragma once

#include "micro/table.h"

namespace transom::TRANSOM_ISA {

extern const MicroKernels kMicroKernels;

extern const RowKernel kArithmeticRows[];
void copy_plane(const PlaneCopy& plane);

}  // namespace transom::TRANSOM_ISA
