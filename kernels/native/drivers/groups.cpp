// An image is a matrix of H rows. Each thread takes the same strips of it in all three passes, and
// turns back after each, so that it starts with what its cache still holds.

#include "drivers/groups.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/nest.h"
#include "core/pool.h"
#include "ops/reduce_loops.h"

namespace transom {

class NormalizeGroups::Image {
 public:
  Image(const NormalizeGroups& kernel, const Array& x)
      : kernel_(kernel),
        height_(x.shape[1]),
        width_(x.shape[2]),
        channels_(x.shape[3]),
        groups_(channels_ / kernel.group_),
        columns_(width_ * channels_),
        period_(round_up(channels_ + std::min(columns_, kMostStripColumns), kLeastRowElements)),
        windows_(std::min<Index>(
            kernel.target_.windows(height_ * bytes(columns_), columns_ / (2 * kLeastRowElements)),
            kernel.target_.threads)),
        memory_(kParts * period_ + columns_ + kCacheLineBytes) {}

  Index windows() const { return windows_; }

  void normalize(Byte* x, const Byte* weights, const Byte* biases, Byte* out) {
    const auto [centres, count, divisor, added, least] = kernel_.moments_;
    if (centres) find(kMeans, x, [count](f32 sum) { return sum / count; });
    find(kFactors, x, [=](f32 squares) {
      if (std::isinf(squares)) throw ValueFault();
      return 1 / std::sqrt(std::max(squares / divisor + added, least));
    });
    std::memcpy(part(kWeights), weights, bytes(channels_));
    std::memcpy(part(kBiases), biases, bytes(channels_));
    repeat(kWeights), repeat(kBiases);
    for_each_strip(false, [&](Index left, Index count) {
      const auto own = [&](Part each) { return part(each) + left % channels_; };
      kernel_.loops_.scale(strip(x, left), height_, count,
                           {own(kMeans), own(kFactors), own(kWeights), own(kBiases)},
                           strip(out, left));
    });
  }

 private:
  // The first four have a value for each channel, repeated for as long as a strip needs. The sums
  // of the image's columns come last.
  enum Part { kMeans, kFactors, kWeights, kBiases, kByChannel, kByMember, kParts };

  static Index bytes(Index floats) { return floats * sizeof(f32); }
  Matrix strip(Byte* image, Index left) const { return {image + bytes(left), bytes(columns_)}; }
  f32* part(Part which) {
    const Index unaligned = -reinterpret_cast<std::uintptr_t>(memory_.data()) % kCacheLineBytes;
    return memory_.data() + unaligned / bytes(1) + which * period_;
  }

  void repeat(Part which) {
    for (Index done = channels_; done < period_; done *= 2)
      std::copy_n(part(which), std::min(done, period_ - done), part(which) + done);
  }

  // Fills a part with `finish` of each group's sum: of the values, or for the factors their
  // squares.
  template <class Finish>
  void find(Part which, Byte* x, const Finish& finish) {
    const Index group = kernel_.group_;
    f32 *const by_column = part(kParts), *const totals = part(kByChannel);
    for_each_strip(which == kFactors, [&](Index left, Index count) {
      const f32* means = which == kFactors ? part(kMeans) + left % channels_ : nullptr;
      kernel_.loops_.sum(strip(x, left), height_, count, means, by_column + left);
    });
    sum_rows(by_column, width_, channels_, totals);
    for (Index member = 0; member < group; ++member) {
      for (Index at = 0; at < groups_; ++at)
        part(kByMember)[member * groups_ + at] = totals[at * group + member];
    }
    sum_rows(part(kByMember), group, groups_, totals);
    for (Index at = 0; at < groups_; ++at)
      std::fill_n(part(which) + at * group, group, finish(totals[at]));
    repeat(which);
  }

  // Of a dense matrix in `memory_`, where a short row may be overrun.
  void sum_rows(f32* terms, Index rows, Index columns, f32* totals) const {
    for (Index left = 0; left < columns; left += kMostStripColumns) {
      const Index count = std::clamp(columns - left, kLeastRowElements, kMostStripColumns);
      kernel_.loops_.sum({reinterpret_cast<Byte*>(terms + left), bytes(columns)}, rows, count,
                         nullptr, totals + left);
    }
  }

  // Strips begin at whole steps of the loops, and the last also takes what is left over.
  template <class Body>
  void for_each_strip(bool backwards, const Body& body) const {
    const Index steps = columns_ / kLeastRowElements;
    const Index strips =
        round_up(divide_up(columns_, kMostStripColumns - kLeastRowElements), windows_);
    const auto start = [&](Index at) {
      return at < strips ? share_start(steps, strips, at) * kLeastRowElements : columns_;
    };
    parallel_ranges(kernel_.target_.threads, windows_, strips, [&](Index begin, Index end) {
      for (Index done = begin; done < end; ++done) {
        const Index at = backwards ? begin + end - 1 - done : done;
        checkpoint();
        body(start(at), start(at + 1) - start(at));
      }
    });
  }

  const NormalizeGroups& kernel_;
  const Index height_, width_, channels_, groups_, columns_, period_, windows_;
  std::vector<f32> memory_;
};

Index NormalizeGroups::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 3 && outputs.size() == 1, "wrong operand count");
  const Array &x = inputs[0], &out = outputs[0];
  require(x.rank == 4 && x.size() > 0 && group_ > 0 && x.shape[3] % group_ == 0 &&
              x.shape[2] * x.shape[3] >= kLeastRowElements &&
              std::max({x.shape[1], x.shape[2], group_}) <= kBlockTerms,
          "x has the wrong shape");
  note_path("strips");
  const Index images = x.shape[0];
  const auto images_of = [&](const Array& array, Index size) {
    require(array.itemsize == sizeof(f32) && array.size() == size &&
                broadcast(&array, 1).is_dense(0, sizeof(f32)),
            "an operand has the wrong type or shape, or is not dense");
    return
        [data = array.data, step = array.bytes() / images](Index at) { return data + at * step; };
  };
  const auto source = images_of(x, x.size()), target = images_of(out, x.size());
  const auto weights = images_of(inputs[1], images * x.shape[3]);
  const auto biases = images_of(inputs[2], images * x.shape[3]);

  // With enough images each thread has its own, and finds the pool too busy to share their strips.
  const Index windows = images < 2 * target_.threads ? 1 : target_.windows(4 * x.bytes(), images);
  Index strip_windows = 1;
  parallel_ranges(target_.threads, windows, images, [&](Index begin, Index end) {
    Image image(*this, x);
    if (windows == 1) strip_windows = image.windows();
    for (Index at = begin; at < end; ++at)
      image.normalize(source(at), weights(at), biases(at), target(at));
  });
  return windows * strip_windows;
}

}  // namespace transom
