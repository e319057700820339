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
typedef float opforge_any_float __attribute__((aligned(1), may_alias));

/* Into the second-level cache, which can have more lines on their way than the first.
 * Without the asm, gcc drops calls of a function that only prefetches. */
#define opforge_prefetch(address) ({ __builtin_prefetch(address, 0, 2); __asm__ volatile(""); })
#define opforge_touch(address) ((void)*(volatile const char*)(address))

/* Singly: a vector load of several would wait until the caller's separate stores had landed. */
#define opforge_load_pointer(place) (*(char* volatile*)(place))

#ifdef __F16C__
#include <immintrin.h>
#endif

static inline int opforge_widen_float16(float* out, const void* source, int n) {
    const opforge_half_bits* halves __attribute__((unused)) = source;
    int i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= n; i += 16)
        _mm512_storeu_ps(out + i, _mm512_cvtph_ps(_mm256_loadu_si256((const void*)(halves + i))));
#endif
#ifdef __F16C__
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void*)(halves + i))));
    for (; i + 4 <= n; i += 4)
        _mm_storeu_ps(out + i, _mm_cvtph_ps(_mm_loadl_epi64((const void*)(halves + i))));
    for (; i < n; i++)
        out[i] = _cvtsh_ss(halves[i]);
#endif
    return i;
}

/* Left to compilers, short runs of bfloat16 are converted singly, or through memory. */
static inline int opforge_widen_bfloat16(float* out, const void* source, int n) {
    const opforge_half_bits* halves __attribute__((unused)) = source;
    int i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= n; i += 16)
        _mm512_storeu_ps(out + i, _mm512_castsi512_ps(_mm512_slli_epi32(
            _mm512_cvtepu16_epi32(_mm256_loadu_si256((const void*)(halves + i))), 16)));
#endif
#ifdef __AVX2__
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(out + i, _mm256_castsi256_ps(_mm256_shuffle_epi8(
            _mm256_broadcastsi128_si256(_mm_loadu_si128((const void*)(halves + i))),
            _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908, -1, 0xB0A, -1, 0xD0C, -1, 0xF0E))));
    for (; i + 4 <= n; i += 4)
        _mm_storeu_si128((void*)(out + i), _mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64((const void*)(halves + i))));
#endif
    return i;
}

#ifdef __AVX512F__
/* The results are the high halves. */
static inline __m512i opforge_round_16_bfloat16(const float* source) {
    __m512 values = _mm512_loadu_ps(source);
    __m512i bits = _mm512_castps_si512(values), bias = _mm512_set1_epi32(0x7FFF);
    bias = _mm512_mask_set1_epi32(bias, _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000)), 0x8000);
    return _mm512_mask_or_epi32(
        _mm512_add_epi32(bits, bias), _mm512_cmp_ps_mask(values, values, _CMP_UNORD_Q), bits, _mm512_set1_epi32(0x400000));
}
#endif

#ifdef __AVX2__
static inline __m256i opforge_round_bfloat16(__m256 values) {
    __m256i bits = _mm256_castps_si256(values), high = _mm256_srli_epi32(bits, 16);
    __m256i bias = _mm256_add_epi32(_mm256_and_si256(high, _mm256_set1_epi32(1)), _mm256_set1_epi32(0x7FFF));
    return _mm256_blendv_epi8(
        _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16), _mm256_or_si256(high, _mm256_set1_epi32(0x40)),
        _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q)));
}
#endif

static inline int opforge_narrow_bfloat16(void* out, const float* source, int n) {
    int i = 0;
#ifdef __AVX512F__
    typedef uint16_t words __attribute__((vector_size(64)));
    const words odd = 1 + 2 * (words){
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    for (; i + 32 <= n; i += 32)
        _mm512_storeu_si512((uint16_t*)out + i, _mm512_permutex2var_epi16(
            opforge_round_16_bfloat16(source + i), (__m512i)odd, opforge_round_16_bfloat16(source + i + 16)));
    for (; i + 16 <= n; i += 16)
        _mm256_storeu_si256((void*)((uint16_t*)out + i),
            _mm512_cvtepi32_epi16(_mm512_srli_epi32(opforge_round_16_bfloat16(source + i), 16)));
#endif
#ifdef __AVX2__
    for (; i + 16 <= n; i += 16)
        _mm256_storeu_si256((void*)((uint16_t*)out + i), _mm256_permute4x64_epi64(
            _mm256_packus_epi32(
                opforge_round_bfloat16(_mm256_loadu_ps(source + i)), opforge_round_bfloat16(_mm256_loadu_ps(source + i + 8))), 0xD8));
    for (; i + 8 <= n; i += 8) {
        __m256i rounded = opforge_round_bfloat16(_mm256_loadu_ps(source + i));
        _mm_storeu_si128((void*)((uint16_t*)out + i),
            _mm_packus_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1)));
    }
    for (; i + 4 <= n; i += 4) {
        __m128i rounded = _mm256_castsi256_si128(opforge_round_bfloat16(_mm256_castps128_ps256(_mm_loadu_ps(source + i))));
        _mm_storel_epi64((void*)((uint16_t*)out + i), _mm_packus_epi32(rounded, rounded));
    }
#endif
    return i;
}

static inline int opforge_narrow_float16(void* out, const float* source, int n) {
    int i = 0;
#ifdef __AVX512F__
    for (; i + 16 <= n; i += 16)
        _mm256_storeu_si256((void*)((uint16_t*)out + i), _mm512_cvtps_ph(_mm512_loadu_ps(source + i), 0));
#endif
#ifdef __F16C__
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((void*)((uint16_t*)out + i), _mm256_cvtps_ph(_mm256_loadu_ps(source + i), 0));
    for (; i + 4 <= n; i += 4)
        _mm_storel_epi64((void*)((uint16_t*)out + i), _mm_cvtps_ph(_mm_loadu_ps(source + i), 0));
    for (; i < n; i++)
        ((opforge_half_bits*)out)[i] = _cvtss_sh(source[i], 0);
#endif
    return i;
}

/* Parts pairs of floats, and returns how many it did. Compilers do it with shuffles across the
 * halves of an AVX2 vector, which take four times as long. */
static inline int opforge_split_pairs(float* first, float* second, const void* source, int n) {
    int i = 0;
#if defined(__AVX2__) && !defined(__AVX512F__)
    for (const float* in = source; i + 8 <= n; i += 8, in += 16) {
        __m256 a = _mm256_loadu2_m128(in + 8, in), b = _mm256_loadu2_m128(in + 12, in + 4);
        _mm256_storeu_ps(first + i, _mm256_shuffle_ps(a, b, 0x88));
        _mm256_storeu_ps(second + i, _mm256_shuffle_ps(a, b, 0xDD));
    }
#endif
    return i;
}

/* Packs `n` flags, each 0 or -1, into bools, and returns how many it did. For AVX2, compilers mask
 * and permute after every step, which takes twice the instructions. */
static inline int opforge_pack_flags(uint8_t* out, const void* flags, int size, int n) {
    int i = 0;
#if defined(__AVX2__) && !defined(__AVX512F__)
    for (const __m256i* in = flags; i + 32 <= n; i += 32, in += size) {
        __m256i quarter[4], bytes;
        if (size == 2) {
            bytes = _mm256_packs_epi16(_mm256_loadu_si256(in), _mm256_loadu_si256(in + 1));
            _mm256_storeu_si256((void*)(out + i), _mm256_abs_epi8(_mm256_permute4x64_epi64(bytes, 0xD8)));
            continue;
        }
        for (int k = 0; k < 4; k++) {
            quarter[k] = size == 4 ? _mm256_loadu_si256(in + k)
                : _mm256_packs_epi32(_mm256_loadu_si256(in + 2 * k), _mm256_loadu_si256(in + 2 * k + 1));
            /* Otherwise the inputs are read in any order, and the prefetchers lose track. */
            __asm__ volatile("" : "+x"(quarter[k]));
        }
        bytes = _mm256_packs_epi16(
            _mm256_packs_epi32(quarter[0], quarter[1]), _mm256_packs_epi32(quarter[2], quarter[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        if (size == 8)
            bytes = _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(
                _mm_setr_epi8(0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15)));
        _mm256_storeu_si256((void*)(out + i), _mm256_abs_epi8(bytes));
    }
#endif
    return i;
}

#ifdef __AVX512F__
#define OPFORGE_VECTOR 64
#elif defined(__AVX__)
#define OPFORGE_VECTOR 32
#else
#define OPFORGE_VECTOR 16
#endif

/* Runs a statement on `*a` and `*b`, which lie in `out` and `source`: `wide` on whole vectors, then
 * `narrow` on single lanes. Left to itself, gcc unrolls a short loop, and fails to vectorise it. */
#define OPFORGE_LANES_BY(out, source, n, wide, narrow) do { \
        typedef __typeof__(*(out)) single __attribute__((aligned(1), may_alias)); \
        typedef __typeof__(*(out)) tiny __attribute__((vector_size(8), aligned(1), may_alias)); \
        typedef __typeof__(*(out)) small __attribute__((vector_size(16), aligned(1), may_alias)); \
        typedef __typeof__(*(out)) large __attribute__((vector_size(OPFORGE_VECTOR), aligned(1), may_alias)); \
        typedef __typeof__(*(out)) half __attribute__((vector_size(OPFORGE_VECTOR / 2), aligned(1), may_alias)); \
        long lane_ = 0; \
        OPFORGE_PIECES(large, out, source, n, wide) \
        if (OPFORGE_VECTOR > 32) OPFORGE_PIECES(half, out, source, n, wide) \
        OPFORGE_PIECES(small, out, source, n, wide) \
        if (sizeof(single) == 4) OPFORGE_PIECES(tiny, out, source, n, wide) \
        OPFORGE_PIECES(single, out, source, n, narrow) \
    } while (0)
#define OPFORGE_PIECES(piece, out, source, n, statement) \
    for (; lane_ + (long)(sizeof(piece) / sizeof(single)) <= (n); lane_ += sizeof(piece) / sizeof(single)) { \
        piece* a = (piece*)((out) + lane_); \
        const piece* b __attribute__((unused)) = (const piece*)((const single*)(source) + lane_); \
        statement; \
    }
#define OPFORGE_LANES(out, source, n, statement) OPFORGE_LANES_BY(out, source, n, statement, statement)

#define opforge_zero_lanes(out, n) OPFORGE_LANES(out, out, n, *a = (__typeof__(*a)){0})
#define opforge_copy_lanes(out, source, n) OPFORGE_LANES(out, source, n, *a = *b)
#define opforge_add_lanes(out, source, n) OPFORGE_LANES(out, source, n, *a += *b)
#define opforge_or_lanes(out, source, n) OPFORGE_LANES(out, source, n, *a |= (__typeof__(*a))(*b != 0) & 1)
#define opforge_add_scaled_lanes(out, source, factor, n) OPFORGE_LANES(out, source, n, *a += (factor) * *b)
#define opforge_divide_lanes(out, divisor, n) OPFORGE_LANES(out, out, n, *a /= (divisor))

/* Which of two NaNs a sum keeps is up to the compiler, so every NaN becomes the one of all ones. */
#define opforge_copy_settled(out, source, n) OPFORGE_LANES_BY(out, source, n, \
    *a = (__typeof__(*a))((__typeof__(*b != *b))*b | (*b != *b)), \
    *a = __builtin_expect(*b != *b, 0) ? (single)-__builtin_nan("0x7FFFFFFFFFFFF") : *b)
#define opforge_settle_nans(out, n) opforge_copy_settled(out, out, n)
