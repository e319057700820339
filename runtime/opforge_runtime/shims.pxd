# Scalar helpers for typed loops, written without branches so that they vectorise.

cimport libc.stdint as c

cdef extern from "shims.h" nogil:
    ctypedef c.uint16_t half_bits "opforge_half_bits"
    ctypedef float any_float "opforge_any_float"
    c.uint32_t bits_of_float "opforge_bits_of_float"(float value)
    float float_of_bits "opforge_float_of_bits"(c.uint32_t bits)
    c.uint64_t bits_of_double "opforge_bits_of_double"(double value)
    double double_of_bits "opforge_double_of_bits"(c.uint64_t bits)
    float abs_float32 "__builtin_fabsf"(float value)
    double abs_float64 "__builtin_fabs"(double value)
    void prefetch "opforge_prefetch"(const void* address)
    void touch "opforge_touch"(const void* address)
    char* load_pointer "opforge_load_pointer"(char** place)
    # Macros over `n` lanes of the type that `out` points to. A constant `n` unrolls them.
    void zero_lanes "opforge_zero_lanes"(...)
    void copy_lanes "opforge_copy_lanes"(...)
    void add_lanes "opforge_add_lanes"(...)
    void or_lanes "opforge_or_lanes"(...)
    void add_scaled_lanes "opforge_add_scaled_lanes"(...)
    void divide_lanes "opforge_divide_lanes"(...)
    void copy_settled "opforge_copy_settled"(...)
    void settle_nans "opforge_settle_nans"(...)
    # Each returns how many of the first `n` it converted: none without the instructions for it.
    int widen_float16_natively "opforge_widen_float16"(float* out, const void* source, int n)
    int widen_bfloat16_natively "opforge_widen_bfloat16"(float* out, const void* source, int n)
    int split_pairs_natively "opforge_split_pairs"(
        float* first, float* second, const void* source, int n
    )
    int pack_flags_natively "opforge_pack_flags"(c.uint8_t* out, const void* flags, int size, int n)
    int narrow_bfloat16_natively "opforge_narrow_bfloat16"(void* out, const float* source, int n)
    int narrow_float16_natively "opforge_narrow_float16"(void* out, const float* source, int n)


cdef inline void prefetch_lines(const char* start, Py_ssize_t size) noexcept nogil:
    """All but the last line of a run that is not aligned."""
    cdef Py_ssize_t line
    for line in range((size + 63) >> 6):
        prefetch(start + 64 * line)


cdef inline void prefetch_bytes(const char* start, Py_ssize_t size) noexcept nogil:
    prefetch_lines(start, size)
    prefetch(start + size - 1)


cdef inline void prefetch_ends(
    const char* start, int head, Py_ssize_t gap, int tail
) noexcept nogil:
    """`head` bytes, and `tail` bytes that start `gap` further on, among them or just after."""
    prefetch_lines(start, head)
    if head > 32:
        prefetch_lines(start + gap, tail)
    prefetch(start + gap + tail - 1)


cdef inline void pack_flags(c.uint8_t* out, const void* flags, int size, int n) noexcept nogil:
    """Turns flags of 2, 4 or 8 bytes, each 0 or -1, into bools."""
    cdef int i
    for i in range(pack_flags_natively(out, flags, size, n), n):
        if size == 2:
            out[i] = (<const c.int16_t*>flags)[i] & 1
        elif size == 4:
            out[i] = (<const c.int32_t*>flags)[i] & 1
        else:
            out[i] = (<const c.int64_t*>flags)[i] & 1


cdef inline float widen_bfloat16(c.uint16_t half) noexcept nogil:
    return float_of_bits(<c.uint32_t>half << 16)


cdef inline c.uint16_t narrow_bfloat16(float value) noexcept nogil:
    cdef c.uint32_t bits = bits_of_float(value)
    cdef c.uint32_t nearest_even = bits + 0x7FFFU + ((bits >> 16) & 1U)
    cdef c.uint32_t quiet = bits | 0x400000U
    return (nearest_even if value == value else quiet) >> 16


cdef inline float widen_float16(c.uint16_t half) noexcept nogil:
    cdef c.int32_t magnitude = half & 0x7FFF
    # The exponent's bias goes from 15 to 127, and twice as far for infinity and NaN.
    cdef c.uint32_t rebias = 0x70000000U if magnitude >= 0x7C00 else 0x38000000U
    cdef c.uint32_t normal = (<c.uint32_t>magnitude << 13) + rebias
    cdef c.uint32_t subnormal = bits_of_float(<float>magnitude * <float>(1.0 / 16777216.0))
    cdef c.uint32_t sign = <c.uint32_t>(half & 0x8000) << 16
    return float_of_bits(sign | (subnormal if magnitude < 0x400 else normal))


cdef inline c.uint16_t narrow_float16(float value) noexcept nogil:
    cdef c.uint32_t bits = bits_of_float(value)
    cdef c.int32_t magnitude = bits & 0x7FFFFFFFU
    cdef c.int32_t normal = (magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    # Beside 0.5 a float's last place is 2^-24, so the addition does the rounding.
    cdef c.int32_t subnormal = bits_of_float(abs_float32(value) + <float>0.5) - 0x3F000000U
    cdef c.int32_t nan = 0x7E00 | ((magnitude >> 13) & 0x3FF)
    cdef c.int32_t result = subnormal if magnitude < 0x38800000 else min(normal, 0x7C00)
    return (nan if magnitude > 0x7F800000 else result) | ((bits >> 16) & 0x8000U)


cdef inline void widen_run_bfloat16(float* out, const char* source, int n) noexcept nogil:
    cdef int i
    for i in range(widen_bfloat16_natively(out, source, n), n):
        out[i] = widen_bfloat16((<const half_bits*>source)[i])


cdef inline void narrow_run_bfloat16(char* out, const float* source, int n) noexcept nogil:
    cdef int i
    for i in range(narrow_bfloat16_natively(out, source, n), n):
        (<half_bits*>out)[i] = narrow_bfloat16(source[i])


cdef inline void widen_run_float16(float* out, const char* source, int n) noexcept nogil:
    cdef int i
    for i in range(widen_float16_natively(out, source, n), n):
        out[i] = widen_float16((<const half_bits*>source)[i])


cdef inline void narrow_run_float16(char* out, const float* source, int n) noexcept nogil:
    cdef int i
    for i in range(narrow_float16_natively(out, source, n), n):
        (<half_bits*>out)[i] = narrow_float16(source[i])


cdef inline void split_pairs(float* first, float* second, const char* source, int n) noexcept nogil:
    cdef int i
    for i in range(split_pairs_natively(first, second, source, n), n):
        first[i] = (<const any_float*>source)[2 * i]
        second[i] = (<const any_float*>source)[2 * i + 1]


cdef inline float round_to_odd(double value) noexcept nogil:
    """A float that rounds to 16 bits as `value` does.

    It keeps 13 digits, which a float holds even among bfloat16's subnormals, and sets the last one
    if any were dropped.
    """
    cdef c.uint64_t dropped = (1ULL << 40) - 1
    cdef c.uint64_t bits = bits_of_double(value)
    return <float>double_of_bits((bits | ((bits & dropped) + dropped)) & ~dropped)
