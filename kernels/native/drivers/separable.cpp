// The output is cut into tiles, each of which takes both passes while it is in the cache.

#include "drivers/separable.h"

#include <algorithm>

#include "core/pool.h"

namespace transom {
namespace {

// About the most that a tile reads or writes along each axis.
constexpr Index kTileRows = 128, kTileElements = 1536;
// Of what lies between the passes, unless the narrowest tile has more.
constexpr Index kMostTileBytes = 1 << 20;
// Channels are taken a few at a time where one output would read more elements of a row.
constexpr Index kMostTapElements = 1 << 14;

// Rows that are a multiple of the page size apart would crowd into a few of the cache's sets.
Index pitch_for(Index elements, Index itemsize) {
  const Index bytes = std::max(elements, kLeastRowElements) * itemsize;
  return (divide_up(bytes, kCacheLineBytes) | 1) * kCacheLineBytes;
}

}  // namespace

FilterTable::FilterTable(std::vector<s32> first, std::vector<s32> counts, std::vector<u32> weights)
    : first_(std::move(first)), counts_(std::move(counts)), weights_(std::move(weights)) {
  require(!first_.empty() && first_.size() == counts_.size(), "a table has the wrong size");
  stride_ = std::ssize(weights_) / outputs();
  require(std::ranges::min(counts_) > 0 && std::ranges::max(counts_) <= stride_,
          "a table lacks weights");
}

bool FilterTable::fits(Index inputs, Index outputs) const {
  const FilterPass all = pass(0, this->outputs());
  return all.outputs == outputs && all.origin >= 0 && all.origin + all.inputs <= inputs;
}

Index FilterTable::outputs_from(Index inputs) const {
  const Index read = std::max<Index>(first_.back() + counts_.back() - first_.front(), 1);
  return std::clamp(std::max(inputs, 4 * stride_) * outputs() / read, Index{1}, inputs);
}

FilterPass FilterTable::pass(Index begin, Index end) const {
  FilterPass pass{};
  pass.first = &first_[begin], pass.counts = &counts_[begin];
  pass.weights = &weights_[begin * stride_], pass.weight_stride = stride_;
  pass.outputs = end - begin;
  pass.origin = *std::min_element(pass.first, pass.first + pass.outputs);
  for (Index at = begin; at < end; ++at)
    pass.inputs = std::max(pass.inputs, Index{first_[at]} + counts_[at] - pass.origin);
  return pass;
}

Separable::Separable(const Target& target, Type type, Type between, FilterTable rows,
                     FilterTable columns, bool rows_first, f32 scale)
    : target_(target),
      itemsize_(size_of(type)),
      between_itemsize_(size_of(between)),
      rows_(std::move(rows)),
      columns_(std::move(columns)),
      rows_first_(rows_first),
      scale_(scale),
      down_(target.find<SeparableLoops>(
          "down", rows_first ? std::vector{type, between} : std::vector{between, type})),
      across_(target.find<SeparableLoops>(
          "across", rows_first ? std::vector{between, type} : std::vector{type, between})) {}

Index Separable::run(Arrays inputs, Arrays outputs) const {
  const auto [x, out] = ImagePair::of(*target_.copy, inputs, outputs, itemsize_, itemsize_);
  require(rows_.fits(x.height(), out.height()) && columns_.fits(x.width(), out.width()),
          "the taps do not fit the images");
  if (outputs[0].size() == 0) return 1;

  const Index step = std::max<Index>(kMostTapElements / columns_.most_taps(), 4);
  Index windows = 1;
  for (Index first = 0; first < x.channels(); first += step) {
    const Array from = some_channels(inputs[0], first, step),
                to = some_channels(outputs[0], first, step);
    windows = run_tiles({{*target_.copy, from, itemsize_}, {*target_.copy, to, itemsize_}});
  }
  return windows;
}

Index Separable::run_tiles(const ImagePair& images) const {
  const Image &x = images.x, &out = images.out;
  const Index height = out.height(), width = out.width(), channels = out.channels();
  const Index bands = divide_up(height, rows_.outputs_from(kTileRows));
  Index tile_width = columns_.outputs_from(divide_up(kTileElements, channels));
  if (!rows_first_) {
    const Index column_bytes = (kTileRows + 5 * rows_.most_taps()) * between_itemsize_;
    const Index elements = std::max(kMostTileBytes / column_bytes, kLeastRowElements);
    tile_width = std::min(tile_width, divide_up(elements, channels));
  }
  const Index strips = divide_up(width, tile_width), tiles = out.batch() * bands * strips;
  const Index work = 4 * out.batch() * channels * (x.height() * x.width() + height * width);
  return parallel_ranges(target_.threads, target_.windows(work, tiles), tiles,
                         [&](Index begin, Index end) {
                           for (Index tile = begin; tile < end; ++tile) {
                             checkpoint();
                             const Index strip = tile % strips, band = tile / strips % bands;
                             const Index row = share_start(height, bands, band),
                                         column = share_start(width, strips, strip);
                             run_tile(images, tile / strips / bands, row, column,
                                      rows_.pass(row, share_start(height, bands, band + 1)),
                                      columns_.pass(column, share_start(width, strips, strip + 1)));
                           }
                         });
}

void Separable::run_tile(const ImagePair& images, Index image, Index row, Index column,
                         FilterPass down, FilterPass across) const {
  const Image &x = images.x, &out = images.out;
  const Index read = across.inputs * x.channels(), written = across.outputs * x.channels();
  across.channels = x.channels(), across.scale = scale_;
  across.lines = rows_first_ ? down.outputs : down.inputs;
  down.lines = rows_first_ ? read : written;

  // Rows with gaps, or too short for a vector, pass through copies.
  const bool reads_directly = x.has_dense_rows() && read >= kLeastRowElements,
             writes_directly = out.has_dense_rows() && written >= kLeastRowElements;
  FilterPass &first = rows_first_ ? down : across, &second = rows_first_ ? across : down;
  first.in_pitch = reads_directly ? x.pitch() : pitch_for(read, itemsize_);
  first.out_pitch = second.in_pitch = pitch_for(down.lines, between_itemsize_);
  second.out_pitch = writes_directly ? out.pitch() : pitch_for(written, itemsize_);
  const Index between_bytes = across.lines * first.out_pitch,
              source_bytes = reads_directly ? 0 : down.inputs * first.in_pitch,
              result_bytes = writes_directly ? 0 : down.outputs * second.out_pitch;
  const Scratch scratch(between_bytes + source_bytes + result_bytes +
                        (read + written + 2 * kLeastRowElements) * kColumnBytes);
  Byte *const source = scratch.data() + between_bytes, *const results = source + source_bytes;
  across.scratch = results + result_bytes;
  first.in = reads_directly ? x.at(image, down.origin, across.origin) : source;
  second.in = first.out = scratch.data();
  second.out = writes_directly ? out.at(image, row, column) : results;

  for (Index at = 0; !reads_directly && at < down.inputs; ++at)
    x.read(x.at(image, down.origin + at, across.origin), across.inputs,
           source + at * first.in_pitch);
  (rows_first_ ? down_ : across_).run(first);
  (rows_first_ ? across_ : down_).run(second);
  for (Index at = 0; !writes_directly && at < down.outputs; ++at)
    out.write(out.at(image, row + at, column), across.outputs, results + at * second.out_pitch);
}

}  // namespace transom
