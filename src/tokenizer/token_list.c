#include "tokenizer/token_list.h"

bool token_list_reserve(struct token_list *list, size_t capacity) {
    struct tokens *tokens = &list->tokens;
    int32_t *ids = ARENA_NEW(list->arena, int32_t, capacity);
    struct token_range *ranges = list->options.ranges ? ARENA_NEW(list->arena, struct token_range, capacity) : NULL;
    if (!ids || (list->options.ranges && !ranges)) {
        return FAIL_MEMORY(list->error);
    }
    if (tokens->count) {
        memcpy(ids, tokens->ids, tokens->count * sizeof *ids);
    }
    if (tokens->count && ranges) {
        memcpy(ranges, tokens->ranges, tokens->count * sizeof *ranges);
    }
    tokens->ids = ids;
    tokens->ranges = ranges;
    list->capacity = capacity;
    return true;
}
