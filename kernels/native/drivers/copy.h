// Copying between strided layouts, on the calling thread.
#pragma once

#include "core/nest.h"
#include "micro/table.h"

namespace transom {

// The operands of a copy's nest.
enum CopyOperand { kTo, kFrom };

// Copies a block that fits the cache. Its elements have 1, 2, 4 or 8 bytes.
void copy_block(const MicroKernels& micro, Nest block, Index itemsize, Byte* to, const Byte* from);

}  // namespace transom
