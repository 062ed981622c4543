#include "drivers/detector.h"

#include <cstring>

#include "core/pool.h"
#include "drivers/bordered_image.h"

namespace transom {
namespace {

constexpr Index kTileRowBytes = 2048, kTileRows = 32;
// The loops take about as long for a pixel as moving this many of its copies does.
constexpr Index kPasses = 8;

// Of equal parts of `length`, none longer than `most`.
Index even_part(Index length, Index most) { return divide_up(length, divide_up(length, most)); }

}  // namespace

class Detector::Job {
 public:
  Job(const Detector& kernel, const std::vector<Image>& inputs, const Image& out)
      : kernel_(kernel),
        inputs_(inputs),
        out_(out),
        rows_(even_part(out.height(), std::max(kTileRows, 4 * kernel.size_))),
        columns_(even_part(out.width(), divide_up(kTileRowBytes, inputs[0].pixel_bytes()))),
        bands_(divide_up(out.height(), rows_)),
        strips_(divide_up(out.width(), columns_)) {}

  Index tiles() const { return out_.batch() * bands_ * strips_; }

  void run(Index begin, Index end) const {
    const Image& x = inputs_[0];
    const Index halo = kernel_.size_ - 1;
    const Index length = round_up((columns_ + halo) * x.channels(), kCacheLineBytes) +
                         2 * kLeastTileRow;  // of every row in the scratch memory
    const Index pitch = length * kernel_.itemsize_, copy_bytes = (rows_ + halo) * pitch;
    const Index work_bytes = length * sizeof(s64), spare_pitch = length * kernel_.out_itemsize_;
    const Scratch scratch(2 * copy_bytes + 3 * work_bytes + rows_ * spare_pitch);
    Byte* const work = scratch.data() + 2 * copy_bytes;
    Byte* const spare = work + 3 * work_bytes;

    PaddedTile tile{};
    std::ranges::copy(kernel_.settings_, tile.settings);
    for (int each = 0; each < 3; ++each) tile.work[each] = work + each * work_bytes;
    tile.pitch = pitch, tile.channels = x.channels(), tile.size = kernel_.size_;
    tile.height = x.height(), tile.width = x.width();
    for (Index number = begin; number < end; ++number) {
      checkpoint();
      const Index image = number / strips_ / bands_;
      const Index top = number / strips_ % bands_ * rows_, left = number % strips_ * columns_;
      const Index columns = std::min(columns_, out_.width() - left);
      tile.rows = std::min(rows_, out_.height() - top);
      tile.top = top - kernel_.rows_.before, tile.left = left - kernel_.columns_.before;
      for (Index each = 0; each < std::ssize(inputs_); ++each) {
        const BorderedImage source(inputs_[each], kernel_.border_, 0);
        Byte* const copy = scratch.data() + each * copy_bytes;
        for (Index row = 0; row < tile.rows + halo; ++row)
          source.read(image, tile.top + row, tile.left, columns + halo, copy + row * pitch);
        tile.inputs[each] = copy;
      }

      const bool is_direct = out_.has_dense_rows() && columns * x.channels() >= kLeastTileRow;
      tile.count = std::max(columns * x.channels(), kLeastTileRow);
      tile.out = is_direct ? out_.at(image, top, left) : spare;
      tile.out_pitch = is_direct ? out_.pitch() : spare_pitch;
      kernel_.loops_.run(tile);
      for (Index row = 0; row < tile.rows; ++row) {
        Byte* const results = tile.out + row * tile.out_pitch;
        clear_margin(results, top + row, left, columns);
        if (!is_direct) out_.write(out_.at(image, top + row, left), columns, results);
      }
    }
  }

 private:
  void clear_margin(Byte* results, Index row, Index left, Index columns) const {
    const bool is_inner = row >= kernel_.rows_.first && row < kernel_.rows_.stop;
    const Index first = std::clamp<Index>(kernel_.columns_.first - left, 0, columns);
    const Index stop = is_inner ? std::clamp(kernel_.columns_.stop - left, first, columns) : first;
    const Index bytes = out_.pixel_bytes();
    if (first) std::memset(results, 0, first * bytes);
    if (stop < columns) std::memset(results + stop * bytes, 0, (columns - stop) * bytes);
  }

  const Detector& kernel_;
  const std::vector<Image>& inputs_;
  const Image& out_;
  Index rows_, columns_, bands_, strips_;
};

Detector::Detector(const Target& target, std::string_view name, const std::vector<Type>& types,
                   Index size, Side rows, Side columns, Border border, Index input_count,
                   std::vector<f64> settings)
    : target_(target),
      loops_(target.find<DetectorLoops>(name, types)),
      itemsize_(size_of(types.at(0))),
      out_itemsize_(size_of(types.at(input_count))),
      size_(size),
      rows_(rows),
      columns_(columns),
      border_(border),
      input_count_(input_count),
      settings_(std::move(settings)) {
  require(size >= 1 && input_count <= std::ssize(PaddedTile{}.inputs) &&
              settings_.size() <= std::size(PaddedTile{}.settings),
          "a setting is out of range");
}

Index Detector::run(Arrays inputs, Arrays outputs) const {
  require(std::ssize(inputs) == input_count_ && outputs.size() == 1, "wrong operand count");
  const Image out(*target_.copy, outputs[0], out_itemsize_);
  if (outputs[0].size() == 0) return 1;
  std::vector<Image> images;
  for (const Array& input : inputs) {
    const Image& x = images.emplace_back(*target_.copy, input, itemsize_);
    require(input.size() > 0 && x.batch() == out.batch() && x.channels() == out.channels(),
            "an operand has the wrong shape");
  }
  const Job job(*this, images, out);
  const Index windows = target_.windows(kPasses * inputs[0].bytes(), job.tiles());
  return parallel_ranges(target_.threads, windows, job.tiles(),
                         [&](Index begin, Index end) { job.run(begin, end); });
}

}  // namespace transom
