#include "gemm/few_rows.h"

namespace transom::TRANSOM_ISA::gemm {
namespace {

struct IntegerMath {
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
  static void multiply_columns(const ChunkProduct<s16, s32>& job) {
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

struct FloatMath {
  using A = f32;
  using Sum = f32;
  static constexpr Index kMostDepth = kFloatSlab, kDepthStep = 2;

  struct Rows {
    explicit Rows(Encoding) {}

    f32 start(const f32*, Index) const { return 0; }

    template <int Count, int Depth>
    TRANSOM_INLINE void add(F32 (*sums)[kChunkVectors], const f32* a, Index a_stride,
                            const Byte* const* rows, Index offset) const {
      unroll<Depth>([&](int depth) {
        unroll<kChunkVectors>([&](int at) {
          const F32 columns = load<f32>(rows[depth] + offset + at * sizeof(F32));
          unroll<Count>([&](int row) {
            sums[row][at] = fma(splat(a[row * a_stride + depth]), columns, sums[row][at]);
          });
        });
      });
    }

    void sort(f32*) const {}
  };

  static void multiply_columns(const ChunkProduct<f32, f32>& job) {
    for (Index column = 0; column < job.b.columns.size; column += kGroups * kLanes) {
      Index row = 0;
      for (; row + 3 <= job.rows; row += 3) multiply_groups<3>(job, row, column);
      if (job.rows - row == 2) multiply_groups<2>(job, row, column);
      if (job.rows - row == 1) multiply_groups<1>(job, row, column);
    }
  }

 private:
  // Two vectors of columns hide some of a multiply-add's latency. More would evict each other.
  static constexpr int kGroups = 2;

  // Reads four steps in depth of a vector's worth of columns, and gives a vector for each step.
  TRANSOM_INLINE static void load_transposed(const Byte* const* columns, Index depth, F32* steps) {
    U8 given[4];
    unroll<4>([&](int at) {
      given[at] =
          load_groups(columns[at] + depth * kSize<f32>, columns[(at + 4) % kLanes] - columns[at]);
    });
    const U8 early[] = {zip_low<4>(given[0], given[1]), zip_low<4>(given[2], given[3])};
    const U8 late[] = {zip_high<4>(given[0], given[1]), zip_high<4>(given[2], given[3])};
    steps[0] = F32(zip_low<8>(early[0], early[1]));
    steps[1] = F32(zip_high<8>(early[0], early[1]));
    steps[2] = F32(zip_low<8>(late[0], late[1]));
    steps[3] = F32(zip_high<8>(late[0], late[1]));
  }

  template <int Count>
  [[gnu::flatten]] static void multiply_groups(const ChunkProduct<f32, f32>& job, Index first_row,
                                               Index first_column) {
    const Matrix b = job.b;
    const f32* a = job.a + first_row * job.a_stride;
    const Index a_stride = job.a_stride;
    const Byte* columns[kGroups][kLanes];
    unroll<kGroups * kLanes>([&](int at) {
      columns[at / kLanes][at % kLanes] =
          b.data + min(first_column + at, b.columns.size - 1) * b.columns.stride;
    });
    F32 sums[kGroups][Count] = {};
    const auto add = [&](int group, Index depth, F32 step) {
      unroll<Count>([&](int row) {
        sums[group][row] = fma(splat(a[row * a_stride + depth]), step, sums[group][row]);
      });
    };
    // A group uses up its cache lines before the other's turn, since they may all share one set.
    constexpr Index kLine = kCacheLineBytes / kSize<f32>;
    Index depth = 0;
    for (; depth + kLine <= b.depth.size; depth += kLine) {
      unroll<kGroups * kLine / 4>([&](int turn) {
        const int group = turn / (kLine / 4), first = turn % (kLine / 4) * 4;
        F32 steps[4];
        load_transposed(columns[group], depth + first, steps);
        unroll<4>([&](int at) { add(group, depth + first + at, steps[at]); });
      });
    }
    for (; depth < round_up(b.depth.size, kDepthStep); ++depth) {
      unroll<kGroups>([&](int group) {
        F32 step = {};
        if (depth < b.depth.size) {
          unroll<kLanes>(
              [&](int at) { step[at] = read<f32>(columns[group][at] + depth * kSize<f32>); });
        }
        add(group, depth, step);
      });
    }
    unroll<kGroups * Count>([&](int at) {
      const int group = at / Count, row = at % Count;
      store(job.sums[first_row + row] + first_column + group * kLanes, sums[group][row]);
    });
  }
};

}  // namespace

}  // namespace transom::TRANSOM_ISA::gemm

namespace transom::TRANSOM_ISA {
using namespace gemm;
TRANSOM_EXPORTS(exported("few_rows", FewRows<IntegerMath>::kMethod),
                exported("float_few_rows", FewRows<FloatMath>::kMethod));
}  // namespace transom::TRANSOM_ISA
