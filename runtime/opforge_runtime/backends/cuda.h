/* The primitives in CUDA C. They need no header, which halves the time to compile. */
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;

#define KERNEL extern "C" __global__
#define DEVICE static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define IN_SHARED
#define THREAD ((int)threadIdx.x)
#define GROUP ((int64_t)blockIdx.x)
#define GROUPS ((int64_t)gridDim.x)
#define BARRIER() __syncthreads()
#define HIGH_PRODUCT __umulhi
#define ADVANCED advanced
#define WARP 32
#define FROM_EARLIER(value, lanes) __shfl_up_sync(~0u, value, lanes)
#define AGREEING agreeing
#define COUNT_BITS __popc
#define TEAM_BARRIER() __syncwarp()
/* A declared array may have 48 KB at most. This one gets the source's ROOM_BYTES at the launch. */
#define ROOM(type, name) extern __shared__ type name[]

/* Unless the sum is hidden from the compiler, it adds the bytes again for every access. */
DEVICE char* advanced(char* pointer, int64_t bytes) {
    uint64_t address = __cvta_generic_to_global(pointer);
    asm("add.s64 %0, %0, %1;" : "+l"(address) : "l"(bytes));
    return (char*)__cvta_global_to_generic(address);
}

/* A bit for each thread of the warp that finds the condition as this one does. */
DEVICE uint32_t agreeing(uint32_t condition) {
    uint32_t votes;
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; @!p not.b32 %0, %0; }"
        : "=r"(votes) : "r"(condition));
    return votes;
}

#define bits_of_float __float_as_uint
#define float_of_bits __uint_as_float
#define bits_of_double (uint64_t)__double_as_longlong
#define double_of_bits __longlong_as_double
#define abs_float32 fabsf
#define abs_float64 fabs

DEVICE float widen_float16(uint16_t bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

DEVICE uint16_t narrow_float16(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
