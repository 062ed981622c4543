#include "bindings/recording.h"

#include <algorithm>
#include <vector>

#include "bindings/arrays.h"
#include "core/checkpoint.h"

namespace nb = nanobind;

namespace transom {
namespace {

using Objects = nb::typed<nb::sequence, nb::object>;

// An operand within one of the buffers moves with it. Any other stays where it was when it was
// added, and the caller has to keep it alive during every run.
class Recording {
 public:
  void add(nb::handle kernel, Objects inputs, Objects outputs, Objects buffers) {
    std::vector<Borrowed> held;
    const std::vector<Array> rooms = borrow(buffers, held);
    sizes_.clear();
    for (const Array& room : rooms) sizes_.push_back(room.bytes());
    Step step = {nb::borrow(kernel), nb::cast<const Kernel*>(kernel), nb::len(inputs), {}};
    for (nb::sequence objects : {inputs, outputs}) {
      for (nb::handle object : objects) {
        const Array array = Borrowed(object, Access::kRead).array();
        const auto room = std::ranges::find_if(rooms, [&](const Array& each) {
          return array.data >= each.data && array.data < each.data + each.bytes();
        });
        step.operands.push_back(
            room == rooms.end() ? Operand{array, -1, 0}
                                : Operand{array, room - rooms.begin(), array.data - room->data});
        bytes_ += array.bytes();
      }
    }
    steps_.push_back(std::move(step));
  }

  // Returns the most windows that a launch used.
  Index run(Objects buffers) const {
    std::vector<Borrowed> held;
    const std::vector<Array> rooms = borrow(buffers, held);
    require(std::ranges::equal(rooms, sizes_, {}, &Array::bytes), "the buffers have other sizes");
    const NativeScope scope(bytes_);
    std::vector<Array> arrays;
    Index widest = 1;
    for (const Step& step : steps_) {
      checkpoint();
      arrays.clear();
      for (const auto& [array, buffer, offset] : step.operands) {
        arrays.push_back(array);
        if (buffer >= 0) arrays.back().data = rooms[buffer].data + offset;
      }
      const Arrays all(arrays);
      widest = std::max(widest, step.kernel->run(all.first(step.inputs), all.subspan(step.inputs)));
    }
    return widest;
  }

 private:
  struct Operand {
    Array array;
    // -1 for none.
    Index buffer, offset;
  };

  struct Step {
    nb::object owner;
    const Kernel* kernel;
    size_t inputs;
    std::vector<Operand> operands;
  };

  static std::vector<Array> borrow(nb::sequence buffers, std::vector<Borrowed>& held) {
    std::vector<Array> rooms;
    for (nb::handle buffer : buffers) {
      const Array& room = rooms.emplace_back(held.emplace_back(buffer, Access::kWrite).array());
      require(room.rank == 1 && (room.size() <= 1 || room.strides[0] == room.itemsize),
              "a buffer is not a dense vector");
    }
    return rooms;
  }

  std::vector<Step> steps_;
  std::vector<Index> sizes_;
  Index bytes_ = 0;
};

}  // namespace

void bind_recording(nb::module_& module) {
  nb::class_<Recording>(module, "Recording")
      .def(nb::init<>())
      .def("add", &Recording::add)
      .def("run", &Recording::run);
}

}  // namespace transom
