// A few rows times a matrix that is read once, where it lies. Packing would cost more than the
// product. The matrix must be dense along one axis, and at least a strip long on it.

#include "gemm/gather.h"
#include "gemm/tiles/integer.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

constexpr Index kWords = kLanesOf<s16>;
constexpr Index kMostRows = 8, kMostColumns = 2048, kMostDepth = 4096;
constexpr Index kStride = spread_stride<s16>(kMostDepth);

struct alignas(kCacheLineBytes) Scratch {
  // [strip][row][column]. A last strip that is short holds the block's last columns at its end.
  s32 sums[kMostRows * (kMostColumns + kStripColumns)];
  s16 a[kMostRows * kStride];
  Byte* out_rows[kMostRows];
};

// Two rows of the matrix, ready to be weighted and added to a vector's worth of columns.
#if defined(__AVX2__)
class RowPair {
 public:
  RowPair() = default;
  TRANSOM_INLINE RowPair(const Byte* upper, const Byte* lower, Encoding encoding) {
    const __m128i first = load_128(upper), second = load_128(lower);
    const __m128i left = _mm_unpacklo_epi8(first, second), right = _mm_unpackhi_epi8(first, second);
    left_ = load_centred(&left, encoding);
    right_ = load_centred(&right, encoding);
  }

  TRANSOM_INLINE void add_to(S32& left, S32& right, const s16* weights) const {
    const S16 pair = broadcast_pair(weights);
    left = add_products(left, pair, left_);
    right = add_products(right, pair, right_);
  }

 private:
  S16 left_, right_;
};
#else
class RowPair {
 public:
  RowPair() = default;
  TRANSOM_INLINE RowPair(const Byte* upper, const Byte* lower, Encoding encoding)
      : upper_(load_centred(upper, encoding)), lower_(load_centred(lower, encoding)) {}

  TRANSOM_INLINE void add_to(S32& left, S32& right, const s16* weights) const {
    left = vmlal_n_s16(left, vget_low_s16(upper_), weights[0]);
    right = vmlal_high_n_s16(right, upper_, weights[0]);
    left = vmlal_n_s16(left, vget_low_s16(lower_), weights[1]);
    right = vmlal_high_n_s16(right, lower_, weights[1]);
  }

 private:
  S16 upper_, lower_;
};

TRANSOM_INLINE S32 add_products(S32 sums, S16 a, S16 b) {
  return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(a), vget_low_s16(b)), a, b);
}

TRANSOM_INLINE s32 add_lanes(S32 values) { return vaddvq_s32(values); }
#endif

// The matrix column in a strip's first place. It is before the block for a short strip.
TRANSOM_INLINE Index strip_start(const Block& block, Index column) {
  return block.first_column + min(column, block.columns - kStripColumns);
}

// For a matrix with dense rows: sweeps several at a time across the block, so each is a stream.
void add_weighted_rows(const Weights& b, const Block block, Index first_depth, Index depth,
                       Scratch& scratch) {
  constexpr int kPairs = 4;
  const Encoding encoding = b.encoding;
  for (Index at = 0; at < depth; at += 2 * kPairs) {
    const Byte* rows[2 * kPairs];
    // A row past the end has the weight 0, so any other will do.
    unroll<2 * kPairs>([&](int row) {
      rows[row] = b.matrix.data + (first_depth + min(at + row, depth - 1)) * b.matrix.depth.stride;
    });
    for (Index column = 0; column < block.columns; column += kStripColumns) {
      // Each strip fetches its share of the next rows, whose streams the hardware would find late.
      const Index next = 2 * kPairs + column % kCacheLineBytes / kStripColumns * 2;
      const Byte* ahead = rows[0] + block.first_column + column + next * b.matrix.depth.stride;
      prefetch<1>(ahead);
      prefetch<1>(ahead + b.matrix.depth.stride);
      unroll<kStripColumns / kWords>([&](int part) {
        const Index start = strip_start(block, column) + part * kWords;
        RowPair pairs[kPairs];
        unroll<kPairs>([&](int pair) {
          pairs[pair] = RowPair(rows[2 * pair] + start, rows[2 * pair + 1] + start, encoding);
        });
        s32* sums = scratch.sums + column * block.rows + part * kWords;
        for (Index row = 0; row < block.rows; ++row, sums += kStripColumns) {
          const s16* weights = scratch.a + row * kStride + at;
          S32 left = load<s32>(sums), right = load<s32>(sums + kLanes);
          unroll<kPairs>([&](int pair) { pairs[pair].add_to(left, right, weights + 2 * pair); });
          store(sums, left);
          store(sums + kLanes, right);
        }
      });
    }
  }
}

// For a matrix with dense columns: dot products, with several columns at a time.
void add_dot_products(const Weights& b, const Block block, Index first_depth, Index depth,
                      Scratch& scratch) {
  constexpr int kColumns = 4;
  const Encoding encoding = b.encoding;
  // The last vector is read from the columns' very end, so the rows' tails move up to match.
  const Index whole = depth - depth % kWords, overlap = round_up(depth, kWords) - depth;
  for (Index row = 0; row < block.rows && overlap; ++row) {
    s16* tail = scratch.a + row * kStride + whole;
    for (Index at = kWords - 1; at >= 0; --at) tail[at] = at < overlap ? 0 : tail[at - overlap];
  }
  for (Index place = 0; place < round_up(block.columns, kStripColumns); place += kColumns) {
    const Index within = place % kStripColumns, first = strip_start(block, place - within) + within;
    if (first + kColumns <= block.first_column) continue;
    const Byte* columns[kColumns];
    unroll<kColumns>([&](int at) {
      const Index column = max(first + at, block.first_column);
      columns[at] = b.matrix.data + column * b.matrix.columns.stride + first_depth;
    });
    for (Index row = 0; row < block.rows; ++row) {
      S32 dots[kColumns] = {};
      const auto add = [&](Index in_row, Index in_column) {
        const S16 values = load<s16>(scratch.a + row * kStride + in_row);
        unroll<kColumns>([&](int at) {
          dots[at] =
              add_products(dots[at], values, load_centred(columns[at] + in_column, encoding));
        });
      };
      for (Index at = 0; at < whole; at += kWords) add(at, at);
      if (overlap) add(whole, whole - overlap);
      s32* sums = scratch.sums + (place - within) * block.rows + row * kStripColumns + within;
      unroll<kColumns>([&](int at) { sums[at] += add_lanes(dots[at]); });
    }
  }
}

bool is_dense(const Axis& axis) { return axis.stride == 1 && axis.size >= kStripColumns; }

bool accepts(const Product& product) {
  return is_dense(product.b.matrix.columns) || is_dense(product.b.matrix.depth);
}

Cuts cuts(const Product& product) {
  return {.rows = {.length = count_pixels(product.out),
                   .step = kMostRows,
                   .most = kMostRows,
                   .overhead = 4},
          .columns = {.length = product.out.channels.size,
                      .step = kStripColumns,
                      .most = kMostColumns,
                      .overhead = 1}};
}

void run(const Product& product, const Block& block, Byte* memory) {
  Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
  const Matrix& b = product.b.matrix;
  fill_runs(scratch.sums, 0, 1, block.rows * round_up(block.columns, kStripColumns), 0);
  for (Index first = 0; first < b.depth.size; first += kMostDepth) {
    const Index depth = min(kMostDepth, b.depth.size - first);
    gather(product, block, first, depth, round_up(depth, kWords), scratch.a, kStride);
    const auto add = is_dense(b.columns) ? add_weighted_rows : add_dot_products;
    add(product.b, block, first, depth, scratch);
  }
  locate_rows(product.out, block, scratch.out_rows);
  for (Index column = 0; column < block.columns; column += kStripColumns) {
    const Index count = min(kStripColumns, block.columns - column);
    const s32* sums = scratch.sums + column * block.rows + (kStripColumns - count);
    product.finish(product, {sums, kStripColumns, scratch.out_rows, block.rows,
                             block.first_column + column, count});
  }
}

}  // namespace

constinit const Method kFewRows = {
    .itemsize = 1,
    .scratch_bytes = sizeof(Scratch),
    .accepts = accepts,
    .cuts = cuts,
    .run = run,
};

}  // namespace transom::TRANSOM_ISA::gemm
