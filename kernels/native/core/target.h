// Which instructions, and how many threads, a kernel may use.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/types.h"
#include "micro/table.h"

namespace transom {

enum class Isa { kScalar, kAvx2, kAvx512Vnni, kNeon, kNeonDot, kNeonI8mm };

// The names of the ISAs that this CPU can run, best last.
std::vector<std::string> supported_isas();

struct Target {
  // Refuses an ISA that this CPU lacks.
  Target(std::string_view isa_name, int thread_count);

  std::string_view isa_name() const;

  // How many windows are worth making of a job that takes as long as moving `bytes` through the
  // cache, and that has `pieces` independent pieces.
  Index windows(Index bytes, Index pieces) const;

  Isa isa;
  int threads;
  // Only products gain from the ISAs above AVX2 and NEON, so those share the rest with their base.
  const MicroKernels* micro;
};

}  // namespace transom
