// The loops know only dense rows. Any other passes through a small buffer, and so does one that is
// too short for them.

#include "drivers/color.h"

#include "core/pool.h"
#include "core/tiling.h"

namespace transom {
namespace {

constexpr Index kPiecePixels = 4096, kBufferBytes = 4 * kPiecePixels;

// The pixels that share a sample of chroma.
struct Block {
  Index rows, columns;
};

// An operand [..., H, W, C], as one row of blocks sees it.
struct Plane {
  Plane() = default;
  Plane(const Array& array, Block block, Index height, Index width)
      : data(array.data),
        rows(array.shape[array.rank - 3] == height ? block.rows : 1),
        samples(array.shape[array.rank - 2] == width ? block.columns : 1),
        channels(array.shape[array.rank - 1]),
        pitch(array.strides[array.rank - 3]),
        sample_stride(array.strides[array.rank - 2]),
        channel_stride(channels == 1 ? sample_stride : array.strides[array.rank - 1]) {
    require(array.shape[array.rank - 3] == height / block.rows * rows &&
                array.shape[array.rank - 2] == width / block.columns * samples,
            "a plane has the wrong shape");
  }

  bool is_dense() const { return channel_stride == 1 && sample_stride == channels; }

  PlaneCopy reading(const Byte* first, Index blocks, Byte* dense) const {
    const Index count = blocks * samples;
    if (sample_stride == channels * channel_stride) {
      return {1, count * channels, 1, first, 0, channel_stride, dense, 0, 1, false};
    }
    return {count, channels, 1, first, sample_stride, channel_stride, dense, channels, 1, false};
  }

  PlaneCopy writing(Byte* first, Index blocks, const Byte* dense) const {
    const Index count = blocks * samples;
    if (sample_stride == channels * channel_stride) {
      return {1, count * channels, 1, dense, 0, 1, first, 0, channel_stride, false};
    }
    return {channels, count, 1, dense, 1, channels, first, channel_stride, sample_stride, false};
  }

  Byte* data;
  // In a block.
  Index rows, samples;
  Index channels, pitch, sample_stride, channel_stride;
};

Index side(const Array& array, int from_end) { return array.shape[array.rank - from_end]; }

Colors colors_of(Arrays planes) {
  const Array &pixels = planes.front(), &chroma = planes.back();
  const Index channels = side(pixels, 1);
  if (planes.size() == 1) {
    constexpr Colors kByChannels[] = {Colors::kGray, Colors::kYuv422, Colors::kRgb, Colors::kRgba};
    require(1 <= channels && channels <= 4, "a plane has the wrong channels");
    return kByChannels[channels - 1];
  }
  require(channels == 1 && side(chroma, 1) == 2, "a plane has the wrong channels");
  const Index ratio = side(chroma, 2) == side(pixels, 2) ? 1 : 2;
  require(ratio * side(chroma, 3) == side(pixels, 3), "a plane has the wrong shape");
  return ratio == 1 ? Colors::kYuv444 : Colors::kYuv420;
}

}  // namespace

Index ConvertColor::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() - 1 < 2 && outputs.size() - 1 < 2, "wrong operand count");
  const Array& out = outputs[0];
  // The source's planes are operands 0 and 1 of the nest, and the target's 2 and 3.
  const Array* arrays[4] = {};
  for (size_t at = 0; at < inputs.size(); ++at) arrays[at] = &inputs[at];
  for (size_t at = 0; at < outputs.size(); ++at) arrays[2 + at] = &outputs[at];
  for (const Array* array : arrays) {
    require(!array || (array->itemsize == 1 && array->rank >= 3 && array->rank == out.rank &&
                       std::equal(out.shape, out.shape + out.rank - 3, array->shape)),
            "a plane has the wrong type or shape");
  }
  if (out.size() == 0) return 1;
  const Colors source = colors_of(inputs), target = colors_of(outputs);
  const auto convert = loops_.conversion(source, target, is_acl_);
  require(convert, "no such conversion");

  const bool has_420 = source == Colors::kYuv420 || target == Colors::kYuv420;
  const Block block{has_420 ? 2 : 1, has_420 || source == Colors::kYuv422 ? 2 : 1};
  const Index height = side(out, 3), width = side(out, 2);
  Nest nest;
  for (int axis = 0; axis < out.rank - 3; ++axis) nest.push({out.shape[axis], {}});
  nest.push({height / block.rows, {}});
  nest.push({width / block.columns, {}});
  Plane planes[4] = {};
  Index bytes = 0;
  for (int at = 0; at < 4; ++at) {
    if (!arrays[at]) continue;
    require(at % 2 || (side(*arrays[at], 3) == height && side(*arrays[at], 2) == width),
            "a plane has the wrong shape");
    const Plane& plane = planes[at] = Plane(*arrays[at], block, height, width);
    for (int axis = 0; axis < out.rank - 1; ++axis)
      nest[axis].strides[at] = arrays[at]->strides[axis];
    nest[out.rank - 3].strides[at] *= plane.rows;
    nest[out.rank - 2].strides[at] *= plane.samples;
    bytes += arrays[at]->bytes();
  }
  // A single column of blocks stays the innermost axis, since the planes step along that.
  const Axis columns = nest.innermost();
  nest.collapse();
  if (columns.size == 1) nest.push(columns);

  const Tiling tiling(nest, row_extents(nest, kPiecePixels / block.columns));
  const bool streams = target_.streams(bytes);
  const auto of_tiles = [&](Index begin, Index end) {
    Byte* const buffers = thread_scratch(8 * kBufferBytes);
    ColorRows p{{}, block.rows, 0, source_is_swapped_, target_is_swapped_, false};
    tiling.for_each(begin, end, [&](const Tile& tile) {
      const Index blocks = tile.nest[nest.rank() - 1].size, count = blocks * block.columns;
      // Calls `body(plane, first, buffer)` for the rows of one side that need their buffers.
      const auto locate = [&](int operand, const auto& body) {
        for (int at = operand; at < operand + 2 && arrays[at]; ++at) {
          const Plane& plane = planes[at];
          const bool is_direct = plane.is_dense() && count >= kLeastPixels;
          for (Index row = 0; row < plane.rows; ++row) {
            Byte* const first = plane.data + tile.place.offset(at) + row * plane.pitch;
            Byte* const buffer = buffers + (2 * at + row) * kBufferBytes;
            p.planes[at][row] = p.planes[at][1] = is_direct ? first : buffer;
            if (!is_direct) body(plane, first, buffer);
          }
        }
      };
      locate(kFromPixels, [&](const Plane& plane, Byte* first, Byte* buffer) {
        target_.copy->copy_plane(plane.reading(first, blocks, buffer));
      });
      bool is_buffered = false;
      locate(kToPixels, [&](const Plane&, Byte*, Byte*) { is_buffered = true; });
      const auto address = [&](int row) {
        return reinterpret_cast<std::uintptr_t>(p.planes[kToPixels][row]);
      };
      p.streams =
          streams && !is_buffered && (address(0) | address(1) | count) % kCacheLineBytes == 0;
      p.count = std::max(count, kLeastPixels);
      convert(p);
      if (!is_buffered) return;
      locate(kToPixels, [&](const Plane& plane, Byte* first, Byte* buffer) {
        target_.copy->copy_plane(plane.writing(first, blocks, buffer));
      });
    });
    if (streams) target_.copy->finish_streaming();
  };
  const Index tiles = tiling.count();
  return parallel_ranges(target_.threads, target_.windows(2 * bytes, tiles), tiles, of_tiles);
}

}  // namespace transom
