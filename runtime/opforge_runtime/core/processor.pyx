"""Asks the processor what it can run."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    static int opforge_x86_level(void) {
        if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))) return 1;
        return HAS("avx512f") && HAS("avx512bw") && HAS("avx512cd") && HAS("avx512dq")
            && HAS("avx512vl") ? 4 : 3;
    }
    #else
    static int opforge_x86_level(void) { return 0; }
    #endif
    """
    int opforge_x86_level()


def x86_level():
    """4 or 3 for x86-64-v4 or -v3, 1 for an older x86-64, and 0 for another architecture."""
    return opforge_x86_level()
