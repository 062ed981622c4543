#include "bindings/arrays.h"

#include <unistd.h>

#include <exception>
#include <utility>
#include <vector>

#include "core/pool.h"

namespace nb = nanobind;

namespace transom {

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
  const nb::tuple sources(inputs), targets(outputs);
  StackMemory<256> memory;
  std::pmr::vector<PyObject*> items(&memory);
  items.reserve(sources.size() + targets.size());
  for (const nb::handle source : sources) items.push_back(source.ptr());
  for (const nb::handle target : targets) items.push_back(target.ptr());
  return launch(kernel, Operands(items).first(sources.size()),
                Operands(items).last(targets.size()));
}

}  // namespace transom
