// Dense images whose neighbours lie close together are blended in quads, straight from the input.
// Otherwise the output is cut into strips of columns. Going down one, the left and right neighbours
// are picked out of each input row once, however many output rows blend them.

#include "drivers/sample.h"

#include <algorithm>

#include "core/pool.h"

namespace transom {
namespace {

// A strip's four picked rows and its weights stay in the first-level cache, or nearly.
constexpr Index kStripBytes = 8 << 10;
// Making the tables for quads takes about as long as blending so many rows in strips.
constexpr Index kLeastRowsInQuads = 4;

// Whether each output is the mean of the next two inputs.
bool halves(const SampleTaps& taps) {
  for (Index at = 0; at < std::ssize(taps.first); ++at) {
    if (taps.first[at] != taps.first[0] + 2 * at || taps.second[at] != taps.first[at] + 1 ||
        taps.weights[at] != 0.5f) {
      return false;
    }
  }
  return true;
}

}  // namespace

class Sample::Strip {
 public:
  Strip(const Sample& sample, const ImagePair& images, Index begin, Index end)
      : sample_(sample),
        x_(images.x),
        out_(images.out),
        begin_(begin),
        pixels_(end - begin),
        source_begin_(std::ranges::min(own(sample.columns_.first))),
        source_pixels_(std::ranges::max(own(sample.columns_.second)) + 1 - source_begin_),
        count_(pixels_ * x_.channels()),
        row_bytes_(round_up(pixels_ * x_.pixel_bytes() + kSlackBytes, kCacheLineBytes)),
        scratch_(kRows * row_bytes_ +
                 (x_.has_dense_rows() ? 0 : source_pixels_ * x_.pixel_bytes())) {
    const SampleTaps& taps = sample.columns_;
    for (const int side : {0, 1}) {
      const std::span<const s32> indices = own(side ? taps.second : taps.first);
      for (const s32 index : indices)
        offsets_.push_back((index - source_begin_) * x_.pixel_bytes());
      roomy_[side] =
          std::ranges::find(indices, source_begin_ + source_pixels_ - 1) - indices.begin();
    }
    if (!sample.blend_) return;
    weights_.resize(std::max(count_, kLeastRowElements));
    for (Index pixel = 0; pixel < pixels_; ++pixel) {
      std::fill_n(&weights_[pixel * x_.channels()], x_.channels(), taps.weights[begin + pixel]);
    }
  }

  void compute(Index image, Index row) {
    const SampleTaps& taps = sample_.rows_;
    Byte* const place = out_.at(image, row, begin_);
    const Byte* const first = x_.at(image, taps.first[row], source_begin_);
    if (!sample_.blend_) return out_.write(place, pixels_, picked(first, nullptr));

    const Byte* const second = x_.at(image, taps.second[row], source_begin_);
    const Byte *upper = picked(first, second), *lower = picked(second, first);
    const bool is_direct = out_.has_dense_rows() && count_ >= kLeastRowElements;
    Byte* const results = is_direct ? place : buffer(kResults);
    sample_.blend_({upper, upper + row_bytes_, lower, lower + row_bytes_, weights_.data(),
                    taps.weights[row], results, std::ssize(weights_)});
    if (!is_direct) out_.write(place, pixels_, results);
  }

 private:
  // Two slots of a left and a right row come first.
  enum { kResults = 4, kRows };

  std::span<const s32> own(const std::vector<s32>& indices) const {
    return std::span(indices).subspan(begin_, pixels_);
  }

  Byte* buffer(Index number) const { return scratch_.data() + number * row_bytes_; }

  // The left neighbours from an input row; the right ones follow. The row `kept` stays as well.
  const Byte* picked(const Byte* source, const Byte* kept) {
    for (const int slot : {0, 1}) {
      if (held_[slot] == source) return buffer(2 * slot);
    }
    const int slot = held_[0] == kept;
    held_[slot] = source;
    if (!x_.has_dense_rows()) {
      x_.read(source, source_pixels_, buffer(kRows));
      source = buffer(kRows);
    }
    for (int side = 0; side < (sample_.blend_ ? 2 : 1); ++side) {
      sample_.loops_.pick(buffer(2 * slot + side), source, &offsets_[side * pixels_], pixels_,
                          roomy_[side], x_.pixel_bytes());
    }
    return buffer(2 * slot);
  }

  const Sample& sample_;
  const Image &x_, &out_;
  Index begin_, pixels_, source_begin_, source_pixels_, count_, row_bytes_;
  Scratch scratch_;
  std::vector<Index> offsets_;
  // For each side, how many offsets come before one of the last source pixel.
  Index roomy_[2];
  std::vector<f32> weights_;
  const Byte* held_[2] = {};
};

Sample::Sample(const Target& target, Type type, bool bilinear, SampleTaps rows, SampleTaps columns)
    : target_(target),
      loops_(target.find<SampleLoops>("sample")),
      type_(type),
      rows_(std::move(rows)),
      columns_(std::move(columns)) {
  if (!bilinear) return;
  if (type == Type::U16) {
    blend_ = loops_.blend_u16;
    return;
  }
  require(size_of(type) == 1 || type == Type::F32, "a blend takes 8 bits, u16 or f32");
  const auto by_type = [type](auto unsigned_bytes, auto signed_bytes, auto floats) {
    return type == Type::U8 ? unsigned_bytes : type == Type::S8 ? signed_bytes : floats;
  };
  blend_ = by_type(loops_.blend_u8, loops_.blend_s8, loops_.blend_f32);
  in_sixteenths_ = type == Type::U8 && rows_.are_in_sixteenths() && columns_.are_in_sixteenths();
  halves_ = in_sixteenths_ && loops_.halve && halves(rows_) && halves(columns_);
  blend_quads_ = in_sixteenths_ ? loops_.quads_in_sixteenths
                                : by_type(loops_.quads_u8, loops_.quads_s8, loops_.quads_f32);
}

Index Sample::run(Arrays inputs, Arrays outputs) const {
  const ImagePair images =
      ImagePair::of(*target_.copy, inputs, outputs, size_of(type_), size_of(type_));
  const Image& out = images.out;
  require(rows_.fit(images.x.height(), out.height()) && columns_.fit(images.x.width(), out.width()),
          "the taps do not fit the images");
  if (outputs[0].size() == 0) return 1;

  const bool is_dense = images.x.has_dense_rows() && out.has_dense_rows();
  if (halves_ && is_dense && 8 % out.channels() == 0 &&
      out.width() * out.channels() >= kLeastRowElements) {
    note_path("halves");
    return run_in_halves(images);
  }
  const Index work = outputs[0].size() * (blend_ ? 32 : 8);
  if (blend_quads_ && is_dense && out.batch() * out.height() >= kLeastRowsInQuads) {
    if (auto tables =
            QuadTables::make(columns_, images.x.width(), out.channels(), size_of(type_))) {
      if (in_sixteenths_) tables->pair_neighbours();
      note_path(in_sixteenths_ ? "sixteenths" : "quads");
      return run_in_quads(images, tables->taps(), work / 4);
    }
  }
  return run_in_strips(images, work);
}

Index Sample::run_in_halves(const ImagePair& images) const {
  const Image &x = images.x, &out = images.out;
  const Index rows = out.batch() * out.height(), count = out.width() * out.channels();
  return parallel_ranges(
      target_.threads, target_.windows(5 * rows * count, rows), rows, [&](Index begin, Index end) {
        for (Index number = begin; number < end; ++number) {
          const Index image = number / out.height(), row = number % out.height();
          const Byte* const upper = x.at(image, rows_.first[row], columns_.first[0]);
          loops_.halve(upper, upper + x.pitch(), out.channels(), count, out.at(image, row, 0));
        }
      });
}

Index Sample::run_in_quads(const ImagePair& images, const QuadTaps& taps, Index work) const {
  const Image &x = images.x, &out = images.out;
  const Index rows = out.batch() * out.height();
  return parallel_ranges(
      target_.threads, target_.windows(work, rows), rows, [&](Index begin, Index end) {
        for (Index number = begin; number < end; ++number) {
          const Index image = number / out.height(), row = number % out.height();
          blend_quads_(taps, x.at(image, rows_.first[row], 0), x.at(image, rows_.second[row], 0),
                       rows_.weights[row], out.at(image, row, 0));
        }
      });
}

Index Sample::run_in_strips(const ImagePair& images, Index work) const {
  const Image& out = images.out;
  const Index strips =
      std::min(divide_up(out.width() * out.pixel_bytes(), kStripBytes), out.width());
  const Index rows = out.batch() * out.height();
  return parallel_ranges(target_.threads, target_.windows(work, strips * rows), strips * rows,
                         [&](Index begin, Index end) {
                           while (begin < end) {
                             const Index number = begin / rows;
                             Strip strip(*this, images, share_start(out.width(), strips, number),
                                         share_start(out.width(), strips, number + 1));
                             for (; begin < std::min(end, (number + 1) * rows); ++begin)
                               strip.compute(begin % rows / out.height(), begin % out.height());
                           }
                         });
}

}  // namespace transom
