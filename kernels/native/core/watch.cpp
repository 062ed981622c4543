#include "core/watch.h"

#include <time.h>

#include <utility>

#include "core/checkpoint.h"

namespace transom {
namespace {

// Good to a few milliseconds, and several times as quick as the exact clock.
std::chrono::nanoseconds coarse_now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

std::chrono::nanoseconds next_due() {
  return coarse_now() + std::chrono::milliseconds(Watch::period_ms);
}

}  // namespace

Watch*& Watch::current() {
  thread_local Watch* watch = nullptr;
  return watch;
}

Watch::Watch() : outer_(std::exchange(current(), this)), due_(next_due()) {}

Watch::~Watch() { current() = outer_; }

std::exception_ptr Watch::poll() noexcept {
  if (stopped_.load(std::memory_order_acquire)) return reason_;
  if (!pthread_equal(owner_, pthread_self()) || coarse_now() < due_) return nullptr;
  try {
    ask();
    due_ = next_due();
  } catch (...) {
    reason_ = std::current_exception();
    stopped_.store(true, std::memory_order_release);
  }
  return reason_;
}

void checkpoint() {
  if (Watch* watch = Watch::current()) {
    if (const std::exception_ptr reason = watch->poll()) std::rethrow_exception(reason);
  }
}

}  // namespace transom
