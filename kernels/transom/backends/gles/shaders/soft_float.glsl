// IEEE 754 arithmetic on bit patterns, rounding to nearest with ties to even.
//
// GLSL ES leaves the rounding mode open, and may flush subnormals, drop NaNs, fuse or reorder.
// Integers do none of that. A "sticky" significand has bit 0 set if bits below it were lost.

#include "wide.glsl"

struct Format {
    int fraction_bits;
    int bias;
    uint sign_bit;
    uint infinity;
};

const Format F32 = Format(23, 127, 0x80000000u, 0x7F800000u);
const Format F16 = Format(10, 15, 0x8000u, 0x7C00u);
const uint F32_ONE = 0x3F800000u;
const bool TIES_AWAY = true, TIES_TO_EVEN = false;

uint magnitude(Format format, uint bits) {
    return bits & (format.sign_bit - 1u);
}

uint quiet_nan(Format format) {
    return format.infinity | 1u << (format.fraction_bits - 1);
}

bool is_nan(Format format, uint bits) {
    return magnitude(format, bits) > format.infinity;
}

// The magnitude significand * 2^(exponent - bias - 30), with a significand below 2^31.
struct Parts {
    int exponent;
    uint significand;
};

// A normal number's leading one lands on bit 30.
Parts split(Format format, uint bits) {
    uint size = magnitude(format, bits);
    int exponent = max(int(size >> format.fraction_bits), 1);
    uint significand = size - (uint(exponent - 1) << format.fraction_bits);
    return Parts(exponent, significand << (30 - format.fraction_bits));
}

// A subnormal's does too.
Parts split_normalised(uint bits) {
    Parts parts = split(F32, bits);
    int places = 30 - findMSB(parts.significand);
    return Parts(parts.exponent - places, parts.significand << places);
}

uint shift_sticky(uint significand, int places) {
    places = min(places, 31);
    uint kept = significand >> places;
    return kept | uint(kept << places != significand);
}

// Rounds a magnitude whose exponent is from 1 to two past that of infinity.
uint join_in_range(Format format, Parts parts) {
    int places = min(30 - findMSB(parts.significand), parts.exponent - 1);
    int spare = 30 - format.fraction_bits;
    uint full = parts.significand << places;
    uint rounded = (full + (1u << (spare - 1)) - 1u + (full >> spare & 1u)) >> spare;
    // The leading one adds 1 to the exponent field, and so does a carry out of the rounding.
    uint bits = (uint(parts.exponent - 1 - places) << format.fraction_bits) + rounded;
    return full == 0u ? 0u : min(bits, format.infinity);
}

// Rounds any magnitude. Where the exponent may overflow, bit 29 or 30 must be set.
uint join(Format format, Parts parts) {
    int exponent = clamp(parts.exponent, 1, 2 * format.bias + 2);
    uint significand = shift_sticky(parts.significand, max(exponent - parts.exponent, 0));
    return join_in_range(format, Parts(exponent, significand));
}

// Rounds the magnitude value * 2^(exponent - 127 - 62).
uint join_wide(int exponent, uvec2 value) {
    int places = min(63 - wide_top_bit(value), 63);
    uvec2 full = wide_left(value, places);
    uint significand = shift_sticky(full.y | uint(full.x != 0u), 1);
    return join(F32, Parts(exponent + 1 - places, significand));
}

uint f32_add(uint a, uint b) {
    bool in_order = magnitude(F32, a) >= magnitude(F32, b);
    uint larger = in_order ? a : b, smaller = in_order ? b : a;
    bool opposed = (a ^ b) >= F32.sign_bit;
    Parts big = split(F32, larger), small = split(F32, smaller);
    uint base = big.significand >> 1;  // leaves room for a carry
    uint addend = shift_sticky(small.significand, big.exponent - small.exponent + 1);
    uint sum = opposed ? base - addend : base + addend;
    uint bits = larger & F32.sign_bit | join_in_range(F32, Parts(big.exponent + 1, sum));
    bool cancels = (a ^ b) == F32.sign_bit;
    if (magnitude(F32, larger) >= F32.infinity) return cancels ? quiet_nan(F32) : larger;
    return cancels ? 0u : bits;
}

uint f32_multiply(uint a, uint b) {
    Parts x = split_normalised(a), y = split_normalised(b);
    uvec2 product = wide_product(x.significand << 1, y.significand);
    uint bits = join(F32, Parts(x.exponent + y.exponent - 126, product.y | uint(product.x != 0u)));
    uint larger = max(magnitude(F32, a), magnitude(F32, b));
    if (larger >= F32.infinity) bits = product.y == 0u ? quiet_nan(F32) : larger;
    return (a ^ b) & F32.sign_bit | bits;
}

// a * b + c, rounded once, for finite a and b. A zero result may have either sign.
uint f32_fma(uint a, uint b, uint c) {
    Parts x = split_normalised(a), y = split_normalised(b), z = split_normalised(c);
    // Both terms are below 2^62, in units of 2^(exponent - 127 - 60).
    uvec2 product = wide_product(x.significand, y.significand);
    uvec2 addend = wide_left(uvec2(z.significand, 0u), 30);
    if (product.y == 0u || magnitude(F32, c) >= F32.infinity) return c;
    int product_exponent = x.exponent + y.exponent - 127;
    bool product_leads = addend.y == 0u || product_exponent >= z.exponent;
    uvec2 lead = product_leads ? product : addend, trail = product_leads ? addend : product;
    int places = min(abs(product_exponent - z.exponent), 63);
    uvec2 aligned = wide_right(trail, places);
    aligned.x |= uint(wide_left(aligned, places) != trail);
    bool opposed = (a ^ b ^ c) >= F32.sign_bit;
    uvec2 sum = opposed ? wide_subtract(lead, aligned) : wide_add(lead, aligned);
    uint sign_bit = ((product_leads ? a ^ b : c) ^ sum.y) & F32.sign_bit;
    return sign_bit | join_wide((product_leads ? product_exponent : z.exponent) + 2, wide_abs(sum));
}

// For a finite divisor that is not negative.
uint f32_divide(uint dividend, uint divisor) {
    Parts x = split_normalised(dividend), y = split_normalised(divisor);
    if (magnitude(F32, dividend) >= F32.infinity) return dividend;
    uint sign_bit = dividend & F32.sign_bit;
    if (divisor == 0u) return x.significand == 0u ? quiet_nan(F32) : sign_bit | F32.infinity;
    uvec2 scaled = wide_left(uvec2(x.significand, 0u), 30);
    uint quotient = wide_divide(scaled, uvec2(y.significand, 0u)).x;
    quotient |= uint(wide_product(quotient, y.significand) != scaled);
    return sign_bit | join(F32, Parts(x.exponent - y.exponent + 127, quotient));
}

uint f32_from_wide(uvec2 value) {
    return value.y & F32.sign_bit | join_wide(127 + 62, wide_abs(value));
}

uint f32_from_int(int value) {
    uint size = value < 0 ? 0u - uint(value) : uint(value);
    uint halved = size >> 31;  // only -2^31 needs it
    uint bits = join_in_range(F32, Parts(127 + 30 + int(halved), size >> halved));
    return uint(value) & F32.sign_bit | bits;
}

uint float_convert(Format source, Format target, uint bits) {
    Parts parts = split(source, bits);
    parts.exponent += target.bias - source.bias;
    uint size = magnitude(source, bits) < source.infinity ? join(target, parts)
        : is_nan(source, bits) ? quiet_nan(target) : target.infinity;
    return bits >= source.sign_bit ? target.sign_bit | size : size;
}

// The nearest whole number, held within 2^22, which is past every type that is rounded to.
int f32_round(uint bits, bool ties_away) {
    Parts parts = split(F32, min(magnitude(F32, bits), 0x4A800000u));
    int places = min(127 + 29 - parts.exponent, 31);
    uint significand = parts.significand >> 1;
    uint tie_up = ties_away ? 1u : significand >> places & 1u;
    int size = int((significand + (1u << (places - 1)) - 1u + tie_up) >> places);
    return bits >= F32.sign_bit ? -size : size;
}
