// Paged attention for decoders: [tokens, mixer_inputs] in, [tokens, heads * head_size] out. write_kv_block() first adds
// the batch's keys and values to the KV cache, and paged_attention() then reads them through the block table. A query
// takes its prompt one KV block at a time, and masked keys add exact zeros, so the result has the same bits however the
// prefill was chunked.
#pragma once

#include "backends/cpu/kernels/online_softmax.h"
#include "backends/cpu/kernels/row_math.h"

_Static_assert((int)CHUNK_TOKENS == (int)KEY_TILE, "the scores of one KV block must fit the scratch of one key tile");

INLINE float *block_keys(const struct mixer *mixer, size_t kv_block, size_t key_head) {
    return mixer->pool + kv_block * mixer->pool_stride + key_head * 2 * CHUNK_TOKENS * mixer->head_size;
}

// Returns the offset of a value from the start of the same KV block's keys.
INLINE size_t value_offset(size_t size, size_t token, size_t column) {
    return CHUNK_TOKENS * (size + column - column % MAX_LANES) + token * MAX_LANES + column % MAX_LANES;
}

// Applies the norm and RoPE to one query or key head, [head_size], of batch row `row`. `padded` is scratch for one row.
static void norm_and_rotate(float *out, float *padded, const float *in, const struct norm *norm,
                            const struct mix_job *job, size_t row) {
    const struct mixer *mixer = job->mixer;
    const struct grid_place place = job->batch->places[row];
    const size_t offsets[3] = {0, place.row, place.column};
    const size_t ends[3] = {0, 3 * mixer->row_pairs, 3 * mixer->column_pairs};
    load_row(padded, in, DTYPE_F32, mixer->head_size);
    normalize_row(padded, norm);
    memcpy(out, padded, mixer->head_size * sizeof *out);
    const size_t half = mixer->rotary_size / 2;
    for (size_t j = 0; j < half; j++) {
        const size_t position = (size_t)job->batch->positions[row] + (j < ends[j % 3] ? offsets[j % 3] : 0);
        const float *cos_sin = (const float *)mixer->rotary->bytes + 2 * (position * half + j);
        out[j] = padded[j] * cos_sin[0] - padded[j + half] * cos_sin[1];
        out[j + half] = padded[j + half] * cos_sin[0] + padded[j] * cos_sin[1];
    }
}

// Fills one key head of one chunk's KV block, copying the tokens that an earlier pass computed from block_in.
static void write_kv_block(const void *argument, size_t task, void *scratch) {
    const struct mix_job *job = argument;
    const struct mixer *mixer = job->mixer;
    const struct chunk *chunk = &job->batch->chunks[task % job->batch->size.chunks];
    const size_t key_head = task / job->batch->size.chunks;
    const size_t size = mixer->head_size;
    float *kv_block = block_keys(mixer, job->batch->block_table[chunk->first_block + chunk->index], key_head);
    for (size_t token = 0; token < chunk->lead + chunk->count; token++) {
        const int32_t source = chunk->sources[CHUNK_HISTORY + token];
        if (source == CHUNK_SAVED) {
            const float *saved = block_keys(mixer, (size_t)chunk->block_in, key_head);
            for (size_t i = 0; i < size; i += LANES) {
                store(kv_block + token * size + i, load(saved + token * size + i));
                store(kv_block + value_offset(size, token, i), load(saved + value_offset(size, token, i)));
            }
            continue;
        }
        const float *key = buffer_row(job->in, (size_t)source) + (mixer->query_step * mixer->heads + key_head) * size;
        norm_and_rotate(kv_block + token * size, scratch, key, mixer->key_norm, job, (size_t)source);

        // A masked value that is not finite would still spoil the sum, as 0 * NaN is NaN. So such a value is stored as
        // 0, and its key becomes NaN instead: the mask does hide a key.
        floats faults = splat(0);
        for (size_t i = 0; i < size; i += LANES) {
            const floats value = load(key + mixer->key_heads * size + i);
            store(kv_block + value_offset(size, token, i), blend(magnitude(value) < INFINITY, value, splat(0)));
            faults += value * 0;
        }
        kv_block[token * size] += sum_of_lanes(faults);
    }
}

// The queries of one chunk that share one key head (grouped-query attention).
struct query_group {
    const struct mix_job *job;
    const struct chunk *chunk;
    size_t key_head;
    size_t heads; // query heads in the group
};

INLINE size_t row_of_query(const struct query_group *group, size_t query) {
    return group->chunk->first_token + query / group->heads;
}

INLINE size_t head_of_query(const struct query_group *group, size_t query) {
    return group->key_head * group->heads + query % group->heads;
}

// Normalizes and rotates a block's queries. `staged` is scratch: [BLOCK_QUERIES, head_size], and then one padded row.
static void begin_queries(struct query_block *block, float *staged, const struct query_group *group) {
    const struct mix_job *job = group->job;
    const size_t size = job->mixer->head_size;
    for (size_t i = 0; i < block->count; i++) {
        const size_t row = row_of_query(group, block->first + i);
        const float *query =
            buffer_row(job->in, row) + job->mixer->query_step * head_of_query(group, block->first + i) * size;
        norm_and_rotate(staged + i * size, staged + BLOCK_QUERIES * size, query, job->mixer->query_norm, job, row);
    }
    begin_block(block, staged, size);
}

// Writes a block's output rows, times sigmoid(gate) if the layer is gated.
static void end_queries(const struct query_block *block, float *staged, const struct query_group *group) {
    const struct mix_job *job = group->job;
    const size_t size = job->mixer->head_size;
    end_block(staged, size, block, size);
    for (size_t i = 0; i < block->count; i++) {
        const size_t row = row_of_query(group, block->first + i);
        const size_t head = head_of_query(group, block->first + i);
        const float *gate = job->mixer->query_step > 1 ? buffer_row(job->in, row) + (2 * head + 1) * size : NULL;
        float *out = buffer_row(job->out, row) + head * size;
        for (size_t column = 0; column < size; column += LANES) {
            store(out + column, load(staged + i * size + column) * (gate ? sigmoid(load(gate + column)) : splat(1)));
        }
    }
}

// Applies the causal mask to the scores [count, 2] of the chunk's own KV block.
static void mask_causal(floats *scores, const struct query_block *block, const struct query_group *group,
                        size_t count) {
    const size_t lead = group->chunk->lead;
    for (size_t key = lead + block->first / group->heads + 1; key < count; key++) {
        const int32_t first_seeing = (int32_t)((key - lead) * group->heads - block->first);
        UNROLLED for (size_t side = 0; side < 2; side++) {
            const ints masked = lane_numbers() + (int32_t)(side * LANES) < first_seeing;
            scores[2 * key + side] = blend(masked, splat(-INFINITY), scores[2 * key + side]);
        }
    }
}

// Adds the keys and values of the prompt's KV block number `index` to a block of queries.
static void attend_kv_block(struct query_block *block, floats *scores, const struct query_group *group, size_t index) {
    const struct chunk *chunk = group->chunk;
    const size_t size = group->job->mixer->head_size;
    const float *kv_block =
        block_keys(group->job->mixer, group->job->batch->block_table[chunk->first_block + index], group->key_head);
    const bool is_own = !chunk->path_length && index == chunk->index;
    const size_t count = is_own               ? chunk->lead + divide_up(block->first + block->count, group->heads)
                         : chunk->path_length ? min_size(chunk->path_length - index * CHUNK_TOKENS, CHUNK_TOKENS)
                                              : CHUNK_TOKENS;
    for (size_t key = 0; key < count; key += KEY_GROUP) {
        multiply_group(scores + 2 * key, NULL, kv_block + key * size, size, 1, block->queries, size);
    }
    if (is_own) {
        mask_causal(scores, block, group, count);
    }
    floats rescale[2];
    update_softmax(rescale, scores, block, count);
    for (size_t column = 0; column < size; column += KEY_GROUP) {
        multiply_group(block->sums + 2 * column, rescale, kv_block + value_offset(size, 0, column), 1, MAX_LANES,
                       scores, count);
    }
}

static void paged_attention(const void *argument, size_t task, void *scratch) {
    const struct mix_job *job = argument;
    const struct mixer *mixer = job->mixer;
    const size_t size = mixer->head_size;
    const size_t query_tiles = query_tiles_per_chunk(mixer);
    const size_t chunks = job->batch->size.chunks;
    const struct query_group group = {job, &job->batch->chunks[task / query_tiles % chunks],
                                      task / query_tiles / chunks, mixer->heads / mixer->key_heads};
    const size_t first = task % query_tiles * QUERY_TILE;
    const size_t queries = group.chunk->count * group.heads;
    const size_t block_count =
        first < queries ? min_size(QUERY_TILE_BLOCKS, divide_up(queries - first, BLOCK_QUERIES)) : 0;
    floats *scores = (floats *)scratch + 4 * size * QUERY_TILE_BLOCKS;
    float *staged = (float *)scratch + attention_scratch_size(size) / sizeof(float);

    struct query_block blocks[QUERY_TILE_BLOCKS];
    for (size_t i = 0; i < block_count; i++) {
        blocks[i] = place_block(scratch, size, first, i, queries);
        begin_queries(&blocks[i], staged, &group);
    }
    for (size_t index = 0; index <= chunk_last_block(group.chunk); index++) {
        for (size_t i = 0; i < block_count; i++) {
            attend_kv_block(&blocks[i], scores, &group, index);
        }
    }
    for (size_t i = 0; i < block_count; i++) {
        end_queries(&blocks[i], staged, &group);
    }
}
