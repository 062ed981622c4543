#include "drivers/steps.h"

#include <algorithm>
#include <cstring>

#include "core/pool.h"
#include "ops/reduce_loops.h"

namespace transom {
namespace {

// So many rows go through all the steps together, while their registers stay in the cache.
constexpr Index kMostRows = 48;

bool overlap(Register a, Register b) {
  return a.offset < b.offset + b.bytes() && b.offset < a.offset + a.bytes();
}

// An axis counted from the last. One that an operand lacks broadcasts.
Index size_at(const Array& array, int axis) {
  return axis < array.rank ? array.shape[array.rank - 1 - axis] : 1;
}

Index stride_at(const Array& array, int axis) {
  return size_at(array, axis) == 1 ? 0 : array.strides[array.rank - 1 - axis];
}

// An operand [callers, T, N, length] or [callers, N, length], as a register's counterpart.
class Vectors {
 public:
  Vectors(const Array& array, Register place, bool has_time, Index batch)
      : array_(array), place_(place), callers_axis_(has_time ? 3 : 2), batch_(batch) {}

  void load(Byte* registers, Index row, Index step = 0) const {
    copy(registers + place_.offset, array_.itemsize, find(row, step), stride_at(array_, 0));
  }

  void store(const Byte* registers, Index row, Index step = 0) const {
    copy(find(row, step), stride_at(array_, 0), registers + place_.offset, array_.itemsize);
  }

  // For a vector whose elements are adjacent; another thread is likely to have written it.
  void prefetch(Index row, Index step) const {
    const Byte* start = find(row, step);
    for (Index at = 0; at < place_.bytes(); at += kCacheLineBytes)
      __builtin_prefetch(start + at, 0, 2);
  }

  void fill(Byte value, Index row, Index step) const {
    const Byte element[] = {value, value, value, value};
    copy(find(row, step), stride_at(array_, 0), element, 0);
  }

 private:
  Byte* find(Index row, Index step) const {
    return array_.data + row / batch_ * stride_at(array_, callers_axis_) +
           step * stride_at(array_, 2) + row % batch_ * stride_at(array_, 1);
  }

  void copy(Byte* to, Index to_stride, const Byte* from, Index from_stride) const {
    const Index size = array_.itemsize;
    if (to_stride == size && from_stride == size)
      return void(std::memcpy(to, from, place_.bytes()));
    for (Index at = 0; at < place_.length; ++at) {
      std::memcpy(to + at * to_stride, from + at * from_stride, size);
    }
  }

  const Array& array_;
  Register place_;
  int callers_axis_;
  Index batch_;
};

// `outer` has the sizes before the last axis, innermost first.
void require_shape(const Array& array, Register place, std::initializer_list<Index> outer) {
  bool fits = array.itemsize == size_of(place.type) && size_at(array, 0) == place.length;
  int axis = 0;
  for (Index size : outer) fits &= ++axis >= array.rank || size_at(array, axis) == size;
  require(fits && array.itemsize <= 4, "an operand has the wrong type or shape");
}

template <class T>
void total(Byte* row, Register out, Register x) {
  const T* terms = reinterpret_cast<const T*>(row + x.offset);
  T partials[kPartials] = {};
  Index first = 0;
  for (; first + kPartials <= x.length; first += kPartials) {
    for (Index at = 0; at < kPartials; ++at) partials[at] += terms[first + at];
  }
  for (Index at = first; at < x.length; ++at) partials[at - first] += terms[at];
  for (Index half = kPartials / 2; half; half /= 2) {
    for (Index at = 0; at < half; ++at) partials[at] += partials[at + half];
  }
  std::fill_n(reinterpret_cast<T*>(row + out.offset), out.length, partials[0]);
}

}  // namespace

Cell::Cell(Index row_bytes, Register projected, Register length, std::vector<Register> states)
    : row_bytes_(row_bytes), projected_(projected), length_(length), states_(std::move(states)) {
  require(row_bytes % kCacheLineBytes == 0 && !states_.empty() && length.bytes() == sizeof(s32),
          "the cell's layout is invalid");
  for (Register each : {projected, length}) require_inside(each, each.length);
  for (Register each : states_) require_inside(each, each.length);
}

void Cell::require_inside(Register place, Index length) const {
  require(place.offset >= 0 && length > 0 && place.offset % size_of(place.type) == 0 &&
              place.offset + length * size_of(place.type) <= row_bytes_,
          "a register lies outside its row");
}

void Cell::apply(Register out, std::vector<Register> inputs, const RowOperation& formula) {
  require(std::ssize(inputs) + 1 == formula.operand_count(), "wrong operand count");
  // In whole steps, a loop reads nothing that it has written, and so may work in place.
  out.length = round_up(out.length, kSweepElements);
  for (int operand = 0; operand < formula.operand_count(); ++operand) {
    const Register place = operand ? inputs[operand - 1] : out;
    require(size_of(place.type) == formula.itemsize(operand), "an operand has the wrong type");
    require_inside(place, out.length);
  }
  stages_.push_back({out, std::move(inputs), formula, -1});
}

void Cell::multiply(Register out, Register x) {
  for (Register each : {out, x}) require_inside(each, each.length);
  stages_.push_back({out, {x}, {}, products_++});
}

void Cell::total(Register out, Register x) {
  for (Register each : {out, x}) require_inside(each, each.length);
  require(out.type == x.type && size_of(x.type) == 4, "an operand has the wrong type");
  stages_.push_back({out, {x}, {}, -1});
}

Steps::Steps(const Target& target, Cell cell, std::vector<gemm::Multiply> products,
             std::vector<Register> loads, Index first, bool reverse, Byte blank)
    : target_(target),
      cell_(std::move(cell)),
      products_(std::move(products)),
      loads_(std::move(loads)),
      first_(first),
      reverse_(reverse),
      blank_(blank) {
  require(std::ssize(products_) == cell_.products_, "the cell has another number of products");
  for (Register each : loads_) cell_.require_inside(each, each.length);
  std::vector<Register> written = loads_;
  written.push_back(cell_.projected_);
  for (const Cell::Stage& stage : cell_.stages_) written.push_back(stage.out);
  for (Cell::Stage& stage : cell_.stages_) {
    std::ranges::transform(stage.inputs, stage.is_constant, [&](Register input) {
      return std::ranges::none_of(written, [&](Register each) { return overlap(each, input); });
    });
  }
}

Index Steps::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 2 + products_.size() + loads_.size() &&
              outputs.size() == 1 + cell_.states_.size(),
          "wrong operand count");
  const Array &out = outputs[0], &initial = inputs[1];
  const Index batch = size_at(out, 1), steps = size_at(out, 2), callers = size_at(out, 3);
  require_shape(out, cell_.states_[0], {});
  require_shape(inputs[0], cell_.projected_, {batch, steps, callers});
  require(initial.rank == 1 && initial.shape[0] == cell_.row_bytes_ && initial.strides[0] == 1,
          "the initial row has the wrong type or shape");
  for (size_t at = 0; at < loads_.size(); ++at) {
    require_shape(inputs.last(loads_.size()) [at], loads_[at], { batch, callers });
  }
  for (size_t at = 1; at < outputs.size(); ++at) {
    require_shape(outputs[at], cell_.states_[at - 1], {batch, callers});
  }

  const Index rows = callers * batch, threads = target_.threads;
  Index weight_bytes = 0;
  for (const Array& matrix : inputs.subspan(2, products_.size())) weight_bytes += matrix.bytes();
  const Index work = rows * steps * (weight_bytes / 8 + cell_.row_bytes_);
  const Index sharers = std::min(target_.windows(work, rows), threads);
  const Index blocks = round_up(divide_up(rows, kMostRows), sharers);
  parallel_for(static_cast<int>(sharers), blocks, [&](Index block) {
    run_rows(inputs, outputs, share_start(rows, blocks, block),
             share_start(rows, blocks, block + 1));
  });
  return sharers;
}

void Steps::run_rows(Arrays inputs, Arrays outputs, Index begin, Index end) const {
  const Index batch = size_at(outputs[0], 1), steps = size_at(outputs[0], 2);
  const Index pitch = cell_.row_bytes_;
  // The thread's scratch memory is the products'.
  const std::unique_ptr<Byte[]> block(new Byte[(end - begin) * pitch + kCacheLineBytes]);
  Byte* memory = block.get() + -reinterpret_cast<std::uintptr_t>(block.get()) % kCacheLineBytes;
  const auto registers = [&](Index row) { return memory + (row - begin) * pitch; };
  const auto is_active = [&](Index row, Index step) {
    return first_ + step < *reinterpret_cast<const s32*>(registers(row) + cell_.length_.offset);
  };
  for (Index row = begin; row < end; ++row) {
    std::memcpy(registers(row), inputs[1].data, pitch);
    for (size_t at = 0; at < loads_.size(); ++at) {
      Vectors(inputs.last(loads_.size())[at], loads_[at], false, batch).load(registers(row), row);
    }
  }

  const Vectors projected(inputs[0], cell_.projected_, true, batch);
  const Vectors out(outputs[0], cell_.states_[0], true, batch);
  for (Index count = 0; count < steps; ++count) {
    checkpoint();
    const Index time = reverse_ ? steps - 1 - count : count;
    Byte* active[kMostRows];
    size_t active_rows = 0;
    for (Index row = begin; row < end; ++row) {
      if (!is_active(row, time)) continue;
      projected.load(active[active_rows++] = registers(row), row, time);
      if (count + 1 < steps) projected.prefetch(row, reverse_ ? time - 1 : time + 1);
    }
    if (active_rows) step(inputs.subspan(2), {active, active_rows});
    for (Index row = begin; row < end; ++row) {
      is_active(row, time) ? out.store(registers(row), row, time) : out.fill(blank_, row, time);
    }
  }

  for (size_t at = 1; at < outputs.size(); ++at) {
    const Vectors state(outputs[at], cell_.states_[at - 1], false, batch);
    for (Index row = begin; row < end; ++row) state.store(registers(row), row);
  }
}

void Steps::step(Arrays matrices, std::span<Byte* const> active) const {
  // A product also takes the idle rows between the active ones, whose states it cannot change.
  const Index pitch = cell_.row_bytes_, rows = (active.back() - active.front()) / pitch + 1;
  const auto matrix_of = [&](Register place) {
    const Index size = size_of(place.type);
    return Array{active.front() + place.offset, size, 2, {rows, place.length}, {pitch, size}};
  };
  for (const auto& [out, inputs, formula, product, is_constant] : cell_.stages_) {
    if (product >= 0) {
      const Array operands[] = {matrix_of(inputs[0]), matrices[product]}, sums[] = {matrix_of(out)};
      products_[product].run(operands, sums);
      continue;
    }
    for (Byte* row : active) {
      if (formula) {
        const Byte* sources[kMaxMapInputs];
        for (size_t at = 0; at < inputs.size(); ++at)
          sources[at] = (is_constant[at] ? active.front() : row) + inputs[at].offset;
        formula->run(sources, row + out.offset, out.length);
      } else {
        (out.type == Type::F32 ? total<f32> : total<s32>)(row, out, inputs[0]);
      }
    }
  }
}

}  // namespace transom
