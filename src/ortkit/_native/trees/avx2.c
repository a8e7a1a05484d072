/* The kernel for AVX2 and BMI2. The pragmas spare the build a flag for this one file; MSVC needs
 * none for intrinsics. */
#include "layout.h"

#ifdef HAS_AVX2_BUILD
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,bmi2,popcnt"))), apply_to = function)
#elif defined(__GNUC__)
#pragma GCC target("avx2,bmi2,popcnt")
#endif

typedef __m256i Bits;

INLINE Bits bits_of(uint64_t word) { return _mm256_set1_epi64x((int64_t)word); }
INLINE Bits bits_and(Bits a, Bits b) { return _mm256_and_si256(a, b); }
INLINE Bits bits_or(Bits a, Bits b) { return _mm256_or_si256(a, b); }
INLINE Bits bits_xor(Bits a, Bits b) { return _mm256_xor_si256(a, b); }
INLINE Bits bits_left(Bits a, int places) { return _mm256_slli_epi64(a, places); }
INLINE Bits bits_right(Bits a, int places) { return _mm256_srli_epi64(a, places); }

INLINE uint32_t count_below(const int32_t *sorted, int32_t key) {
    Bits below =
        _mm256_cmpgt_epi32(_mm256_set1_epi32(key), _mm256_loadu_si256((const Bits *)sorted));
    return (uint32_t)_mm_popcnt_u32((unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(below)));
}

#define KERNEL kernel_avx2
#include "kernel.h"

#if defined(__clang__)
#pragma clang attribute pop
#endif
#endif
