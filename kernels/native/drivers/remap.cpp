// The output is cut into tiles, so that what a turned row reads is still cached for the next.

#include "drivers/remap.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/pool.h"
#include "core/unaligned.h"
#include "drivers/image.h"

namespace transom {
namespace {

constexpr Index kTileRows = 32;
// How many output rows early the input is prefetched, and the maps and the output.
constexpr Index kInputLead = 8, kRowLead = 2;
// Reading scattered pixels takes about as long as copying so many more to lie together.
constexpr Index kMostPackedPerOutput = 4;

bool is_compact(const Array& x) {
  return x.strides[2] == x.shape[3] * x.itemsize &&
         x.shape[1] * std::abs(x.strides[1]) + x.shape[2] * x.strides[2] <= INT32_MAX;
}

const Byte* guide_at(const Array& guide, Index image, Index row, Index column) {
  return guide.data + image % guide.shape[0] * guide.strides[0] + row * guide.strides[1] +
         column * guide.strides[2];
}

void read_floats(const Array& guide, Index image, Index row, Index column, Index count, f32* to) {
  const Byte* const from = guide_at(guide, image, row, column);
  if (guide.strides[2] == sizeof(f32)) {
    std::memcpy(to, from, count * sizeof(f32));
    return;
  }
  for (Index at = 0; at < count; ++at) to[at] = value_at<f32>(from + at * guide.strides[2]);
}

WarpMatrix read_matrix(const Array& guide, Index image) {
  WarpMatrix matrix{{}, guide.shape[1] == 2};
  for (Index row = 0; row < guide.shape[1]; ++row)
    read_floats(guide, image, row, 0, 3, matrix.rows[row]);
  return matrix;
}

void prefetch(const Byte* first, Index bytes) {
  for (Index at = 0; at < bytes; at += kCacheLineBytes) __builtin_prefetch(first + at);
}

// About how many bytes a step across and down takes.
Index distance(const MapSource& x, f32 across, f32 down) {
  if (!(std::abs(across) + std::abs(down) < f32(x.height + x.width))) return 0;
  return Index(down) * x.pitch + Index(across) * x.pixel_step;
}

}  // namespace

Remap::Remap(const Target& target, Type type, MapReading reading, Border border, u32 value,
             Index first_row, Index first_column)
    : target_(target),
      itemsize_(size_of(type)),
      loops_(target.find<RemapLoops>(reading >= MapReading::kBlend ? "blend" : "pick", {type})),
      first_row_(first_row),
      first_column_(first_column) {
  source_.reading = reading, source_.border = border;
  for (Index at = 0; at < std::ssize(source_.outside); at += itemsize_)
    std::memcpy(source_.outside + at, &value, itemsize_);
}

Index Remap::run(Arrays inputs, Arrays outputs) const {
  require((inputs.size() == 2 || inputs.size() == 3) && outputs.size() == 1, "wrong operand count");
  const Array &x = inputs[0], &out = outputs[0];
  const Arrays guides = inputs.subspan(1);
  require(x.rank == 4 && out.rank == 4 && x.shape[1] > 0 && x.shape[2] > 0,
          "an image has the wrong shape");
  ImagePair::of(*target_.copy, inputs.first(1), outputs, itemsize_, itemsize_);
  for (const Array& guide : guides) {
    require(guide.rank == 4 && guide.itemsize == sizeof(f32) && guide.shape[3] == 1 &&
                (guide.shape[0] == 1 || guide.shape[0] == x.shape[0]) &&
                (guides.size() == 2
                     ? guide.shape[1] == out.shape[1] && guide.shape[2] == out.shape[2]
                     : (guide.shape[1] == 2 || guide.shape[1] == 3) && guide.shape[2] == 3),
            "a map or matrix has the wrong shape");
  }
  if (out.size() == 0) return 1;

  const bool is_planar = x.strides[2] == itemsize_ && out.strides[2] == itemsize_;
  const bool can_group = x.strides[3] == itemsize_ || x.size() <= kMostPackedPerOutput * out.size();
  const Index step = can_group && !is_planar ? kRunChannels : 1;
  Index windows = 1;
  for (Index first = 0; first < x.shape[3]; first += step)
    windows = run_channels(some_channels(x, first, step), guides, some_channels(out, first, step));
  return windows;
}

Index Remap::run_channels(const Array& x, Arrays guides, const Array& out) const {
  const Image image(*target_.copy, x, itemsize_);
  if (image.has_dense_rows() || x.size() > kMostPackedPerOutput * out.size())
    return run_tiles(x, guides, out);

  const auto pixels = std::make_unique_for_overwrite<Byte[]>(x.bytes());
  Array packed = x;
  packed.data = pixels.get();
  for (Index axis = 3, stride = itemsize_; axis >= 0; stride *= x.shape[axis--])
    packed.strides[axis] = stride;
  const Index height = image.height(), rows = image.batch() * height;
  parallel_ranges(target_.threads, target_.windows(8 * x.bytes(), rows), rows,
                  [&](Index begin, Index end) {
                    for (Index row = begin; row < end; ++row) {
                      image.read(image.at(row / height, row % height, 0), image.width(),
                                 packed.data + row * packed.strides[1]);
                    }
                  });
  return run_tiles(packed, guides, out);
}

Index Remap::run_tiles(const Array& x, Arrays guides, const Array& results) const {
  const Image out(*target_.copy, results, itemsize_);
  const auto read = loops_.read[out.channels() - 1];
  const Index bands = divide_up(out.height(), kTileRows),
              strips = divide_up(out.width(), kRunPixels), tiles = out.batch() * bands * strips;
  note_path(is_compact(x) ? "compact" : "scattered");

  const auto run = [&](Index begin, Index end) {
    MapSource source = source_;
    source.pitch = x.strides[1], source.pixel_step = x.strides[2];
    source.height = s32(x.shape[1]), source.width = s32(x.shape[2]);
    source.probe_step = std::min<Index>(std::bit_floor(size_t(32 / out.pixel_bytes())), 16);
    source.is_compact = is_compact(x);
    MapPositions positions{};
    alignas(kCacheLineBytes) Byte pixels[kRunPixels * sizeof source.outside + kSpilledBytes];
    for (Index tile = begin; tile < end; ++tile) {
      checkpoint();
      const Index image = tile / strips / bands, top = tile / strips % bands * kTileRows;
      const Index column = tile % strips * kRunPixels,
                  count = std::min(kRunPixels, out.width() - column);
      const WarpMatrix matrix = guides.size() == 1 ? read_matrix(guides[0], image) : WarpMatrix{};
      source.data = x.data + image * x.strides[0];
      const auto find = [&](Index row, Index first, Index length) {
        if (guides.size() == 1)
          return loops_.transform(matrix, first_row_ + row, first_column_ + first, length,
                                  positions);
        read_floats(guides[0], image, row, first, length, positions.x);
        read_floats(guides[1], image, row, first, length, positions.y);
      };
      const Index last = out.height() - 1;
      find(top, column + count / 2, 1);
      const f32 from_x = positions.x[0], from_y = positions.y[0];
      find(std::min(top + kInputLead, last), column + count / 2, 1);
      source.ahead = distance(source, positions.x[0] - from_x, positions.y[0] - from_y);

      for (Index row = top; row <= std::min(top + kTileRows - 1, last); ++row) {
        const Index later = std::min(row + kRowLead, last);
        prefetch(out.at(image, later, column), count * out.pixel_bytes());
        for (Index map = 0; guides.size() == 2 && map < 2; ++map)
          prefetch(guide_at(guides[map], image, later, column), count * sizeof(f32));
        source.first_probe = row * 3 & (source.probe_step - 1);
        find(row, column, count);
        read(source, positions, count, pixels);
        Byte* const to = out.at(image, row, column);
        if (out.has_dense_rows())
          std::memcpy(to, pixels, count * out.pixel_bytes());
        else
          out.write(to, count, pixels);
      }
    }
  };
  return parallel_ranges(target_.threads, target_.windows(32 * results.size(), tiles), tiles, run);
}

}  // namespace transom
