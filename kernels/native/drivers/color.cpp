// The loops know only dense rows. Any other passes through a small buffer, and so does one that is
// too short for them or that is to bypass the cache.

#include "drivers/color.h"

#include "core/pool.h"
#include "drivers/image.h"

namespace transom {
namespace {

constexpr Index kPiecePixels = 2048, kBufferBytes = 4 * kPiecePixels;

// One row of pixels or the two that share their chroma, for up to `kPiecePixels` columns.
struct Piece {
  Index image, row, rows, column, count;
};

// The source or the target.
class Side {
 public:
  Side(const CopyLoops& copy, Arrays planes)
      : is_yuv_(planes.size() == 2), planes_{{copy, planes.front(), 1}, {copy, planes.back(), 1}} {
    const Image &pixels = planes_[kPixelPlane], &chroma = planes_[kChromaPlane];
    shares_rows_ = chroma.height() < pixels.height();
    shares_columns_ = chroma.width() < pixels.width();
    const Index channels = pixels.channels();
    require((is_yuv_ ? channels == 1 && chroma.channels() == 2
                     : channels == 1 || channels == 3 || channels == 4) &&
                chroma.batch() == pixels.batch() &&
                chroma.height() << shares_rows_ == pixels.height() &&
                chroma.width() << shares_columns_ == pixels.width() &&
                shares_rows_ <= shares_columns_,
            "a plane has the wrong shape");
  }

  const Image& pixels() const { return planes_[kPixelPlane]; }
  bool shares_rows() const { return shares_rows_; }

  Colors colors() const {
    if (is_yuv_) return shares_columns_ ? Colors::kHalvedYuv : Colors::kYuv;
    return pixels().channels() == 1   ? Colors::kGray
           : pixels().channels() == 3 ? Colors::kRgb
                                      : Colors::kRgba;
  }

  // Sets each pointer to what `place(plane, first, count, buffer)` gives for that row of the piece.
  template <class Pointer, class Place>
  void locate(const Piece& piece, Pointer (&pointers)[2][2], Byte* buffers,
              const Place& place) const {
    for (int plane = 0; plane <= is_yuv_; ++plane) {
      const int down = plane && shares_rows_, across = plane && shares_columns_;
      const Image& image = planes_[plane];
      Byte* first = image.at(piece.image, piece.row >> down, piece.column >> across);
      for (Index row = 0; row < piece.rows; ++row, first += image.pitch()) {
        Byte* buffer = buffers + (2 * plane + row) * kBufferBytes;
        pointers[plane][row] =
            row && down ? pointers[plane][0] : place(image, first, piece.count >> across, buffer);
      }
    }
  }

 private:
  bool is_yuv_, shares_rows_, shares_columns_;
  Image planes_[2];
};

}  // namespace

Index ConvertColor::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() - 1 < 2 && outputs.size() - 1 < 2, "wrong operand count");
  const CopyLoops& copy = *target_.copy;
  const Side source(copy, inputs), target(copy, outputs);
  const Index batch = source.pixels().batch(), height = source.pixels().height(),
              width = source.pixels().width();
  require(target.pixels().batch() == batch && target.pixels().height() == height &&
              target.pixels().width() == width,
          "a plane has the wrong shape");
  if (outputs[0].size() == 0) return 1;
  const auto convert = loops_.conversion(source.colors(), target.colors(), is_acl_);
  require(convert && target.shares_rows() == (target.colors() == Colors::kHalvedYuv),
          "no such conversion");

  Index bytes = 0;
  for (const Arrays side : {inputs, outputs}) {
    for (const Array& plane : side) bytes += plane.bytes();
  }
  const bool streams = target_.streams(bytes);
  const Index rows = source.shares_rows() || target.shares_rows() ? 2 : 1;
  const Index across = divide_up(width, kPiecePixels), down = height / rows;
  const Index columns = round_up(divide_up(width, across), kLeastPixels),
              pieces = batch * down * across;

  const auto of_pieces = [&](Index begin, Index end) {
    Byte *const read = thread_scratch(8 * kBufferBytes), *const written = read + 4 * kBufferBytes;
    ColorRows p{{}, {}, rows, 0, source_is_swapped_, target_is_swapped_};
    for (Index at = begin; at < end; ++at) {
      const Index line = at / across, column = at % across * columns;
      const Piece piece{line / down, line % down * rows, rows, column,
                        std::min(columns, width - column)};
      const auto is_direct = [&](const Image& plane) {
        return plane.has_dense_rows() && piece.count >= kLeastPixels;
      };
      source.locate(piece, p.from, read,
                    [&](const Image& plane, Byte* first, Index count, Byte* buffer) {
                      if (is_direct(plane)) return first;
                      plane.read(first, count, buffer);
                      return buffer;
                    });
      target.locate(piece, p.to, written,
                    [&](const Image& plane, Byte* first, Index, Byte* buffer) {
                      return is_direct(plane) && !streams ? first : buffer;
                    });
      p.count = std::max(piece.count, kLeastPixels);
      convert(p);
      target.locate(
          piece, p.to, written, [&](const Image& plane, Byte* first, Index count, Byte* buffer) {
            if (!is_direct(plane)) {
              plane.write(first, count, buffer);
            } else if (streams) {
              copy.copy_plane({1, count * plane.channels(), 1, buffer, 0, 1, first, 0, 1, true});
            }
            return first;
          });
    }
    if (streams) copy.finish_streaming();
  };
  return parallel_ranges(target_.threads, target_.windows(2 * bytes, pieces), pieces, of_pieces);
}

}  // namespace transom
