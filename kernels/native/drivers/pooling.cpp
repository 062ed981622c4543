// A piece of an output row takes three steps, all on the reductions' micro-kernels: the window's
// rows are folded into one, that row is folded along its pixels, and the totals are finished.

#include "drivers/pooling.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "core/pool.h"
#include "drivers/image.h"

namespace transom {
namespace {

// A piece's folded row stays in the first-level cache.
constexpr Index kPieceBytes = 16 << 10;
// Up to this much work between two windows, doing it and dropping the results is cheaper than a
// call for each window.
constexpr Index kMostWastedBytes = 1024;

struct Span {
  Index begin, end;
  Index size() const { return end - begin; }
};

Span window_within(const PoolAxis& axis, Index output, Index low, Index high) {
  const Index start = output * axis.stride - axis.before;
  return {std::max(start, low), std::min(start + axis.size, high)};
}

// Where the next `bytes` of scratch memory go; they may be overrun by the slack.
Index reserve(Index& used, Index bytes) {
  return std::exchange(used, used + round_up(bytes + kSlackBytes, kCacheLineBytes));
}

}  // namespace

class Pooling::Job {
 public:
  Job(const Pooling& pooling, const ImagePair& images)
      : pooling_(pooling),
        fold_(*pooling.fold_.kernel),
        merge_(*pooling.fold_.merge),
        x_(images.x),
        out_(images.out),
        total_bytes_(x_.channels() * size_of(fold_.total)),
        averages_(std::string_view(pooling.fold_.name) == "sum") {
    const PoolAxis& columns = pooling.columns_;
    const Index most = std::max<Index>(kPieceBytes / total_bytes_ / columns.stride,
                                       divide_up(columns.size, columns.stride));
    pieces_ = divide_up(out_.width(), most);
    const Index outputs = divide_up(out_.width(), pieces_);
    const Index inputs = std::min((outputs - 1) * columns.stride + columns.size, x_.width());
    gathered_ = reserve(scratch_bytes_, inputs * x_.pixel_bytes());
    folded_ = reserve(scratch_bytes_, inputs * total_bytes_);
    slid_ = reserve(scratch_bytes_, inputs * total_bytes_);
    totals_ = reserve(scratch_bytes_, outputs * total_bytes_);
    results_ = reserve(scratch_bytes_, outputs * out_.pixel_bytes());
  }

  Index run() const {
    const Target& target = pooling_.target_;
    const Index rows = out_.batch() * out_.height();
    const Index work =
        rows * x_.width() *
        (std::min(pooling_.rows_.size, x_.height()) * x_.pixel_bytes() + 4 * total_bytes_);
    return parallel_ranges(target.threads, target.windows(work, rows * pieces_), rows * pieces_,
                           [&](Index begin, Index end) {
                             const Scratch scratch(scratch_bytes_);
                             for (Index index = begin; index < end; ++index) {
                               const Index row = index / pieces_, piece = index % pieces_;
                               const Span outputs{share_start(out_.width(), pieces_, piece),
                                                  share_start(out_.width(), pieces_, piece + 1)};
                               compute(row / out_.height(), row % out_.height(), outputs,
                                       scratch.data());
                             }
                           });
  }

 private:
  Span cells(Index column) const { return window_within(pooling_.columns_, column, 0, x_.width()); }

  // The outputs from `column` on whose windows lie wholly inside the image, or else that one alone.
  Span run_from(Index column, Index end) const {
    const PoolAxis& axis = pooling_.columns_;
    if (cells(column).size() < axis.size) return {column, column + 1};
    return {column, std::min(end, (x_.width() + axis.before - axis.size) / axis.stride + 1)};
  }

  static void fold(const FoldLoops& kernel, const Byte* x, Index rows, Index pitch, Index columns,
                   Byte* totals, bool fresh = true) {
    kernel.down_columns(
        {x, rows, pitch, std::max(columns, kernel.least_columns), totals, nullptr, fresh, 1, 0});
  }

  // Short rows overrun into what follows, so every step goes from left to right.
  void compute(Index image, Index row, Span outputs, Byte* scratch) const {
    const Span rows = window_within(pooling_.rows_, row, 0, x_.height());
    const Span inputs{cells(outputs.begin).begin, cells(outputs.end - 1).end};
    fold_rows(x_.at(image, rows.begin, inputs.begin), rows.size(), inputs.size(), scratch);

    Byte* const place = out_.at(image, row, outputs.begin);
    for (Span run{0, outputs.begin}; run.end < outputs.end;) {
      run = run_from(run.end, outputs.end);
      const Index done = run.begin - outputs.begin;
      Byte* const totals = scratch + totals_ + done * total_bytes_;
      const Span first = cells(run.begin);
      fold_pixels(scratch + folded_ + (first.begin - inputs.begin) * total_bytes_, first.size(),
                  run.size(), totals, scratch);
      if (pooling_.finish_)
        finish(row, run, totals, scratch + results_ + done * out_.pixel_bytes());
    }
    out_.write(place, outputs.size(), scratch + (pooling_.finish_ ? results_ : totals_));
  }

  void fold_rows(const Byte* first, Index rows, Index pixels, Byte* scratch) const {
    const Index columns = pixels * x_.channels();
    if (x_.has_dense_rows() && columns >= fold_.least_columns) {
      return fold(fold_, first, rows, x_.pitch(), columns, scratch + folded_);
    }
    for (Index row = 0; row < rows; ++row) {
      x_.read(first + row * x_.pitch(), pixels, scratch + gathered_);
      fold(fold_, scratch + gathered_, 1, 0, columns, scratch + folded_, row == 0);
    }
  }

  void fold_pixels(const Byte* first, Index size, Index windows, Byte* totals,
                   Byte* scratch) const {
    const Index stride = pooling_.columns_.stride, channels = x_.channels();
    if (stride == 1) return fold(merge_, first, size, total_bytes_, windows * channels, totals);
    if ((stride - 1) * total_bytes_ > kMostWastedBytes / size) {
      for (Index window = 0; window < windows; ++window) {
        fold(merge_, first + window * stride * total_bytes_, size, total_bytes_, channels,
             totals + window * total_bytes_);
      }
      return;
    }
    fold(merge_, first, size, total_bytes_, ((windows - 1) * stride + 1) * channels,
         scratch + slid_);
    const Index itemsize = size_of(fold_.total);
    Nest wanted;
    wanted.push({windows, {stride * total_bytes_}});
    wanted.push({channels, {itemsize}});
    gather(*pooling_.target_.copy, wanted, 0, itemsize, totals, scratch + slid_);
  }

  void finish(Index row, Span run, const Byte* totals, Byte* results) const {
    MapConstants constants = pooling_.finish_->constants();
    if (averages_) {
      const auto count = [&](const PoolAxis& axis, Index output, Index length, bool padded) {
        return window_within(axis, output, padded ? -axis.before : 0,
                             length + (padded ? axis.after : 0))
            .size();
      };
      const auto area = [&](bool padded) {
        return count(pooling_.rows_, row, x_.height(), padded) *
               count(pooling_.columns_, run.begin, x_.width(), padded);
      };
      const Index divisor = area(!pooling_.exclude_padding_);
      const Index zero_point = pooling_.fold_.zero_point;
      if (pooling_.divides_) {
        constants.integers[0] = -area(false) * zero_point;
        constants.integers[1] = divisor;
      } else {
        constants.floats[0] *= 1 / static_cast<f32>(divisor);
        constants.integers[0] =
            fold_.total == Type::F32 ? divisor : (divisor - area(false)) * zero_point;
      }
    }
    pooling_.finish_->loops().run(
        &totals, results, std::max(run.size() * x_.channels(), kLeastRowElements), constants);
  }

  const Pooling& pooling_;
  const FoldLoops &fold_, &merge_;
  const Image &x_, &out_;
  // Of one pixel's totals.
  Index total_bytes_;
  bool averages_;
  Index pieces_;
  // Offsets into a thread's scratch memory.
  Index gathered_, folded_, slid_, totals_, results_, scratch_bytes_ = 0;
};

Pooling::Pooling(const Target& target, const Fold& fold, std::optional<RowOperation> finish,
                 PoolAxis rows, PoolAxis columns, bool exclude_padding, bool divides)
    : target_(target),
      fold_(fold),
      finish_(finish),
      rows_(rows),
      columns_(columns),
      exclude_padding_(exclude_padding),
      divides_(divides) {
  const FoldLoops& kernel = *fold.kernel;
  require(fold.merge && (finish ? finish->operand_count() == 2 &&
                                      finish->itemsize(1) == size_of(kernel.total) &&
                                      finish->itemsize(0) == size_of(kernel.input)
                                : kernel.total == kernel.input),
          "the finish does not take these totals");
  for (const PoolAxis& axis : {rows, columns}) {
    require(axis.stride > 0 && axis.before >= 0 && axis.before < axis.size && axis.after >= 0 &&
                std::max({axis.size, axis.stride, axis.after}) <= INT32_MAX,
            "no such window");
  }
}

Index Pooling::run(Arrays inputs, Arrays outputs) const {
  const ImagePair images =
      ImagePair::of(*target_.copy, inputs, outputs, size_of(fold_.kernel->input));
  if (outputs[0].size() == 0) return 1;
  const auto fits = [](const PoolAxis& axis, Index count, Index length) {
    return length > 0 && count <= divide_up(length + axis.before, axis.stride);
  };
  require(fits(rows_, images.out.height(), images.x.height()) &&
              fits(columns_, images.out.width(), images.x.width()),
          "a window holds no cell of the image");
  return Job(*this, images).run();
}

}  // namespace transom
