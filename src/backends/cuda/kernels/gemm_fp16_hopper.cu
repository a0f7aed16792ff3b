// The tilings of encoders' GEMMs on Hopper.
#include "backends/cuda/kernels/gemm_hopper.cuh"

tiling_set hopper_fp16_tilings() {
    using of = hopper_tiling<OPERANDS_FP16>;
    static const tiling tilings[] = {
        of::make<16, 32, 16, ALONE>("16x32"),
        of::make<32, 32, 13, ALONE>("32x32"),
        of::make<64, 32, 9, ALONE>("64x32"),
        of::make<64, 64, 13, ALONE>("64x64"),
        of::make<128, 64, 9, COOPERATIVE>("128x64"),
        of::make<128, 96, 7, COOPERATIVE>("128x96"),
        of::make<128, 128, 7, COOPERATIVE>("128x128"),
        of::make<128, 192, 5, COOPERATIVE>("128x192"),
        of::make<128, 128, 7, PINGPONG, 2>("128x128 ping-pong"),
        of::make<128, 160, 6, COOPERATIVE>("128x160"),
        of::make<128, 160, 6, PINGPONG, 2>("128x160 ping-pong"),
        of::make<128, 256, 4, COOPERATIVE, 2>("128x256 in pairs"),
    };
    return {tilings, sizeof tilings / sizeof *tilings};
}
