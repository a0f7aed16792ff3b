// The tilings of encoders' products on Hopper.
#include "backends/cuda/kernels/product_hopper.cuh"

tiling_family hopper_fp16_tilings() {
    using of = hopper_tiling<OPERANDS_FP16>;
    static const tiling tilings[] = {
        of::make<16, 32, 16, teamwork::alone>("16x32"),
        of::make<32, 32, 13, teamwork::alone>("32x32"),
        of::make<64, 32, 9, teamwork::alone>("64x32"),
        of::make<64, 64, 13, teamwork::alone>("64x64"),
        of::make<128, 64, 9, teamwork::together>("128x64"),
        of::make<128, 96, 7, teamwork::together>("128x96"),
        of::make<128, 128, 7, teamwork::together>("128x128"),
        of::make<128, 192, 5, teamwork::together>("128x192"),
        of::make<128, 128, 7, teamwork::in_turns, 2>("128x128 in turns"),
        of::make<128, 160, 6, teamwork::together>("128x160"),
        of::make<128, 160, 6, teamwork::in_turns, 2>("128x160 in turns"),
        of::make<128, 256, 4, teamwork::together, 2>("128x256 in pairs"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}
