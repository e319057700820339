cdef extern from "vectors.h" nogil:
    ctypedef struct Vector "opforge_vector":
        pass
    # Nothing else points into what it points to.
    ctypedef char* Out "char* __restrict"

    Vector load "opforge_load_vector"(const char* place)
    void store "opforge_store_vector"(char* place, Vector value)
    # Stores past the cache, at a multiple of 16. Other threads may not see it before `end_streams`.
    void stream "opforge_stream"(char* place, Vector value)
    void end_streams "opforge_end_streams"()
    Vector zip_low "opforge_zip_lo"(Vector a, Vector b, int size)
    Vector zip_high "opforge_zip_hi"(Vector a, Vector b, int size)
