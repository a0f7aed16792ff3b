// The tilings of encoders' GEMMs on any GPU. autotune.c chooses among them. Each is compiled for every target, so the
// list keeps only those that some common shape needs.
#include "backends/cuda/kernels/gemm_portable.cuh"

tiling_set portable_fp16_tilings() {
    using of = portable_tiling<OPERANDS_FP16>;
    static const tiling tilings[] = {
        of::make<32, 32, 16, 32, 2, 2>("32x32"),     of::make<64, 64, 32, 32, 2, 2>("64x64"),
        of::make<128, 96, 32, 96, 4, 1>("128x96"),   of::make<128, 160, 32, 160, 4, 1>("128x160"),
        of::make<128, 128, 64, 64, 4, 1>("128x128"), of::make<128, 256, 64, 64, 0, 1>("128x256"),
        of::make<256, 128, 64, 64, 0, 1>("256x128"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}
