// Copying a plane between any two layouts.

#include "core/exports.h"
#include "lanes/fetch.h"
#include "lanes/lanes.h"
#include "ops/copy_loops.h"
#include "ops/dense_rows.h"
#include "ops/rearrange.h"

namespace transom::TRANSOM_ISA {
namespace {

constexpr Index kVectorBytes = sizeof(U8);

// A copy past the cache that can be advanced a piece at a time.
class Stream {
 public:
  static constexpr Index kPieceBytes = 512;

  // Only whole lines are streamed, since a part of one costs a round trip to memory.
  void open(Byte* to, const Byte* from, Index bytes) {
    to_ = to, from_ = from, left_ = bytes;
    copy(min<Index>(-reinterpret_cast<std::uintptr_t>(to) % kCacheLineBytes, bytes));
  }

  void advance(Index most) {
    const Index bytes = min(most, left_) & -kCacheLineBytes;
    for (Index line = 0; line < bytes; line += kCacheLineBytes) {
      for (Index at = line; at < line + kCacheLineBytes; at += kVectorBytes) {
        stream(to_ + at, load<u8>(from_ + at));
      }
    }
    skip(bytes);
  }

  void close() {
    advance(left_);
    copy(left_);
  }

 private:
  void copy(Index bytes) {
    if (bytes) __builtin_memcpy(to_, from_, bytes);
    skip(bytes);
  }
  void skip(Index bytes) { to_ += bytes, from_ += bytes, left_ -= bytes; }

  Byte* to_;
  const Byte* from_;
  Index left_;
};

template <int Runs>
void stream_rows(const PlaneCopy& p, Index bytes) {
  Stream runs[Runs];
  const auto drain = [&](Index longest) {
    for (Index done = 0; done < longest; done += Stream::kPieceBytes) {
      for (Stream& run : runs) run.advance(Stream::kPieceBytes);
    }
    for (Stream& run : runs) run.close();
  };
  const auto open = [&](int run, Index row, Index begin, Index end) {
    runs[run].open(p.to + row * p.to_row_stride + begin, p.from + row * p.from_row_stride + begin,
                   end - begin);
  };
  const Index share = p.rows / Runs;
  for (Index row = 0; row < share; ++row) {
    for (int run = 0; run < Runs; ++run) open(run, row + run * share, 0, bytes);
    drain(bytes);
  }
  const Index part = round_up(divide_up(bytes, Runs), kCacheLineBytes);
  for (Index row = share * Runs; row < p.rows; ++row) {
    for (int run = 0; run < Runs; ++run) {
      open(run, row, min(run * part, bytes), min((run + 1) * part, bytes));
    }
    drain(part);
  }
}

template <class Body>
TRANSOM_INLINE void for_each_row(const PlaneCopy p, const Body& body) {
  for (Index row = 0; row < p.rows; ++row) {
    body(p.to + row * p.to_row_stride, p.from + row * p.from_row_stride);
  }
}

void copy_dense_rows(const PlaneCopy& p) {
  const Index bytes = p.columns * p.itemsize;
  if (bytes >= kLongRowBytes && p.streaming)
    return turns_pay() ? stream_rows<4>(p, bytes) : stream_rows<1>(p, bytes);
  copy_rows(bytes, [&](const auto& copy) { for_each_row(p, copy); });
}

template <class T>
void copy_strided(PlaneCopy p) {
  if (p.to_column_stride == kSize<T>) {
    if (p.from_column_stride == 0 && p.columns >= kLanesOf<T>) {
      return for_each_row(p, [columns = p.columns](Byte* to, const Byte* from) {
        const Vec<T> repeated = splat(read<T>(from));
        for_each_step<kLanesOf<T>>(columns, [&](Index at) { store(to + at * kSize<T>, repeated); });
      });
    }
    if (try_rearrange<sizeof(T)>(p)) return;
  }
  if (p.columns < 8 && p.rows > p.columns) {  // the longer loop goes inside
    p = {p.columns,         p.rows, p.itemsize,         p.from,          p.from_column_stride,
         p.from_row_stride, p.to,   p.to_column_stride, p.to_row_stride, false};
  }
  for_each_row(p, [p](Byte* to, const Byte* from) {
#pragma GCC unroll 4
    for (Index column = 0; column < p.columns; ++column) {
      store(to + column * p.to_column_stride, read<T>(from + column * p.from_column_stride));
    }
  });
}

}  // namespace

void copy_plane(const PlaneCopy& plane) {
  if (plane.from_column_stride == plane.itemsize && plane.to_column_stride == plane.itemsize) {
    return copy_dense_rows(plane);
  }
  switch (plane.itemsize) {
    case 1:
      return copy_strided<u8>(plane);
    case 2:
      return copy_strided<u16>(plane);
    case 4:
      return copy_strided<u32>(plane);
    default:
      return copy_strided<u64>(plane);
  }
}

void finish_streaming() { end_streaming(); }

void pack_planes(const PlanePacking& packing) {
  switch (packing.itemsize) {
    case 1:
      return pack_channels<1>(packing);
    case 2:
      return pack_channels<2>(packing);
    case 4:
      return pack_channels<4>(packing);
    default:
      return pack_channels<8>(packing);
  }
}

constexpr CopyLoops kLoops{kLaneIsa, copy_plane, pack_planes, finish_streaming};

TRANSOM_EXPORTS(exported("copy", kLoops));

}  // namespace transom::TRANSOM_ISA
