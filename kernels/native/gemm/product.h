// What the product driver and the ISAs' methods share. It is all plain data: see core/types.h.
//
// Every product is posed as a convolution. Row `r` of the left matrix is the patch of `x` under
// output pixel `r`, so a plain matrix is an image with one tap, whose channels are the depth.
#pragma once

#include "core/exports.h"

namespace transom::gemm {

// Strides are in bytes.
struct Axis {
  Index size, stride;
};

struct Image {
  Byte* data;
  Axis batch, height, width, channels;
};

struct Matrix {
  const Byte* data;
  Axis depth, columns;
};

// A filter's geometry along one axis. `padding` is what lies before the image.
struct Taps {
  Index count, stride, dilation, padding;
};

// A byte stands for `(byte ^ flip) - zero`, which makes signed and unsigned operands one case.
struct Encoding {
  u8 flip, zero;
  // A float operand is stored as f16.
  bool is_half = false;
};

// The channels in a slab of a float sum. ops/linalg/slabs.py defines the order.
constexpr Index kFloatSlab = 256;

// Sums leave a method in strips of this many columns.
constexpr Index kStripColumns = 16;

// What follows a float product's clamp, with the bits of the activation kernel.
enum class Activation { kNone, kSigmoid, kSilu };

// How sums become outputs. Each array can be read for a whole strip from any channel.
struct OutputStage {
  Type type;
  // The factors and terms are the bits of f32 scales and offsets, and not multipliers and shifts.
  bool in_floats;
  const s32* factors;
  const s32* terms;
  // 1 if the arrays have an entry per channel, 0 if one strip's worth serves all.
  Index channel_step;
  // The stored values of a quantized output.
  s32 zero_point, low, high;
  // The clamp of a float product.
  f32 least, greatest;
  Activation activation;
};

// 32-bit sums for up to `kStripColumns` columns. That many can be read in every row, and in one
// more if the number of rows is odd. Floats may have any number, and are read in whole vectors.
struct Strip {
  const void* sums;
  Index sums_stride;
  // Where column 0 of each row goes. A null row of integers is dropped.
  Byte* const* rows;
  Index row_count;
  Index first_column, columns;
};

struct Product;
// Adds the bias, applies the output stage and stores the result.
using Finish = void (*)(const Product& product, const Strip& strip);

struct Finishes {
  static constexpr const char* kKind = "finishes";
  Finish to_s32, to_s64, to_scaled_f32, to_u8, to_s8;
};

struct FloatFinishes {
  static constexpr const char* kKind = "float_finishes";
  Finish by_activation[3];
};

struct Weights {
  // Its data is null if `packed` is given.
  Matrix matrix;
  const Byte* packed;
  Encoding encoding;
  // That of the operand that they multiply, which packed weights may have folded in.
  Encoding input_encoding;
  // The depth is this many runs of channels.
  Index taps;
};

struct Product {
  Image x;
  Taps vertical, horizontal;
  Weights b;
  Image out;
  // Null for none.
  const Byte* bias;
  Index bias_stride;
  // How far from each float output lies a value to add to it after the bias; 0 for none.
  Index addend;
  // Which entry of the bias and of the stage belongs to column 0.
  Index first_channel;
  OutputStage stage;
  Finish finish;
};

// Part of the output. A row is an output pixel, or a group of them for methods that work so.
struct Block {
  Index first_row, rows, first_column, columns;
};

// How a method wants one axis cut into blocks.
struct Cut {
  Index length;
  // Blocks start at multiples of `step`, and are no longer than `most`.
  Index step, most;
  // What a block pays to prepare or fetch an index of this axis: a rough figure, counted in
  // indices of the other axis that it could multiply in that time.
  Index overhead;
};

struct Cuts {
  Cut rows, columns;
  // With more than one, a fast thread can take over from a slow one.
  int blocks_per_thread = 1;
};

// One way to compute a product. Its functions keep no state, allocate nothing, start no thread,
// and touch nothing outside the operands and `scratch_bytes` of scratch.
struct Method {
  static constexpr const char* kKind = "product";
  // Of `x` and of `b`, unless they are f16.
  Index itemsize;
  // Each column reads one channel, so the depth is the number of taps.
  bool depthwise = false;
  Index scratch_bytes;
  // Null for a method that takes every product.
  bool (*accepts)(const Product& product) = nullptr;
  Cuts (*cuts)(const Product& product);
  void (*run)(const Product& product, const Block& block, Byte* scratch);

  // Null for a method that reads `b` as it is. The first gives 0 for a shape that it refuses.
  Index (*packed_bytes)(Index depth, Index columns) = nullptr;
  // Writes the part of `packed` for `kPackedColumns` columns, or for those that remain.
  void (*pack)(const Weights& b, Index first_column, Byte* packed, Byte* scratch) = nullptr;
};

constexpr Index kPackedColumns = 128;

}  // namespace transom::gemm

#if defined(TRANSOM_ISA)
namespace transom::TRANSOM_ISA::gemm {
using namespace transom::gemm;
}
#endif
