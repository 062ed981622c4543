// The process's worker threads.
#pragma once

#include <memory>

#include "core/checkpoint.h"
#include "core/types.h"

namespace transom {

namespace detail {
using WindowFunction = void (*)(const void* context, Index window);
void share_windows(int threads, Index windows, WindowFunction function, const void* context);
}  // namespace detail

// Calls `body(window)` for each window in [0, windows), on up to `threads` threads of which the
// caller is one. Windows run in any order. If the pool is busy, the caller does them all.
// The first exception that a window throws is rethrown here, once the rest have ended. Each
// window starts with a checkpoint.
template <class Body>
void parallel_for(int threads, Index windows, const Body& body) {
  if (threads == 1 || windows <= 1) {
    for (Index window = 0; window < windows; ++window) checkpoint(), body(window);
    return;
  }
  detail::share_windows(
      threads, windows,
      [](const void* context, Index window) { (*static_cast<const Body*>(context))(window); },
      &body);
}

// Where share `index` begins, when `total` is cut into `count` shares that differ by at most one.
constexpr Index share_start(Index total, Index count, Index index) {
  return total / count * index + total % count * index / count;
}

// Cuts [0, total) into `windows` ranges and calls `body(begin, end)` for each. Returns `windows`.
template <class Body>
Index parallel_ranges(int threads, Index windows, Index total, const Body& body) {
  if (windows == 1) {
    body(Index{0}, total);
    return 1;
  }
  parallel_for(threads, windows, [&](Index window) {
    body(share_start(total, windows, window), share_start(total, windows, window + 1));
  });
  return windows;
}

// At least `bytes` of this thread's own memory, aligned to a cache line, holding anything. It is
// valid until the thread's next call, and is kept for that, so it is meant for cache-sized blocks.
Byte* thread_scratch(Index bytes);

// While it lives, the thread's scratch memory is out of reach of any kernel that runs meanwhile.
class ScratchSetAside {
 public:
  ScratchSetAside();
  ~ScratchSetAside();

 private:
  std::unique_ptr<Byte[]> block_;
  Index capacity_;
};

// The thread's scratch memory, or else, for a size that is too large to keep, a block of its own.
class Scratch {
 public:
  explicit Scratch(Index bytes);
  Byte* data() const { return data_; }

 private:
  std::unique_ptr<Byte[]> owned_;
  Byte* data_;
};

}  // namespace transom
