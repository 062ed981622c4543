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

Operands items_of(nb::handle sequence) {
  return {PySequence_Fast_ITEMS(sequence.ptr()), size_t(PySequence_Fast_GET_SIZE(sequence.ptr()))};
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

Index launch(const Kernel& kernel, Operands inputs, Operands outputs) {
  StackMemory<2048> memory;
  std::pmr::vector<Borrowed> borrowed(&memory);
  std::pmr::vector<Array> arrays(&memory);
  borrowed.reserve(inputs.size() + outputs.size());
  arrays.reserve(inputs.size() + outputs.size());
  for (const nb::handle input : inputs) borrowed.emplace_back(input, Access::kRead);
  for (const nb::handle output : outputs) borrowed.emplace_back(output, Access::kWrite);
  Index bytes = 0;
  for (const Borrowed& each : borrowed) bytes += arrays.emplace_back(each.array()).bytes();
  const NativeScope scope(bytes);
  return kernel.run(Arrays(arrays).first(inputs.size()), Arrays(arrays).subspan(inputs.size()));
}

Index launch(const Kernel& kernel, nb::handle inputs, nb::handle outputs) {
  const nb::object sources = as_sequence(inputs), targets = as_sequence(outputs);
  return launch(kernel, items_of(sources), items_of(targets));
}

}  // namespace transom
