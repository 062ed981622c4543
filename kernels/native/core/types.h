// The vocabulary that baseline code and the ISAs' code share. It holds no function that could be
// emitted, since the linker would merge the copies compiled for different ISAs.
#pragma once

#include <cstddef>
#include <cstdint>

namespace transom {

// Sizes, indices and byte strides. Signed, because strides may be negative.
using Index = std::ptrdiff_t;
using Byte = unsigned char;

using u8 = std::uint8_t;
using s8 = std::int8_t;
using u16 = std::uint16_t;
using s16 = std::int16_t;
using u32 = std::uint32_t;
using s32 = std::int32_t;
using u64 = std::uint64_t;
using s64 = std::int64_t;
using f32 = float;
using f64 = double;
// The bits of an IEEE half. Arithmetic on it is done in f32.
enum class f16 : u16 {};

// How elements are stored.
enum class Type : u8 { U8, S8, U16, S16, U32, S32, S64, F16, F32, F64 };

// Each has the name of the namespace that holds its code.
enum class Isa { scalar, avx2, avx512_vnni, amx, neon, neon_dot, neon_i8mm };

template <class T>
constexpr Type kTypeOf = T::is_no_element_type;
template <>
inline constexpr Type kTypeOf<u8> = Type::U8;
template <>
inline constexpr Type kTypeOf<s8> = Type::S8;
template <>
inline constexpr Type kTypeOf<u16> = Type::U16;
template <>
inline constexpr Type kTypeOf<s16> = Type::S16;
template <>
inline constexpr Type kTypeOf<u32> = Type::U32;
template <>
inline constexpr Type kTypeOf<s32> = Type::S32;
template <>
inline constexpr Type kTypeOf<s64> = Type::S64;
template <>
inline constexpr Type kTypeOf<f16> = Type::F16;
template <>
inline constexpr Type kTypeOf<f32> = Type::F32;
template <>
inline constexpr Type kTypeOf<f64> = Type::F64;

constexpr Index kCacheLineBytes = 64;

#define TRANSOM_INLINE [[gnu::always_inline]] inline

TRANSOM_INLINE constexpr Index size_of(Type type) {
  constexpr Index kSizes[] = {1, 1, 2, 2, 4, 4, 8, 2, 4, 8};
  return kSizes[static_cast<int>(type)];
}

TRANSOM_INLINE constexpr Index divide_up(Index value, Index divisor) {
  return (value + divisor - 1) / divisor;
}

TRANSOM_INLINE constexpr Index round_up(Index value, Index multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace transom
