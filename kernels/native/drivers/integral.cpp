// An image is cut into bands of rows. A first pass sums each band's columns, which reads a fifth of
// the bytes that the whole job moves. From those sums every band knows the row above it, so the
// second pass does them all at once.

#include "drivers/integral.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "core/pool.h"
#include "core/unaligned.h"
#include "drivers/copy.h"
#include "drivers/reduce.h"
#include "ops/integral_loops.h"

namespace transom {
namespace {

enum Operand { kOut, kX, kAbove };

// A strided row passes through buffers in pieces of this many pixels.
constexpr Index kStridedPiece = 1024;
// Shorter rows have too many partial cache lines to gain from streaming.
constexpr Index kLeastStreamedWidth = 256;
// Keeps the bands' column sums small beside the image.
constexpr Index kLeastBandRows = 16;

// The last two axes of an operand.
struct Plane {
  Byte* data;
  Index rows, pitch, step;

  Plane(const Array& array, Index offset)
      : data(array.data + offset),
        rows(array.shape[array.rank - 2]),
        pitch(array.strides[array.rank - 2]),
        step(array.strides[array.rank - 1]) {}

  Byte* at(Index row, Index column) const { return data + row * pitch + column * step; }
};

template <class Sum>
class Bands {
 public:
  Bands(const Target& target, Index width, bool streaming)
      : copy_(*target.copy),
        loops_(target.find<IntegralLoops>("integral", {kTypeOf<Sum>})),
        sum_(*Fold(target, "sum", Type::U8, kTypeOf<Sum>, 1, 0).kernel),
        width_(width),
        streaming_(streaming) {}

  void sum_columns(const Plane& x, Index top, Index bottom, Sum* sums) const {
    if (x.step == 1 && width_ >= sum_.least_columns) {
      return sum_.down_columns({x.at(top, 0), bottom - top, x.pitch, width_,
                                reinterpret_cast<Byte*>(sums), nullptr, true, 1, 0});
    }
    std::fill_n(sums, width_, 0);
    add_rows<u8>(x, top, bottom, sums);
  }

  template <class T>
  void add_rows(const Plane& plane, Index top, Index bottom, Sum* sums) const {
    for (Index row = top; row < bottom; ++row) {
      checkpoint();
      for (Index column = 0; column < width_; ++column) {
        sums[column] += static_cast<Sum>(value_at<T>(plane.at(row, column)));
      }
    }
  }

  // `sums` holds the column sums of all rows above `top`, and is used up.
  void integrate(const Plane& x, const Plane& out, Index top, Index bottom, Sum* sums) const {
    for (Index column = 1; column < width_; ++column) sums[column] += sums[column - 1];
    Byte* const latest = reinterpret_cast<Byte*>(sums);
    const bool is_dense = x.step == 1 && out.step == sizeof(Sum);
    const bool is_aligned =
        (reinterpret_cast<std::uintptr_t>(out.data) | out.pitch) % sizeof(Sum) == 0;
    for (Index row = top; row < bottom; ++row) {
      if ((row - top) % 64 == 0) checkpoint();
      if (!is_dense) {
        strided_row(x, out, row, latest);
      } else if (streaming_ && is_aligned) {
        loops_.stream_integral_row(x.at(row, 0), latest, out.at(row, 0), width_);
      } else {
        loops_.integral_row(x.at(row, 0), row == top ? latest : out.at(row - 1, 0), out.at(row, 0),
                            width_, 0);
      }
    }
    if (streaming_) copy_.finish_streaming();
  }

 private:
  void strided_row(const Plane& x, const Plane& out, Index row, Byte* latest) const {
    Byte pixels[kStridedPiece];
    s64 carry = 0;
    for (Index begin = 0; begin < width_; begin += kStridedPiece) {
      const Index count = std::min(kStridedPiece, width_ - begin);
      checkpoint();
      Byte* const sums = latest + begin * sizeof(Sum);
      copy_.copy_plane({1, count, 1, x.at(row, begin), 0, x.step, pixels, 0, 1, false});
      carry = loops_.integral_row(pixels, sums, sums, count, carry);
      copy_.copy_plane(
          {1, count, sizeof(Sum), sums, 0, sizeof(Sum), out.at(row, begin), 0, out.step, false});
    }
  }

  const CopyLoops& copy_;
  const IntegralLoops& loops_;
  const FoldLoops& sum_;
  Index width_;
  bool streaming_;
};

// The nest over the images, having checked that the operands fit together.
Nest batch_of(Arrays inputs, const Array& out, Index sum_bytes) {
  const Array& x = inputs[0];
  const Array& above = inputs.back();
  require(
      x.itemsize == 1 && out.itemsize == sum_bytes && (inputs.size() == 1 || above.itemsize == 8),
      "an operand has the wrong type");
  require(x.rank >= 2 && out.rank == x.rank && above.rank == x.rank,
          "an operand has the wrong rank");
  Nest batch;
  for (int axis = 0; axis < x.rank; ++axis) {
    require(out.shape[axis] == x.shape[axis] &&
                (axis == x.rank - 2 || above.shape[axis] == x.shape[axis]),
            "an operand has the wrong shape");
    if (axis < x.rank - 2)
      batch.push({x.shape[axis], {out.strides[axis], x.strides[axis], above.strides[axis]}});
  }
  return batch;
}

template <class Sum>
Index integrate(const Target& target, Arrays inputs, const Array& out) {
  const Array& x = inputs[0];
  const Nest batch = batch_of(inputs, out, sizeof(Sum));
  if (out.size() == 0) return 1;

  const Index images = batch.size(), height = x.shape[x.rank - 2], width = x.shape[x.rank - 1];
  const Index bytes = x.bytes() + out.bytes();
  const Index wanted = target.windows(bytes, images * std::max<Index>(height / kLeastBandRows, 1));
  // Every band but an image's last is read twice, so few are better than many.
  const Index bands =
      images >= target.threads
          ? 1
          : std::max<Index>(std::min<Index>(wanted, 2 * target.threads) / images, 1);
  const Bands<Sum> worker(target, width, width >= kLeastStreamedWidth && target.streams(bytes));
  const auto top_of = [&](Index band) { return share_start(height, bands, band); };

  const Index summed = images * (bands - 1);
  const std::unique_ptr<Sum[]> band_sums(new Sum[summed * width]);
  parallel_for(target.threads, summed, [&](Index index) {
    const Index band = index % (bands - 1);
    const Plane image(x, Cursor(batch, index / (bands - 1)).offset(kX));
    worker.sum_columns(image, top_of(band), top_of(band + 1), &band_sums[index * width]);
  });

  const Index pieces = images * bands;
  return parallel_ranges(
      target.threads, bands > 1 ? pieces : std::min(wanted, pieces), pieces,
      [&](Index begin, Index end) {
        const Scratch scratch(width * sizeof(Sum));
        Sum* const sums = reinterpret_cast<Sum*>(scratch.data());
        for (Index piece = begin; piece < end; ++piece) {
          const Index image = piece / bands, band = piece % bands;
          const Cursor place(batch, image);
          std::fill_n(sums, width, 0);
          if (inputs.size() == 2) {
            const Plane above(inputs[1], place.offset(kAbove));
            worker.template add_rows<s64>(above, 0, above.rows, sums);
          }
          for (Index earlier = 0; earlier < band; ++earlier) {
            const Sum* const more = &band_sums[(image * (bands - 1) + earlier) * width];
            std::transform(sums, sums + width, more, sums, std::plus());
          }
          worker.integrate(Plane(x, place.offset(kX)), Plane(out, place.offset(kOut)), top_of(band),
                           top_of(band + 1), sums);
        }
      });
}

}  // namespace

Index IntegralImage::run(Arrays inputs, Arrays outputs) const {
  require((inputs.size() == 1 || inputs.size() == 2) && outputs.size() == 1, "wrong operand count");
  // Integers wrap, so s32 has the bits of u32.
  return (out_ == Type::S64 ? integrate<s64> : integrate<s32>)(target_, inputs, outputs[0]);
}

}  // namespace transom
