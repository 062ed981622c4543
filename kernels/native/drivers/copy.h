// Copying between strided layouts, on the calling thread. Elements have 1, 2, 4 or 8 bytes.
#pragma once

#include "core/nest.h"
#include "ops/copy_loops.h"

namespace transom {

// A micro-kernel may be run this far past the end of a short row in scratch memory.
constexpr Index kSlackBytes = kLeastRowElements * sizeof(s64);

// The operands of a copy's nest.
enum CopyOperand { kTo, kFrom };

// Copies a block that has elements, and that fits the cache if it is transposed.
void copy_block(const CopyLoops& copy, Nest block, Index itemsize, Byte* to, const Byte* from,
                bool streaming = false);

// The nest of a copy that has `operand` on one `side` and dense memory on the other.
Nest against_dense(const Nest& block, int operand, Index itemsize, CopyOperand side);

// Copies what `operand` has of a block to dense memory, in the block's order.
void gather(const CopyLoops& copy, const Nest& block, int operand, Index itemsize, Byte* dense,
            const Byte* from);

// The reverse.
void scatter(const CopyLoops& copy, const Nest& block, int operand, Index itemsize, Byte* to,
             const Byte* dense);

}  // namespace transom
