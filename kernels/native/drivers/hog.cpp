#include "drivers/hog.h"

#include <cstring>
#include <utility>

#include "core/pool.h"
#include "drivers/bordered_image.h"

namespace transom {
namespace {

// A tally holds two sums, so that a pixel votes once: in its low bits that of the magnitudes, which
// for the largest cell is under 361 * 255 * 255, and above them that of the next bin's shares.
constexpr int kMagnitudeBits = 25;
constexpr Index kCellsAtOnce = 64;

// Calls `body(image, row, column, count)` for pieces [begin, end) of the rows.
template <class Body>
void for_each_piece(const Image& image, Index most, Index begin, Index end, const Body& body) {
  const Index per_row = divide_up(image.width(), most);
  for (Index piece = begin; piece < end; ++piece) {
    if (piece % 16 == 15) checkpoint();
    const Index row = piece / per_row, column = piece % per_row * most;
    body(row / image.height(), row % image.height(), column,
         std::min(most, image.width() - column));
  }
}

Index count_pieces(const Image& image, Index most) {
  return image.batch() * image.height() * divide_up(image.width(), most);
}

void read_pixels(const Image& image, const Byte* first, Index count, f32* values) {
  if (image.has_dense_rows()) return void(std::memcpy(values, first, count * image.pixel_bytes()));
  image.read(first, count, reinterpret_cast<Byte*>(values));
}

void write_pixels(const Image& image, Byte* first, Index count, const f32* values) {
  if (image.has_dense_rows()) return void(std::memcpy(first, values, count * image.pixel_bytes()));
  image.write(first, count, reinterpret_cast<const Byte*>(values));
}

}  // namespace

HogCells::HogCells(const Target& target, Side rows, Side columns, Border border, u8 value,
                   Index bins, Index turn)
    : target_(target),
      loops_(target.find<HogLoops>("hog")),
      rows_(rows),
      columns_(columns),
      border_(border),
      value_(value),
      bins_(bins),
      turn_(turn) {
  require(rows.size > 0 && columns.size > 0 && bins > 0 && bins <= 256 && turn > 0,
          "a size is out of range");
  for (Index phase = 0; phase < 256; ++phase) {
    const Index place = 2 * bins * phase + turn / 2;
    first_bins_[phase] = static_cast<u8>(place / turn % bins);
    votes_[phase] = place % turn << kMagnitudeBits | 1;
  }
}

// Neighbouring pixels mostly vote for the same bin, so the cells take turns. All their votes are
// looked up before any is added, since a load may have to wait for an earlier store's address.
void HogCells::vote(const u16* table, const s32* entries, Index cells, u64* tallies) const {
  const Index width = columns_.size, bins = bins_;
  u8 chosen[kCellsAtOnce];
  u64 votes[kCellsAtOnce];
  for (Index column = 0; column < width; ++column) {
#pragma GCC unroll 4
    for (Index cell = 0; cell < cells; ++cell) {
      const u16* const polar = table + 2 * Index{entries[cell * width + column]};
      const u8 phase = static_cast<u8>(polar[1]);
      chosen[cell] = first_bins_[phase], votes[cell] = polar[0] * votes_[phase];
    }
#pragma GCC unroll 4
    for (Index cell = 0; cell < cells; ++cell) tallies[cell * bins + chosen[cell]] += votes[cell];
  }
}

void HogCells::finish(const u64* tallies, Index cells, f32* values) const {
  const Index bins = bins_, turn = turn_;
  const f32 scale = 1 / static_cast<f32>(turn);
  for (Index cell = 0; cell < cells; ++cell, tallies += bins) {
    s64 received = tallies[bins - 1] >> kMagnitudeBits;
    for (Index bin = 0; bin < bins; ++bin) {
      const s64 total = tallies[bin] % (1 << kMagnitudeBits),
                given = tallies[bin] >> kMagnitudeBits;
      *values++ = static_cast<f32>(total * turn - given + std::exchange(received, given)) * scale;
    }
  }
}

Index HogCells::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 2 && outputs.size() == 1, "wrong operand count");
  const Image x(*target_.copy, inputs[0], 1), out(*target_.copy, outputs[0], 4);
  const Image table(*target_.copy, inputs[1], 2);
  require(inputs[0].size() > 0 && x.batch() == out.batch() && x.channels() == 1 &&
              out.channels() == bins_ && table.has_dense_rows() && table.height() == kPolarSide &&
              table.pitch() == kPolarSide * 4,
          "an operand has the wrong shape");
  const BorderedImage bordered(x, border_, value_);

  const Index pieces = count_pieces(out, kCellsAtOnce), room = kCellsAtOnce * bins_;
  const Index pitch = kCellsAtOnce * columns_.size + kCacheLineBytes;
  const Index windows = target_.windows(16 * inputs[0].bytes() + outputs[0].bytes(), pieces);
  return parallel_ranges(target_.threads, windows, pieces, [&](Index begin, Index end) {
    const Scratch scratch(room * (sizeof(u64) + sizeof(f32)) + pitch * (sizeof(s32) + 3));
    u64* const tallies = reinterpret_cast<u64*>(scratch.data());
    f32* const values = reinterpret_cast<f32*>(tallies + room);
    s32* const entries = reinterpret_cast<s32*>(values + room);
    const auto copy = [&](Index y) {
      return reinterpret_cast<Byte*>(entries + pitch) + y % 3 * pitch;
    };
    const auto fill = [&](Index image, Index row, Index column, Index cells) {
      std::fill_n(tallies, cells * bins_, 0);
      const Index top = row * rows_.size - rows_.before, count = cells * columns_.size;
      for (Index y = 0; y < rows_.size + 2; ++y) {
        bordered.read(image, top + y, column * columns_.size - columns_.before, count + 2, copy(y));
        if (y < 2) continue;
        loops_.differentiate({copy(y - 2), copy(y - 1), copy(y)}, count, entries);
        vote(reinterpret_cast<const u16*>(inputs[1].data), entries, cells, tallies);
      }
      finish(tallies, cells, values);
      write_pixels(out, out.at(image, row, column), cells, values);
    };
    for_each_piece(out, kCellsAtOnce, begin, end, fill);
  });
}

Index HogBlocks::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 1, "wrong operand count");
  const Image cells(*target_.copy, inputs[0], 4), out(*target_.copy, outputs[0], 4);
  const Index span = columns_.size * cells.channels(), length = out.channels();
  require(cells.batch() == out.batch() && length == rows_.size * span &&
              cells.height() >= (out.height() - 1) * rows_.stride + rows_.size &&
              cells.width() >= (out.width() - 1) * columns_.stride + columns_.size,
          "an operand has the wrong shape");

  const Index pieces = count_pieces(out, kBlocksAtOnce), pitch = round_up(length, kBlocksAtOnce);
  const Index windows = target_.windows(4 * outputs[0].bytes(), pieces);
  return parallel_ranges(target_.threads, windows, pieces, [&](Index begin, Index end) {
    const Scratch scratch(kBlocksAtOnce * pitch * sizeof(f32));
    f32* const blocks = reinterpret_cast<f32*>(scratch.data());
    std::fill_n(blocks, kBlocksAtOnce * pitch, 0);
    const auto fill = [&](Index image, Index row, Index column, Index count) {
      for (Index down = 0; down < rows_.size; ++down) {
        const Byte* first = cells.at(image, row * rows_.stride + down, column * columns_.stride);
        for (Index block = 0; block < count; ++block) {
          read_pixels(cells, first, columns_.size, blocks + block * pitch + down * span);
          first += columns_.stride * cells.pixel_pitch();
        }
      }
      loops_.normalize(blocks, pitch, norm_);
      Byte* const first = out.at(image, row, column);
      for (Index block = 0; block < count; ++block)
        write_pixels(out, first + block * out.pixel_pitch(), 1, blocks + block * pitch);
    };
    for_each_piece(out, kBlocksAtOnce, begin, end, fill);
  });
}

}  // namespace transom
