// The loops of the sample driver.
#pragma once

#include "ops/row_loops.h"

namespace transom {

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

struct SampleLoops {
  static constexpr const char* kKind = "sample";
  // Copies the pixels at `offsets` out of a row. For the first `roomy` it may read a pixel further,
  // and it may write `kLeastRowElements` bytes past the last.
  void (*pick)(Byte* to, const Byte* row, const Index* offsets, Index count, Index roomy,
               Index pixel_bytes);
  void (*blend_u8)(const BilinearRow& row);
  void (*blend_s8)(const BilinearRow& row);
  void (*blend_u16)(const BilinearRow& row);
  void (*blend_f32)(const BilinearRow& row);
  // Null without vectors.
  QuadFunction quads_u8, quads_s8, quads_f32, quads_in_sixteenths;
  // The means of 2x2 cells of u8, whose channels divide 8: at least `kLeastRowElements` results.
  void (*halve)(const Byte* upper, const Byte* lower, Index channels, Index count, Byte* out);
};

}  // namespace transom
