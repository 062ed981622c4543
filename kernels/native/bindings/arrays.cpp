#include "bindings/arrays.h"

#include <unistd.h>

#include <exception>
#include <utility>
#include <vector>

#include "core/pool.h"

namespace nb = nanobind;

namespace transom {
namespace {

// A list or tuple of the same items, which is the object itself if it is one.
nb::object as_sequence(nb::handle items) {
  nb::object sequence = nb::steal(PySequence_Fast(items.ptr(), "expected a sequence of arrays"));
  if (!sequence) throw nb::python_error();
  return sequence;
}

}  // namespace

// The buffer protocol, unlike DLPack, counts strides in bytes and so describes unaligned arrays.
Borrowed::Borrowed(nb::handle object, Access access) {
  const int flags = PyBUF_STRIDES | (access == Access::kWrite ? PyBUF_WRITABLE : 0);
  if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
}

Array Borrowed::array() const {
  require(view_.ndim <= kMaxRank, "an operand has too many axes");
  Array array;
  array.data = static_cast<Byte*>(view_.buf);
  array.itemsize = view_.itemsize;
  array.rank = view_.ndim;
  for (int axis = 0; axis < array.rank; ++axis) {
    array.shape[axis] = view_.shape[axis];
    array.strides[axis] = view_.strides[axis];
  }
  return array;
}

void NativeScope::ask() {
  const ScratchSetAside scratch;  // a signal's handler or a finalizer may run a kernel
  take_gil();
  std::exception_ptr reason;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    nb::module_::import_("transom.core.stopping").attr("checkpoint")();
  } catch (const nb::python_error&) {
    reason = std::current_exception();
  }
  released_ = PyEval_SaveThread();
  if (reason) std::rethrow_exception(reason);
}

void NativeScope::take_gil() {
  if (!released_) return;
  try {
    PyEval_RestoreThread(std::exchange(released_, nullptr));
  } catch (...) {
    // An interpreter that is shutting down ends a daemon thread by unwinding it, which would abort
    // the process here. The thread waits for the exit instead.
    for (;;) pause();
  }
}

Index launch(const Kernel& kernel, nb::handle inputs, nb::handle outputs) {
  const nb::object sources = as_sequence(inputs), targets = as_sequence(outputs);
  const size_t input_count = nb::len(sources), count = input_count + nb::len(targets);
  std::vector<Borrowed> borrowed;
  std::vector<Array> arrays;
  borrowed.reserve(count);
  arrays.reserve(count);
  Index bytes = 0;
  for (size_t position = 0; position < count; ++position) {
    if (position < input_count) {
      borrowed.emplace_back(PySequence_Fast_GET_ITEM(sources.ptr(), position), Access::kRead);
    } else {
      borrowed.emplace_back(PySequence_Fast_GET_ITEM(targets.ptr(), position - input_count),
                            Access::kWrite);
    }
    bytes += arrays.emplace_back(borrowed.back().array()).bytes();
  }
  const NativeScope scope(bytes);
  return kernel.run(Arrays(arrays).first(input_count), Arrays(arrays).subspan(input_count));
}

}  // namespace transom
