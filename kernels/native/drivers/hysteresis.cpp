// An image is two planes of bits: the candidates, and those that are lit. In each band of rows, a
// sweep down and one up light most edges without a branch, and a flood does the rest. A last flood
// crosses the seams. A flood takes a step only to light a pixel, so a spiral takes linear time too.

#include "drivers/hysteresis.h"

#include <memory>
#include <utility>
#include <vector>

#include "drivers/image.h"
#include "drivers/whole_images.h"

namespace transom {
namespace {

constexpr s64 kWeak = 1, kStrong = 2;
constexpr Index kStepsPerCheckpoint = 1 << 16;

// Pixels that are lit, and whose neighbours may not be yet.
struct Front {
  Index word;
  u64 bits;
};
using Fronts = std::vector<Front>;

}  // namespace

class Hysteresis::Edges {
 public:
  Edges(const Hysteresis& kernel, const ImagePair& images, Index image, int threads)
      : kernel_(kernel),
        x_(images.x),
        out_(images.out),
        image_(image),
        words_(round_up(divide_up(x_.width(), kWordBits), kSpreadStep)),
        pitch_(words_ + 2),
        size_(x_.height() * pitch_),
        bands_(std::min<Index>(x_.height(), threads)),
        planes_(std::make_unique_for_overwrite<u64[]>(2 * size_)),
        candidates_(planes_.get()),
        lit_(candidates_ + size_) {}

  void run() {
    parallel_ranges(bands_, bands_, x_.height(),
                    [this](Index top, Index bottom) { settle(top, bottom); });
    Fronts fronts;
    for (Index band = 1; band < bands_; ++band) {
      const Index seam = share_start(x_.height(), bands_, band);
      for (Index row : {seam - 1, seam}) add_fronts(fronts, row, lit_ + start_of(row));
    }
    flood(fronts, 0, size_);
    parallel_ranges(bands_, bands_, x_.height(),
                    [this](Index top, Index bottom) { write(top, bottom); });
  }

 private:
  // A row has a blank word at each end.
  Index start_of(Index row) const { return row * pitch_ + 1; }

  void settle(Index top, Index bottom) {
    const Scratch scratch(words_ * sizeof(u64) + (x_.has_dense_rows() ? 0 : x_.width()));
    u64* const fresh = reinterpret_cast<u64*>(scratch.data());
    const auto spread = [&](Index row, Index other) {
      const Index at = start_of(row);
      kernel_.loops_.spread(lit_ + at, candidates_ + at, lit_ + start_of(other), words_, fresh);
    };
    for (Index row = top; row < bottom; ++row) {
      checkpoint();
      read(row, scratch.data() + words_ * sizeof(u64));
      spread(row, std::max(row - 1, top));
    }
    Fronts fronts;
    for (Index row = bottom - 1; row >= top; --row) {
      spread(row, std::min(row + 1, bottom - 1));
      add_fronts(fronts, row, fresh);
    }
    flood(fronts, top * pitch_, bottom * pitch_);
  }

  void read(Index row, Byte* spare) {
    const Byte* classes = x_.at(image_, row, 0);
    if (!x_.has_dense_rows()) x_.read(std::exchange(classes, spare), x_.width(), spare);
    for (const auto& [plane, least] : {std::pair{candidates_, kWeak}, {lit_, kStrong}}) {
      u64* const words = plane + start_of(row);
      words[-1] = 0;
      std::fill_n(words + words_ - kSpreadStep, kSpreadStep + 1, 0);
      kernel_.marks_.mark(classes, x_.width(), least, words);
    }
  }

  void add_fronts(Fronts& fronts, Index row, const u64* bits) const {
    for (Index word = 0; word < words_; ++word)
      if (bits[word]) fronts.push_back({start_of(row) + word, bits[word]});
  }

  // Stays within these words.
  void flood(Fronts& fronts, Index begin, Index end) {
    const auto light = [&](Index word, u64 seeds) {
      const u64 dark = candidates_[word] & ~lit_[word];
      if (!(dark & seeds)) return;
      const u64 bits = runs_with(dark, seeds);
      lit_[word] |= bits;
      fronts.push_back({word, bits});
    };
    for (Index step = 1; !fronts.empty(); ++step) {
      if (step % kStepsPerCheckpoint == 0) checkpoint();
      const auto [word, bits] = fronts.back();
      fronts.pop_back();
      for (const Index near : {word - pitch_, word, word + pitch_}) {
        if (near < begin || near >= end) continue;
        light(near, bits | bits << 1 | bits >> 1);
        light(near - 1, bits << 63);
        light(near + 1, bits >> 63);
      }
    }
  }

  void write(Index top, Index bottom) const {
    const bool is_direct = out_.has_dense_rows();
    const Scratch spare(is_direct ? 0 : out_.width());
    for (Index row = top; row < bottom; ++row) {
      Byte* const pixels = out_.at(image_, row, 0);
      kernel_.loops_.expand(lit_ + start_of(row), out_.width(), is_direct ? pixels : spare.data());
      if (!is_direct) out_.write(pixels, out_.width(), spare.data());
    }
  }

  const Hysteresis& kernel_;
  const Image &x_, &out_;
  const Index image_;
  const Index words_, pitch_, size_, bands_;
  const std::unique_ptr<u64[]> planes_;
  u64 *const candidates_, *const lit_;
};

Index Hysteresis::run(Arrays inputs, Arrays outputs) const {
  const ImagePair images = ImagePair::of(*target_.copy, inputs, outputs, 1, 1);
  const auto& [x, out] = images;
  require(x.channels() == 1 && x.height() == out.height() && x.width() == out.width(),
          "an operand has the wrong shape");
  if (outputs[0].size() == 0) return 1;
  return for_each_image(
      target_, x.batch(), 2 * x.height() * x.width(),
      [&](Index image, int threads) { Edges(*this, images, image, threads).run(); });
}

}  // namespace transom
