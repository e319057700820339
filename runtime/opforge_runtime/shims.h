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
