// What a model writes a question's stem and branches with.
#include "models/common/decoder/candidates.h"

struct tokens branch_encode(struct branching *branching) {
    const struct tokens tokens = writer_encode(&branching->writer);
    if (tokens.count > 0) {
        bytes_append(&branching->ids, (struct str){(const char *)tokens.ids, tokens.count * sizeof *tokens.ids});
    }
    return tokens;
}

void branch_pick(struct branching *branching, size_t back, uint32_t table_row) {
    const uint32_t position = (uint32_t)(branching->ids.size / sizeof(int32_t) - 1 - back);
    const struct pick pick = {(uint32_t)(branching->reads.size / sizeof position), table_row};
    bytes_append(&branching->reads, (struct str){(const char *)&position, sizeof position});
    bytes_append(&branching->picks, (struct str){(const char *)&pick, sizeof pick});
}

// Moves the array into the request's arena.
static const void *keep_array(uint32_t *count, struct bytes *array, size_t item_size, struct writer *writer) {
    void *copy = array->failed ? NULL : arena_alloc(writer->prompt.arena, array->size / item_size, item_size);
    writer->failed = writer->failed || !(copy || FAIL_MEMORY(writer->prompt.error));
    *count = (uint32_t)(array->size / item_size);
    if (copy) {
        memcpy(copy, bytes_str(array).data, array->size);
    }
    bytes_clear(array);
    return copy;
}

void branch_end(struct branching *branching) {
    struct segment *segment = branching->next++;
    *segment = causal_segment(NULL, 0, branching->parent);
    segment->ids = keep_array(&segment->length, &branching->ids, sizeof *segment->ids, &branching->writer);
    segment->reads = keep_array(&segment->read_count, &branching->reads, sizeof *segment->reads, &branching->writer);
    segment->picks = keep_array(&segment->pick_count, &branching->picks, sizeof *segment->picks, &branching->writer);
}

void branch_end_stem(struct branching *branching) {
    branch_end(branching);
    branching->parent = branching->next - 1;
}
