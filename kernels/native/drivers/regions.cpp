#include "drivers/regions.h"

#include <bit>
#include <vector>

#include "core/pool.h"
#include "drivers/copy.h"

namespace transom {
namespace {

enum { kRegion, kRow, kColumn, kChannel };

// A tile of several rows shares its column taps among them, and keeps a rotated grid's reads close.
constexpr Index kTileColumns = 128;
// Leaves room for a few pixels, which share the cost of a tile.
constexpr Index kMostTileChannels = 512;
// Work is counted in elements read, of which a thread takes one to ten in a nanosecond.
constexpr Index kWorkPerReading = 1 << 23;

bool has_vectors_of_channels(const Array& x, Index channels, const RegionLoops& loops) {
  return channels >= loops.lanes && x.strides[kChannel] == x.itemsize;
}

}  // namespace

RegionTile::RegionTile(const CopyLoops& copy, const RegionLoops& loops, const Array& x,
                       const Tiling& tiling, const Tile& tile, Memory& memory)
    : copy_(copy),
      loops_(loops),
      x_(x),
      memory_(memory),
      region_(tiling.start(tile, kRegion)),
      top_(tiling.start(tile, kRow)),
      left_(tiling.start(tile, kColumn)),
      first_channel_(tiling.start(tile, kChannel)),
      height_(tile.nest[kRow].size),
      width_(tile.nest[kColumn].size) {
  const Index channels = tile.nest[kChannel].size, pixels = height_ * width_;
  const Index padded = round_up(pixels, loops.lanes);
  source_ = {nullptr,         s32(x.shape[kRow]), s32(x.shape[kColumn]), channels,
             x.strides[kRow], x.strides[kColumn], x.strides[kChannel],   0};
  if (has_vectors_of_channels(x, channels, loops)) {
    readings_ = loops.across_channels;
    results_ = {memory.values, memory.indices, channels, 1, 0, 0};
    count_ = round_up(pixels * channels, loops.lanes);
  } else {
    readings_ = loops.across_pixels;
    results_ = {memory.values, memory.indices, 1, padded, 0, 0};
    count_ = padded * channels;
  }
  memory.taps.pixels = pixels;
  for (AxisTaps* taps : {&memory.taps.rows, &memory.taps.columns})
    put(*taps, pixels, padded - pixels, {0, 0});
}

void RegionTile::set_image(Index image, f32 outside) {
  require(image >= 0 && image < x_.shape[kRegion], "x has no such image");
  source_.data = x_.data + image * x_.strides[kRegion] + first_channel_ * x_.strides[kChannel];
  source_.outside = outside;
}

void RegionTile::repeat_column_taps() {
  AxisTaps& taps = memory_.taps.columns;
  for (Index done = width_; done < memory_.taps.pixels; done *= 2) {
    const Index count = std::min(done, memory_.taps.pixels - done);
    std::copy_n(taps.first, count, taps.first + done);
    std::copy_n(taps.second, count, taps.second + done);
    std::copy_n(taps.weights, count, taps.weights + done);
  }
}

void RegionTile::set_taps(const Array& grid, const Locating& rows, const Locating& columns) {
  TileTaps& taps = memory_.taps;
  constexpr Index kBytes = sizeof(f32);
  Nest nest;
  nest.push({2, {-Index{sizeof(AxisTaps)}, grid.strides[kChannel]}});
  nest.push({height_, {width_ * kBytes, grid.strides[kRow]}});
  nest.push({width_, {kBytes, grid.strides[kColumn]}});
  copy_block(copy_, nest, kBytes, reinterpret_cast<Byte*>(taps.columns.weights),
             grid.data + region_ * grid.strides[kRegion] + top_ * grid.strides[kRow] +
                 left_ * grid.strides[kColumn]);
  loops_.locate(taps.rows, round_up(taps.pixels, loops_.lanes), rows);
  loops_.locate(taps.columns, round_up(taps.pixels, loops_.lanes), columns);
  if (readings_ == loops_.across_channels) return;

  // Gathers take so many instructions that by themselves they keep few cache misses under way.
  const Index planes = source_.channel_step == x_.itemsize ? 1 : source_.channels;
  for (Index at = 0; at < taps.pixels; at += 4) {
    const Byte* const pixel =
        source_.data + std::clamp(taps.rows.second[at], 0, source_.height - 1) * source_.row_step +
        std::clamp(taps.columns.second[at], 0, source_.width - 1) * source_.pixel_step;
    for (Index plane = 0; plane < planes; ++plane)
      __builtin_prefetch(pixel + plane * source_.channel_step);
  }
}

void RegionTile::fill(f32 value) { std::fill_n(memory_.values, count_, value); }

void RegionTile::read(Reading how) {
  readings_[int(how)](source_, memory_.taps, results_);
  checkpoint();
}

void RegionTile::read_argmax(s32 first_index, s32 index_pitch) {
  results_.first_index = first_index;
  results_.index_pitch = index_pitch;
  read(Reading::kArgmax);
}

void RegionTile::read_mean(s32 down, s32 across, const std::function<void(s32)>& set_rows,
                           const std::function<void(s32)>& set_columns) {
  const f32 scale = 1 / (f32(std::bit_ceil(u32(down))) * f32(std::bit_ceil(u32(across))));
  for (s32 row = 0; row < down; ++row) {
    set_rows(row);
    f32* const totals = row ? memory_.row_totals : memory_.totals;
    for (s32 column = 0; column < across; ++column) {
      set_columns(column);
      read(Reading::kBilinear);
      loops_.add(totals, memory_.values, count_, scale, column == 0);
    }
    if (row) loops_.add(memory_.totals, totals, count_, 1, false);
  }
  loops_.divide(memory_.values, memory_.totals, count_, f32(down) * f32(across) * scale);
}

void RegionTile::write(const Array& out, const void* results) const {
  const Index pixel_step = results_.pixel_pitch * out.itemsize;
  Nest nest;
  nest.push({height_, {out.strides[kRow], width_ * pixel_step}});
  nest.push({width_, {out.strides[kColumn], pixel_step}});
  nest.push({source_.channels, {out.strides[kChannel], results_.channel_pitch * out.itemsize}});
  copy_block(copy_, nest, out.itemsize,
             out.data + region_ * out.strides[kRegion] + top_ * out.strides[kRow] +
                 left_ * out.strides[kColumn] + first_channel_ * out.strides[kChannel],
             static_cast<const Byte*>(results));
}

RegionDriver::RegionDriver(const Target& target, Type x, Type out)
    : target_(target),
      loops_(target.find<RegionLoops>("regions", {x})),
      x_type_(x),
      out_type_(out) {
  require(out == x || out == Type::F32, "the output has x's type or f32");
}

Index RegionDriver::run(const Array& x, Arrays outputs, Index reads,
                        const std::function<void(RegionTile&)>& compute) const {
  const Array &out = outputs.front(), &last = outputs.back();
  require(x.rank == 4 && out.rank == 4 && x.shape[kChannel] == out.shape[kChannel] &&
              std::ranges::equal(std::span(out.shape, 4), std::span(last.shape, last.rank)),
          "an operand has the wrong shape");
  require(x.itemsize == size_of(x_type_) && out.itemsize == size_of(out_type_) &&
              (&last == &out || last.itemsize == sizeof(s32)),
          "an operand has the wrong type");
  if (out.size() == 0) return 1;
  for (const int axis : {kRow, kColumn})
    require(x.shape[axis] > 0 && x.shape[axis] < INT32_MAX, "x has an empty or too long side");

  const Index height = out.shape[kRow], width = out.shape[kColumn];
  Index channels = std::min(out.shape[kChannel], kMostTileChannels);
  // There is no checkpoint within a reading.
  Index pixels = std::clamp<Index>(kWorkPerReading / channels / reads, loops_.lanes, kTilePixels);
  const bool across_channels = has_vectors_of_channels(x, channels, loops_);
  if (across_channels) pixels = std::min(pixels, RegionTile::kValues / channels);
  const Index columns = std::min({width, pixels, std::max(kTileColumns, pixels / height)});
  const Index rows = std::min(height, pixels / columns);
  if (!across_channels)
    channels = std::min(channels, RegionTile::kValues / round_up(rows * columns, loops_.lanes));
  note_path(across_channels ? "across channels" : "across pixels");

  const Nest whole = broadcast(&out, 1);
  const Tiling tiling(whole, {{1, rows, columns, channels}});
  // Reading across pixels takes an instruction for each element.
  const Index work = out.size() * (std::min<Index>(reads, 1024) + 1) * (across_channels ? 4 : 16);
  const Index windows = target_.windows(work, tiling.count());
  return parallel_ranges(target_.threads, windows, tiling.count(), [&](Index begin, Index end) {
    auto& memory = *new (thread_scratch(sizeof(RegionTile::Memory))) RegionTile::Memory;
    tiling.for_each(begin, end, [&](const Tile& box) {
      RegionTile tile(*target_.copy, loops_, x, tiling, box, memory);
      compute(tile);
      if (out_type_ != Type::F32) loops_.narrow(memory.values, tile.count_);
      tile.write(out, memory.values);
      if (&last != &out) tile.write(last, memory.indices);
    });
  });
}

}  // namespace transom
