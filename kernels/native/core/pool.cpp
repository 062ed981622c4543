#include "core/pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "core/array.h"
#include "core/float_mode.h"
#include "core/watch.h"

namespace transom {
namespace {

using Clock = std::chrono::steady_clock;

// Spans the gap between the launches of a graph or of a caller's loop. A sleeping thread takes
// about this long to wake, so spinning longer would cost more than it could save.
constexpr std::chrono::microseconds kSpinTime{60};
// Between two frames a caller does other work of about their size. So workers also spin for twice
// as long as the last job took, up to the length beside which a wake-up no longer shows.
constexpr std::chrono::microseconds kMostSpinTime{500};
constexpr std::chrono::milliseconds kNap{10};
constexpr int kMostWorkers = 1023;
constexpr Index kMostKeptScratchBytes = 2 << 20;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");  // `yield` takes no time on most cores
#endif
}

// Where one thread waits for a condition: spinning at first, then asleep.
//
// `asleep_` and the atomics behind the condition are sequentially consistent, so either the waiter
// sees the condition or the waker sees the waiter.
class alignas(kCacheLineBytes) Waiter {
 public:
  // A caller does not yield, since on a busy machine that could hold its result up for a time
  // slice. It only naps, since it has to poll its watch.
  explicit Waiter(bool is_worker) : is_worker_(is_worker) {}

  template <class Condition>
  void wait_for(const Condition& holds, const std::atomic<Clock::time_point>& spin_until = {}) {
    const auto deadline = Clock::now() + kSpinTime;
    do {
      for (int spin = 0; spin < 16; ++spin) {
        if (holds()) return;
        relax();
      }
      // The system may have put this thread on the core of the one that it is waiting for.
      if (is_worker_) std::this_thread::yield();
    } while (Clock::now() < std::max(deadline, spin_until.load(std::memory_order_relaxed)));

    std::unique_lock lock(mutex_);
    asleep_ = true;
    const auto is_woken = [this] { return !asleep_; };
    if (!holds()) {
      is_worker_ ? woken_.wait(lock, is_woken) : void(woken_.wait_for(lock, kNap, is_woken));
    }
    asleep_ = false;
  }

  void wake() {
    if (!asleep_) return;
    {
      std::lock_guard lock(mutex_);
      asleep_ = false;
    }
    woken_.notify_one();
  }

 private:
  const bool is_worker_;
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
};

// A thread's place in the pool, with the windows that it does first. A job that is repeated then
// finds its data in the same core's cache.
struct Slot {
  explicit Slot(bool is_worker) : waiter(is_worker) {}

  Waiter waiter;
  alignas(kCacheLineBytes) std::atomic<Index> next{0};
  Index end = 0;
};

// Runs one job at a time. The caller waits for windows, never for workers, so a worker that wakes
// late delays nothing. Slot 0 is the caller's, and the workers have the others.
class Pool {
 public:
  Pool() { slots_[0] = std::make_unique<Slot>(/*is_worker=*/false); }

  // False, with nothing done, if another job has the pool.
  bool try_run(int threads, Index windows, detail::WindowFunction function, const void* context) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    const int wanted = static_cast<int>(std::min<Index>({threads, windows, kMostWorkers + 1}));
    while (slot_count_ < wanted && add_worker()) {
    }
    const int slots = std::min(wanted, slot_count_);

    const auto started = Clock::now();
    function_ = function;
    context_ = context;
    watch_ = Watch::current();
    for (int slot = 0; slot < slots; ++slot) {
      slots_[slot]->next.store(share_start(windows, slots, slot), std::memory_order_relaxed);
      slots_[slot]->end = share_start(windows, slots, slot + 1);
    }
    unfinished_ = windows;
    offer_ = Offer{static_cast<u32>(slots), static_cast<u32>(windows)};
    work(0);
    while (unfinished_ != 0) {
      slots_[0]->waiter.wait_for([this] { return unfinished_ == 0; });
      if (watch_) watch_->poll();
    }

    const auto ended = Clock::now();
    const auto spin = std::min<Clock::duration>(kSpinTime + 2 * (ended - started), kMostSpinTime);
    spin_until_.store(ended + spin, std::memory_order_relaxed);

    const std::exception_ptr failure = std::exchange(failure_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (failure) std::rethrow_exception(failure);
    return true;
  }

 private:
  // One word, so that a claim can never mix one job's slots with another's windows.
  struct alignas(8) Offer {
    u32 slots;
    u32 unclaimed;
    bool is_open_to(u32 slot) const { return slot < slots && unclaimed > 0; }
  };

  // False if the system refuses another thread; the job then makes do with fewer.
  bool add_worker() {
    // A worker inherits this mask, which leaves signals to the threads that expect them.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    bool added = true;
    try {
      slots_[slot_count_] = std::make_unique<Slot>(/*is_worker=*/true);
      std::thread(&Pool::serve, this, slot_count_).detach();
      ++slot_count_;
    } catch (const std::exception&) {
      added = false;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return added;
  }

  [[noreturn]] void serve(u32 slot) {
#if defined(__linux__)
    pthread_setname_np(pthread_self(), "transom-cpu");
#endif
    const StandardFloatMode mode;
    for (;;) {
      slots_[slot]->waiter.wait_for([&] { return offer_.load().is_open_to(slot); }, spin_until_);
      work(slot);
    }
  }

  void work(u32 slot) {
    Offer offer = offer_;
    // Waking costs a system call each, so the slots wake each other as a binary tree.
    for (u32 child : {2 * slot + 1, 2 * slot + 2}) {
      if (offer.is_open_to(child)) slots_[child]->waiter.wake();
    }
    while (offer.is_open_to(slot)) {
      if (!offer_.compare_exchange_weak(offer, Offer{offer.slots, offer.unclaimed - 1})) continue;
      // The job's fields stay put until the window just claimed is counted as finished.
      run_window(take_window(slot, offer.slots));
      if (--unfinished_ == 0) slots_[0]->waiter.wake();
      offer = offer_;
    }
  }

  // A claim has been made, so some slot still has a window.
  Index take_window(u32 own, u32 slots) {
    for (u32 slot = own;; slot = (slot + 1) % slots) {
      Slot& owner = *slots_[slot];
      if (owner.next.load(std::memory_order_relaxed) >= owner.end) continue;
      const Index window = owner.next.fetch_add(1, std::memory_order_relaxed);
      if (window < owner.end) return window;
    }
  }

  void run_window(Index window) {
    Watch::current() = watch_;
    try {
      checkpoint();
      function_(context_, window);
    } catch (...) {
      std::lock_guard lock(failure_mutex_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  alignas(kCacheLineBytes) std::atomic<Offer> offer_{Offer{0, 0}};
  detail::WindowFunction function_ = nullptr;
  const void* context_ = nullptr;
  Watch* watch_ = nullptr;
  std::atomic<Clock::time_point> spin_until_{};
  alignas(kCacheLineBytes) std::atomic<Index> unfinished_{0};
  alignas(kCacheLineBytes) std::atomic<bool> busy_{false};
  int slot_count_ = 1;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;
  std::unique_ptr<Slot> slots_[kMostWorkers + 1];
};

// Never destroyed, since workers may still be waiting in it when the process exits. A forked child
// has none of the workers and may have inherited held locks, so it starts afresh.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void detail::share_windows(int threads, Index windows, WindowFunction function,
                           const void* context) {
  require(windows <= UINT32_MAX, "too many windows");
  // The watch may have met an interrupt when no window was left to throw it.
  if (pool->try_run(threads, windows, function, context)) return checkpoint();
  for (Index window = 0; window < windows; ++window) checkpoint(), function(context, window);
}

// Blocks are aligned by hand. glibc does not reuse the large ones that it has aligned, until about
// eight of them lie idle.
static Byte* new_block(Index bytes) {
  return new Byte[round_up(bytes, kCacheLineBytes) + kCacheLineBytes];
}
static Byte* aligned(Byte* block) {
  return block + -reinterpret_cast<std::uintptr_t>(block) % kCacheLineBytes;
}

static thread_local std::unique_ptr<Byte[]> scratch_block;
static thread_local Index scratch_capacity = 0;

Byte* thread_scratch(Index bytes) {
  if (bytes > scratch_capacity) {
    scratch_block.reset(new_block(bytes));
    scratch_capacity = bytes;
  }
  return aligned(scratch_block.get());
}

ScratchSetAside::ScratchSetAside()
    : block_(std::move(scratch_block)), capacity_(std::exchange(scratch_capacity, 0)) {}

ScratchSetAside::~ScratchSetAside() {
  scratch_block = std::move(block_);
  scratch_capacity = capacity_;
}

Scratch::Scratch(Index bytes)
    : owned_(bytes > kMostKeptScratchBytes ? new_block(bytes) : nullptr),
      data_(owned_ ? aligned(owned_.get()) : thread_scratch(bytes)) {}

}  // namespace transom
