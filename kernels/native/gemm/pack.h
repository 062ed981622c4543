// Packing the right operand into panels.
//
// A panel holds `Tile::kColumns` columns as [depth / kGroup][kColumns][kGroup], which is the order
// in which a tile reads it. Its depth is padded to a multiple of `Tile::kDepthStep`, with zeros.
#pragma once

#include <utility>

#include "gemm/convert.h"

namespace transom::TRANSOM_ISA::gemm {

// Shuffles work on 16 bytes, within which every ISA's are cheap.
constexpr Index kShuffleBytes = 16;

// Alternates the lanes of `a` and `b`, from lane `First` of each.
template <int First, class V, int... Lane>
TRANSOM_INLINE V zip(V a, V b, std::integer_sequence<int, Lane...>) {
  constexpr int kCount = sizeof...(Lane);
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kCount)...);
#else
  return __builtin_shuffle(a, b, V{(First + Lane / 2 + Lane % 2 * kCount)...});
#endif
}

// Interleaves the units of `Count` vectors: the first unit of each, then the second, and so on.
// With as many vectors as each has units, that is a transposition. Strides are in elements.
template <class Unit, int Count, class T>
TRANSOM_INLINE void interleave(const T* from, Index from_stride, T* to, Index to_stride) {
  constexpr int kUnits = kShuffleBytes / sizeof(Unit);
  constexpr std::make_integer_sequence<int, kUnits> kEachLane;
  using V = Fixed<Unit, kUnits>;
  V vectors[Count], zipped[Count];
  unroll<Count>([&](int at) { vectors[at] = read<V>(from + at * from_stride); });
  unroll<__builtin_ctz(Count)>([&](int) {
    unroll<Count / 2>([&](int at) {
      zipped[2 * at] = zip<0>(vectors[at], vectors[at + Count / 2], kEachLane);
      zipped[2 * at + 1] = zip<kUnits / 2>(vectors[at], vectors[at + Count / 2], kEachLane);
    });
    unroll<Count>([&](int at) { vectors[at] = zipped[at]; });
  });
  unroll<Count>([&](int at) { store(to + at * to_stride, vectors[at]); });
}

// Up to `depth` by `columns` of `b`.
inline Matrix part_of(const Matrix& b, Index first_depth, Index depth, Index first_column,
                      Index columns) {
  return {b.data + first_depth * b.depth.stride + first_column * b.columns.stride,
          {min(depth, b.depth.size - first_depth), b.depth.stride},
          {min(columns, b.columns.size - first_column), b.columns.stride}};
}

// Packs a matrix in pieces, each converted into a buffer along the axis on which its elements lie
// closest, and then shuffled into place.
template <class Tile>
class Packer {
 public:
  using B = typename Tile::B;

  // Writes panel after panel.
  static void pack(const Matrix& b, Encoding encoding, B* panels) {
    pack(b, encoding, panels, round_up(b.depth.size, Tile::kDepthStep));
  }

  // The same, into panels that may be deeper than `b`.
  static void pack(const Matrix& b, Encoding encoding, B* panels, Index padded_depth) {
    const bool along_depth = __builtin_labs(b.depth.stride) < __builtin_labs(b.columns.stride);
    const Index depth_step = along_depth ? kRunLength : kRuns;
    const Index column_step = along_depth ? Tile::kColumns : kRunLength;
    for (Index first = 0; first < b.columns.size; first += column_step) {
      for (Index depth = 0; depth < b.depth.size; depth += depth_step) {
        const Matrix piece = part_of(b, depth, depth_step, first, column_step);
        B* to = panels + first * padded_depth + depth * Tile::kColumns;
        if (along_depth) {
          pack_columns(piece, encoding, to);
        } else {
          pack_rows(piece, encoding, to, padded_depth);
        }
      }
    }
  }

 private:
  static constexpr Index kRuns = max(Tile::kColumns, Tile::kDepthStep), kRunLength = 256;
  static constexpr Index kVector = kShuffleBytes / kSize<B>;
  static_assert(kRuns % Tile::kDepthStep == 0);

  static void stage(const Runs& runs, Index padded_runs, Index padded_length, Encoding encoding,
                    B* to) {
    const Index count = runs.rows.size, length = runs.elements.size;
    convert_runs(runs, to, kRunLength, encoding);
    fill_runs<B>(to + length, kRunLength, count, padded_length - length, 0);
    fill_runs<B>(to + count * kRunLength, kRunLength, padded_runs - count, padded_length, 0);
  }

  static void pack_rows(const Matrix& piece, Encoding encoding, B* to, Index panel_depth) {
    alignas(kCacheLineBytes) B staged[kRuns * kRunLength];
    const Index depth = round_up(piece.depth.size, Tile::kDepthStep);
    const Index columns = round_up(piece.columns.size, Tile::kColumns);
    stage({piece.data, piece.depth, piece.columns}, depth, columns, encoding, staged);
    for (Index first = 0; first < columns; first += Tile::kColumns) {
      for (Index row = 0; row < depth; row += Tile::kGroup) {
        B* group = to + first * panel_depth + row * Tile::kColumns;
        unroll<Tile::kColumns / kVector>([&](int at) {
          interleave<Unsigned<sizeof(B)>, Tile::kGroup>(
              staged + row * kRunLength + first + at * kVector, kRunLength,
              group + at * kVector * Tile::kGroup, kVector);
        });
      }
    }
  }

  static void pack_columns(const Matrix& piece, Encoding encoding, B* to) {
    using Group = Unsigned<Tile::kGroup * sizeof(B)>;
    constexpr Index kGroups = kVector / Tile::kGroup;
    alignas(kCacheLineBytes) B staged[kRuns * kRunLength];
    const Index depth = round_up(piece.depth.size, Tile::kDepthStep);
    stage({piece.data, piece.columns, piece.depth}, Tile::kColumns, depth, encoding, staged);
    const auto source = [&](Index row, Index column) { return staged + column * kRunLength + row; };
    const auto target = [&](Index row, Index column) {
      return to + row * Tile::kColumns + column * Tile::kGroup;
    };
    Index row = 0;
    for (; row + kVector <= depth; row += kVector) {
      for (Index column = 0; column < Tile::kColumns; column += kGroups) {
        interleave<Group, kGroups>(source(row, column), kRunLength, target(row, column),
                                   Tile::kColumns * Tile::kGroup);
      }
    }
    for (; row < depth; row += Tile::kGroup) {
      for (Index column = 0; column < Tile::kColumns; ++column) {
        store(target(row, column), read<Group>(source(row, column)));
      }
    }
  }
};

}  // namespace transom::TRANSOM_ISA::gemm
