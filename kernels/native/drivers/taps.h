// Which input pixels a sampled image's pixels are made of.
#pragma once

#include <optional>
#include <vector>

#include "ops/sample_loops.h"

namespace transom {

// For each output index along an axis: two input indices, and the weight of the second.
struct SampleTaps {
  SampleTaps(std::vector<s32> first, std::vector<s32> second, std::vector<f32> weights);

  bool fit(Index inputs, Index outputs) const {
    return std::ssize(first) == outputs && extent <= inputs;
  }

  bool are_in_sixteenths() const;

  std::vector<s32> first, second;
  std::vector<f32> weights;
  // The least length of an input.
  Index extent;
  // Whether the indices never decrease.
  bool is_sorted;
};

// The tables behind a `QuadTaps`.
class QuadTables {
 public:
  // None if the neighbours are out of order or too far apart, or the rows too short or too long.
  static std::optional<QuadTables> make(const SampleTaps& columns, Index in_width, Index channels,
                                        Index itemsize);

  // For u8 and weights that are all sixteenths.
  void pair_neighbours();

  QuadTaps taps() const;

 private:
  bool fill_for_bytes(const SampleTaps& columns);
  bool fill_for_floats(const SampleTaps& columns);

  Index channels_, in_row_bytes_, out_row_bytes_;
  std::vector<s32> left_, right_;
  std::vector<u32> left_picks_, right_picks_, sixteenths_;
  std::vector<f32> right_weights_;
};

}  // namespace transom
