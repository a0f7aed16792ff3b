// The tilings of decoders' GEMMs with quantized weights on any GPU. autotune.c chooses among them. Each is compiled for
// every target and both formats, so the list keeps only those that some common shape needs.
#include "backends/cuda/kernels/gemm_portable.cuh"

template <int BITS> static tiling_set list_tilings() {
    using of = portable_tiling<OPERANDS_BF16, BITS>;
    static const tiling tilings[] = {
        of::template make<64, 64, 32, 32, 4, 2>("64x64"),      of::template make<48, 64, 48, 16, 2, 2>("48x64"),
        of::template make<48, 128, 48, 32, 4, 2>("48x128"),    of::template make<48, 288, 48, 16, 2, 1>("48x288"),
        of::template make<80, 256, 80, 32, 4, 1>("80x256"),    of::template make<128, 128, 128, 32, 0, 2>("128x128"),
        of::template make<128, 256, 128, 32, 0, 1>("128x256"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}

tiling_set portable_quantized_tilings(enum weight_format format) {
    return format == WEIGHTS_INT4 ? list_tilings<4>() : list_tilings<8>();
}
