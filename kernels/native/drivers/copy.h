// Copying between strided layouts, on the calling thread. Elements have 1, 2, 4 or 8 bytes.
#pragma once

#include "core/nest.h"
#include "micro/table.h"

namespace transom {

// The operands of a copy's nest.
enum CopyOperand { kTo, kFrom };

// Copies a block that has elements, and that fits the cache if it is transposed.
void copy_block(const MicroKernels& micro, Nest block, Index itemsize, Byte* to, const Byte* from,
                bool streaming = false);

// Copies what `operand` has of a block to dense memory, in the block's order.
void gather(const MicroKernels& micro, const Nest& block, int operand, Index itemsize, Byte* dense,
            const Byte* from);

// The reverse.
void scatter(const MicroKernels& micro, const Nest& block, int operand, Index itemsize, Byte* to,
             const Byte* dense, bool streaming = false);

}  // namespace transom
