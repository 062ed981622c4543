// The micro-kernels that an ISA exports. None allocates, keeps state or starts a thread, and none
// touches memory outside what it is given. Strides and pitches are in bytes.
#pragma once

#include "core/types.h"

namespace transom {

// ---- Element-wise kernels ----

constexpr int kMaxMapInputs = 4;
// A row kernel takes no fewer elements; the driver pads a shorter row.
constexpr Index kLeastRowElements = 32;
// So many elements of any type fill whole cache lines.
constexpr Index kSweepElements = kCacheLineBytes;

// A formula's parameters, in the order in which it uses them.
struct MapConstants {
  f64 floats[8];
  s64 integers[8];
  const Byte* table;
};

// Computes `count` dense elements from as many of each input, and returns whether one failed its
// check.
using RowFunction = bool (*)(const Byte* const* inputs, Byte* out, Index count,
                             const MapConstants& constants);

// Exported for the output's type and then the inputs'.
struct RowLoops {
  static constexpr const char* kKind = "row";
  // Its time per byte, as a multiple of a plain copy's.
  int cost;
  RowFunction run;
  // With stores that bypass the cache, for whole cache lines of the output.
  RowFunction stream;
};

// ---- Data movement ----

struct PlaneCopy {
  Index rows, columns, itemsize;
  const Byte* from;
  Index from_row_stride, from_column_stride;
  Byte* to;
  Index to_row_stride, to_column_stride;
  // Whether long dense rows should bypass the cache.
  bool streaming;
};

constexpr int kMostChannels = 4;

// Dense planes of at least `kLeastRowElements`, and the dense pixels that they are to make.
struct PlanePacking {
  const Byte* planes[kMostChannels];
  Byte* pixels;
  Index channels, count, itemsize;
};

// ---- Resizing ----

// Dense rows of at least `kLeastRowElements`: the four neighbours of each result, and its weight
// for those to the right.
struct BilinearRow {
  const Byte *upper_left, *upper_right, *lower_left, *lower_right;
  const f32* right_weights;
  f32 lower_weight;
  Byte* out;
  Index count;
};

// A quad is four adjacent results whose neighbours take one or two 16-byte loads from each row.
constexpr Index kQuadElements = 4;
constexpr Index kQuadBytes = 16;

// How to blend a row straight from the input's. The weights hold four entries for each quad.
//
// For 8 bits, a quad's neighbours all lie in the 16 bytes at its `left` offset, and its picks widen
// them to 32 bits. Quads come in steps of `kLeastRowElements`, of which the last ends with the row.
// For f32, a quad is a pixel of two to four channels, and has no picks.
//
// Where all weights are sixteenths, nothing rounds before the result, so u8 is blended in integers.
// Then `left_picks` puts the left neighbour in a lane's low half and the right one in its high
// half, and `sixteenths` holds their weights the other way round.
struct QuadTaps {
  const s32 *left, *right;
  const Byte *left_picks, *right_picks;
  const f32* right_weights;
  const u32* sixteenths;
  Index quads;
  Index channels, in_row_bytes, out_row_bytes;
};

using QuadFunction = void (*)(const QuadTaps& taps, const Byte* upper, const Byte* lower,
                              f32 lower_weight, Byte* out);

struct ResizeLoops {
  static constexpr const char* kKind = "resize";
  // Copies the pixels at `offsets`, which never decrease, out of a row of `row_bytes`. It may write
  // `kLeastRowElements` bytes past the last.
  void (*pick)(Byte* to, const Byte* row, Index row_bytes, const Index* offsets, Index count,
               Index pixel_bytes);
  void (*blend_u8)(const BilinearRow& row);
  void (*blend_s8)(const BilinearRow& row);
  void (*blend_f32)(const BilinearRow& row);
  // Null without vectors.
  QuadFunction quads_u8, quads_s8, quads_f32, quads_in_sixteenths;
};

struct CopyLoops {
  static constexpr const char* kKind = "copy";
  const char* isa;
  void (*copy_plane)(const PlaneCopy& plane);
  // From two channels up.
  void (*pack_planes)(const PlanePacking& packing);
  // Other threads see the stores that bypassed the cache only after this.
  void (*finish_streaming)();
};

struct IntegralLoops {
  static constexpr const char* kKind = "integral";
  // out[i] = above[i] + carry + x[0] + ... + x[i], from u8 to u32; `out` may be `above`. Returns
  // the carry for what follows in the row.
  u32 (*integral_row)(const Byte* x, const Byte* above, Byte* out, Index count, u32 carry);
  // A whole row that bypasses the cache, and so also replaces `above`. `out` is aligned for u32.
  void (*stream_integral_row)(const Byte* x, Byte* above, Byte* out, Index count);
};

}  // namespace transom
