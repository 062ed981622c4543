#include "bindings/calls.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <span>
#include <vector>

#include "bindings/arrays.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace transom {
namespace {

using Objects = std::vector<nb::object>;
// The stub needs the items' types.
using Tuple = nb::typed<nb::tuple, nb::any, nb::ellipsis>;
using Dict = nb::typed<nb::dict, nb::any, nb::any>;

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

nb::tuple tuple_of(const auto& items) {
  nb::tuple tuple = nb::borrow<nb::tuple>(checked(PyTuple_New(std::ssize(items))));
  for (Index at = 0; const nb::handle item : items)
    NB_TUPLE_SET_ITEM(tuple.ptr(), at++, item.inc_ref().ptr());
  return tuple;
}

// An attribute of a class, through its descriptor, which saves looking it up by name.
class Field {
 public:
  Field(nb::handle type, const char* name)
      : descriptor_(type.attr(name)),
        get_(reinterpret_cast<descrgetfunc>(slot(Py_tp_descr_get))),
        set_(reinterpret_cast<descrsetfunc>(slot(Py_tp_descr_set))) {}

  nb::object of(nb::handle object) const {
    return checked(get_(descriptor_.ptr(), object.ptr(), nullptr));
  }
  void set(nb::handle object, nb::handle value) const {
    if (set_(descriptor_.ptr(), object.ptr(), value.ptr())) throw nb::python_error();
  }

 private:
  void* slot(int id) const { return PyType_GetSlot(Py_TYPE(descriptor_.ptr()), id); }

  nb::object descriptor_;
  descrgetfunc get_;
  descrsetfunc set_;
};

// A class whose instances are nothing but their slots.
class Record {
 public:
  Record(nb::handle type, std::initializer_list<const char*> names) : type_(nb::borrow(type)) {
    for (const char* name : names) fields_.emplace_back(type, name);
  }

  nb::handle type() const { return type_; }
  const Field& operator[](int field) const { return fields_[field]; }

  nb::object make(std::initializer_list<nb::handle> values) const {
    nb::object made = checked(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type_.ptr()), 0));
    for (const Field* field = fields_.data(); nb::handle value : values) field++->set(made, value);
    return made;
  }

 private:
  nb::object type_;
  std::vector<Field> fields_;
};

bool may_overlap(const Array& a, const Array& b) {
  const auto reach = [](const Array& array, int sign) {
    const Byte* end = array.data + (sign > 0 ? array.itemsize : 0);
    for (int axis = 0; axis < array.rank; ++axis) {
      if (array.strides[axis] * sign > 0) end += (array.shape[axis] - 1) * array.strides[axis];
    }
    return end;
  };
  return reach(a, -1) < reach(b, 1) && reach(b, -1) < reach(a, 1);
}

// A call's arguments: the tokens of their key, and their data.
struct Reading {
  Reading() { key.reserve(32), arrays.reserve(8), memos.reserve(8); }
  void add(nb::handle token) { key.push_back(nb::borrow(token)); }

  StackMemory<512> memory;
  std::pmr::vector<nb::object> key{&memory}, arrays{&memory}, memos{&memory};
};

// What a prepared call with one output does on the host, once its route is settled.
struct Shortcut {
  nb::object run;
  // The kernel whose method `run` is, if it is one.
  const Kernel* kernel;
  nb::object allocate, spec;
  // Makes the `Info` from the windows and the time, if anyone asks for it.
  nb::object account;
  // Positions among the arguments' arrays and then `fixed`. The target's is -1 for a new array.
  std::vector<size_t> inputs;
  Index target;
  Objects fixed;
  nb::tuple fixed_memos;
  // At 0 a call goes through the scheduler again.
  int uses_left;

  // Returns how many windows it used.
  nb::object fill(nb::handle out, Operands arrays, const Reading& reading) const {
    PyObject* const outputs[] = {out.ptr()};
    if (kernel) return nb::int_(launch(*kernel, arrays, outputs));
    nb::list memos;
    const size_t given = reading.memos.size();
    for (const size_t at : inputs)
      memos.append(at < given ? reading.memos[at] : fixed_memos[at - given]);
    return run(tuple_of(arrays), tuple_of(outputs), memos);
  }
};

class CallKeys {
 public:
  CallKeys(nb::handle ndarray, nb::handle tensor, nb::object plain_kinds, nb::dict cache)
      : array_(ndarray, {"dtype", "shape"}),
        tensor_(tensor, {"spec", "_data", "_info", "_memo", "_notes"}),
        plain_kinds_(std::move(plain_kinds)),
        cache_(std::move(cache)) {}

  // The key, the arrays and their memos; or None if no key can stand for the arguments.
  nb::object read(nb::handle kernel, nb::handle positional, Dict keywords) const {
    Reading reading;
    if (!read_all(reading, kernel, positional, keywords)) return nb::none();
    return nb::make_tuple(tuple_of(reading.key), tuple_of(reading.arrays), tuple_of(reading.memos));
  }

  // The result, or None if the call has no shortcut that it can take.
  nb::object repeat(nb::handle kernel, nb::handle positional, Dict keywords) const {
    Reading reading;
    if (!read_all(reading, kernel, positional, keywords)) return nb::none();
    const nb::object entry =
        nb::borrow(PyDict_GetItemWithError(cache_.ptr(), tuple_of(reading.key).ptr()));
    if (!entry) return PyErr_Occurred() ? checked(nullptr) : nb::none();
    const nb::object found = nb::getattr(nb::getattr(entry, value_), shortcut_);
    if (found.is_none()) return found;
    Shortcut& shortcut = *nb::inst_ptr<Shortcut>(found);
    if (shortcut.uses_left == 0) return nb::none();
    --shortcut.uses_left;

    std::pmr::vector<PyObject*> inputs(shortcut.inputs.size(), &reading.memory);
    std::ranges::transform(
        shortcut.inputs, inputs.begin(), [&, given = reading.arrays.size()](size_t at) {
          return (at < given ? reading.arrays[at] : shortcut.fixed[at - given]).ptr();
        });
    const nb::object out =
        shortcut.target < 0 ? shortcut.allocate() : reading.arrays[shortcut.target];
    if (shortcut.target >= 0 && !can_fill(out, inputs)) return nb::none();
    const auto started = std::chrono::steady_clock::now();
    const nb::object windows = shortcut.fill(out, inputs, reading);
    const std::chrono::duration<double, std::milli> ms = std::chrono::steady_clock::now() - started;

    const nb::object info =
        tuple_of(std::array<nb::handle, 3>{shortcut.account, windows, nb::float_(ms.count())});
    return tensor_.make({shortcut.spec, out, info, Py_None, no_notes_});
  }

 private:
  static constexpr size_t kLongestKey = 512;
  enum ArrayField { kDtype, kShape };
  enum TensorField { kSpec, kData, kInfo, kMemo, kNotes };

  bool read_all(Reading& reading, nb::handle kernel, nb::handle positional, Dict keywords) const {
    reading.add(kernel);
    return read_value(reading, positional) && read_value(reading, keywords);
  }

  // The key is flat, since a nested tuple is slower to hash and compare.
  bool read_value(Reading& reading, nb::handle value) const {
    const nb::handle kind = value.type();
    PyObject* const object = value.ptr();
    if (kind.is(array_.type())) {
      reading.key.push_back(array_[kDtype].of(value));
      reading.key.push_back(array_[kShape].of(value));
      reading.arrays.push_back(nb::borrow(value));
      reading.memos.push_back(nb::none());
    } else if (PyUnicode_CheckExact(object) || PyLong_CheckExact(object)) {
      reading.add(value);
    } else if (kind.is(tensor_.type())) {
      const nb::object data = tensor_[kData].of(value), memo = tensor_[kMemo].of(value);
      reading.add(kind);
      reading.key.push_back(tensor_[kSpec].of(value));
      reading.key.push_back(tensor_[kNotes].of(value));
      reading.add(memo.is_none() ? Py_False : Py_True);
      reading.key.push_back(nb::isinstance(data, array_.type()) ? nb::none() : data.attr("memory"));
      reading.arrays.push_back(data);
      reading.memos.push_back(memo);
    } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
      if (!begin_collection(reading, &PyList_Type, Py_SIZE(object))) return false;
      for (Index at = 0; at < Py_SIZE(object); ++at) {
        PyObject* const item = PyTuple_CheckExact(object) ? NB_TUPLE_GET_ITEM(object, at)
                                                          : NB_LIST_GET_ITEM(object, at);
        if (!read_value(reading, nb::borrow(item))) return false;
      }
    } else if (PyDict_CheckExact(object)) {
      if (!begin_collection(reading, &PyDict_Type, PyDict_Size(object))) return false;
      for (const auto [name, item] : nb::borrow<nb::dict>(value)) {
        reading.add(name);
        if (!read_value(reading, item)) return false;
      }
    } else if (PyFloat_CheckExact(object)) {
      reading.add(kind);  // -0.0 equals 0.0, but clamps differently
      reading.add(nb::int_(std::bit_cast<s64>(PyFloat_AsDouble(object))));
    } else if (PySet_Contains(plain_kinds_.ptr(), kind.ptr()) == 1) {
      reading.add(kind);  // True equals 1, and yet is no axis
      reading.add(value);
    } else {
      return false;
    }
    return true;
  }

  // The limit also ends the reading of a list that holds itself.
  static bool begin_collection(Reading& reading, PyTypeObject* kind, size_t length) {
    reading.add(kind);
    reading.add(nb::int_(length));
    return reading.key.size() + length <= kLongestKey;
  }

  // If not, the scheduler's road copies the input or words the refusal.
  static bool can_fill(nb::handle out, Operands inputs) {
    const Borrowed target(out, Access::kRead);
    return target.is_writable() && std::ranges::none_of(inputs, [&](nb::handle input) {
             return may_overlap(Borrowed(input, Access::kRead).array(), target.array());
           });
  }

  Record array_, tensor_;
  nb::object plain_kinds_;
  nb::dict cache_;
  nb::object value_ = interned("value"), shortcut_ = interned("shortcut");
  nb::tuple no_notes_;
};

// A kernel's Python function: the shortcut, or else `function`. Were this written in Python, its
// frame would be a fifth of a tiny call.
struct KernelFunction {
  const CallKeys& keys;
  nb::object kernel, function;

  static PyObject* call(PyObject* self, PyObject* positional, PyObject* keywords) noexcept {
    const KernelFunction& own = *nb::inst_ptr<KernelFunction>(self);
    try {
      const Dict named = keywords ? nb::borrow<Dict>(keywords) : Dict();
      nb::object result = own.keys.repeat(own.kernel, positional, named);
      if (!result.is_none()) return result.release().ptr();
    } catch (nb::python_error& error) {
      error.restore();
      if (!PyErr_ExceptionMatches(PyExc_MemoryError)) return nullptr;
      PyErr_Clear();
    } catch (const std::exception&) {
    }
    // It meets the same fault, if there was one, and has the words for it.
    return PyObject_Call(own.function.ptr(), positional, keywords);
  }
};

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<Shortcut>(module, "Shortcut")
      .def(nb::init<nb::object, const Kernel*, nb::object, nb::object, nb::object,
                    std::vector<size_t>, Index, Objects, Tuple, int>(),
           "run"_a, "kernel"_a.none(), "allocate"_a, "spec"_a, "account"_a, "inputs"_a, "target"_a,
           "fixed"_a, "fixed_memos"_a, "uses"_a);
  nb::class_<CallKeys>(module, "CallKeys")
      .def(nb::init<nb::handle, nb::handle, nb::object, Dict>())
      .def("read", &CallKeys::read);
  static const PyType_Slot kSlots[] = {{Py_tp_call, reinterpret_cast<void*>(KernelFunction::call)},
                                       {}};
  nb::class_<KernelFunction>(module, "KernelFunction", nb::dynamic_attr(),
                             nb::is_weak_referenceable(), nb::type_slots(kSlots))
      .def(nb::init<const CallKeys&, nb::object, nb::object>(), nb::keep_alive<1, 2>())
      // With these, `help`, `inspect` and `pickle` take it for a function.
      .def("__get__", [](nb::object self, nb::args) { return self; })
      .def("__reduce__", [](nb::handle self) { return nb::str(nb::getattr(self, "__qualname__")); })
      .def("__repr__", [](const KernelFunction& self) { return nb::repr(self.function); });
}

}  // namespace transom
