// Reading 8- and 16-bit elements out of buffers that hold 32-bit words.

// The element of `size` bytes at `address`, given the word that holds it.
uint unpack(uint word, uint address, uint size, bool is_signed) {
    uint unused = 32u - 8u * size;
    uint top = word << (unused - 8u * (address & 3u));
    return is_signed ? uint(int(top) >> unused) : top >> unused;
}

#define LOAD_ELEMENT(words, address, size, is_signed) \
    unpack(words[(address) >> 2], address, size, is_signed)

// The bytes at four addresses.
#define GATHER_BYTES(words, at) \
    (uvec4(words[at.x >> 2], words[at.y >> 2], words[at.z >> 2], words[at.w >> 2]) \
        >> 8u * (at & 3u) & 0xFFu)

// All ones in the first `count` bytes.
uvec4 leading_bytes(int count) {
    uvec4 half_bits = uvec4(4 * clamp(count - ivec4(0, 4, 8, 12), 0, 4));
    return ~(uvec4(~0u) << half_bits << half_bits);
}

// The 16 bytes from `address` on, given the two aligned vectors that hold them.
uvec4 realign(uvec4 low, uvec4 high, uint address) {
    if ((address & 8u) != 0u) {
        low = uvec4(low.zw, high.xy);
        high.xy = high.zw;
    }
    if ((address & 4u) != 0u) {
        low = uvec4(low.yzw, high.x);
        high.x = high.y;
    }
    uint bits = 8u * (address & 3u);
    if (bits != 0u) low = low >> bits | uvec4(low.yzw, high.x) << (32u - bits);
    return low;
}

#define ALIGNED_VECTOR(vectors, address) vectors[min((address) >> 4, uint(vectors.length()) - 1u)]

// The 16 bytes at any address. Those that lie outside the buffer have arbitrary values.
#define LOAD_VECTOR(result, vectors, address) \
    result = ALIGNED_VECTOR(vectors, address); \
    if (((address) & 15u) != 0u) \
        result = realign(result, ALIGNED_VECTOR(vectors, (address) + 16u), address)
