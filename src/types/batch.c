#include "types/batch.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

bool batch_init(struct batch *batch, struct batch_size capacity) {
    *batch = (struct batch){
        .ids = calloc(capacity.tokens, sizeof *batch->ids),
        .positions = calloc(capacity.tokens, sizeof *batch->positions),
        .tags = calloc(capacity.tokens, sizeof *batch->tags),
        .spans = calloc(capacity.tokens, sizeof *batch->spans),
        .segment_starts = calloc((size_t)capacity.segments + 1, sizeof *batch->segment_starts),
        .reads = calloc(capacity.reads, sizeof *batch->reads),
        .picks = calloc(capacity.picks, sizeof *batch->picks),
        .ranges = calloc((size_t)capacity.ranges + 1, sizeof *batch->ranges),
        .chunks = calloc((size_t)capacity.chunks + 1, sizeof *batch->chunks),
        .tree_starts = calloc((size_t)capacity.trees + 1, sizeof *batch->tree_starts),
        .block_table = calloc((size_t)capacity.blocks + 1, sizeof *batch->block_table),
        .places = calloc(capacity.tokens, sizeof *batch->places),
        .features = calloc(capacity.tokens, sizeof *batch->features),
    };
    if (batch->ids && batch->positions && batch->tags && batch->segment_starts && batch->reads && batch->picks &&
        batch->ranges && batch->chunks && batch->tree_starts && batch->block_table && batch->places &&
        batch->features && batch->spans) {
        return true;
    }
    batch_free(batch);
    return false;
}

void batch_free(struct batch *batch) {
    free(batch->ids);
    free(batch->positions);
    free(batch->tags);
    free(batch->spans);
    free(batch->segment_starts);
    free(batch->reads);
    free(batch->picks);
    free(batch->ranges);
    free(batch->chunks);
    free(batch->tree_starts);
    free(batch->block_table);
    free(batch->places);
    free(batch->features);
    *batch = (struct batch){0};
}

void batch_clear(struct batch *batch) {
    batch->size = (struct batch_size){0};
    batch->image = NULL;
}

bool batch_has_room(const struct batch *batch, const struct segment *segment, struct batch_size capacity) {
    const struct batch_size size = batch->size;
    return size.segments < capacity.segments && size.tokens + segment->length <= capacity.tokens &&
           size.reads + segment->read_count <= capacity.reads && size.picks + segment->pick_count <= capacity.picks &&
           size.ranges + segment->range_count <= capacity.ranges;
}

// Numbers a segment's spans, and moves the positions in and after them.
static void place_spans(int32_t *positions, int32_t *spans, const struct segment *segment) {
    const uint32_t *bounds = segment->span_bounds;
    uint32_t longest = 0;
    for (uint32_t span = 0; span < segment->span_count; span++) {
        for (uint32_t i = bounds[span]; i < bounds[span + 1]; i++) {
            positions[i] = (int32_t)(bounds[0] + i - bounds[span]);
            spans[i] = (int32_t)span + 1;
        }
        longest = (uint32_t)max_size(longest, bounds[span + 1] - bounds[span]);
    }
    for (uint32_t i = bounds[segment->span_count], next = bounds[0] + longest; i < segment->length; i++) {
        positions[i] = (int32_t)next++;
    }
}

void batch_append(struct batch *batch, const struct segment *segment) {
    const struct batch_size start = batch->size;
    for (uint32_t i = 0; i < segment->length; i++) {
        batch->ids[start.tokens + i] = segment->ids[i];
        batch->positions[start.tokens + i] = (int32_t)i;
        batch->tags[start.tokens + i] =
            (int32_t)segment->tag + (segment->second_start > 0 && i >= segment->second_start);
        batch->spans[start.tokens + i] = 0;
    }
    if (segment->span_count > 0) {
        place_spans(batch->positions + start.tokens, batch->spans + start.tokens, segment);
    }
    for (uint32_t i = 0; i < segment->read_count; i++) {
        batch->reads[start.reads + i] = start.tokens + segment->reads[i];
    }
    for (uint32_t i = 0; i < segment->range_count; i++) {
        batch->ranges[start.ranges + i] = segment->ranges[i];
        batch->ranges[start.ranges + i].first += start.tokens;
    }
    for (uint32_t i = 0; i < segment->pick_count; i++) {
        batch->picks[start.picks + i] = segment->picks[i];
        batch->picks[start.picks + i].read += segment->range_count > 0 ? start.ranges : start.reads;
    }
    batch->size = (struct batch_size){
        .tokens = start.tokens + segment->length,
        .segments = start.segments + 1,
        .reads = start.reads + segment->read_count,
        .picks = start.picks + segment->pick_count,
        .ranges = start.ranges + segment->range_count,
    };
    batch->segment_starts[batch->size.segments] = batch->size.tokens;
}

void batch_set_image(struct batch *batch, const struct image *image, const uint32_t *blocks) {
    const uint32_t tokens = image_tokens(image);
    batch->size = (struct batch_size){
        .picks = 1, .blocks = (uint32_t)divide_up(tokens, FEATURE_BLOCK_TOKENS), .image_tokens = tokens};
    batch->image = image;
    memcpy(batch->block_table, blocks, batch->size.blocks * sizeof *blocks);
}
