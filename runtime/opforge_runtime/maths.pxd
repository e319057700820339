# What the language's functions need on the CPU, beyond the C library.
#
# In float32, tanh is twice as fast here as libmvec's. exp and erf are as fast, but also vectorise
# without it, and have no slow path for large arguments. The polynomials are minimax fits, rounded
# to float32 one coefficient at a time.

cimport libc.stdint as c

from .shims cimport abs_float32, bits_of_float, float_of_bits

cdef extern from * nogil:
    """
    #if defined(__FMA__) || defined(__aarch64__)
    #define opforge_multiply_add(a, b, c) __builtin_fmaf(a, b, c)
    #else
    #define opforge_multiply_add(a, b, c) ((float)(a) * (float)(b) + (float)(c))
    #endif
    #define opforge_forget(block) __asm__ volatile("" : : "r"(block) : "memory")
    """
    # Keeps the compiler from using what it knows of a block, say to call a scalar function once.
    void forget "opforge_forget"(void* block)
    float multiply_add "opforge_multiply_add"(float a, float b, float c)
    float with_sign "__builtin_copysignf"(float magnitude, float sign)

cdef enum:
    # Adding this rounds a float to an integer, which then stands in its lowest bits.
    ROUNDER = 3 << 22
    BIAS = 127


cdef inline float blend(c.uint32_t condition, float a, float b) noexcept nogil:
    """`a if condition else b`, for which gcc would copy all that follows into each branch."""
    return float_of_bits(bits_of_float(b) ^ (bits_of_float(a) ^ bits_of_float(b)) & -condition)


cdef inline float exp_float32(float x) noexcept nogil:
    """2^n e^r. The power of two is applied in halves, to reach the subnormals and infinity."""
    cdef float rounder = ROUNDER + 2 * BIAS, low = -104, high = 89
    x = blend(x > high, high, blend(x < low, low, x))
    cdef float rounded = multiply_add(x, 1.442695, rounder)
    cdef float n = rounded - rounder
    cdef float r = multiply_add(n, 2.1219444e-4, multiply_add(n, -0.693359375, x))
    cdef float p = multiply_add(0.0013820908, r, 0.00836867)
    p = multiply_add(multiply_add(multiply_add(p, r, 0.041668262), r, 0.16666521), r, 0.49999994)
    p = multiply_add(multiply_add(p, r, 1), r, 1)
    cdef c.uint32_t half = bits_of_float(rounded) >> 1
    return p * float_of_bits(half << 23) * float_of_bits((bits_of_float(rounded) - half) << 23)


cdef inline float exp2m1(float a, float b) noexcept nogil:
    """2^(a b) - 1, for a product from -126 to 127."""
    cdef float rounder = ROUNDER + BIAS
    cdef float rounded = multiply_add(a, b, rounder)
    cdef float r = multiply_add(a, b, rounder - rounded)
    cdef float p = multiply_add(multiply_add(0.00015382234, r, 0.0013387377), r, 0.009618311)
    p = multiply_add(multiply_add(multiply_add(p, r, 0.055503674), r, 0.24022649), r, 0.6931472)
    cdef float scale = float_of_bits(bits_of_float(rounded) << 23)
    return multiply_add(p * r, scale, scale - <float>1)


cdef inline float tanh_float32(float x) noexcept nogil:
    cdef float size = abs_float32(x), high = 10
    cdef float grown = exp2m1(blend(size > high, high, size), 2.88539)
    return with_sign(grown / (grown + <float>2), x)


cdef inline float erf_float32(float x) noexcept nogil:
    """1 - 2^(x p(x)), which keeps its relative accuracy near zero."""
    cdef float size = abs_float32(x), high = 4
    size = blend(size > high, high, size)
    cdef float p = multiply_add(-5.9745267e-5, size, 0.0005572968)
    p = multiply_add(multiply_add(p, size, -0.0018280264), size, -0.0002652709)
    p = multiply_add(multiply_add(p, size, 0.027852291), size, -0.14832158)
    p = multiply_add(multiply_add(p, size, -0.9184447), size, -1.627907)
    return with_sign(exp2m1(size, p), x)


cdef inline c.uint64_t power(c.uint64_t base, c.uint64_t exponent) noexcept nogil:
    cdef c.uint64_t result = 1
    while exponent:
        result *= base if exponent & 1 else 1
        base, exponent = base * base, exponent >> 1
    return result


cdef inline c.int64_t modulo(c.int64_t a, c.int64_t b) noexcept nogil:
    """Python's `a % b` for a project's own template, and 0 for a `b` of 0."""
    cdef c.int64_t rest = 0 if b == 0 or b == -1 else a % b
    return rest + b if rest and (rest ^ b) < 0 else rest


cdef inline c.int64_t floor_divide(c.int64_t a, c.int64_t b) noexcept nogil:
    return a * b if b == 0 or b == -1 else a // b - (a % b != 0 and (a ^ b) < 0)
