#include <inttypes.h>

#include "base/numbers.h"
#include "server/http/answers/answers.h"

void answer_cache_stats(struct exchange *exchange, onepass *session) {
    onepass_cache_stats stats = {.size = sizeof stats};
    onepass_get_cache_stats(session, &stats);
    const struct {
        const char *name;
        uint64_t value;
    } members[] = {
        {"capacity_bytes", stats.capacity_bytes},
        {"used_bytes", stats.used_bytes},
        {"working_bytes", stats.working_bytes},
        {"entries", stats.entries},
        {"hits", stats.hits},
        {"misses", stats.misses},
        {"evictions", stats.evictions},
        {"reused_tokens", stats.reused_tokens},
        {"computed_tokens", stats.computed_tokens},
    };
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        bytes_printf(&exchange->reply.body, "%c\"%s\":%" PRIu64, i ? ',' : '{', members[i].name, members[i].value);
    }
    bytes_append_char(&exchange->reply.body, '}');
    exchange->reply.status = 200;
}

void answer_cache_reset(struct exchange *exchange, onepass *session) {
    onepass_reset_cache(session);
    answer_cache_stats(exchange, session);
}
