// Fourier transforms of the lines along one axis, for any strides.
#pragma once

#include <vector>

#include "core/kernel.h"
#include "core/nest.h"
#include "core/target.h"
#include "ops/fft_loops.h"

namespace transom {

// Does what `fft.Transform` describes. It takes x, the twiddles and three tables of factors, which
// may be empty: for before, for `FftBlock::between`, and for after. It fills the output.
//
// With a `fold` of 0, each lane has a line. Otherwise each line is seen as a matrix: the passes
// before `fold` run down its columns, which become the rows of a second matrix, and the others run
// down the columns of that. A further output [lines, rows, pitch, 2] is room for some of those.
class Fft final : public Kernel {
 public:
  Fft(const Target& target, std::vector<FftPass> passes, Index fold, int axis, bool swapped,
      f32 scale);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Index run_whole(const FftBlock& line, const Nest& lines) const;
  Index run_folded(const FftBlock& line, const Nest& lines, const Array& matrices) const;
  template <class Place>
  Index share(const FftBlock& model, Index blocks, const Place& place) const;

  Target target_;
  const FftLoops& loops_;
  std::vector<FftPass> passes_;
  Index fold_, length_ = 1;
  int axis_;
  bool swapped_;
  f32 scale_;
  // For the passes before the fold, and for the others.
  std::vector<Index> orders_[2];
};

}  // namespace transom
