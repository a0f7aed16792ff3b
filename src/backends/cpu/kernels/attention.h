// Bidirectional attention for encoders, global or with a sliding window, tiled as in FlashAttention: a QKV buffer [3,
// heads, tokens, head_stride()] in, [tokens, heads * head_size] out. Query and key tiles are counted from the segment's
// start, so a segment's place in the batch cannot change its result.
#pragma once

#include "backends/cpu/kernels/integer_attention.h"
#include "backends/cpu/kernels/row_math.h"

// One head of one segment. The keys and the values are each [length, head_stride(size)].
struct head {
    const float *keys;
    const float *values;
    size_t length;
    size_t size;
    size_t window;
    size_t reach;         // a query sees no key that is more tokens away than this
    const int32_t *spans; // NULL unless spans are isolated
    const int32_t *positions;
};

static void isolate_spans(struct head *head, const struct batch *batch, size_t segment_start) {
    head->spans = batch->spans + segment_start;
    head->positions = batch->positions + segment_start;
    for (size_t i = 0; i < head->length; i++) {
        head->reach = max_size(head->reach, head->window + i - (size_t)head->positions[i]);
    }
}

// Sets to -infinity the scores [end - first, 2] of keys `first` to `end` that lie outside a query's window.
static void mask_outside_window(floats *scores, const struct query_block *block, size_t first, size_t end,
                                size_t window) {
    for (size_t key = first; key < end; key++) {
        if (key <= block->first + window && key + window >= block->first + block->count - 1) {
            continue;
        }
        UNROLLED for (size_t side = 0; side < 2; side++) {
            const ints offsets = lane_numbers() + ((int32_t)(block->first + side * LANES) - (int32_t)key);
            const ints masked = magnitude(__builtin_convertvector(offsets, floats)) > (float)window;
            floats *score = &scores[2 * (key - first) + side];
            *score = blend(masked, splat(-INFINITY), *score);
        }
    }
}

// As mask_outside_window, where the window is measured in positions and the keys of other spans are masked too.
static void mask_other_spans(floats *scores, const struct query_block *block, size_t first, size_t end,
                             const struct head *head) {
    for (size_t side = 0; side < 2; side++) {
        ints spans = {0};
        ints positions = {0};
        for (size_t lane = 0; lane < LANES; lane++) {
            const size_t query = block->first + min_size(side * LANES + lane, block->count - 1);
            spans[lane] = head->spans[query];
            positions[lane] = head->positions[query];
        }
        for (size_t key = first; key < end; key++) {
            ints masked =
                magnitude(__builtin_convertvector(positions - head->positions[key], floats)) > (float)head->window;
            if (head->spans[key] != 0) {
                masked |= (spans != 0) & (spans != head->spans[key]);
            }
            floats *score = &scores[2 * (key - first) + side];
            *score = blend(masked, splat(-INFINITY), *score);
        }
    }
}

INLINE size_t first_visible(const struct head *head, size_t query) {
    return query > head->reach ? query - head->reach : 0;
}

INLINE size_t end_of_visible(const struct head *head, const struct query_block *block) {
    return min_size(block->first + block->count + head->reach, head->length);
}

// Adds one tile of keys, from `tile_start`, to a block of queries. `scores` is scratch. `rounded` is NULL for FP32.
static void attend_tile(struct query_block *block, floats *scores, const struct head *head, size_t tile_start,
                        const struct rounded_tile *rounded) {
    const size_t size = head->size;
    const size_t stride = head_stride(size);
    const size_t step = rounded ? 2 : 1; // rounded values come in pairs
    const size_t first = max_size(tile_start, first_visible(head, block->first) / step * step);
    const size_t end = min_size(tile_start + KEY_TILE, end_of_visible(head, block));
    if (first >= end) {
        return;
    }
    if (rounded) {
        score_rounded_keys(scores, block, rounded, first - tile_start, end - tile_start);
    } else {
        score_keys(scores, block, head->keys + first * stride, stride, end - first, size);
    }
    if (head->spans) {
        mask_other_spans(scores, block, first, end, head);
    } else if (head->window < head->length) {
        mask_outside_window(scores, block, first, end, head->window);
    }
    if (rounded) {
        add_rounded_values(block, scores, rounded, first - tile_start, end - tile_start);
    } else {
        add_values(block, scores, head->values + first * stride, stride, MAX_LANES, end - first, size);
    }
}

// Writes the block's output rows. If the head size is not a whole number of vectors, a direct store would overwrite the
// next head, so the rows are staged in the block's queries, which are no longer needed.
static void store_block(float *out, size_t out_stride, const struct query_block *block, size_t size) {
    const size_t stride = head_stride(size);
    if (size == stride) {
        end_block(out, out_stride, block, size);
        return;
    }
    float *staged = (float *)block->queries;
    end_block(staged, stride, block, stride);
    for (size_t i = 0; i < block->count; i++) {
        memcpy(out + i * out_stride, staged + i * stride, size * sizeof *out);
    }
}

// Asks for the keys and values from `first` up to `end`, which another core may have written.
INLINE void prefetch_keys(const struct head *head, size_t first, size_t end) {
    const size_t stride = head_stride(head->size);
    if (first < head->length) {
        prefetch_row(head->keys + first * stride, (min_size(end, head->length) - first) * stride);
        prefetch_row(head->values + first * stride, (min_size(end, head->length) - first) * stride);
    }
}

static void attend_queries(const struct attention_job *job, struct query_tile query_tile, size_t head_index,
                           void *scratch) {
    const size_t size = job->spec.head_size;
    const size_t stride = head_stride(size);
    const size_t part = job->out->spec.width / size * stride * job->tokens;
    const float *queries = job->qkv->values + (head_index * job->tokens + query_tile.segment_start) * stride;
    struct head head = {queries + part, queries + 2 * part, query_tile.segment_length,
                        size,           job->spec.window,   .reach = job->spec.window};
    if (job->spec.isolates_spans) {
        isolate_spans(&head, job->batch, query_tile.segment_start);
    }

    struct query_block blocks[QUERY_TILE_BLOCKS];
    const size_t block_count =
        min_size(QUERY_TILE_BLOCKS, divide_up(head.length - query_tile.first_query, BLOCK_QUERIES));
    floats *scores = (floats *)scratch + 4 * stride * QUERY_TILE_BLOCKS;
    float *rounded_keys = (float *)(scores + 2 * (KEY_TILE + KEY_GROUP));
    struct rounded_tile rounded = {rounded_keys, rounded_keys + (KEY_TILE + KEY_GROUP) * stride / 2, .stride = stride};
    size_t end = 0;
    for (size_t i = 0; i < block_count; i++) {
        place_block(&blocks[i], scratch, stride, query_tile.first_query, i, head.length);
        begin_block(&blocks[i], queries + blocks[i].first * stride, size, 1 / sqrt((double)size));
        if (job->in_int16) {
            round_queries(&blocks[i], stride);
        }
        end = end_of_visible(&head, &blocks[i]);
    }
    for (size_t key = first_visible(&head, query_tile.first_query) / KEY_TILE * KEY_TILE; key < end; key += KEY_TILE) {
        if (job->in_int16) {
            round_tile(&rounded, head.keys + key * stride, head.values + key * stride, min_size(end - key, KEY_TILE));
        }
        for (size_t i = 0; i < block_count; i++) {
            const size_t share = KEY_TILE / QUERY_TILE_BLOCKS; // of the next tile
            prefetch_keys(&head, key + KEY_TILE + i * share, key + KEY_TILE + (i + 1) * share);
            attend_tile(&blocks[i], scores, &head, key, job->in_int16 ? &rounded : NULL);
        }
    }
    for (size_t i = 0; i < block_count; i++) {
        store_block(buffer_row(job->out, query_tile.segment_start + blocks[i].first) + head_index * size,
                    job->out->stride, &blocks[i], size);
    }
}

// A short segment takes less time to compute than to fetch, so its operands are requested ahead of time.
INLINE void prefetch_segment(const struct attention_job *job, struct query_tile query_tile, size_t head_index) {
    const size_t size = job->spec.head_size;
    const size_t stride = head_stride(size);
    const size_t part = job->out->spec.width / size * stride * job->tokens;
    const size_t end = query_tile.segment_start + query_tile.segment_length;
    for (size_t token = query_tile.segment_start; query_tile.segment_length <= KEY_TILE && token < end; token++) {
        const float *queries = job->qkv->values + (head_index * job->tokens + token) * stride;
        prefetch_row(queries, size);
        prefetch_row(queries + part, size);
        prefetch_row(queries + 2 * part, size);
        prefetch_row(buffer_row(job->out, token) + head_index * size, size);
    }
}

static void attend(const void *argument, size_t task, void *scratch) {
    const struct attention_job *job = argument;
    const size_t heads = job->out->spec.width / job->spec.head_size;
    // Neighbouring tasks run on one thread. They share a long segment's keys, or else the rows that the GEMMs gave it.
    const bool is_run = job->tiles_per_task > 1;
    const size_t head_index = is_run ? task % heads : task / job->query_tile_count;
    const size_t first = is_run ? task / heads * job->tiles_per_task : task % job->query_tile_count;
    const size_t end = min_size(first + job->tiles_per_task, job->query_tile_count);
    prefetch_segment(job, job->query_tiles[first], head_index);
    for (size_t i = first; i < end; i++) {
        if (i + 1 < end) {
            prefetch_segment(job, job->query_tiles[i + 1], head_index);
        }
        attend_queries(job, job->query_tiles[i], head_index, scratch);
    }
}
