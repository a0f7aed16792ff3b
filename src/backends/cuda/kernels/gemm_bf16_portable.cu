// The tilings of decoders' GEMMs on any GPU. autotune.c chooses among them. Each is compiled for every target, so the
// list keeps only those that some common shape needs.
#include "backends/cuda/kernels/gemm_portable.cuh"

tiling_set portable_bf16_tilings() {
    using of = portable_tiling<OPERANDS_BF16>;
    static const tiling tilings[] = {
        of::make<32, 32, 16, 32, 2, 2>("32x32"),      of::make<64, 64, 32, 32, 2, 2>("64x64"),
        of::make<144, 96, 48, 32, 3, 1>("144x96"),    of::make<80, 256, 80, 64, 4, 1>("80x256"),
        of::make<128, 160, 32, 160, 4, 1>("128x160"), of::make<128, 192, 32, 96, 4, 1>("128x192"),
        of::make<128, 128, 64, 64, 0, 2>("128x128"),  of::make<96, 256, 48, 64, 0, 1>("96x256"),
        of::make<128, 256, 64, 64, 0, 1>("128x256"),  of::make<256, 128, 64, 64, 0, 1>("256x128"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}
