/* 16-byte shuffles and streaming stores, which a compiler does not find by itself. */
#pragma once
#include <stdint.h>
#include <string.h>

typedef uint8_t opforge_vector __attribute__((vector_size(16)));

#ifdef __x86_64__
#include <immintrin.h>
#define OPFORGE_ZIP(half, neon, a, b, bits, lanes) \
    (opforge_vector)_mm_unpack##half##_epi##bits((__m128i)a, (__m128i)b)
#else
#include <arm_neon.h>
#define OPFORGE_ZIP(half, neon, a, b, bits, lanes) \
    (opforge_vector)vzip##neon##q_u##bits((uint##bits##x##lanes##_t)a, (uint##bits##x##lanes##_t)b)
#endif

/* The sanitizers do not see streaming stores. */
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define OPFORGE_STREAMS
#define opforge_stream_16(out, source) _mm_stream_si128((void*)(out), _mm_loadu_si128((const void*)(source)))
#else
#define opforge_stream_16(out, source) memcpy(out, source, 16)
#endif

#if defined(OPFORGE_STREAMS) && defined(__AVX__)
#define opforge_stream_32(out, source) \
    _mm256_stream_si256((void*)(out), _mm256_loadu_si256((const void*)(source)))
#else
#define opforge_stream_32(out, source) \
    (opforge_stream_16(out, source), opforge_stream_16((out) + 16, (source) + 16))
#endif

/* gcc cuts a memcpy of 32 bytes in two. */
typedef uint8_t opforge_32_bytes __attribute__((vector_size(32), aligned(1), may_alias));
#define opforge_move_32(out, source) (*(opforge_32_bytes*)(out) = *(const opforge_32_bytes*)(source))

/* Alternates the elements, of `size` bytes, of one half of `a` and `b`. */
#define OPFORGE_DEFINE_ZIP(half, neon) \
    static inline opforge_vector opforge_zip_##half(opforge_vector a, opforge_vector b, int size) { \
        return size == 1 ? OPFORGE_ZIP(half, neon, a, b, 8, 16) \
             : size == 2 ? OPFORGE_ZIP(half, neon, a, b, 16, 8) \
             : size == 4 ? OPFORGE_ZIP(half, neon, a, b, 32, 4) \
                         : OPFORGE_ZIP(half, neon, a, b, 64, 2); \
    }
OPFORGE_DEFINE_ZIP(lo, 1)
OPFORGE_DEFINE_ZIP(hi, 2)

/* Two vectors that are shuffled alike. With AVX2 that takes one instruction. */
#ifdef __AVX2__
#define OPFORGE_PAIRS 1
typedef __m256i opforge_pair;
#define OPFORGE_DEFINE_PAIR_ZIP(half) \
    static inline opforge_pair opforge_zip_pairs_##half(opforge_pair a, opforge_pair b, int size) { \
        return size == 1 ? _mm256_unpack##half##_epi8(a, b) \
             : size == 2 ? _mm256_unpack##half##_epi16(a, b) \
             : size == 4 ? _mm256_unpack##half##_epi32(a, b) \
                         : _mm256_unpack##half##_epi64(a, b); \
    }
OPFORGE_DEFINE_PAIR_ZIP(lo)
OPFORGE_DEFINE_PAIR_ZIP(hi)
#define opforge_load_pair(first, second) _mm256_loadu2_m128i((const void*)(second), (const void*)(first))
#define opforge_store_pair(place, value) _mm256_storeu_si256((void*)(place), value)
#else
/* Without AVX2, a pair is one vector. */
#define OPFORGE_PAIRS 0
#define opforge_pair opforge_vector
#define opforge_zip_pairs_lo opforge_zip_lo
#define opforge_zip_pairs_hi opforge_zip_hi
#define opforge_load_pair(first, second) opforge_load_vector(first)
#define opforge_store_pair opforge_store_vector
#endif

/* Copies the odd ones among 8 words to `out`, which has room for all, and returns how many. */
static inline int opforge_keep_odd(int64_t* out, const int64_t* words) {
#ifdef __AVX512F__
    __m512i all = _mm512_loadu_si512(words);
    __mmask8 odd = _mm512_test_epi64_mask(all, _mm512_set1_epi64(1));
    _mm512_storeu_si512(out, _mm512_mask_compress_epi64(all, odd, all));
    return __builtin_popcount(odd);
#else
    int kept = 0;
    for (int i = 0; i < 8; i++) {
        int64_t word = out[kept] = words[i];
        kept += word & 1;
    }
    return kept;
#endif
}

static inline opforge_vector opforge_load_vector(const char* place) {
    opforge_vector value;
    memcpy(&value, place, sizeof value);
    return value;
}

static inline void opforge_store_vector(char* place, opforge_vector value) {
    memcpy(place, &value, sizeof value);
}
