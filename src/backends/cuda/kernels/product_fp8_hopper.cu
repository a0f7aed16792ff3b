// The tilings of decoders' products in FP8 on Hopper.
#include "backends/cuda/kernels/product_hopper.cuh"

tiling_family hopper_fp8_tilings() {
    using of = hopper_tiling<OPERANDS_FP8>;
    static const tiling tilings[] = {
        of::make<16, 32, 16, teamwork::alone>("16x32"),
        of::make<64, 64, 13, teamwork::alone>("64x64"),
        of::make<128, 96, 7, teamwork::together>("128x96"),
        of::make<128, 192, 5, teamwork::together>("128x192"),
        of::make<192, 192, 4, teamwork::together>("192x192"),
        of::make<128, 128, 7, teamwork::in_turns, 2>("128x128 in turns"),
        of::make<128, 160, 6, teamwork::together, 2>("128x160 in pairs"),
        of::make<128, 160, 6, teamwork::in_turns, 2>("128x160 in turns"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}
