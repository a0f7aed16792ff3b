// Compiles the GEMM kernels for AVX-512 with VNNI, which multiplies and accumulates int16 or int8 in one instruction.
#ifdef __x86_64__
#define TILE_ROWS 12
#define STEP_BYTES 4
#define STRASSEN_PAIRS 0 // with VNNI, forming Strassen's sums costs as much as the method saves
#include "backends/cpu/isa/avx512.h"

// Assembly is needed because, with the intrinsic, GCC 12 copies the sums to another register and back.
INLINE ints add_pair_products(ints sums, words weights, words pair) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(pair));
    return sums;
}

INLINE ints add_quad_products(ints sums, words weights, words quad) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(quad), "v"(weights));
    return sums;
}

#include "backends/cpu/kernels/gemm.h"

const struct gemm_kernels vnni_gemm = GEMM_KERNELS;
#endif
