// Folds are separable, so a piece of an output row takes three steps, on the reductions' loops: the
// footprint's rows are folded into one, that row is folded along its pixels, and the totals are
// finished.

#include "drivers/stencil.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/pool.h"
#include "core/unaligned.h"
#include "drivers/image.h"

namespace transom {
namespace {

// A piece's folded row stays in the first-level cache.
constexpr Index kPieceBytes = 16 << 10;
// Up to this much work between two footprints, doing it and dropping the results is cheaper than a
// call for each footprint.
constexpr Index kMostWastedBytes = 1024;
// No sum of floats overflows at this scale.
constexpr f32 kSafeScale = 0x1p-64f;

struct Span {
  Index begin, end;
  Index size() const { return end - begin; }
};

Span footprint_within(const Sliding& axis, Index output, Index low, Index high) {
  const Index start = output * axis.stride - axis.before;
  return {std::max(start, low), std::min(start + axis.size, high)};
}

// Where the next `bytes` of scratch memory go; they may be overrun by the slack.
Index reserve(Index& used, Index bytes) {
  return std::exchange(used, used + round_up(bytes + kSlackBytes, kCacheLineBytes));
}

}  // namespace

class Stencil::Job {
 public:
  Job(const Stencil& stencil, const ImagePair& images)
      : stencil_(stencil),
        fold_(*stencil.fold_.kernel),
        merge_(*stencil.fold_.merge),
        x_(images.x),
        out_(images.out),
        total_bytes_(x_.channels() * size_of(fold_.total)),
        folds_padding_(stencil.border_ == Border::kReplicate ||
                       stencil.border_ == Border::kReflect101) {
    const Sliding& columns = stencil.columns_;
    const Index most = std::max<Index>(kPieceBytes / total_bytes_ / columns.stride,
                                       divide_up(columns.size, columns.stride));
    pieces_ = divide_up(out_.width(), most);
    const Index outputs = divide_up(out_.width(), pieces_);
    const Index inputs =
        std::min((outputs - 1) * columns.stride + columns.size,
                 x_.width() + (folds_padding_ ? columns.before + columns.after : 0));
    gathered_ = reserve(scratch_bytes_, inputs * x_.pixel_bytes());
    folded_ = reserve(scratch_bytes_, inputs * total_bytes_);
    slid_ = reserve(scratch_bytes_, inputs * total_bytes_);
    totals_ = reserve(scratch_bytes_, outputs * total_bytes_);
    results_ = reserve(scratch_bytes_, outputs * out_.pixel_bytes());
  }

  Index run() const {
    const Target& target = stencil_.target_;
    const Index rows = out_.batch() * out_.height();
    const Index slices = stencil_.depth_ ? std::min(stencil_.depth_->size, x_.depth()) : 1;
    const Index work =
        rows * x_.width() *
        (slices * std::min(stencil_.rows_.size, x_.height()) * x_.pixel_bytes() + 4 * total_bytes_);
    return parallel_ranges(target.threads, target.windows(work, rows * pieces_), rows * pieces_,
                           [&](Index begin, Index end) {
                             const Scratch scratch(scratch_bytes_);
                             for (Index index = begin; index < end; ++index) {
                               checkpoint();
                               const Index row = index / pieces_, piece = index % pieces_;
                               const Span outputs{share_start(out_.width(), pieces_, piece),
                                                  share_start(out_.width(), pieces_, piece + 1)};
                               compute(row / out_.height(), row % out_.height(), outputs,
                                       scratch.data());
                             }
                           });
  }

 private:
  static Span padded(const Sliding& axis, Index output, Index length) {
    return footprint_within(axis, output, -axis.before, length + axis.after);
  }

  // The cells that an output folds along an axis.
  Span cells(const Sliding& axis, Index output, Index length) const {
    return folds_padding_ ? padded(axis, output, length)
                          : footprint_within(axis, output, 0, length);
  }
  Span rows_of(Index row) const { return cells(stencil_.rows_, row, x_.height()); }
  Span columns_of(Index column) const { return cells(stencil_.columns_, column, x_.width()); }

  // The images of x that an image of the output folds, and how many it counts with the padding.
  struct Slices : Span {
    Index counted;
  };
  Slices slices_of(Index image) const {
    if (!stencil_.depth_) return {{image, image + 1}, 1};
    const Index first = image / out_.depth() * x_.depth(), output = image % out_.depth();
    const Span own = footprint_within(*stencil_.depth_, output, 0, x_.depth());
    return {{first + own.begin, first + own.end},
            padded(*stencil_.depth_, output, x_.depth()).size()};
  }

  Index source(Index cell, Index length) const {
    return border_source(stencil_.border_, cell, length);
  }

  // The outputs from `column` on whose footprints have all their cells, or else that one alone.
  Span run_from(Index column, Index end) const {
    const Sliding& axis = stencil_.columns_;
    if (columns_of(column).size() < axis.size) return {column, column + 1};
    const Index stop = x_.width() + (folds_padding_ ? axis.after : 0);
    return {column, std::min(end, (stop + axis.before - axis.size) / axis.stride + 1)};
  }

  static void fold(const FoldLoops& kernel, const Byte* x, Index rows, Index pitch, Index columns,
                   Byte* totals, bool fresh = true) {
    kernel.down_columns(
        {x, rows, pitch, std::max(columns, kernel.least_columns), totals, nullptr, fresh, 1, 0});
  }

  // Short rows overrun into what follows, so every step goes from left to right.
  void compute(Index image, Index row, Span outputs, Byte* scratch) const {
    const Slices slices = slices_of(image);
    const Span inputs{columns_of(outputs.begin).begin, columns_of(outputs.end - 1).end};
    for (Span run{0, inputs.begin}; run.end < inputs.end;) {
      const bool is_inside = run.end >= 0 && run.end < x_.width();
      run = {run.end, is_inside ? std::min(inputs.end, x_.width()) : run.end + 1};
      for (Index slice = slices.begin; slice < slices.end; ++slice) {
        if ((slice - slices.begin) % 64 == 63) checkpoint();
        fold_rows(slice, rows_of(row), source(run.begin, x_.width()), run.size(),
                  scratch + folded_ + (run.begin - inputs.begin) * total_bytes_,
                  slice == slices.begin, scratch);
      }
    }

    Byte* const place = out_.at(image, row, outputs.begin);
    for (Span run{0, outputs.begin}; run.end < outputs.end;) {
      run = run_from(run.end, outputs.end);
      const Index done = run.begin - outputs.begin;
      Byte* const totals = scratch + totals_ + done * total_bytes_;
      const Span first = columns_of(run.begin);
      fold_pixels(scratch + folded_ + (first.begin - inputs.begin) * total_bytes_, first.size(),
                  run.size(), totals, scratch);
      if (stencil_.finish_)
        finish(slices, row, run, totals, scratch + results_ + done * out_.pixel_bytes());
    }
    out_.write(place, outputs.size(), scratch + (stencil_.finish_ ? results_ : totals_));
  }

  void fold_rows(Index image, Span rows, Index column, Index pixels, Byte* totals, bool fresh,
                 Byte* scratch) const {
    const Index columns = pixels * x_.channels();
    if (x_.has_dense_rows() && columns >= fold_.least_columns && rows.begin >= 0 &&
        rows.end <= x_.height()) {
      return fold(fold_, x_.at(image, rows.begin, column), rows.size(), x_.pitch(), columns, totals,
                  fresh);
    }
    for (Index row = rows.begin; row < rows.end; ++row) {
      if ((row - rows.begin) % 1024 == 1023) checkpoint();
      x_.read(x_.at(image, source(row, x_.height()), column), pixels, scratch + gathered_);
      fold(fold_, scratch + gathered_, 1, 0, columns, totals, fresh && row == rows.begin);
    }
  }

  void fold_pixels(const Byte* first, Index size, Index count, Byte* totals, Byte* scratch) const {
    const Index stride = stencil_.columns_.stride, channels = x_.channels();
    if (stride == 1) return fold(merge_, first, size, total_bytes_, count * channels, totals);
    if ((stride - 1) * total_bytes_ > kMostWastedBytes / size) {
      for (Index at = 0; at < count; ++at) {
        fold(merge_, first + at * stride * total_bytes_, size, total_bytes_, channels,
             totals + at * total_bytes_);
      }
      return;
    }
    fold(merge_, first, size, total_bytes_, ((count - 1) * stride + 1) * channels, scratch + slid_);
    const Index itemsize = size_of(fold_.total);
    Nest wanted;
    wanted.push({count, {stride * total_bytes_}});
    wanted.push({channels, {itemsize}});
    gather(*stencil_.target_.copy, wanted, 0, itemsize, totals, scratch + slid_);
  }

  void finish(Slices slices, Index row, Span run, const Byte* totals, Byte* results) const {
    const Index folded = slices.size() * rows_of(row).size() * columns_of(run.begin).size();
    const Index counted = stencil_.border_ != Border::kConstant
                              ? folded
                              : slices.counted * padded(stencil_.rows_, row, x_.height()).size() *
                                    padded(stencil_.columns_, run.begin, x_.width()).size();
    MapConstants constants = stencil_.finish_->constants();
    constants.integers[0] = folded;
    constants.integers[1] = counted - folded;
    const RowFunction formula = stencil_.finish_->loops().run;
    const Index channels = x_.channels(), count = run.size() * channels;
    if (!formula(&totals, results, std::max(count, kLeastRowElements), constants)) return;

    // A sum of floats is not finite. One of f32 may only have overflowed on the way.
    if (fold_.input != Type::F32) return;
    require(stencil_.finish_->itemsize(0) == sizeof(f32), "only f32 is summed again");
    for (Index at = 0; at < count; ++at) {
      if (std::isfinite(reinterpret_cast<const f32*>(totals)[at])) continue;
      const f32 sum =
          scaled_sum(slices, rows_of(row), columns_of(run.begin + at / channels), at % channels);
      if (std::isnan(sum)) continue;
      f32 scaled[kLeastRowElements] = {sum}, result[kLeastRowElements];
      const Byte* const input = reinterpret_cast<Byte*>(scaled);
      formula(&input, reinterpret_cast<Byte*>(result), kLeastRowElements, constants);
      reinterpret_cast<f32*>(results)[at] = result[0] / kSafeScale;
    }
  }

  f32 scaled_sum(Span slices, Span rows, Span columns, Index channel) const {
    f32 sum = 0;
    for (Index column = columns.begin; column < columns.end && !std::isnan(sum); ++column) {
      f32 of_column = 0;
      for (Index cell = 0; cell < slices.size() * rows.size(); ++cell) {
        const Index image = slices.begin + cell / rows.size(),
                    row = rows.begin + cell % rows.size();
        const f32 value = value_at<f32>(
            x_.at(image, source(row, x_.height()), source(column, x_.width()), channel));
        of_column += value * kSafeScale;
      }
      sum += of_column;
    }
    return sum;
  }

  const Stencil& stencil_;
  const FoldLoops &fold_, &merge_;
  const Image &x_, &out_;
  // Of one pixel's totals.
  Index total_bytes_;
  bool folds_padding_;
  Index pieces_;
  // Offsets into a thread's scratch memory.
  Index gathered_, folded_, slid_, totals_, results_, scratch_bytes_ = 0;
};

Stencil::Stencil(const Target& target, const Fold& fold, std::optional<RowOperation> finish,
                 std::optional<Sliding> depth, Sliding rows, Sliding columns, Border border)
    : target_(target),
      fold_(fold),
      finish_(finish),
      depth_(depth),
      rows_(rows),
      columns_(columns),
      border_(border) {
  const FoldLoops& kernel = *fold.kernel;
  require(fold.merge &&
              (finish ? finish->operand_count() == 2 && finish->itemsize(1) == size_of(kernel.total)
                      : kernel.total == kernel.input),
          "the finish does not take these totals");
  for (const Sliding& axis : {depth.value_or(rows), rows, columns}) {
    require(axis.stride > 0 && axis.before >= 0 && axis.before < axis.size && axis.after >= 0 &&
                std::max({axis.size, axis.stride, axis.after}) <= INT32_MAX,
            "no such footprint");
  }
}

Index Stencil::run(Arrays inputs, Arrays outputs) const {
  const Index itemsize = size_of(fold_.kernel->input);
  const ImagePair images =
      ImagePair::of(*target_.copy, inputs, outputs, itemsize,
                    finish_ ? finish_->itemsize(0) : itemsize, depth_.has_value());
  if (outputs[0].size() == 0) return 1;
  const auto fits = [](const Sliding& axis, Index count, Index length) {
    return length > 0 && count <= divide_up(length + axis.before, axis.stride);
  };
  require((!depth_ || fits(*depth_, images.out.depth(), images.x.depth())) &&
              fits(rows_, images.out.height(), images.x.height()) &&
              fits(columns_, images.out.width(), images.x.width()),
          "a footprint holds no cell of the image");
  return Job(*this, images).run();
}

}  // namespace transom
