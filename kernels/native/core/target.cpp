#include "core/target.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/array.h"
#include "core/exports.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace transom {

namespace {

// Enough that a thread which starts late, or is preempted, holds up little.
constexpr Index kWindowsPerThread = 8;
// Each window starts its streams from cold, so those beyond two a thread must be this much larger.
constexpr Index kSpareWindowScale = 8;
// A launch can stop between its windows.
constexpr Index kMostWindowBytes = 64 << 20;

bool always() { return true; }

#if defined(__x86_64__)

// The builtin also checks that the operating system saves the registers.
bool has_avx2() {
  unsigned eax, ebx, ecx, edx;
  const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

bool has_avx512_vnni() {
  return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512vnni");
}

#if defined(TRANSOM_AMX)
// Linux lends the registers only to a process that asks, and refuses if one of its signal stacks
// is too small to hold them. A grant is for good, and covers all threads and forked children.
bool has_amx() {
  // CPUID's AMX-TILE and AMX-INT8, ARCH_REQ_XCOMP_PERM and XTILEDATA, which older headers lack.
  constexpr unsigned kTileAndInt8 = 3 << 24;
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax, ebx, ecx, edx;
  return has_avx512_vnni() && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
         (edx & kTileAndInt8) == kTileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

#elif defined(__aarch64__) && defined(__APPLE__)

bool has_feature(const char* name) {
  int present = 0;
  size_t size = sizeof present;
  return sysctlbyname(name, &present, &size, nullptr, 0) == 0 && present;
}

bool has_dot() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
bool has_i8mm() { return has_dot() && has_feature("hw.optional.arm.FEAT_I8MM"); }

#elif defined(__aarch64__)

// Linux's HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack.
bool has_dot() { return getauxval(AT_HWCAP) & (1 << 20); }
bool has_i8mm() { return has_dot() && (getauxval(AT_HWCAP2) & (1 << 13)); }

#endif

struct Tier {
  Isa isa;
  std::string_view name;
  bool (*detect)();
};

// Each extends the one before it.
constexpr Tier kTiers[] = {
    {Isa::scalar, "scalar", always},
#if defined(__x86_64__)
    {Isa::avx2, "avx2", has_avx2},
    {Isa::avx512_vnni, "avx512-vnni", has_avx512_vnni},
#if defined(TRANSOM_AMX)
    {Isa::amx, "amx", has_amx},
#endif
#elif defined(__aarch64__)
    {Isa::neon, "neon", always},
    {Isa::neon_dot, "neon-dot", has_dot},
    {Isa::neon_i8mm, "neon-i8mm", has_i8mm},
#endif
};

}  // namespace

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Tier& tier : kTiers) {
    if (tier.detect()) names.emplace_back(tier.name);
  }
  return names;
}

bool has_isa(std::string_view name) {
  const Tier* tier = std::ranges::find(kTiers, name, &Tier::name);
  return tier != std::end(kTiers) && tier->detect();
}

Target::Target(std::string_view isa_name, int thread_count) : threads(thread_count) {
  require(has_isa(isa_name), "this CPU lacks that ISA");
  require(threads >= 1, "a target needs a thread");
  isa = std::ranges::find(kTiers, isa_name, &Tier::name)->isa;
  copy = &find<CopyLoops>("copy");
}

const void* Target::find(std::string_view kind, std::string_view name,
                         const std::vector<Type>& types) const {
  for (Index tier = std::ranges::find(kTiers, isa, &Tier::isa) - kTiers; tier >= 0; --tier) {
    for (const Unit* unit = kUnits; unit->exports; ++unit) {
      if (unit->isa != kTiers[tier].isa) continue;
      for (const Export* each = unit->exports; each->name; ++each) {
        if (std::ranges::equal(std::span(each->types, each->type_count), types) &&
            each->name == name && each->kind == kind) {
          return each->loops;
        }
      }
    }
  }
  throw std::invalid_argument("no " + std::string(kind) + " loop " + std::string(name) +
                              " was compiled for these types");
}

std::string_view Target::isa_name() const {
  return std::ranges::find(kTiers, isa, &Tier::isa)->name;
}

static thread_local const char* last_path = "";

void note_path(const char* name) { last_path = name; }

const char* take_path() { return std::exchange(last_path, ""); }

bool Target::streams(Index bytes) const {
  if (bytes >= streaming_bytes) note_path("streaming");
  return bytes >= streaming_bytes;
}

Index Target::windows(Index bytes, Index pieces) const {
  const Index fewest = std::max<Index>(std::min(bytes / kMostWindowBytes, pieces), 1);
  if (threads == 1) return fewest;
  const Index smallest = bytes / std::max<Index>(window_bytes, 1);
  const Index worthwhile =
      std::min(smallest, std::max<Index>(2 * threads, smallest / kSpareWindowScale));
  Index count = std::min({worthwhile, pieces, threads * kWindowsPerThread});
  if (count > threads) count -= count % threads;
  return std::max(count, fewest);
}

}  // namespace transom
