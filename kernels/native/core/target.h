// Which instructions, and how many threads, a kernel may use.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/types.h"
#include "ops/copy_loops.h"

namespace transom {

// The names of the ISAs that this CPU can run, best last. Where it has AMX, this asks the
// operating system for the use of it, as a target with that ISA does.
std::vector<std::string> supported_isas();

bool has_isa(std::string_view name);

// A driver notes a fast path that it chooses by the operands, so that tests can see that it ran.
void note_path(const char* name);
// The last one that this thread has noted since it last asked, or "".
const char* take_path();

struct Target {
  // Refuses an ISA that this CPU lacks.
  Target(std::string_view isa_name, int thread_count);

  std::string_view isa_name() const;

  // The loops that were exported under this name for these types: this ISA's, or else those of the
  // nearest one that it extends.
  template <class Loops>
  const Loops& find(std::string_view name, const std::vector<Type>& types = {}) const {
    return *static_cast<const Loops*>(find(Loops::kKind, name, types));
  }

  // How many windows are worth making of a job that takes as long as moving `bytes` through the
  // cache, and that has `pieces` independent pieces.
  Index windows(Index bytes, Index pieces) const;

  // Whether a job that reads and writes `bytes` should send its output past the cache.
  bool streams(Index bytes) const;

  Isa isa;
  int threads;
  // Every driver needs these.
  const CopyLoops* copy;

  // No result depends on these two; tests lower them to send small tensors down every path.
  // A smaller window takes about as long as handing it to another thread.
  Index window_bytes = 128 << 10;
  // From here on little of an output would stay cached, so reading its old lines in is a waste.
  Index streaming_bytes = 28 << 20;

 private:
  const void* find(std::string_view kind, std::string_view name,
                   const std::vector<Type>& types) const;
};

}  // namespace transom
