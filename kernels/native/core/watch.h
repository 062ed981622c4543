// What is behind `checkpoint`.
#pragma once

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <exception>

namespace transom {

// Stops a launch on all of its threads. Only the thread that made it asks whether to.
class Watch {
 public:
  // Asking takes the GIL, which may cost 5 ms. Tests set it to 0, to see every checkpoint.
  static inline std::atomic<int> period_ms{25};

  // The watch of the launch that this thread works on, if any.
  static Watch*& current();

  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  // Why the launch should stop, or null.
  std::exception_ptr poll() noexcept;

 protected:
  Watch();
  ~Watch();

  // Throws if the launch should stop.
  virtual void ask() = 0;

 private:
  const pthread_t owner_ = pthread_self();
  Watch* const outer_;
  std::chrono::nanoseconds due_;
  std::exception_ptr reason_;
  std::atomic<bool> stopped_{false};
};

}  // namespace transom
