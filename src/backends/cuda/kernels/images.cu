// The kernels around a vision encoder, one warp to a row: from 8-bit pixels to patches, and from features to tokens.
#include "backends/cuda/kernels/warp_rows.cuh"

namespace {

// Returns a patch's column (x) and row (y) in its image, as image_patch_place does.
__device__ uint2 patch_place(const device_image &image, uint32_t patch) {
    const uint32_t token = patch / TOKEN_PATCHES;
    return {2 * (token % image.token_columns) + patch % 2, 2 * (token / image.token_columns) + patch / 2 % 2};
}

// One value of a resized axis, as struct resize_axis says, from the input that `value_at(index)` gives.
template <typename Source> __device__ int resized(const resize_axis &axis, uint32_t index, Source value_at) {
    if (axis.taps == 0) {
        return value_at(index);
    }
    const uint32_t first = axis.firsts[index];
    int sum = 1 << (axis.shift - 1);
    for (uint32_t tap = 0; tap < axis.taps; tap++) {
        sum += axis.weights[index * axis.taps + tap] * value_at(first + tap);
    }
    return min(max(sum >> axis.shift, 0), 255);
}

// pixels [height, width, 3] to out [patches, PATCH_VALUES]. Each value goes through both passes of the resize, so no
// image between them is stored.
__global__ void cut_patches(activations out, const __grid_constant__ pixel_scale scale, const batch_header *header) {
    const device_image image = header->image;
    for_my_rows(out.row_count, [&](uint32_t patch) {
        const uint2 place = patch_place(image, patch);
        const uint32_t y = place.y * PATCH_SIDE + threadIdx.x % 32 / 2;
        const uint32_t first_x = place.x * PATCH_SIDE + threadIdx.x % 2 * 8;
        for (uint32_t channel = 0; channel < IMAGE_CHANNELS; channel++) {
            octet x;
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) {
                const int value = resized(image.down, y, [&](uint32_t line) {
                    return resized(image.across, first_x + i, [&](uint32_t column) -> int {
                        return image.pixels[((size_t)line * image.width + column) * IMAGE_CHANNELS + channel];
                    });
                });
                x.at[i] = ((float)value - scale.mean[channel]) / scale.deviation[channel];
            }
            store_operand(out, patch, channel * WARP_SPAN + my_first_column(), x);
        }
    });
}

// out [patches, width] = the bilinear blend of table [side * side, width] at each patch.
__global__ void embed_places(activations out, device_table table, uint32_t side, const batch_header *header) {
    const device_image image = header->image;
    for_my_rows(out.row_count, [&](uint32_t patch) {
        const uint2 place = patch_place(image, patch);
        const uint2 last = {2 * image.token_columns - 1, 2 * image.token_rows - 1};
        const uint2 stretched = {place.x * (side - 1), place.y * (side - 1)};
        const float2 share = {(float)(stretched.x % last.x) / (float)last.x,
                              (float)(stretched.y % last.y) / (float)last.y};
        fill_residual_row(out, patch, [&](uint32_t column) {
            octet sum = {};
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) {
                const size_t entry =
                    min(stretched.y / last.y + i / 2, side - 1) * side + min(stretched.x / last.x + i % 2, side - 1);
                sum = add_weighted(sum, table_octet(table, entry * out.width + column),
                                   (i / 2 ? share.y : 1 - share.y) * (i % 2 ? share.x : 1 - share.x));
            }
            return sum;
        });
    });
}

// Rotates four pairs of a head, from `pair` on. The angles are the same in every head.
struct pair_rotation {
    float2 angles[4];

    __device__ pair_rotation(const float *rotary, uint2 place, uint32_t pair, uint32_t head_size) {
        const uint32_t quarter = head_size / 4;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            const uint32_t j = pair + i;
            angles[i] =
                __ldg((const float2 *)rotary + (j < quarter ? place.y * quarter + j : place.x * quarter + j - quarter));
        }
    }

    // Returns the first values of the pairs, then the second. Q and K get the same order.
    __device__ uint4 apply(uint2 first, uint2 second) const {
        octet x = widen(make_uint4(first.x, first.y, second.x, second.y), DTYPE_BF16);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            const float a = x.at[i];
            x.at[i] = fmaf(a, angles[i].x, -(x.at[i + 4] * angles[i].y));
            x.at[i + 4] = fmaf(x.at[i + 4], angles[i].x, a * angles[i].y);
        }
        return pack_octet(x, OPERANDS_FP16);
    }
};

// qkv [patches, 3 * heads * head_size] to out [patches, 3 * heads * PADDED]. A lane keeps its place within a head.
template <uint32_t PADDED>
__global__ void rotate_patches(const __grid_constant__ patch_heads out, activations qkv, const float *rotary,
                               const batch_header *header) {
    const device_image image = header->image;
    const uint32_t within = my_first_column() % PADDED;
    const uint32_t size = out.head_size;
    const uint32_t pair = within < size ? within / 2 : 0;
    for_my_rows(qkv.row_count, [&](uint32_t patch) {
        const pair_rotation rotation(rotary, patch_place(image, patch), pair, size);
        const auto load_four = [&](uint32_t column) {
            return __ldcg((const uint2 *)piece_at(qkv, patch, column / 8 * 8) + column / 4 % 2);
        };
#pragma unroll 2
        for (uint32_t head = my_first_column() / PADDED; head < out.heads; head += WARP_SPAN / PADDED) {
            uint4 rotated[2];
#pragma unroll
            for (uint32_t i = 0; i < 2; i++) {
                const uint32_t column = (i * out.heads + head) * size + pair;
                const uint4 bits = rotation.apply(load_four(column), load_four(column + size / 2));
                rotated[i] = within < size ? bits : uint4{};
            }
            const uint32_t start = (2 * out.heads + head) * size;
            const uint4 values =
                load_exchanged(qkv, patch, start + within / GROUP_COLUMNS * GROUP_COLUMNS, start + size);
            const uint32_t to_values = (2 * out.heads + head) * PADDED + within;
            const uint32_t to_keys = within < BLOCK_COLUMNS ? (out.heads + head) * PADDED + within
                                                            : to_values + (LAST_KEYS_COLUMN - BLOCK_COLUMNS);
            store_if(within < MAX_PATCH_HEAD_SIZE, piece_at(out.rotated, patch, head * PADDED + within), rotated[0]);
            store_if(within < MAX_PATCH_HEAD_SIZE, piece_at(out.rotated, patch, to_keys), rotated[1]);
            store_if(within < LAST_KEYS_COLUMN, piece_at(out.rotated, patch, to_values), values);
        }
    });
}

// out [patches / 4, 4 * width] = norm(in [patches, width]).
__global__ void join_patches(activations out, activations in, device_norm norm) {
    for_my_rows(in.row_count, [&](uint32_t patch) {
        const auto load = [&](uint32_t column) { return load_residual(in, patch, column); };
        const row_norm fitted(norm, in.width, load);
        for (uint32_t column = my_first_column(); column < in.width; column += WARP_SPAN) {
            store_operand(out, patch / TOKEN_PATCHES, patch % TOKEN_PATCHES * in.width + column,
                          fitted.apply(norm, load(column), column));
        }
    });
}

// Copies in [image tokens, width] to the pool. The host has set the logit to 0, and a value that is not finite makes it
// NaN.
__global__ void keep_features(float *pool, activations in, const __grid_constant__ device_batch batch) {
    for_my_rows(&batch.header->rows[ROWS_IMAGE_TOKENS], [&](uint32_t token) {
        float *row = pool + ((size_t)batch.block_table[token / FEATURE_BLOCK_TOKENS] * FEATURE_BLOCK_TOKENS +
                             token % FEATURE_BLOCK_TOKENS) *
                                in.width;
        float faults = 0;
        for (uint32_t column = my_first_column(); column < in.width; column += WARP_SPAN) {
            const octet x = in.halves ? load_residual(in, token, column) : load_floats(row + column);
            store_floats(row + column, x);
            faults = add_products(faults, x, octet{});
        }
        if (faults != 0) {
            *batch.header->logits = NAN;
        }
    });
}

// out[t] = pool[features[t]], for each image token of out [tokens, width].
__global__ void place_features(activations out, const float *pool, const int32_t *features) {
    for_my_rows(out.row_count, [&](uint32_t token) {
        const int32_t row = features[token];
        if (row != FEATURE_NONE) {
            fill_residual_row(out, token,
                              [&](uint32_t column) { return load_floats(pool + (size_t)row * out.width + column); });
        }
    });
}

} // namespace

cudaError_t images_init() {
    return load_row_kernels(cut_patches, embed_places, rotate_patches<BLOCK_COLUMNS>, rotate_patches<2 * BLOCK_COLUMNS>,
                            join_patches, keep_features, place_features);
}

cudaError_t launch_cut_patches(activations out, pixel_scale scale, device_batch batch, struct launch launch) {
    return launch_rows(cut_patches, launch, out, scale, batch.header);
}

cudaError_t launch_embed_places(activations out, device_table table, uint32_t side, device_batch batch,
                                struct launch launch) {
    return launch_rows(embed_places, launch, out, table, side, batch.header);
}

cudaError_t launch_rotate_patches(patch_heads out, activations qkv, const float *rotary, device_batch batch,
                                  struct launch launch) {
    return launch_rows(out.head_size <= BLOCK_COLUMNS ? rotate_patches<BLOCK_COLUMNS>
                                                      : rotate_patches<2 * BLOCK_COLUMNS>,
                       launch, out, qkv, rotary, batch.header);
}

cudaError_t launch_join_patches(activations out, activations in, device_norm norm, struct launch launch) {
    return launch_rows(join_patches, launch, out, in, norm);
}

cudaError_t launch_keep_features(float *pool, activations in, device_batch batch, struct launch launch) {
    return launch_rows(keep_features, launch, pool, in, batch);
}

cudaError_t launch_place_features(activations out, const float *pool, const int32_t *features, struct launch launch) {
    return launch_rows(place_features, launch, out, pool, features);
}
