// A few rows of integers times a matrix that is read once, where it lies. Packing would cost more
// than the product. The matrix must be dense along one axis, and at least a chunk long on it.

#include "gemm/blocking.h"
#include "gemm/chunk.h"
#include "gemm/gather.h"
#include "gemm/pack.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

// Gathered rows times a slab of at most one chunk's columns.
struct ChunkProduct {
  const s16* a;
  Index a_stride, rows;
  Matrix b;
  Encoding encoding;
  s32 (*sums)[kChunkColumns];
};

// `Rows` is the state of a sweep over dense rows, and `multiply_columns` is for dense columns.
struct Math {
  using A = s16;
  using Sum = s32;
  static constexpr Index kMostDepth = 4096, kDepthStep = 2, kWords = kLanesOf<s16>;

  TRANSOM_INLINE static s32 add_up(S32 values) {
    return fold_lanes<s32>(values, [](S32 a, S32 b) { return a + b; });
  }

  // The matrix keeps its zero point, whose share is taken from the sums before they start.
  class Rows {
   public:
    explicit Rows(Encoding encoding) : flip_(splat(encoding.flip)), zero_(encoding.zero) {}

    s32 start(const s16* a, Index depth) const {
      S32 sums = {};
      for (Index at = 0; at < depth; at += kWords) {
        sums = add_word_products(sums, load<s16>(a + at), splat<s16>(1));
      }
      return -zero_ * add_up(sums);
    }

    template <int Count, int Depth>
    TRANSOM_INLINE void add(S32 (*sums)[kChunkVectors], const s16* a, Index a_stride,
                            const Byte* const* rows, Index offset) const {
      unroll<Depth / ChunkWords::kDepth>([&](int step) {
        const int first = step * ChunkWords::kDepth;
        const auto words =
            ChunkWords::of([&](int at) { return load<u8>(rows[first + at] + offset) ^ flip_; });
        unroll<Count>([&](int row) {
          words.add_to(sums[row], ChunkWords::repeat(a + row * a_stride + first));
        });
      });
    }

    void sort(s32* sums) const {
      U8 vectors[kChunkVectors];
      unroll<kChunkVectors>([&](int at) { vectors[at] = load<u8>(sums + at * kLanes); });
      store_grouped(reinterpret_cast<Byte*>(sums), vectors);
    }

   private:
    U8 flip_;
    s32 zero_;
  };

  // Dot products, with several columns at a time.
  static void multiply_columns(const ChunkProduct& job) {
    constexpr int kColumns = 4;
    const Matrix b = job.b;
    const Encoding encoding = job.encoding;
    // The last vector is read from the columns' very end, less what the one before it has done.
    const Index last = b.depth.size - kWords;
    const s16 repeated = round_up(b.depth.size, kWords) - b.depth.size;
    const S16 is_new = lane_numbers<s16>() >= repeated;
    for (Index first = 0; first < b.columns.size; first += kColumns) {
      const Byte* columns[kColumns];
      unroll<kColumns>([&](int at) {
        columns[at] = b.data + min(first + at, b.columns.size - 1) * b.columns.stride;
      });
      for (Index row = 0; row < job.rows; ++row) {
        const s16* a = job.a + row * job.a_stride;
        S32 dots[kColumns] = {};
        const auto add = [&](S16 values, Index depth) {
          unroll<kColumns>([&](int at) {
            dots[at] =
                add_word_products(dots[at], values, load_centred(columns[at] + depth, encoding));
          });
        };
        for (Index at = 0; at < last; at += kWords) add(load<s16>(a + at), at);
        add(load<s16>(a + last) & is_new, last);
        unroll<kColumns>([&](int at) { job.sums[row][first + at] = add_up(dots[at]); });
      }
    }
  }
};

class FewRows {
  using A = Math::A;
  using Sum = Math::Sum;
  static constexpr Index kMostRows = 8, kMostColumns = 4096, kItemsize = kSourceSize<A>;
  static constexpr Index kStride = spread_stride<A>(Math::kMostDepth);
  // Each row of the matrix that is read at once is a stream.
  static constexpr int kSweepDepth = 8;

  struct alignas(kCacheLineBytes) Scratch {
    // [chunk][row], of the slab and of all so far. A strip may be read past the last.
    Sum slab_sums[kMostColumns / kChunkColumns * kMostRows][kChunkColumns];
    Sum sums[kMostColumns / kChunkColumns * kMostRows + 2][kChunkColumns];
    A a[kMostRows * kStride];
    // Stands in for a row of the padding.
    Byte zeros[(kMostColumns + kChunkColumns) * kItemsize];
    Byte* out_rows[kMostRows];
  };

  static bool is_dense(const Axis& axis) {
    return axis.stride == kItemsize && axis.size >= kChunkColumns;
  }

  // The hardware would find the next sweep's streams late. Chunks that share cache lines take
  // turns.
  template <int Depth>
  TRANSOM_INLINE static void fetch_next_rows(const Byte* rows, Index stride, Index column) {
    constexpr Index kBytes = kChunkColumns * kItemsize, kTurns = divide_up(kCacheLineBytes, kBytes);
    const Byte* first =
        rows + (Depth + column / kChunkColumns % kTurns) * stride + column * kItemsize;
    unroll<Depth / kTurns>([&](int at) {
      prefetch<divide_up(kBytes, kCacheLineBytes)>(first + at * kTurns * stride);
    });
  }

  // Adds `Depth` rows of the matrix, each weighted by its element of `a`, to all the chunks. The
  // last chunk ends with the block, so it may start before the chunk that precedes it ends.
  template <int Depth>
  [[gnu::noinline, gnu::flatten]] static void sweep(const Weights& b, const Block block,
                                                    const Slab& slab, Index first,
                                                    Scratch& scratch) {
    const Math::Rows math(b.encoding);
    const Byte* rows[Depth];
    unroll<Depth>([&](int at) {
      rows[at] = b.matrix.data + (slab.first + first + at) * b.matrix.depth.stride +
                 block.first_column * kItemsize;
    });
    if (first + Depth > slab.depth) rows[Depth - 1] = scratch.zeros + kChunkColumns * kItemsize;
    auto* to = scratch.slab_sums;
    for (Index column = 0; column < block.columns; column += kChunkColumns) {
      const Index offset = min(column, block.columns - kChunkColumns) * kItemsize;
      fetch_next_rows<Depth>(rows[0], b.matrix.depth.stride, column);
      const auto add = [&]<int Count>(Index row) {
        Vec<Sum> sums[Count][kChunkVectors];
        const auto each = [&](const auto& body) {
          unroll<Count * kChunkVectors>([&](int at) {
            body(sums[at / kChunkVectors][at % kChunkVectors], to[0] + at * kLanes);
          });
        };
        each([](Vec<Sum>& sum, const Sum* place) { sum = load<Sum>(place); });
        math.add<Count, Depth>(sums, scratch.a + row * kStride + first, kStride, rows, offset);
        each([](Vec<Sum> sum, Sum* place) { store(place, sum); });
        to += Count;
      };
      Index row = 0;
      for (; row + 2 <= block.rows; row += 2) add.template operator()<2>(row);
      if (row < block.rows) add.template operator()<1>(row);
    }
  }

  static void multiply_dense_rows(const Weights& b, const Block& block, const Slab& slab,
                                  Scratch& scratch) {
    static_assert(Math::kDepthStep == 2, "one row of zeros is all the padding there can be");
    const Math::Rows math(b.encoding);
    const Index chunks = divide_up(block.columns, kChunkColumns);
    for (Index row = 0; row < block.rows; ++row) {
      fill_runs(scratch.slab_sums[row], block.rows * kChunkColumns, chunks, kChunkColumns,
                math.start(scratch.a + row * kStride, slab.depth));
    }
    fill_runs<Byte>(scratch.zeros, 0, slab.depth % 2, (kChunkColumns + block.columns) * kItemsize,
                    0);
    Index at = 0;
    for (; at + kSweepDepth <= slab.depth; at += kSweepDepth) {
      sweep<kSweepDepth>(b, block, slab, at, scratch);
    }
    for (; at < slab.depth; at += 2) sweep<2>(b, block, slab, at, scratch);
    for (Index at = 0; at < chunks * block.rows; ++at) math.sort(scratch.slab_sums[at]);
  }

  static void multiply_dense_columns(const Weights& b, const Block& block, const Slab& slab,
                                     Scratch& scratch) {
    for (Index column = 0; column < block.columns; column += kChunkColumns) {
      const Matrix part = part_of(b.matrix, slab.first, slab.depth, block.first_column + column,
                                  min(kChunkColumns, block.columns - column));
      Math::multiply_columns({scratch.a, kStride, block.rows, part, b.encoding,
                              scratch.slab_sums + column / kChunkColumns * block.rows});
    }
  }

  static void run(const Product& product, const Block& block, Byte* memory) {
    Scratch& scratch = *reinterpret_cast<Scratch*>(memory);
    const bool has_dense_rows = is_dense(product.b.matrix.columns);
    for_each_slab<Math::kMostDepth, Math::kDepthStep>(
        product.b.matrix.depth.size, [&](const Slab& slab) {
          gather(product, block, slab.first, slab.depth, round_up(slab.depth, kLanesOf<A>),
                 scratch.a, kStride);
          (has_dense_rows ? multiply_dense_rows : multiply_dense_columns)(product.b, block, slab,
                                                                          scratch);
          const Index count = block.rows * round_up(block.columns, kChunkColumns);
          for (Index at = 0; at < count; at += kLanes) {
            const auto made = load<Sum>(scratch.slab_sums[0] + at);
            Sum* to = scratch.sums[0] + at;
            store(to, slab.first > 0 ? load<Sum>(to) + made : made);
          }
        });

    locate_rows(product.out, block, scratch.out_rows);
    for (Index column = 0; column < block.columns; column += kChunkColumns) {
      const Index overlap =
          has_dense_rows ? max<Index>(column + kChunkColumns - block.columns, 0) : 0;
      finish_panel<kChunkColumns>(product, block, column,
                                  scratch.sums[column / kChunkColumns * block.rows] + overlap,
                                  scratch.out_rows);
    }
  }

  static bool accepts(const Product& product) {
    return is_dense(product.b.matrix.columns) || is_dense(product.b.matrix.depth);
  }

  static Cuts cuts(const Product& product) {
    return {.rows = {.length = count_pixels(product.out),
                     .step = kMostRows,
                     .most = kMostRows,
                     .overhead = 4},
            .columns = {.length = product.out.channels.size,
                        .step = kChunkColumns,
                        .most = kMostColumns,
                        .overhead = 1}};
  }

 public:
  static constexpr Method kMethod = {
      .itemsize = kItemsize,
      .scratch_bytes = sizeof(Scratch),
      .accepts = accepts,
      .cuts = cuts,
      .run = run,
  };
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("few_rows", FewRows::kMethod));
}  // namespace transom::TRANSOM_ISA
