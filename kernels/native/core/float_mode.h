// The floating-point mode that the arithmetic is defined in.
#pragma once

#include <cfenv>

#include "core/types.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace transom {

// While it lives, this thread rounds to nearest, keeps subnormals and traps on nothing, whatever
// mode another library has left it in.
class StandardFloatMode {
 public:
  StandardFloatMode(const StandardFloatMode&) = delete;
  StandardFloatMode& operator=(const StandardFloatMode&) = delete;

#if defined(__x86_64__)
  StandardFloatMode() : saved_(_mm_getcsr()) {
    if (differs()) _mm_setcsr(kStandard);
  }
  ~StandardFloatMode() {
    if (differs()) _mm_setcsr(saved_);
  }

 private:
  static constexpr unsigned kStandard = 0x1F80;
  static constexpr unsigned kStatusFlags = 0x3F;
  bool differs() const { return (saved_ & ~kStatusFlags) != kStandard; }
  unsigned saved_;

#elif defined(__aarch64__)
  StandardFloatMode() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    if (saved_ != 0) set(0);
  }
  ~StandardFloatMode() {
    if (saved_ != 0) set(saved_);
  }

 private:
  static void set(u64 control) { asm volatile("msr fpcr, %0" : : "r"(control) : "memory"); }
  u64 saved_;

#else
  StandardFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~StandardFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace transom
