// The kernels that check a product's operands, cut it into blocks and share those among threads.
#pragma once

#include <string_view>
#include <vector>

#include "core/kernel.h"
#include "core/target.h"
#include "gemm/product.h"

namespace transom::gemm {

// What is known of a product before its operands are.
struct ProductConfig {
  Encoding input_encoding = {}, weight_encoding = {};
  Taps vertical = {1, 1, 1, 0}, horizontal = {1, 1, 1, 0};
  // Each batch entry is a group, which has its own channels of the bias and of the stage.
  bool grouped = false;

  // As in `OutputStage`. A list has an entry per channel, or one for all.
  Type output = Type::S32;
  bool in_floats = false;
  std::vector<s32> factors, terms;
  s32 zero_point = 0, low = 0, high = 0;
  f32 least = -__builtin_inff(), greatest = __builtin_inff();
  Activation activation = Activation::kNone;
  bool has_addend = false;
  // How many of `factors` and `terms`, in this order, each run brings as f32 inputs.
  int stage_inputs = 0;
};

// Takes b [..., K, N] and fills a buffer [..., 1, packed_bytes(K, N)], aligned to a cache line.
class Pack final : public Kernel {
 public:
  Pack(const Target& target, std::string_view method, const ProductConfig& config);

  Index packed_bytes(Index depth, Index columns) const;
  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Target target_;
  const Method& method_;
  Encoding input_encoding_, weight_encoding_;
  Index taps_;
};

// Takes x [..., images, H, W, C], b [..., K, N] or what `Pack` made of it, and perhaps a bias, and
// fills [..., images, OH, OW, N]. Missing axes count as 1, and the inputs' leading ones broadcast.
// An addend is the last input, and has the shape and the strides of the output. The stage's
// inputs come last too, each with one value or with one per channel along its last axis.
class Multiply final : public Kernel {
 public:
  Multiply(const Target& target, std::string_view method, const ProductConfig& config, bool packed);

  Index run(Arrays inputs, Arrays outputs) const override;

 private:
  Product describe(Arrays inputs, const Array& out, Index entries, const OutputStage& stage) const;
  Weights describe_weights(const Array& b, const Image& x, Index columns) const;

  Target target_;
  const Method& method_;
  ProductConfig config_;
  bool packed_;
  // How many channels the stage has entries for; 1 if one serves all.
  Index stage_channels_;
  Finish finish_;
};

}  // namespace transom::gemm
