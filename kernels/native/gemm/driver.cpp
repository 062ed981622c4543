#include "gemm/driver.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/pool.h"
#include "gemm/partition.h"

namespace transom::gemm {
namespace {

constexpr int kImageRank = 4, kMatrixRank = 2;
// A block is long work, so threads can afford to take them nearly one by one.
constexpr Index kWindowsPerThread = 32;
// A launch can stop between its blocks. This is in the units of `cost_in_bytes`.
constexpr double kMostBlockBytes = 1 << 29;

// Counts from the end, so the last is 1.
Axis axis_from_end(const Array& array, int position) {
  if (position > array.rank) return {1, 0};
  return {array.shape[array.rank - position], array.strides[array.rank - position]};
}

Image image_of(const Array& array) {
  return {array.data, axis_from_end(array, 4), axis_from_end(array, 3), axis_from_end(array, 2),
          axis_from_end(array, 1)};
}

Matrix matrix_of(const Array& array) {
  return {array.data, axis_from_end(array, 2), axis_from_end(array, 1)};
}

// The leading axes of an output, along which a job is a batch of separate products.
class Batch {
 public:
  Batch(const Array& out, int inner_rank) : out_(out), inner_rank_(inner_rank) {}

  Index entries() const {
    Index count = 1;
    for (int axis = 1; axis <= rank(); ++axis) count *= size(axis);
    return count;
  }

  void require_broadcasts(const Array& operand, int inner_rank) const {
    for (int axis = 1; axis <= operand.rank - inner_rank; ++axis) {
      const Index given = axis_from_end(operand, inner_rank + axis).size;
      require(given == 1 || given == size(axis), "the batch axes do not broadcast");
    }
  }

  Byte* entry_of(const Array& operand, int inner_rank, Index entry) const {
    Byte* data = operand.data;
    for (int axis = 1; entry > 0; entry /= size(axis++)) {
      const Axis own = axis_from_end(operand, inner_rank + axis);
      if (own.size > 1) data += entry % size(axis) * own.stride;
    }
    return data;
  }

 private:
  int rank() const { return out_.rank - inner_rank_; }
  Index size(int axis) const { return axis_from_end(out_, inner_rank_ + axis).size; }

  const Array& out_;
  int inner_rank_;
};

void require_packed(const Array& array, Index bytes) {
  const Matrix buffer = matrix_of(array);
  require(bytes > 0, "the method cannot pack weights of this shape");
  require(array.itemsize == 1 && buffer.depth.size == 1 && buffer.columns.size == bytes &&
              buffer.columns.stride == 1,
          "the packed weights have the wrong size");
  auto address_bits = reinterpret_cast<std::uintptr_t>(array.data);
  for (int axis = 0; axis < array.rank - kMatrixRank; ++axis) address_bits |= array.strides[axis];
  require(address_bits % kCacheLineBytes == 0, "the packed weights are not aligned");
}

Index itemsize_of(const Method& method, Encoding encoding) {
  require(!encoding.is_half || method.itemsize == sizeof(f32), "the method takes no floats");
  return encoding.is_half ? sizeof(f16) : method.itemsize;
}

Index distance_to_addend(const Array& addend, const Array& out) {
  bool is_alike = addend.itemsize == out.itemsize && addend.rank == out.rank;
  for (int axis = 0; is_alike && axis < out.rank; ++axis) {
    is_alike = addend.shape[axis] == out.shape[axis] &&
               (out.shape[axis] == 1 || addend.strides[axis] == out.strides[axis]);
  }
  require(is_alike, "the addend does not lie as the output does");
  return addend.data - out.data;
}

Finish choose_finish(const Target& target, const Method& method, const ProductConfig& config) {
  if (method.itemsize == sizeof(f32)) {
    require(config.output == (config.input_encoding.is_half ? Type::F16 : Type::F32),
            "a float product's output has the type of x");
    return target.find<FloatFinishes>("float_finishes").by_activation[int(config.activation)];
  }
  require(config.activation == Activation::kNone && !config.has_addend,
          "only floats take an activation or an addend");
  const Finishes& finishes = target.find<Finishes>("finishes");
  if (config.output == Type::S32) return finishes.to_s32;
  if (config.output == Type::S64) return finishes.to_s64;
  require(!config.terms.empty() && config.terms.size() == config.factors.size(),
          "a scaled output needs as many factors as terms");
  if (config.output == Type::F32 && config.in_floats) return finishes.to_scaled_f32;
  require(size_of(config.output) == 1, "a product has no such output");
  const auto is_shift = [](s32 term) { return term >= -31 && term <= 63; };
  require(config.in_floats || std::ranges::all_of(config.terms, is_shift),
          "a shift is out of range");
  return config.output == Type::U8 ? finishes.to_u8 : finishes.to_s8;
}

// Lets a whole strip be read from any entry.
void extend_by_a_strip(std::vector<s32>& values) {
  if (!values.empty()) values.resize(values.size() + kStripColumns, s32{values.back()});
}

// The bits of a stage's input for each channel, and for a strip more.
std::vector<s32> per_channel(const Array& input, Index channels) {
  const Axis last = axis_from_end(input, 1);
  require(input.itemsize == sizeof(f32) && input.size() == last.size &&
              (last.size == 1 || last.size == channels),
          "a stage's input has the wrong type or shape");
  std::vector<s32> bits(channels + kStripColumns);
  const Index stride = last.size == 1 ? 0 : last.stride;
  for (Index at = 0; at < channels; ++at)
    std::memcpy(&bits[at], input.data + at * stride, sizeof(s32));
  return bits;
}

// About how many bytes a copy moves in the time that one product takes.
double cost_in_bytes(const Product& product, Index itemsize) {
  const Image& out = product.out;
  const double rows = double(out.batch.size) * out.height.size * out.width.size;
  const double depth = double(product.b.matrix.depth.size) * itemsize;
  return out.channels.size * (depth + rows * (depth / 4 + 8));
}

// How many threads are worth waking for a job.
int threads_for(const Target& target, double bytes) {
  return static_cast<int>(
      target.windows(static_cast<Index>(std::min(bytes, 1e15)), target.threads));
}

}  // namespace

Pack::Pack(const Target& target, std::string_view method, const ProductConfig& config)
    : target_(target),
      method_(target.find<Method>(method)),
      input_encoding_(config.input_encoding),
      weight_encoding_(config.weight_encoding),
      taps_(config.vertical.count * config.horizontal.count) {
  require(method_.pack, "the method takes no packed weights");
}

Index Pack::packed_bytes(Index depth, Index columns) const {
  return method_.packed_bytes(depth, columns);
}

Index Pack::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 1 && outputs.size() == 1, "packing takes one operand and fills one");
  const Array &b = inputs[0], &packed = outputs[0];
  const Weights weights = {matrix_of(b), nullptr, weight_encoding_, input_encoding_, taps_};
  require(b.itemsize == itemsize_of(method_, weight_encoding_), "b has the wrong type");
  require(taps_ > 0 && weights.matrix.depth.size % taps_ == 0, "b has the wrong shape");
  require_packed(packed, packed_bytes(weights.matrix.depth.size, weights.matrix.columns.size));
  const Batch batch(packed, kMatrixRank);
  batch.require_broadcasts(b, kMatrixRank);

  const Index parts = divide_up(weights.matrix.columns.size, kPackedColumns);
  const Index pieces = batch.entries() * parts,
              windows = target_.windows(2 * packed.bytes(), pieces);
  return parallel_ranges(target_.threads, windows, pieces, [&](Index begin, Index end) {
    Byte* scratch = thread_scratch(method_.scratch_bytes);
    Weights entry = weights;
    for (Index piece = begin; piece < end; ++piece) {
      checkpoint();
      entry.matrix.data = batch.entry_of(b, kMatrixRank, piece / parts);
      method_.pack(entry, piece % parts * kPackedColumns,
                   batch.entry_of(packed, kMatrixRank, piece / parts), scratch);
    }
  });
}

Multiply::Multiply(const Target& target, std::string_view method, const ProductConfig& config,
                   bool packed)
    : target_(target),
      method_(target.find<Method>(method)),
      config_(config),
      packed_(packed),
      stage_channels_(std::max<Index>(std::ssize(config.factors), 1)),
      finish_(choose_finish(target, method_, config)) {
  require(!packed || method_.pack, "the method takes no packed weights");
  for (const Taps& taps : {config.vertical, config.horizontal}) {
    require(taps.count >= 1 && taps.stride >= 1 && taps.dilation >= 1 && taps.padding >= 0,
            "the filter's geometry is invalid");
  }
  require(config.stage_inputs == 0 || (config.stage_inputs > 0 && config.stage_inputs <= 2 &&
                                       config.in_floats && config.output == Type::F32),
          "only sums that are scaled to f32 take their stage from inputs");
  extend_by_a_strip(config_.factors);
  extend_by_a_strip(config_.terms);
}

Weights Multiply::describe_weights(const Array& b, const Image& x, Index columns) const {
  const Index taps = config_.vertical.count * config_.horizontal.count;
  const Index depth = method_.depthwise ? taps : taps * x.channels.size;
  Weights weights = {matrix_of(b), nullptr, config_.weight_encoding, config_.input_encoding, taps};
  if (packed_) {
    require_packed(b, method_.packed_bytes(depth, columns));
    weights.matrix = {nullptr, {depth, 0}, {columns, 0}};
    weights.packed = b.data;
  }
  require(packed_ || b.itemsize == itemsize_of(method_, weights.encoding), "b has the wrong type");
  require(weights.matrix.depth.size == depth && weights.matrix.columns.size == columns,
          "b has the wrong shape");
  require(!method_.depthwise || (x.channels.size > 0 && columns % x.channels.size == 0),
          "the output's channels are no multiple of the input's");
  return weights;
}

Product Multiply::describe(Arrays inputs, const Array& out, Index entries,
                           const OutputStage& stage) const {
  const Image x = image_of(inputs[0]), image = image_of(out);
  require(inputs[0].itemsize == itemsize_of(method_, config_.input_encoding) &&
              out.itemsize == size_of(config_.output),
          "an operand has the wrong type");
  require(x.batch.size == image.batch.size, "the output has another number of images");
  const Index channels = image.channels.size * (config_.grouped ? entries : 1);
  require(stage_channels_ == 1 || stage_channels_ == channels, "the stage has the wrong length");
  const Array* bias =
      std::ssize(inputs) - config_.has_addend - config_.stage_inputs > 2 ? &inputs[2] : nullptr;
  const Index bias_size = config_.input_encoding.is_half ? 2 : 4;
  require(!bias || (bias->itemsize == bias_size && bias->rank == 1 && bias->shape[0] == channels),
          "the bias has the wrong type or length");
  const Product product = {
      .x = x,
      .vertical = config_.vertical,
      .horizontal = config_.horizontal,
      .b = describe_weights(inputs[1], x, image.channels.size),
      .out = image,
      .bias = bias ? bias->data : nullptr,
      .bias_stride = bias ? bias->strides[0] : 0,
      .addend = config_.has_addend ? distance_to_addend(inputs.back(), out) : 0,
      .first_channel = 0,
      .stage = stage,
      .finish = finish_,
  };
  require(!method_.accepts || method_.accepts(product), "the method cannot do this product");
  return product;
}

Index Multiply::run(Arrays inputs, Arrays outputs) const {
  const Index operands = std::ssize(inputs) - config_.has_addend - config_.stage_inputs;
  require((operands == 2 || operands == 3) && outputs.size() == 1,
          "a product takes two or three operands and fills one");
  const Array &x = inputs[0], &b = inputs[1], &out = outputs[0];
  if (out.size() == 0) return 1;
  const Batch batch(out, kImageRank);
  batch.require_broadcasts(x, kImageRank);
  batch.require_broadcasts(b, kMatrixRank);
  const Index entries = batch.entries();
  OutputStage stage = {config_.output,       config_.in_floats,   config_.factors.data(),
                       config_.terms.data(), stage_channels_ > 1, config_.zero_point,
                       config_.low,          config_.high,        config_.least,
                       config_.greatest,     config_.activation};
  std::vector<s32> factors, terms;
  if (config_.stage_inputs > 0) {
    const Index channels = axis_from_end(out, 1).size * (config_.grouped ? entries : 1);
    factors = per_channel(inputs[operands], channels);
    terms = config_.stage_inputs > 1 ? per_channel(inputs[operands + 1], channels)
                                     : std::vector<s32>(factors.size(), config_.terms[0]);
    stage.factors = factors.data(), stage.terms = terms.data(), stage.channel_step = 1;
  }
  const Product first = describe(inputs, out, entries, stage);

  const double cost = entries * cost_in_bytes(first, method_.itemsize);
  const int threads = threads_for(target_, cost);
  const Cuts cuts = method_.cuts(first);
  const int shares = threads == 1 ? 1 : threads * cuts.blocks_per_thread;
  const int rounds = static_cast<int>(std::clamp(cost / kMostBlockBytes / shares, 1.0, 1e4));
  const Partition partition(cuts, entries, shares * rounds);
  const Index blocks = partition.blocks(), pieces = entries * blocks;
  const Index windows = threads == 1 ? 1 : std::min<Index>(pieces, threads * kWindowsPerThread);
  return parallel_ranges(threads, windows, pieces, [&](Index begin, Index end) {
    Byte* scratch = thread_scratch(method_.scratch_bytes);
    Product product = first;
    for (Index piece = begin; piece < end; ++piece) {
      checkpoint();
      const Index entry = piece / blocks;
      product.x.data = batch.entry_of(x, kImageRank, entry);
      product.out.data = batch.entry_of(out, kImageRank, entry);
      (packed_ ? product.b.packed : product.b.matrix.data) = batch.entry_of(b, kMatrixRank, entry);
      if (config_.grouped) product.first_channel = entry * product.out.channels.size;
      method_.run(product, partition.block(piece % blocks), scratch);
    }
  });
}

}  // namespace transom::gemm
