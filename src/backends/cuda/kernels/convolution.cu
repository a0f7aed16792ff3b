// A decoder's short gated convolution: in [tokens, b | c | x] to out [tokens, width]. Its recurrent state holds b * x
// of a chunk's last places, with place i in row i % 4.
#include "backends/cuda/kernels/warp_rows.cuh"

namespace {

constexpr int STATE_ROWS = CHUNK_HISTORY + 1;

__device__ float *saved_row(const device_mixer &mixer, int32_t state, uint32_t place) {
    return (float *)mixer.pool + ((size_t)state * STATE_ROWS + place % STATE_ROWS) * mixer.head_size;
}

__device__ octet product_at(const mixing &m, const chunk &piece, uint32_t place, uint32_t column) {
    const int32_t source = piece.sources[place];
    if (source < 0) {
        return source == CHUNK_SAVED ? load_floats(saved_row(m.mixer, piece.tail_in, place) + column) : octet{};
    }
    octet b = load_octet(m.in, source, column);
    const octet x = load_octet(m.in, source, 2 * m.mixer.head_size + column);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        b.at[i] *= x.at[i];
    }
    return b;
}

// A warp takes one token of a chunk. The last token's warp saves the recurrent state.
__global__ void convolve(const __grid_constant__ mixing m) {
    let_next_kernel_start();
    const uint32_t count = __ldg(&m.batch.header->chunks);
    const uint32_t own = my_first_row();
    await_previous_kernel();
    for (uint32_t index = blockIdx.y; index < count; index += gridDim.y) {
        const chunk &piece = m.batch.chunks[index];
        const uint32_t first_place = CHUNK_HISTORY + piece.lead + own + 1 - SHORT_TAPS;
        const bool saves = own + 1 == piece.count && piece.save != CHUNK_NONE;
        for (uint32_t column = my_first_column(); own < piece.count && column < m.mixer.head_size;
             column += WARP_SPAN) {
            octet sum = {};
#pragma unroll
            for (uint32_t tap = 0; tap < SHORT_TAPS; tap++) {
                const octet product = product_at(m, piece, first_place + tap, column);
#pragma unroll
                for (uint32_t i = 0; i < 8; i++) {
                    sum.at[i] =
                        fmaf(__ldg(m.mixer.convolution + (column + i) * SHORT_TAPS + tap), product.at[i], sum.at[i]);
                }
                if (saves) {
                    store_floats(saved_row(m.mixer, piece.save, first_place + tap) + column, product);
                }
            }
            const octet gate = load_octet(m.in, piece.first_token + own, m.mixer.head_size + column);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                sum.at[i] *= gate.at[i];
            }
            store_operand(m.out, piece.first_token + own, column, sum);
        }
    }
}

} // namespace

cudaError_t convolution_init() {
    return allow_shared_memory(convolve, 0);
}

size_t convolution_state_size(size_t width) {
    return STATE_ROWS * width * sizeof(float);
}

cudaError_t launch_convolution(const mixing *m, struct launch launch) {
    return launch_kernel(convolve, dim3(CHUNK_TOKENS / ROW_WARPS, likely_tiles(launch.rows)), ROW_WARPS * 32, 0, 1,
                         launch, *m);
}
