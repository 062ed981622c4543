// Ranks: unsigned numbers that order elements so that the wanted extreme is the largest.

uniform uint sign_bit;   // of the element as loaded: 0 if it is unsigned
uniform uint infinity;   // 0 for integers
uniform uint inversion;  // all ones to find the least element

const uint NAN_RANK = ~0u;

uint rank_of(uint element) {
    if (infinity == 0u) return element ^ sign_bit ^ inversion;
    uint size = element & ~sign_bit;
    uint ascending = 0x80000000u + (element >= sign_bit ? ~size : size);
    return size > infinity ? NAN_RANK : ascending ^ inversion;
}

uint element_of(uint rank) {
    if (infinity == 0u) return rank ^ sign_bit ^ inversion;
    uint signed_size = (rank ^ inversion) - 0x80000000u;
    uint element = int(signed_size) < 0 ? sign_bit | ~signed_size : signed_size;
    return rank == NAN_RANK ? infinity | infinity >> 1 : element;
}
