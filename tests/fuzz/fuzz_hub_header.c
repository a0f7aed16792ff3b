// Whatever header line a hub sends, the reply's texts end within their room, and its message hides the token.
#include "checkpoint/hub/reply.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct reply reply = {0};
    reply_begin_hop(&reply);
    reply_read_header(&reply, (struct str){(const char *)data, size}, "hf_secret");
    REQUIRE(memchr(reply.next_query, '\0', sizeof reply.next_query));
    REQUIRE(reply.has_next_page || !reply.next_query[0]);
    REQUIRE(memchr(reply.error_message, '\0', sizeof reply.error_message));
    REQUIRE(!strstr(reply.error_message, "hf_secret"));
    return 0;
}
