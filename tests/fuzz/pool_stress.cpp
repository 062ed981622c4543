// Several callers at once on the thread pool, for ThreadSanitizer. Usage: pool_stress SECONDS
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <stdexcept>
#include <thread>
#include <vector>

#include "core/pool.h"

using transom::Index;

namespace {

// The counts are plain integers, so that any missing ordering in the pool is a reported race.
bool each_window_runs_once(std::mt19937& random) {
  const Index windows = 1 + random() % 40;
  const Index failing = random() % 8 == 0 ? random() % windows : -1;
  std::vector<int> runs(windows);
  try {
    transom::parallel_for(1 + random() % 7, windows, [&](Index window) {
      *transom::thread_scratch(1 + window * 100) = 1;
      ++runs[window];
      if (window == failing) throw std::runtime_error("a window failed");
    });
  } catch (const std::runtime_error&) {
    return failing >= 0;
  }
  return failing < 0 && runs == std::vector<int>(windows, 1);
}

}  // namespace

int main(int, char** arguments) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(std::atoi(arguments[1]));
  std::vector<std::jthread> callers;
  for (int seed = 0; seed < 3; ++seed) {
    callers.emplace_back([end, seed] {
      std::mt19937 random(seed);
      int jobs = 0;
      for (; std::chrono::steady_clock::now() < end; ++jobs) {
        if (!each_window_runs_once(random)) std::abort();
        // Pauses on both sides of the spinning time, so that workers are caught dozing off.
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 3 ? 0 : random() % 300));
      }
      std::printf("caller %d ran %d jobs\n", seed, jobs);
    });
  }
}
