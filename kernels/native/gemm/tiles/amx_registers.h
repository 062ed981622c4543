// AMX's eight matrix registers, each of up to 16 rows of 64 bytes.
//
// These are assembly statements because GCC's intrinsics do not tell it which memory they touch.
#pragma once

#include "gemm/product.h"

namespace transom::TRANSOM_ISA::gemm::amx {

constexpr int kRegisters = 8;
constexpr Index kRows = 16, kRowBytes = 64;

// Makes the registers usable, with 1 to `kRows` rows each, and clears them. Other libraries on the
// thread shape them in their own way, so this holds only until control leaves the kernel.
TRANSOM_INLINE void shape(const Index (&rows)[kRegisters]) {
  struct alignas(kCacheLineBytes) {
    u8 palette = 1, reserved[15] = {};
    u16 row_bytes[16] = {};
    u8 rows[16] = {};
  } shapes;
  for (int at = 0; at < kRegisters; ++at) {
    shapes.row_bytes[at] = kRowBytes;
    shapes.rows[at] = static_cast<u8>(rows[at]);
  }
  asm volatile("ldtilecfg %0" : : "m"(shapes));
}

// Until then, every context switch and every signal has to save them.
TRANSOM_INLINE void release() { asm volatile("tilerelease"); }

template <int Register>
TRANSOM_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(Register));
}

// Strides are in bytes.
template <int Register>
TRANSOM_INLINE void load(const void* from, Index stride) {
  asm volatile("tileloadd (%1,%2), %%tmm%c0" : : "i"(Register), "r"(from), "r"(stride) : "memory");
}

template <int Register>
TRANSOM_INLINE void store(void* to, Index stride) {
  asm volatile("tilestored %%tmm%c0, (%1,%2)" : : "i"(Register), "r"(to), "r"(stride) : "memory");
}

// Adds unsigned bytes [rows][64] times signed bytes [64 / 4][16][4] to wrapping sums [rows][16].
template <int Sums, int A, int B>
TRANSOM_INLINE void add_products() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(A), "i"(B));
}

}  // namespace transom::TRANSOM_ISA::gemm::amx
