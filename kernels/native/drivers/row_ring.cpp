#include "drivers/row_ring.h"

#include "core/pool.h"

namespace transom {
namespace {

// What a tile's rows should fit in, unless that leaves them too short to stream or mostly halo.
constexpr Index kCachedBytes = 512 << 10;
constexpr Index kLeastRowElements = 1024, kLeastHalos = 4;
// Channels are taken in groups, if one window's worth of them would need more than this.
constexpr Index kMostWindowBytes = 1 << 20;
// Mending the ends of a row costs less than a copy of one as long as so many windows' cells.
constexpr Index kLeastLentAreas = 24;
// For a tile's own three rows.
constexpr Index kWidestItem = 4;

Index pixels_for(const Halo& halo, Index outputs) { return (outputs - 1) * halo.stride + 1; }

// An odd number of cache lines, so that the rows of a ring spread over the cache's sets.
Index row_unit(const Halo& halo, Index channels, Index columns) {
  const Index results = std::max(pixels_for(halo, columns) * channels, kLeastFilterElements);
  return round_up(results + (halo.size - 1) * channels, kCacheLineBytes) | kCacheLineBytes;
}

Index run_tiles(const Target& target, const Neighbourhood& window, const TileNeeds& needs,
                const ImagePair& images, const TileBody& body) {
  const Halo &down = window.rows, &across = window.columns;
  const Index height = images.out.height(), width = images.out.width();
  const Index channels = images.out.channels();
  const Index pixels = std::max(std::max(kCachedBytes / needs.bytes, kLeastRowElements) / channels,
                                kLeastHalos * across.size);
  const Index widest = divide_up(pixels, across.stride), strips = divide_up(width, widest);
  // Strips of whole cache lines keep their stores aligned.
  const Index columns = std::min(round_up(divide_up(width, strips), kCacheLineBytes), widest);
  const Index per_image = divide_up(width, columns), rows = images.out.batch() * per_image * height;
  const Index work = rows * row_unit(across, channels, std::min(columns, width)) * needs.work;
  const Index bands = std::max<Index>(rows * down.stride / (8 * down.size), target.threads);

  const Index windows = target.windows(work, std::min(bands, rows));
  return parallel_ranges(target.threads, windows, rows, [&](Index begin, Index end) {
    const Scratch scratch(
        RowTile::scratch_bytes(window, needs, channels, std::min(columns, width)));
    while (begin < end) {
      const Index strip = begin / height, row = begin % height,
                  column = strip % per_image * columns;
      const RowTile::Place place{strip / per_image, row, std::min(height - row, end - begin),
                                 column, std::min(columns, width - column)};
      RowTile tile(target, window, needs, images, place, scratch.data());
      tile.run(body);
      begin += place.rows;
    }
  });
}

}  // namespace

RowRing::RowRing(Byte* first, Index rows, Index pitch) : rows_(2 * rows) {
  for (Index row = 0; row < rows; ++row) rows_[row] = rows_[row + rows] = first + row * pitch;
}

RowTile::RowTile(const Target& target, const Neighbourhood& window, const TileNeeds& needs,
                 const ImagePair& images, const Place& place, Byte* scratch)
    : target_(target),
      window_(window),
      needs_(needs),
      images_(images),
      place_(place),
      pixels_(pixels_for(window.columns, place.columns)),
      unit_(row_unit(window.columns, channels(), place.columns)),
      is_direct_(images.out.has_dense_rows() && results() == place.columns * channels() &&
                 window.columns.stride == 1),
      can_lend_(is_direct_ && !needs.on_read && images.x.has_dense_rows() &&
                images.x.pitch() == images.x.width() * images.x.pixel_bytes() &&
                place.columns >= kLeastLentAreas * window.rows.size * window.columns.size),
      bordered_(images.x, window.border, window.border_bits),
      free_(scratch),
      spare_(take(kWidestItem)),
      staged_{take(kWidestItem), take(kWidestItem)} {}

Index RowTile::scratch_bytes(const Neighbourhood& window, const TileNeeds& needs, Index channels,
                             Index columns) {
  return row_unit(window.columns, channels, columns) * (needs.bytes + 3 * kWidestItem);
}

void RowTile::read(Index row, Byte* to) const {
  bordered_.read(place_.image, first_row() + row, first_column(),
                 pixels_ + window_.columns.size - 1, needs_.on_read ? spare_ : to);
  if (needs_.on_read) needs_.on_read->run(spare_, inputs(), to);
}

const Byte* RowTile::fetch(Index row, Byte* room) {
  const Index source = first_row() + row;
  if (!can_lend_ || source <= 0 || source >= images_.x.height() - 1) return read(row, room), room;
  has_lent_ = true;
  return images_.x.at(place_.image, source, first_column());
}

Byte* RowTile::open(Index output) const {
  return is_direct_ && !needs_.on_write && output < rows() ? out_row(output) : staged_[output % 2];
}

void RowTile::commit(Index output) const {
  if (output >= rows()) return;
  const Byte* row = staged_[output % 2];
  if (needs_.on_write) {
    needs_.on_write->run(row, results(), is_direct_ ? out_row(output) : spare_);
    row = spare_;
  }
  if (is_direct_) return;
  const Image& out = images_.out;
  Nest copy;
  copy.push({place_.columns, {}});
  copy.push({channels(), {}});
  copy[0].strides[kTo] = out.pixel_pitch();
  copy[1].strides[kTo] = out.channel_pitch();
  copy[0].strides[kFrom] = window_.columns.stride * out.pixel_bytes();
  copy[1].strides[kFrom] = out.itemsize();
  copy_block(*target_.copy, copy, out.itemsize(), out_row(output), row);
}

void RowTile::run(const TileBody& body) {
  body(*this);
  if (!has_lent_) return;
  const Halo& across = window_.columns;
  const Index end = place_.column + place_.columns;
  mend(body, place_.column, std::min(across.before, end));
  mend(body, std::max(images_.x.width() + across.before - across.size + 1, place_.column), end);
}

// The cells of these columns are packed row after row. Seen as one long row, with the rows below it
// a packed row further on, they make an image that needs no border.
void RowTile::mend(const TileBody& body, Index begin, Index end) const {
  if (begin >= end) return;
  const Image &x = images_.x, &out = images_.out;
  const Index height = window_.rows.size, halo = window_.columns.size - 1;
  const Index width = end - begin + halo, most = place_.columns / width;
  const Index x_pitch = width * x.pixel_bytes(), out_pitch = width * out.pixel_bytes();
  std::vector<Byte> packed((most + height) * x_pitch), results(most * out_pitch);
  const Neighbourhood inside{{height, 0, 1}, {halo + 1, 0, 1}, Border::kReplicate, 0};
  for (Index row = 0; row < rows(); row += most) {
    const Index count = std::min(most, rows() - row), pixels = count * width;
    for (Index cell = 0; cell < width; ++cell) {
      bordered_.read_column(place_.image, first_row() + row, begin - window_.columns.before + cell,
                            count + height - 1, &packed[cell * x.pixel_bytes()], x_pitch);
    }
    const Array from{packed.data(),
                     x.itemsize(),
                     3,
                     {height, pixels + halo, channels()},
                     {x_pitch, x.pixel_bytes(), x.itemsize()}};
    const Array to{results.data(),
                   out.itemsize(),
                   3,
                   {1, pixels, channels()},
                   {0, out.pixel_bytes(), out.itemsize()}};
    const ImagePair images{{*target_.copy, from, x.itemsize()},
                           {*target_.copy, to, out.itemsize()}};
    RowTile tile(target_, inside, needs_, images, {0, 0, 1, 0, pixels}, spare_);
    body(tile);
    copy_pixels(results.data(), out_pitch, out.at(place_.image, place_.row + row, begin),
                out.pitch(), count, (end - begin) * out.pixel_bytes());
  }
}

Index for_each_tile(const Target& target, const Neighbourhood& window, const TileNeeds& needs,
                    const Array& x, const Array& out, const TileBody& body) {
  ImagePair::of(*target.copy, {&x, 1}, {&out, 1}, x.itemsize, out.itemsize);
  for (const Halo& halo : {window.rows, window.columns})
    require(halo.size > 0 && halo.size < 256 && halo.stride > 0, "no such window");
  if (out.size() == 0) return 1;
  require(x.size() > 0, "the image is empty");
  const Index group = std::max<Index>(kMostWindowBytes / needs.bytes / window.columns.size, 4);
  Index windows = 0;
  for (Index first = 0; first < out.shape[out.rank - 1]; first += group) {
    const Array from = some_channels(x, first, group), to = some_channels(out, first, group);
    const ImagePair images{{*target.copy, from, x.itemsize}, {*target.copy, to, out.itemsize}};
    windows = std::max(windows, run_tiles(target, window, needs, images, body));
  }
  return windows;
}

Ladder Ladder::reaching(Index cells, Index radix) {
  Ladder ladder{radix, 1};
  // A level pays once it saves more than its own loads and store.
  while (cells > (radix + 2) * ladder.span(ladder.levels - 1)) ++ladder.levels;
  return ladder;
}

}  // namespace transom
