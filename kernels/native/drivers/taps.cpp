#include "drivers/taps.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/array.h"

namespace transom {
namespace {

// Every row reads the tables through, so they have to stay in the second-level cache.
constexpr Index kMostRowElements = 32 << 10;
// A pick's lowest byte chooses a byte, and these clear the other three.
constexpr u32 kWidening = 0x80808000;

}  // namespace

SampleTaps::SampleTaps(std::vector<s32> first_indices, std::vector<s32> second_indices,
                       std::vector<f32> second_weights)
    : first(std::move(first_indices)),
      second(std::move(second_indices)),
      weights(std::move(second_weights)) {
  require(!first.empty() && second.size() == first.size() && weights.size() == first.size(),
          "taps need one length");
  require(std::ranges::min(first) >= 0 && std::ranges::equal(first, second, std::less_equal()),
          "a tap is negative, or after its second");
  extent = Index{std::ranges::max(second)} + 1;
  is_sorted = std::ranges::is_sorted(first) && std::ranges::is_sorted(second);
}

bool SampleTaps::are_in_sixteenths() const {
  return std::ranges::all_of(weights, [](f32 weight) {
    return weight >= 0 && weight <= 1 && 16 * weight == std::floor(16 * weight);
  });
}

std::optional<QuadTables> QuadTables::make(const SampleTaps& columns, Index in_width,
                                           Index channels, Index itemsize) {
  const Index elements = std::ssize(columns.first) * channels;
  QuadTables tables;
  tables.channels_ = channels;
  tables.in_row_bytes_ = in_width * channels * itemsize;
  tables.out_row_bytes_ = elements * itemsize;
  if (!columns.is_sorted || elements < kLeastRowElements || elements > kMostRowElements ||
      tables.in_row_bytes_ < kQuadBytes || tables.in_row_bytes_ > INT32_MAX)
    return std::nullopt;
  if (itemsize == 1 ? tables.fill_for_bytes(columns) : tables.fill_for_floats(columns))
    return tables;
  return std::nullopt;
}

bool QuadTables::fill_for_bytes(const SampleTaps& columns) {
  const Index padded = round_up(out_row_bytes_, kLeastRowElements);
  left_.resize(padded / kQuadElements);
  left_picks_.resize(padded);
  right_picks_.resize(padded);
  right_weights_.resize(padded);
  Index column = 0, channel = 0;
  for (Index entry = 0; entry < padded; entry += kQuadElements) {
    if (entry == padded - kLeastRowElements) {
      column = (out_row_bytes_ - kLeastRowElements) / channels_;
      channel = (out_row_bytes_ - kLeastRowElements) % channels_;
    }
    Index lefts[kQuadElements], rights[kQuadElements];
    for (Index lane = 0; lane < kQuadElements; ++lane) {
      lefts[lane] = columns.first[column] * channels_ + channel;
      rights[lane] = columns.second[column] * channels_ + channel;
      right_weights_[entry + lane] = columns.weights[column];
      if (++channel == channels_) channel = 0, ++column;
    }
    const Index start = std::min(std::ranges::min(lefts), in_row_bytes_ - kQuadBytes);
    if (std::ranges::max(rights) >= start + kQuadBytes) return false;
    left_[entry / kQuadElements] = static_cast<s32>(start);
    for (Index lane = 0; lane < kQuadElements; ++lane) {
      left_picks_[entry + lane] = kWidening | static_cast<u32>(lefts[lane] - start);
      right_picks_[entry + lane] = kWidening | static_cast<u32>(rights[lane] - start);
    }
  }
  return true;
}

bool QuadTables::fill_for_floats(const SampleTaps& columns) {
  if (channels_ < 2 || channels_ > kQuadElements) return false;
  const s32 pixel_bytes = static_cast<s32>(channels_ * sizeof(f32));
  for (size_t column = 0; column < columns.first.size(); ++column) {
    left_.push_back(columns.first[column] * pixel_bytes);
    right_.push_back(columns.second[column] * pixel_bytes);
    right_weights_.insert(right_weights_.end(), kQuadElements, columns.weights[column]);
  }
  return true;
}

void QuadTables::pair_neighbours() {
  sixteenths_.resize(left_picks_.size());
  for (size_t entry = 0; entry < left_picks_.size(); ++entry) {
    const u32 right = static_cast<u32>(16 * right_weights_[entry]);
    left_picks_[entry] = right_picks_[entry] << 16 | (left_picks_[entry] & 0xFFFF);
    sixteenths_[entry] = (16 - right) << 16 | right;
  }
}

QuadTaps QuadTables::taps() const {
  return {left_.data(),
          right_.data(),
          reinterpret_cast<const Byte*>(left_picks_.data()),
          reinterpret_cast<const Byte*>(right_picks_.data()),
          right_weights_.data(),
          sixteenths_.data(),
          std::ssize(left_),
          channels_,
          in_row_bytes_,
          out_row_bytes_};
}

}  // namespace transom
