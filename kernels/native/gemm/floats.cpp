// The general method for floats. It sums in the order that ops/linalg/slabs.py defines.
//
// Packed weights are panels of the whole depth, one after another, each in the order of the sums.
// They may be kept in 16 bits, if the caller has proved that this loses nothing.

#include "gemm/tiles/floats.h"

#include "core/checkpoint.h"
#include "gemm/gather.h"
#include "gemm/pack.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr Index kRows = FloatTile::kRows, kColumns = FloatTile::kColumns;
constexpr Index kMostPassDepth = 3 * kFloatSlab;
// With fewer channels a pixel, gathering the patches makes for longer runs.
constexpr Index kLeastRunDepth = 16, kMostRuns = kMostPassDepth / kLeastRunDepth;
// A block that has to pack its own `b` is taller, to share that cost among more rows.
constexpr Index kMostRows = round_up(256, kRows), kMostColumns = 256;
constexpr Index kMostPrepackedRows = round_up(96, kRows), kMostPrepackedColumns = 512;
static_assert(kMostPrepackedRows * kMostPrepackedColumns <= kMostRows * kMostColumns);
constexpr int kMostPanelsAtOnce = 4;
// From here on it is quicker to widen a panel of 16-bit weights once than in every tile.
constexpr Index kLeastRowsToWiden = 3 * kRows + 1;

struct PanelLayout : FloatTile {
  using B = f32;
};

struct alignas(kCacheLineBytes) Scratch {
  // [panel][row][column]: of the slab so far, and of the slabs before it.
  f32 chains[kMostRows * kMostColumns], totals[kMostRows * kMostColumns];
  f32 a[kMostRows * spread_stride<f32>(kMostPassDepth)];
  f32 b[kMostColumns * kMostPassDepth];
  f32 zeros[kFloatSlab];
  const Byte* starts[kMostRuns][kMostRows];
  Byte* out_rows[kMostRows];
};

// As much of a slab as stays in cache: its channels under some of the taps.
struct Pass {
  // How many terms come before it.
  Index first;
  Index first_tap, taps, first_channel, channels;
  bool ends_slab, is_last;

  Index depth() const { return taps * channels; }
};

// A product without depth still has one pass.
template <class Body>
void for_each_pass(const Weights& b, const Body& body) {
  const Index channels = b.matrix.depth.size / b.taps;
  for (Pass pass = {}; !pass.is_last; pass.first_channel += kFloatSlab) {
    pass.channels = min(kFloatSlab, channels - pass.first_channel);
    const Index fitting =
        kMostPassDepth / max(pass.channels, channels < kLeastRunDepth ? 1 : kLeastRunDepth);
    const Index most_taps = divide_up(b.taps, divide_up(b.taps, fitting));
    for (pass.first_tap = 0; pass.first_tap < b.taps; pass.first_tap += most_taps) {
      pass.taps = min(most_taps, b.taps - pass.first_tap);
      pass.ends_slab = pass.first_tap + pass.taps == b.taps;
      pass.is_last = pass.ends_slab && pass.first_channel + pass.channels == channels;
      body(pass);
      pass.first += pass.depth();
    }
  }
}

// Calls `body(at, source, depth)` for the parts of a pass that are in one piece in the operands.
template <class Body>
void for_each_piece(const Weights& b, const Pass& pass, const Body& body) {
  const Index channels = b.matrix.depth.size / b.taps;
  const Index depth = pass.channels == channels ? pass.depth() : pass.channels;
  Index source = pass.first_tap * channels + pass.first_channel;
  for (Index at = 0; at < pass.depth(); at += depth, source += channels) body(at, source, depth);
}

// Panels of the pass alone, in f32.
void pack_pass(const Weights& b, const Pass& pass, Index first_column, Index columns, f32* panels) {
  for_each_piece(b, pass, [&](Index at, Index source, Index depth) {
    Packer<PanelLayout>::pack(part_of(b.matrix, source, depth, first_column, columns), b.encoding,
                              panels + at * kColumns, pass.depth());
  });
}

template <class B>
void narrow_panel(const f32* from, Index depth, B* to) {
  for (Index at = 0; at < depth * kColumns; at += kLanes) {
    if constexpr (std::is_same_v<B, bf16>) {
      const auto upper_halves = read<Fixed<u32, kLanes>>(from + at) >> 16;
      store(to + at, __builtin_convertvector(upper_halves, Fixed<u16, kLanes>));
    } else {
      store_float<B>(to + at, load<f32>(from + at));
    }
  }
}

template <class B>
void widen_panels(FloatPanelJob& job, Index depth, Index panels, f32* to) {
  const Index size = depth * kColumns;
  for (Index panel = 0; panel < panels; ++panel) {
    const Byte* from = job.b + panel * job.panel_bytes;
    for (Index at = 0; at < size; at += kLanes) {
      store(to + panel * size + at, load_weights<B>(from + at * kSize<B>));
    }
  }
  job.b = reinterpret_cast<const Byte*>(to);
  job.panel_bytes = size * kSize<f32>;
}

template <class B>
Index packed_bytes(Index depth, Index columns) {
  return round_up(max<Index>(round_up(columns, kColumns) * depth * kSize<B>, 1), kCacheLineBytes);
}

template <class B>
void pack(const Weights& b, Index first_column, Byte* packed, Byte* memory) {
  f32* panels = reinterpret_cast<Scratch*>(memory)->b;
  const Index columns = min(kPackedColumns, b.matrix.columns.size - first_column);
  for_each_pass(b, [&](const Pass& pass) {
    pack_pass(b, pass, first_column, columns, panels);
    for (Index column = 0; column < columns; column += kColumns) {
      B* to = reinterpret_cast<B*>(packed) + (first_column + column) * b.matrix.depth.size +
              pass.first * kColumns;
      narrow_panel(panels + column * pass.depth(), pass.depth(), to);
    }
  });
}

// Where a line's pixels have `channel` under `tap`.
void locate_line(const Product& product, const Line& line, Index tap, Index channel,
                 const Byte* zeros, const Byte** starts) {
  const Image& x = product.x;
  const Taps& across = product.horizontal;
  const Index y = tap_position(product.vertical, line.y, tap / across.count);
  const Index left = tap_position(across, line.x, tap % across.count);
  const auto is_outside = [&](Index pixel) {
    return !contains(x.height, y) || !contains(x.width, left + pixel * across.stride);
  };
  Index first = 0, last = line.pixels;
  while (first < last && is_outside(first)) starts[first++] = zeros;
  while (first < last && is_outside(last - 1)) starts[--last] = zeros;
  const Index step = across.stride * x.width.stride;
  const Byte* origin = pixel_at(x, line.image, y, left) + channel * kSize<f32>;
  for (Index pixel = first; pixel < last; ++pixel) starts[pixel] = origin + pixel * step;
}

// Fills in the rows' runs: in the image itself if that will do, and otherwise in a gathered copy.
void find_runs(const Product& product, const Block& block, const Pass& pass, Scratch& scratch,
               FloatPanelJob& job) {
  const Image &x = product.x, &out = product.out;
  job.starts = scratch.starts[0];
  job.starts_stride = kMostRows;
  job.rows = block.rows;
  job.zeros = reinterpret_cast<const Byte*>(scratch.zeros);
  if (x.channels.size >= kLeastRunDepth && x.channels.stride == kSize<f32> &&
      !product.b.input_encoding.is_half) {
    job.runs = pass.taps;
    job.run_depth = pass.channels;
    for_each_line(block, out.height.size, out.width.size, [&](const Line& line) {
      for (Index run = 0; run < pass.taps; ++run) {
        locate_line(product, line, pass.first_tap + run, pass.first_channel, job.zeros,
                    scratch.starts[run] + line.row);
      }
    });
    return;
  }
  job.runs = 1;
  job.run_depth = pass.depth();
  const Index stride = spread_stride<f32>(pass.depth());
  for_each_piece(product.b, pass, [&](Index at, Index source, Index depth) {
    gather(product, block, source, depth, depth, scratch.a + at, stride);
  });
  for (Index row = 0; row < block.rows; ++row) {
    scratch.starts[0][row] = reinterpret_cast<const Byte*>(scratch.a + row * stride);
  }
}

using TileFunction = void (*)(FloatPanelJob& job, Index row, Index end);

// Few rows take several panels at once, which hides the latency of their chains and of memory.
constexpr int panels_at_once(Index rows) {
  if (kLanes > 1 && rows == 1) return kMostPanelsAtOnce;
  return kLanes == 16 || rows <= FloatTile::kPairedRows ? 2 : 1;
}

// How many of the remaining columns go through the tiles together.
Index next_columns(Index rows, Index remaining) {
  const Index widest = panels_at_once(rows) * kColumns;
  // Half a panel on its own is slow, so a whole one is left to go with it.
  if (kLanes == 16 && remaining > widest && remaining <= widest + kColumns / 2) return kColumns;
  return min(remaining, remaining > widest - kColumns ? widest : kColumns);
}

// AVX-512 has the registers to take a block of one more row whole, and not as two halves.
constexpr int kMostRowsAtOnce = kRows + (kLanes == 16);

struct Tile {
  TileFunction multiply;
  Index columns;
};

// The narrowest that has so many columns.
template <class B, int Rows = kMostRowsAtOnce>
Tile tile_for(Index rows, Index columns) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return tile_for<B, Rows - 1>(rows, columns);
  }
  const auto of_half_panels = []<int Count>() -> Tile {
    return {FloatSums<B, Rows, Count * FloatTile::kVectors / 2>::multiply, Count * kColumns / 2};
  };
  if constexpr (Rows <= FloatTile::kPairedRows) {
    if constexpr (kLanes == 16) {
      if (divide_up(columns, kColumns / 2) == 3) return of_half_panels.template operator()<3>();
    }
    if (columns > kColumns) return of_half_panels.template operator()<2 * panels_at_once(Rows)>();
  }
  return columns > kColumns / 2 ? of_half_panels.template operator()<2>()
                                : of_half_panels.template operator()<1>();
}

// Runs a pass for the `columns` from `column` of the block on, in tiles of nearly equal height.
template <class B>
void multiply_columns(const Product& product, const Block& block, const Pass& pass, Index column,
                      Index columns, FloatPanelJob& job, Scratch& scratch) {
  const Index at = column * block.rows, first = block.first_column + column;
  job.chains = pass.first_tap > 0 ? scratch.chains + at : nullptr;
  job.totals = pass.ends_slab && pass.first_channel > 0 ? scratch.totals + at : nullptr;
  // Sums that are finished at once all take the same place, which stays in cache.
  job.sums =
      pass.is_last ? scratch.chains : (pass.ends_slab ? scratch.totals : scratch.chains) + at;
  job.out_rows = pass.is_last ? scratch.out_rows : nullptr;
  job.out_offset = first * product.out.channels.stride;
  job.addend = product.addend;
  job.bias = product.bias ? product.bias + (product.first_channel + first) * kSize<f32> : job.zeros;

  const bool is_paired = columns > kColumns;
  const Index tiles = !is_paired && block.rows <= kMostRowsAtOnce
                          ? 1
                          : divide_up(block.rows, is_paired ? FloatTile::kPairedRows : kRows);
  const Index height = block.rows / tiles;
  const Index taller_rows = block.rows % tiles * (height + 1);
  job.pace = divide_up(kFloatTurnDepth * kColumns * kSize<B>, tiles);
  const bool widens = sizeof(B) < sizeof(f32) && block.rows >= kLeastRowsToWiden;
  if (widens) widen_panels<B>(job, pass.depth(), divide_up(columns, kColumns), scratch.b);
  const auto tile_of = widens ? tile_for<f32> : tile_for<B>;
  const Tile tile = tile_of(height, columns);
  const bool finishes = pass.is_last && columns == tile.columns && has_plain_floats(product);
  job.stage = finishes ? &product.stage : nullptr;
  if (taller_rows) tile_of(height + 1, columns).multiply(job, 0, taller_rows);
  tile.multiply(job, taller_rows, block.rows);
  for (Index done = 0; pass.is_last && !job.stage && done < columns; done += kColumns) {
    product.finish(product, {job.sums + done * block.rows, kColumns, scratch.out_rows, block.rows,
                             first + done, min(kColumns, columns - done)});
  }
}

// `B` is the type of the panels.
template <class B>
void run_panels(const Product& product, const Block& block, Scratch& scratch) {
  const Weights& b = product.b;
  locate_rows(product.out, block, scratch.out_rows);
  fill_runs<f32>(scratch.zeros, 0, 1, kFloatSlab, 0);
  for_each_pass(b, [&](const Pass& pass) {
    if (pass.first > 0) checkpoint();
    FloatPanelJob job;
    find_runs(product, block, pass, scratch, job);
    const Index column_bytes = (b.packed ? b.matrix.depth.size : pass.depth()) * kSize<B>;
    const Byte* panels = reinterpret_cast<const Byte*>(scratch.b);
    if (b.packed) {
      panels = b.packed + block.first_column * column_bytes + pass.first * kColumns * kSize<B>;
    } else {
      pack_pass(b, pass, block.first_column, block.columns, scratch.b);
    }
    for (Index column = 0, columns; column < block.columns; column += columns) {
      const Index remaining = block.columns - column;
      columns = next_columns(block.rows, remaining);
      job.panel_bytes = job.ahead_panel_bytes = kColumns * column_bytes;
      job.b = panels + column * column_bytes;
      // Next come the following panel, the next pass's first, or perhaps the next block's.
      job.ahead = columns < remaining ? job.b + columns * column_bytes
                  : pass.is_last      ? job.b + pass.depth() * kColumns * kSize<B>
                                      : panels + pass.depth() * kColumns * kSize<B>;
      multiply_columns<B>(product, block, pass, column, columns, job, scratch);
    }
  });
}

template <class B>
void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  (product.b.packed ? run_panels<B> : run_panels<f32>)(product, block, scratch);
}

Cuts cuts(const Product& product) {
  const bool packed = product.b.packed;
  const Index rows = count_pixels(product.out), widest = panels_at_once(rows) * kColumns;
  // One row only streams the weights. Narrow blocks read them in order, and share them out evenly.
  if (packed && rows == 1 && product.out.channels.size >= 4 * widest &&
      product.b.matrix.depth.size >= kFloatSlab) {
    return {
        .rows = {.length = 1, .step = 1, .most = 1, .overhead = 0},
        .columns = {
            .length = product.out.channels.size, .step = widest, .most = widest, .overhead = 0}};
  }
  return {.rows = {.length = rows,
                   .step = kRows,
                   .most = packed ? kMostPrepackedRows : kMostRows,
                   .overhead = 6},
          .columns = {.length = product.out.channels.size,
                      .step = kColumns,
                      .most = packed ? kMostPrepackedColumns : kMostColumns,
                      .overhead = packed ? 3 : 8}};
}

// `B` is the type that it packs weights as.
template <class B>
constexpr Method kMethod = {
    .itemsize = sizeof(f32),
    .scratch_bytes = sizeof(Scratch),
    .cuts = cuts,
    .run = run<B>,
    .packed_bytes = packed_bytes<B>,
    .pack = pack<B>,
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("float_tiles", kMethod<f32>), exported("float_half_tiles", kMethod<f16>),
                exported("float_bf16_tiles", kMethod<bf16>));
}  // namespace transom::TRANSOM_ISA
