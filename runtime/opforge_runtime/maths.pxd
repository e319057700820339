# What the language's functions need on the CPU, beyond the C library.
#
# In float32, exp, tanh and erf are two to three times as fast inline as libmvec's. Their
# polynomials are minimax fits, rounded to float32 one coefficient at a time.

cimport libc.stdint as c
from libc.string cimport memcpy

from .abi cimport BLOCK, MAX_OPERANDS, Attribute, MapLoop
from .shims cimport abs_float32, bits_of_double, bits_of_float, double_of_bits, float_of_bits

cdef extern from * nogil:
    """
    #if defined(__FMA__) || defined(__aarch64__)
    #define opforge_multiply_add(a, b, c) __builtin_fmaf(a, b, c)
    #else
    #define opforge_multiply_add(a, b, c) ((float)(a) * (float)(b) + (float)(c))
    #endif
    """
    float multiply_add "opforge_multiply_add"(float a, float b, float c)
    float with_sign "__builtin_copysignf"(float magnitude, float sign)

cdef enum:
    # Adding this rounds a float to an integer, which then stands in its lowest bits.
    ROUNDER = 3 << 22
    BIAS = 127


cdef inline float blend_float32(c.uint32_t condition, float a, float b) noexcept nogil:
    """`a if condition else b`, into which gcc would move a call, and then not vectorise it."""
    return float_of_bits(bits_of_float(b) ^ (bits_of_float(a) ^ bits_of_float(b)) & -condition)


cdef inline double blend_float64(c.uint64_t condition, double a, double b) noexcept nogil:
    return double_of_bits(bits_of_double(b) ^ (bits_of_double(a) ^ bits_of_double(b)) & -condition)


cdef inline float exp_float32(float x) noexcept nogil:
    """2^n e^r. The power of two is applied in halves, to reach the subnormals and infinity."""
    cdef float rounder = ROUNDER + 2 * BIAS, low = -104, high = 89
    x = high if x > high else x
    x = low if x < low else x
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
    cdef float grown = exp2m1(high if size > high else size, 2.88539)
    return with_sign(grown / (grown + <float>2), x)


cdef inline float erf_float32(float x) noexcept nogil:
    """1 - 2^(x p(x)), which keeps its relative accuracy near zero."""
    cdef float size = abs_float32(x), high = 4
    size = high if size > high else size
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


cdef inline bint in_whole_blocks(
    MapLoop loop, char** data, const Attribute* attributes, Py_ssize_t n, int uniform,
    const int* sizes, int inputs, int outputs,
) noexcept nogil:
    """Pads a short run, or a uniform input, so that every element meets the same vector code.

    The padding repeats the elements, since others could send a function down its slow path.
    """
    cdef char[MAX_OPERANDS][16 * BLOCK] padded
    cdef char* block[MAX_OPERANDS]
    cdef Py_ssize_t done, start
    cdef int k
    for k in range(inputs):
        if n < BLOCK or k == uniform:
            done = sizes[k] * (1 if k == uniform else n)
            memcpy(padded[k], data[k], done)
            while 0 < done < BLOCK * sizes[k]:
                memcpy(padded[k] + done, padded[k], min(done, BLOCK * sizes[k] - done))
                done *= 2
    for done in range((n + BLOCK - 1) // BLOCK):
        start = min(done * BLOCK, n - BLOCK)
        for k in range(inputs + outputs):
            block[k] = &padded[k][0] if n < BLOCK or k == uniform else data[k] + start * sizes[k]
        if not loop(block, attributes, BLOCK, -1):
            return False
    for k in range(inputs, inputs + outputs if n < BLOCK else 0):
        memcpy(data[k], padded[k], n * sizes[k])
    return True
