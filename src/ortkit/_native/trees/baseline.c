/* The kernel in plain C, which compilers turn into SSE2 or NEON. */
#include "layout.h"

typedef struct {
    uint64_t word[VECTOR_BYTES / 8];
} Bits;

#define EACH_WORD(expression)                                                                      \
    Bits result;                                                                                   \
    for (int i = 0; i < VECTOR_BYTES / 8; i++) result.word[i] = (expression);                      \
    return result

INLINE Bits bits_of(uint64_t word) { EACH_WORD(word); }
INLINE Bits bits_and(Bits a, Bits b) { EACH_WORD(a.word[i] & b.word[i]); }
INLINE Bits bits_or(Bits a, Bits b) { EACH_WORD(a.word[i] | b.word[i]); }
INLINE Bits bits_xor(Bits a, Bits b) { EACH_WORD(a.word[i] ^ b.word[i]); }
INLINE Bits bits_left(Bits a, int places) { EACH_WORD(a.word[i] << places); }
INLINE Bits bits_right(Bits a, int places) { EACH_WORD(a.word[i] >> places); }

INLINE uint32_t count_below(const int32_t *sorted, int32_t key) {
    uint32_t at = (sorted[3] < key) * 4;
    at += (sorted[at + 1] < key) * 2;
    return at + (sorted[at] < key) + (sorted[at + 1] < key);
}

#define KERNEL kernel_baseline
#include "kernel.h"
