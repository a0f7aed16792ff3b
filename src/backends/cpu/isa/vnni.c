// Compiles the GEMMs and an encoder's attention for AVX-512 with VNNI, which multiplies and accumulates int16 or int8
// in one instruction.
#ifdef __x86_64__
#define TILE_ROWS 12
#define KEY_GROUP 8
#define STEP_BYTES 4
#define STRASSEN_PAIRS 0 // with VNNI, forming Strassen's sums costs as much as the method saves
#define HAS_WINOGRAD 1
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

// The tile leaves exactly two registers for the sums of operands, and GCC would move the others around to find more.
INLINE void add_winograd_products(ints sums[2], const words weights[4], words x0, words x1) {
    words a;
    words b;
    __asm__("vpaddw %[x0], %[w2], %[a]\n\tvpaddw %[x1], %[w0], %[b]\n\tvpdpwssd %[a], %[b], %[sum0]\n\t"
            "vpaddw %[x0], %[w3], %[x0]\n\tvpaddw %[x1], %[w1], %[x1]\n\tvpdpwssd %[x0], %[x1], %[sum1]"
            : [sum0] "+v"(sums[0]), [sum1] "+v"(sums[1]), [x0] "+&v"(x0), [x1] "+&v"(x1), [a] "=&v"(a), [b] "=&v"(b)
            : [w0] "v"(weights[0]), [w1] "v"(weights[1]), [w2] "v"(weights[2]), [w3] "v"(weights[3]));
}

INLINE words next_lanes(words values) {
    return (words)_mm512_alignr_epi32((__m512i)values, (__m512i)values, 1);
}

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/gemm.h"

const struct gemm_kernels vnni_gemm = GEMM_KERNELS(false);
const struct gemm_kernels zen4_gemm = GEMM_KERNELS(true);

void vnni_attend(const void *job, size_t task, void *scratch) {
    attend(job, task, scratch);
}
#endif
