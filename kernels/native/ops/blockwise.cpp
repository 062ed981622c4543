// The product with weights of 4 or 8 bits. They become floats one slab of one panel at a time, or
// for a single row only in registers.

#include "core/checkpoint.h"
#include "core/exports.h"
#include "ops/panels.h"

namespace transom::TRANSOM_ISA {
namespace {

// The columns that share a copy of a slab of the rows.
constexpr Index kGroupColumns = 512;
// The extra cache line keeps the rows of a tile in different sets.
constexpr Index kLeftPitch = kSlab + 16, kTotalPitch = kGroupColumns + 16;

struct Buffers {
  f32 left[BlockwiseProduct::kMostRows * kLeftPitch];
  f32 totals[BlockwiseProduct::kMostRows * kTotalPitch];
  f32 weights[kSlab * kPanelColumns];
  f32 bias[kGroupColumns];
};

// 2^23 plus a small whole number, which is cheaper than a conversion. The difference of two is
// exact.
TRANSOM_INLINE F32 raised(S32 number) { return bit_cast<F32>(number | bit_cast<s32>(0x1p23f)); }

// The same for the lowest `Bits` of a number.
template <int Bits>
TRANSOM_INLINE F32 raised_field(S32 number) {
  constexpr s32 kField = (1 << Bits) - 1;
#if defined(__ARM_NEON) && !defined(TRANSOM_SCALAR_LANES)
  // GCC would turn the intrinsic back into two instructions.
  asm("bif %0.16b, %1.16b, %2.16b" : "+w"(number) : "w"(splat(0x1p23f)), "w"(splat(kField)));
  return bit_cast<F32>(number);
#else
  return raised(number & kField);
#endif
}

// Calls `use(k, v, weights)` for each vector of each row of a slab, in order, up to a whole word.
// It prefetches the words that lie `ahead` by so many weights of a column.
template <int Bits, class Use>
TRANSOM_INLINE void for_each_weight(const BlockwiseProduct& product, Index panel, Index first,
                                    Index depth, Index ahead, const Use& use) {
  constexpr int kPerWord = 32 / Bits;
  const Index values = product.block_values;
  const Byte* from = product.words + (panel * product.blocks * values + first) / kPerWord *
                                         kPanelColumns * kSize<u32>;
  for (Index k = 0, block = first / values; k < depth; ++block) {
    F32 scales[kTileVectors], zeros[kTileVectors];
    unroll<kTileVectors>([&](int v) {
      const Index at = (panel * product.blocks + block) * kPanelColumns + v * kLanes;
      scales[v] = product.scale_type == Type::F16 ? load_half(product.scales + at * kSize<f16>)
                                                  : load<f32>(product.scales + at * kSize<f32>);
      zeros[v] = raised(product.zero_points ? load_widened<u8>(product.zero_points + at)
                                            : S32{} + (1 << (Bits - 1)));
    });
    for (const Index end = min(depth, (block + 1) * values - first); k < end; k += kPerWord) {
      S32 words[kTileVectors];
      unroll<kTileVectors>([&](int v) {
        words[v] = load<s32>(from);
        if (v * sizeof(S32) % kCacheLineBytes == 0)
          __builtin_prefetch(from + ahead / kPerWord * kPanelColumns * kSize<u32>, 0, 2);
        from += sizeof(S32);
      });
      unroll<kPerWord>([&](int place) {
        unroll<kTileVectors>([&](int v) {
          const F32 stored = raised_field<Bits>(words[v] >> (Bits * place));
          use(k + place, v, (stored - zeros[v]) * scales[v]);
        });
      });
    }
  }
}

template <int Bits>
[[gnu::flatten, gnu::noinline]] void add_to_row(const BlockwiseProduct& product, Index panel,
                                                Index first, Index depth, const Byte* row,
                                                f32* totals) {
  F32 sums[kTileVectors] = {};
  for_each_weight<Bits>(product, panel, first, depth, kSlab / 2, [&](Index k, int v, F32 weights) {
    sums[v] = fma(splat(read<f32>(row + k * kSize<f32>)), weights, sums[v]);
  });
  unroll<kTileVectors>([&](int v) {
    store(totals + v * kLanes, (first ? load<f32>(totals + v * kLanes) : F32{}) + sums[v]);
  });
}

template <int Bits>
[[gnu::flatten, gnu::noinline]] void dequantize(const BlockwiseProduct& product, Index panel,
                                                Index first, Index depth, f32* to) {
  const Index next = product.rows <= kTileRows ? kSlab : product.blocks * product.block_values;
  for_each_weight<Bits>(product, panel, first, depth, next, [&](Index k, int v, F32 weights) {
    store(to + k * kPanelColumns + v * kLanes, weights);
  });
}

Plane row_of(Plane plane, Byte* row, Index column) {
  plane.data = row;
  return from_cell(plane, 0, column);
}

FloatRows slab_of_rows(const BlockwiseProduct& product, Index first, Index depth, f32* left) {
  if (product.rows == 1)
    return as_floats(row_of(product.a, product.a_rows[0], first), 1, depth, left, 0);
  for (Index row = 0; row < product.rows; ++row)
    widen(row_of(product.a, product.a_rows[row], first), 1, depth, left + row * kLeftPitch, 0);
  return dense_rows(left, kLeftPitch);
}

void finish(const BlockwiseProduct& product, Index column, Index columns, Buffers& buffers) {
  if (product.bias.data) widen(from_cell(product.bias, 0, column), 1, columns, buffers.bias, 0);
  for (Index row = 0; row < product.rows; ++row) {
    f32* totals = buffers.totals + row * kTotalPitch;
    for (Index at = 0; product.bias.data && at < columns; at += kLanes)
      store(totals + at, load<f32>(totals + at) + load<f32>(buffers.bias + at));
    narrow(totals, columns, row_of(product.out, product.out_rows[row], column));
  }
}

template <int Bits>
void multiply(const BlockwiseProduct& product, Index first_panel, Index end_panel, Byte* scratch) {
  Buffers& buffers = *reinterpret_cast<Buffers*>(scratch);
  // A few rows cost little to copy, and wait for the weights, which are best read in order.
  const Index group = product.rows <= kTileRows ? 1 : kGroupColumns / kPanelColumns;
  for (Index begin = first_panel; begin < end_panel; begin += group) {
    const Index end = min(begin + group, end_panel), column = begin * kPanelColumns;
    for (Index first = 0; first < max<Index>(product.depth, 1); first += kSlab) {
      if (first % (16 * kSlab) == 0) checkpoint();
      const Index depth = min(kSlab, product.depth - first);
      const FloatRows left = slab_of_rows(product, first, depth, buffers.left);
      for (Index panel = begin; panel < end; ++panel) {
        f32* totals = buffers.totals + (panel - begin) * kPanelColumns;
        if (product.rows == 1 && depth % (32 / Bits) == 0) {
          add_to_row<Bits>(product, panel, first, depth, static_cast<const Byte*>(left.data),
                           totals);
          continue;
        }
        dequantize<Bits>(product, panel, first, depth, buffers.weights);
        add_slab({product.rows, min(kPanelColumns, product.columns - panel * kPanelColumns), depth,
                  left, dense_rows(buffers.weights, kPanelColumns), totals, kTotalPitch,
                  first == 0});
      }
    }
    finish(product, column, min(end * kPanelColumns, product.columns) - column, buffers);
  }
}

template <int Bits>
constexpr BlockwiseLoops kLoops{kLaneIsa, kPanelColumns, sizeof(Buffers), multiply<Bits>};

}  // namespace

TRANSOM_EXPORTS(exported("4", kLoops<4>), exported("8", kLoops<8>));

}  // namespace transom::TRANSOM_ISA
