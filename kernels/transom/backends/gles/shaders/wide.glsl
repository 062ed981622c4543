// 64-bit integers as uvec2(low word, high word). Arithmetic wraps.

uvec2 widen(int value) {
    return uvec2(value, value >> 31);
}

bool wide_is_negative(uvec2 value) {
    return int(value.y) < 0;
}

// Compares as unsigned.
bool wide_less(uvec2 a, uvec2 b) {
    return a.y < b.y || (a.y == b.y && a.x < b.x);
}

uvec2 wide_add(uvec2 a, uvec2 b) {
    uint low = a.x + b.x;
    return uvec2(low, a.y + b.y + uint(low < a.x));
}

uvec2 wide_subtract(uvec2 a, uvec2 b) {
    return uvec2(a.x - b.x, a.y - b.y - uint(a.x < b.x));
}

uvec2 wide_abs(uvec2 value) {
    return wide_is_negative(value) ? wide_subtract(uvec2(0u), value) : value;
}

uvec2 wide_product(uint a, uint b) {
    uint high, low;
    umulExtended(a, b, high, low);
    return uvec2(low, high);
}

uvec2 wide_multiply(uvec2 a, uvec2 b) {
    return wide_product(a.x, b.x) + uvec2(0u, a.x * b.y + a.y * b.x);
}

// Both shifts take 0 to 63 places.
uvec2 wide_left(uvec2 value, int places) {
    int within = places & 31;
    uvec2 moved = uvec2(value.x << within, value.y << within | value.x >> 1 >> (31 - within));
    return places < 32 ? moved : uvec2(0u, moved.x);
}

uvec2 wide_right(uvec2 value, int places) {
    int within = places & 31;
    uvec2 moved = uvec2(value.x >> within | value.y << 1 << (31 - within), value.y >> within);
    return places < 32 ? moved : uvec2(moved.y, 0u);
}

// -1 for zero.
int wide_top_bit(uvec2 value) {
    return value.y != 0u ? 32 + findMSB(value.y) : findMSB(value.x);
}

// Unsigned, by long division, for a divisor below 2^63.
uvec2 wide_divide(uvec2 dividend, uvec2 divisor) {
    uvec2 quotient = uvec2(0u), remainder = uvec2(0u);
    for (int bit = wide_top_bit(dividend); bit >= 0; --bit) {
        remainder = wide_left(remainder, 1) | uvec2(wide_right(dividend, bit).x & 1u, 0u);
        bool fits = !wide_less(remainder, divisor);
        remainder = fits ? wide_subtract(remainder, divisor) : remainder;
        quotient = wide_left(quotient, 1) | uvec2(fits, 0u);
    }
    return quotient;
}

int wide_saturate(uvec2 value) {
    return widen(int(value.x)) == value ? int(value.x) : int(value.y) >> 31 ^ 0x7FFFFFFF;
}
