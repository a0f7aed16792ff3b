// The tilings of decoders' products on Hopper.
#include "backends/cuda/kernels/product_hopper.cuh"

tiling_family hopper_bf16_tilings() {
    using of = hopper_tiling<OPERANDS_BF16>;
    static const tiling tilings[] = {
        of::make<16, 32, 16, teamwork::alone>("16x32"),
        of::make<64, 32, 17, teamwork::alone>("64x32"),
        of::make<48, 64, 16, teamwork::alone>("48x64"),
        of::make<64, 64, 13, teamwork::alone>("64x64"),
        of::make<64, 192, 7, teamwork::alone>("64x192"),
        of::make<128, 64, 9, teamwork::together>("128x64"),
        of::make<128, 96, 7, teamwork::together>("128x96"),
        of::make<128, 128, 7, teamwork::together>("128x128"),
        of::make<128, 192, 5, teamwork::together>("128x192"),
        of::make<192, 96, 6, teamwork::together>("192x96"),
        of::make<192, 192, 4, teamwork::together>("192x192"),
        of::make<128, 128, 7, teamwork::in_turns, 2>("128x128 in turns"),
        of::make<128, 160, 6, teamwork::together>("128x160"),
        of::make<128, 160, 6, teamwork::together, 2>("128x160 in pairs"),
        of::make<128, 160, 6, teamwork::in_turns, 2>("128x160 in turns"),
        of::make<128, 192, 5, teamwork::in_turns, 2>("128x192 in turns"),
        of::make<128, 224, 5, teamwork::together>("128x224"),
        of::make<128, 256, 4, teamwork::together, 2>("128x256 in pairs"),
        of::make<192, 160, 5, teamwork::together>("192x160"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}
