from libc.stdint cimport int64_t

cdef extern from "vectors.h" nogil:
    ctypedef struct Vector "opforge_vector":
        pass
    # Nothing else points into what it points to.
    ctypedef char* Out "char* __restrict"

    Vector load "opforge_load_vector"(const char* place)
    void store "opforge_store_vector"(char* place, Vector value)
    void move_32 "opforge_move_32"(char* out, const char* source)
    # Copies past the cache, to an aligned place. The pool makes that visible when a task ends.
    void stream_16 "opforge_stream_16"(char* out, const char* source)
    void stream_32 "opforge_stream_32"(char* out, const char* source)
    int keep_odd "opforge_keep_odd"(int64_t* out, const int64_t* words)
    Vector zip_low "opforge_zip_lo"(Vector a, Vector b, int size)
    Vector zip_high "opforge_zip_hi"(Vector a, Vector b, int size)

    # Two vectors in one register, if there are PAIRS.
    const bint PAIRS "OPFORGE_PAIRS"
    ctypedef struct Pair "opforge_pair":
        pass
    Pair load_pair "opforge_load_pair"(const char* first, const char* second)
    void store_pair "opforge_store_pair"(char* place, Pair value)
    Pair zip_pairs_low "opforge_zip_pairs_lo"(Pair a, Pair b, int size)
    Pair zip_pairs_high "opforge_zip_pairs_hi"(Pair a, Pair b, int size)
