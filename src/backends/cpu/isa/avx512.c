// Compiles the kernels for AVX-512 F and BW. CPUs with VNNI or AMX use these too, except for what vnni.c has.
#ifdef __x86_64__
#define TILE_ROWS 12
#define KEY_GROUP 8
#define STEP_BYTES 2
#define STRASSEN_PAIRS 4
#include "backends/cpu/isa/avx512.h"

// Assembly is needed because, with intrinsics, GCC regroups the unrolled loop's additions and runs out of registers.
INLINE ints add_pair_products(ints sums, words weights, words pair) {
    ints products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(weights), "v"(pair));
    return sums;
}

#include "backends/cpu/kernels/all.h"

const struct kernels avx512_kernels = KERNELS;
const struct gemm_kernels avx512_gemm = GEMM_KERNELS(false);
#endif
