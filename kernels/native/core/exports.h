// How code that is compiled once finds the loops that are compiled per ISA.
//
// A struct of function pointers, with a `kKind` of its own, describes the loops that a driver
// needs. A source file lists its instances once, at its end:
//
//   TRANSOM_EXPORTS(exported<u8>("name", kLoops<u8>), exported<f32>("name", kLoops<f32>));
//
// The build indexes every such file, and `Target::find` looks them up.
#pragma once

#include "core/types.h"

namespace transom {

constexpr int kMaxExportTypes = 5;

struct Export {
  const char* kind;
  const char* name;
  int type_count;
  Type types[kMaxExportTypes];
  const void* loops;
};

// One source file's exports for one ISA. They end with an entry without a name.
struct Unit {
  Isa isa;
  const Export* exports;
};

// Made by the build. It ends with an entry without exports.
extern const Unit kUnits[];

template <class... T, class Loops>
consteval Export exported(const char* name, const Loops& loops) {
  return {Loops::kKind, name, sizeof...(T), {kTypeOf<T>...}, &loops};
}

}  // namespace transom

#define TRANSOM_EXPORTS(...) extern constinit const Export TRANSOM_UNIT[] = {__VA_ARGS__, {}}
