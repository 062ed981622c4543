#include "bindings/recording.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <tuple>
#include <vector>

#include "bindings/arrays.h"
#include "core/checkpoint.h"

namespace nb = nanobind;

namespace transom {
namespace {

using Objects = nb::typed<nb::sequence, nb::object>;

// The bytes of a dense array. None and any other array have a size of -1.
struct Room {
  Byte* data = nullptr;
  Index bytes = -1;
};

class Rooms : public std::vector<Room> {
 public:
  void borrow(nb::sequence objects, Access access) {
    for (nb::handle object : objects) {
      push_back(object.is_none() ? Room{} : room_of(held_.emplace_back(object, access).array()));
    }
  }

 private:
  static Room room_of(const Array& array) {
    Index bytes = array.itemsize;
    for (int axis = array.rank - 1; axis >= 0; bytes *= array.shape[axis--]) {
      if (array.shape[axis] > 1 && array.strides[axis] != bytes && array.size() > 0) return {};
    }
    return {array.data, bytes};
  }

  std::vector<Borrowed> held_;
};

// The native calls of steps that are alike, one for each set of constants that they have.
//
// It is made on stand-ins for a step's other arrays, and an operand within one of those moves with
// it. Any other stays where it was, and the caller has to keep it alive during every run.
class Recording {
 public:
  explicit Recording(Objects stand_ins) {
    Rooms rooms;
    rooms.borrow(stand_ins, Access::kRead);
    stand_ins_.assign(rooms.begin(), rooms.end());
  }

  void add(nb::handle kernel, Objects inputs, Objects outputs) {
    Call call = {nb::borrow(kernel), nb::cast<const Kernel*>(kernel), nb::len(inputs), {}};
    call.operands.reserve(call.inputs + nb::len(outputs));
    bytes = 0;
    for (nb::sequence objects : {inputs, outputs}) {
      for (nb::handle object : objects) {
        const Array array = Borrowed(object, Access::kRead).array();
        const auto room = std::ranges::find_if(stand_ins_, [&](const Room& each) {
          return each.bytes > 0 && array.data >= each.data && array.data < each.data + each.bytes;
        });
        call.operands.push_back(room == stand_ins_.end() ? Operand{array, -1, 0}
                                                         : Operand{array, room - stand_ins_.begin(),
                                                                   array.data - room->data});
        bytes += array.bytes();
      }
    }
    calls_.push_back(std::move(call));
  }

  // Whether a call can run with the rooms at `places` in place of the stand-ins.
  bool fits(size_t call, const Rooms& rooms, const std::vector<Index>& places) const {
    require(call < calls_.size(), "the recording has too few calls");
    return std::ranges::equal(stand_ins_, places, [&](const Room& stand_in, Index place) {
      return stand_in.bytes <= (place < 0 ? -1 : rooms.at(place).bytes);
    });
  }

  Index run(size_t index, const Rooms& rooms, const std::vector<Index>& places,
            std::vector<Array>& arrays) const {
    const Call& call = calls_[index];
    arrays.clear();
    for (const auto& [array, stand_in, offset] : call.operands) {
      arrays.push_back(array);
      if (stand_in >= 0) arrays.back().data = rooms[places[stand_in]].data + offset;
    }
    return call.kernel->run(Arrays(arrays).first(call.inputs), Arrays(arrays).subspan(call.inputs));
  }

  // Of one call's operands.
  Index bytes = 0;

 private:
  struct Operand {
    Array array;
    // -1 for none.
    Index stand_in, offset;
  };

  struct Call {
    nb::object owner;
    const Kernel* kernel;
    size_t inputs;
    std::vector<Operand> operands;
  };

  std::vector<Room> stand_ins_;
  std::vector<Call> calls_;
};

// A program's steps, whatever the shapes.
class Tape {
 public:
  // Which recording, which of its calls, and the room of each operand or else -1.
  using Step = std::tuple<size_t, size_t, std::vector<Index>>;

  explicit Tape(std::vector<Step> steps) : steps_(std::move(steps)) {}

  // The rooms are the inputs and then the outputs. `by_hand(index)` runs any step that has no
  // recording, does not fit it or meets a faulty value. Returns the most windows that a step used.
  Index run(Objects recordings, Objects inputs, Objects outputs, nb::handle by_hand) const {
    std::vector<const Recording*> known;
    for (nb::handle each : recordings) known.push_back(nb::cast<const Recording*>(each));
    Rooms rooms;
    rooms.borrow(inputs, Access::kRead);
    rooms.borrow(outputs, Access::kWrite);
    std::vector<Array> arrays;
    Index widest = 1;
    for (size_t at = 0; at < steps_.size(); ++at) {
      const auto [end, bytes] = stretch(at, known, rooms);
      try {
        for (const NativeScope scope(bytes); at < end; ++at) {
          checkpoint();
          const auto& [recording, call, places] = steps_[at];
          widest = std::max(widest, known[recording]->run(call, rooms, places, arrays));
        }
      } catch (const ValueFault&) {  // Python meets it again, and finds the words for it
      }
      if (at < steps_.size()) widest = std::max(widest, nb::cast<Index>(by_hand(at)));
    }
    return widest;
  }

 private:
  // Where the steps that can run without Python end, and the bytes of their operands.
  std::pair<size_t, Index> stretch(size_t at, const std::vector<const Recording*>& recordings,
                                   const Rooms& rooms) const {
    Index bytes = 0;
    for (; at < steps_.size(); ++at) {
      const auto& [index, call, places] = steps_[at];
      const Recording* recording = recordings.at(index);
      if (!recording || !recording->fits(call, rooms, places)) break;
      bytes += recording->bytes;
    }
    return {at, bytes};
  }

  std::vector<Step> steps_;
};

}  // namespace

void bind_recording(nb::module_& module) {
  nb::class_<Recording>(module, "Recording").def(nb::init<Objects>()).def("add", &Recording::add);
  nb::class_<Tape>(module, "Tape").def(nb::init<std::vector<Tape::Step>>()).def("run", &Tape::run);
}

}  // namespace transom
