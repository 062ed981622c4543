// From Python's objects to arrays, and from a Python call to native work.
#pragma once

#include <nanobind/nanobind.h>

#include <memory_resource>
#include <span>

#include "core/float_mode.h"
#include "core/kernel.h"
#include "core/watch.h"

namespace transom {

enum class Access { kRead, kWrite };

// Holds an object's memory in place while native code uses it. Needs the GIL to come and to go.
class Borrowed {
 public:
  Borrowed(nanobind::handle object, Access access);
  Borrowed(Borrowed&& other) noexcept : view_(other.view_) { other.view_.obj = nullptr; }
  Borrowed& operator=(Borrowed&&) = delete;
  ~Borrowed() { PyBuffer_Release(&view_); }

  Array array() const;
  bool is_writable() const { return !view_.readonly; }

 private:
  Py_buffer view_;
};

// The scope of native work: the standard float mode, Python's checkpoint and signals, and no GIL
// unless the work is so short that giving it away would cost more.
class NativeScope final : Watch {
 public:
  explicit NativeScope(Index bytes)
      : released_(bytes > kMostBytesWithGil ? PyEval_SaveThread() : nullptr) {}
  ~NativeScope() { take_gil(); }

 private:
  static constexpr Index kMostBytesWithGil = 32 << 10;

  void ask() override;
  void take_gil();

  StandardFloatMode mode_;
  PyThreadState* released_;
};

// For the vectors of a tiny call, which would otherwise spend a tenth of its time in malloc.
template <size_t Bytes>
class StackMemory final : public std::pmr::monotonic_buffer_resource {
 public:
  StackMemory() : monotonic_buffer_resource(room_, Bytes) {}

 private:
  alignas(std::max_align_t) std::byte room_[Bytes];
};

using Operands = std::span<PyObject* const>;
Index launch(const Kernel& kernel, Operands inputs, Operands outputs);

// Runs a kernel on two sequences of arrays.
Index launch(const Kernel& kernel, nanobind::handle inputs, nanobind::handle outputs);

}  // namespace transom
