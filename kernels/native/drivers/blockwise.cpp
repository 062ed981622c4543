#include "drivers/blockwise.h"

#include <algorithm>

#include "core/nest.h"
#include "core/pool.h"

namespace transom {
namespace {

Type float_type(const Array& array) {
  require(array.itemsize == 2 || array.itemsize == 4, "an operand has the wrong type");
  return array.itemsize == 2 ? Type::F16 : Type::F32;
}

// The last axis.
Plane row_of(const Array& array) {
  require(array.rank > 0, "an operand has the wrong rank");
  return {array.data, 0, array.strides[array.rank - 1], float_type(array)};
}

const Byte* panels_of(const Array& array, Index panels, Index length, Index columns) {
  require(array.rank == 3 && array.shape[0] == panels && array.shape[1] == length &&
              array.shape[2] == columns,
          "an operand has the wrong shape");
  require(array.size() == 0 || broadcast(&array, 1).is_dense(0, array.itemsize),
          "panels must be dense");
  return array.data;
}

}  // namespace

Blockwise::Blockwise(const Target& target, int bits)
    : target_(target), loops_(target.find<BlockwiseLoops>(std::to_string(bits))), bits_(bits) {}

Index Blockwise::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 5 && outputs.size() == 1, "wrong operand count");
  const Array &words = inputs[1], &scales = inputs[2], &zero_points = inputs[3], &bias = inputs[4];
  Array leading[] = {outputs[0], inputs[0]};
  if (outputs[0].size() == 0) return 1;

  BlockwiseProduct whole{};
  whole.out = row_of(leading[0]);
  whole.a = row_of(leading[1]);
  whole.columns = leading[0].shape[--leading[0].rank];
  whole.depth = leading[1].shape[--leading[1].rank];
  require(words.rank == 3 && scales.rank == 3, "an operand has the wrong rank");
  require(words.itemsize == 4 && zero_points.itemsize == 1, "an operand has the wrong type");
  const Index width = loops_.panel_columns, panels = divide_up(whole.columns, width);
  const Index blocks = whole.blocks = scales.shape[1];
  const Index block_words = blocks ? words.shape[1] / blocks : 1;
  whole.block_values = block_words * 32 / bits_;
  require(block_words > 0 && whole.depth <= blocks * whole.block_values, "too few weights");
  whole.words = panels_of(words, panels, blocks * block_words, width);
  whole.scales = panels_of(scales, panels, blocks, width);
  whole.scale_type = float_type(scales);
  if (zero_points.size()) whole.zero_points = panels_of(zero_points, panels, blocks, width);
  if (bias.size()) {
    require(bias.rank == 1 && bias.shape[0] == whole.columns, "the bias has the wrong shape");
    whole.bias = row_of(bias);
  }

  const Nest rows = broadcast(leading, 2);
  const Index bands = divide_up(rows.size(), BlockwiseProduct::kMostRows), pieces = bands * panels;
  // A multiply-add counts as half a byte moved, and making a weight as two.
  const Index work = whole.columns * (whole.depth + 1) * (rows.size() + 4) / 2;
  return parallel_ranges(target_.threads, target_.windows(work, pieces), pieces,
                         [&](Index begin, Index end) {
                           const Scratch scratch(loops_.scratch_bytes);
                           BlockwiseProduct product = whole;
                           for (Index band = begin / panels; band * panels < end; ++band) {
                             const Index top = share_start(rows.size(), bands, band);
                             product.rows = share_start(rows.size(), bands, band + 1) - top;
                             Cursor cursor(rows, top);
                             for (Index row = 0; row < product.rows; ++row, cursor.advance()) {
                               product.out_rows[row] = whole.out.data + cursor.offset(0);
                               product.a_rows[row] = whole.a.data + cursor.offset(1);
                             }
                             loops_.multiply(product, std::max<Index>(begin - band * panels, 0),
                                             std::min(end - band * panels, panels), scratch.data());
                           }
                         });
}

}  // namespace transom
