// The separable driver: resize's filters, on [..., H, W, C] images. See ops/vision/separable.py.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "core/target.h"
#include "drivers/image.h"
#include "ops/separable_loops.h"

namespace transom {

// For each output along an axis, the inputs that it sums and the bits of their weights.
class FilterTable {
 public:
  FilterTable(std::vector<s32> first, std::vector<s32> counts, std::vector<u32> weights);

  Index outputs() const { return std::ssize(first_); }
  Index most_taps() const { return stride_; }
  bool fits(Index inputs, Index outputs) const;
  // How many outputs read about so many inputs, or four times the taps if that is more.
  Index outputs_from(Index inputs) const;
  // The taps of some outputs. Their `origin` and `inputs` say what they read.
  FilterPass pass(Index begin, Index end) const;

 private:
  std::vector<s32> first_, counts_;
  std::vector<u32> weights_;
  Index stride_;
};

class Separable final : public Kernel {
 public:
  // The first pass gives the type `between`.
  Separable(const Target& target, Type type, Type between, FilterTable rows, FilterTable columns,
            bool rows_first, f32 scale);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Index run_tiles(const ImagePair& images) const;
  void run_tile(const ImagePair& images, Index image, Index row, Index column, FilterPass down,
                FilterPass across) const;

  Target target_;
  Index itemsize_, between_itemsize_;
  FilterTable rows_, columns_;
  bool rows_first_;
  f32 scale_;
  const SeparableLoops &down_, &across_;
};

}  // namespace transom
