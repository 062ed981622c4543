// The loops of attention and of the blockwise product. Both are built on ops/panels.h.
#pragma once

#include "core/types.h"

namespace transom {

// A matrix of f32, f16 or u8, with any strides.
struct Plane {
  Byte* data;
  Index row_stride, column_stride;
  Type type;
};

struct AttentionParams {
  f32 scale;
  // 0 for none.
  f32 softcap;
  // Query i sees the keys up to i + offset.
  Index offset;
};

// One head of keys and values, and the `group` heads of queries that read it. They share its
// panels: row r of the work is query r / group of head r % group.
struct AttentionHead {
  AttentionParams params;
  Index group, queries, keys, depth, value_depth;
  // Those of the group's first head. The mask may have no data.
  Plane q, k, v, mask, out;
  Index q_head_stride, mask_head_stride, out_head_stride;
};

struct AttentionLoops {
  static constexpr const char* kKind = "attention";
  const char* isa;
  // How many rows of scores are held at once.
  Index block_rows;
  Index (*scratch_bytes)(const AttentionHead& head);
  void (*attend)(const AttentionHead& head, Index first_row, Index end_row, Byte* scratch);
};

// The weights lie in panels of `panel_columns`, with the columns innermost: words of 32 bits as
// [panels, words, columns], and the scales and zero points as [panels, blocks, columns].
struct BlockwiseProduct {
  static constexpr Index kMostRows = 256;
  Index depth, columns, blocks, block_values;
  const Byte *words, *scales, *zero_points;
  Type scale_type;
  // The rows that a call works on. Of `a` and `out`, only the columns' stride and the type count.
  Index rows;
  Byte *a_rows[kMostRows], *out_rows[kMostRows];
  Plane a, out, bias;
};

struct BlockwiseLoops {
  static constexpr const char* kKind = "blockwise";
  const char* isa;
  Index panel_columns, scratch_bytes;
  void (*multiply)(const BlockwiseProduct& product, Index first_panel, Index end_panel,
                   Byte* scratch);
};

}  // namespace transom
