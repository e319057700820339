/* What typed loops need and Cython cannot say. */
#pragma once
#include <stdint.h>
#include <string.h>

/* Loops are specialised by passing constants to `cdef inline` functions. */
#ifdef OPFORGE_LOOPS
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline))
#endif

#define OPFORGE_BIT_CAST(name, From, To) \
    static inline To name(From value) { To result; memcpy(&result, &value, sizeof result); return result; }

OPFORGE_BIT_CAST(opforge_bits_of_float, float, uint32_t)
OPFORGE_BIT_CAST(opforge_float_of_bits, uint32_t, float)
OPFORGE_BIT_CAST(opforge_bits_of_double, double, uint64_t)
OPFORGE_BIT_CAST(opforge_double_of_bits, uint64_t, double)

typedef uint16_t opforge_half_bits __attribute__((aligned(1), may_alias));

/* Into the second-level cache, which can have more lines on their way than the first. */
#define opforge_prefetch(address) __builtin_prefetch(address, 0, 2)

#ifdef __F16C__
#include <immintrin.h>
#endif

static inline int opforge_widen_float16(float* out, const void* source, int n) {
    const uint16_t* halves __attribute__((unused)) = source;
    int i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= n; i += 16)
        _mm512_storeu_ps(out + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void*)(halves + i))));
#endif
#ifdef __F16C__
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void*)(halves + i))));
#endif
    return i;
}

static inline int opforge_narrow_float16(void* out, const float* source, int n) {
    int i = 0;
#ifdef __F16C__
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((void*)((uint16_t*)out + i), _mm256_cvtps_ph(_mm256_loadu_ps(source + i), 0));
#endif
    return i;
}
