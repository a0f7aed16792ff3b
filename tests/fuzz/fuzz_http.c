// An input is what a client sends. Parsing it at once and byte by byte must give the same request, or the same refusal.
#include "base/numbers.h"
#include "fuzz.h"
#include "server/http/request.h"

struct outcome {
    struct http_request request;
    struct reply reply;
    size_t used;
};

static void parse(struct outcome *outcome, struct str text, size_t step) {
    http_request_reset(&outcome->request);
    bool ok = true;
    while (ok && outcome->used < text.size && outcome->request.stage != PARSE_DONE) {
        struct str piece = {text.data + outcome->used, min_size(step, text.size - outcome->used)};
        ok = http_request_feed(&outcome->request, &piece, &outcome->reply);
        outcome->used = (size_t)(piece.data - text.data);
    }
    REQUIRE(ok || outcome->reply.status == 400 || outcome->reply.status == 431);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct outcome both[2] = {0};
    parse(&both[0], (struct str){(const char *)data, size}, size);
    parse(&both[1], (struct str){(const char *)data, size}, 1);
    const struct http_request *request = &both[0].request;
    REQUIRE(request->stage == both[1].request.stage);
    REQUIRE(str_equal(reply_body(&both[0].reply), reply_body(&both[1].reply)));
    REQUIRE(str_equal(bytes_str(&request->body), bytes_str(&both[1].request.body)));
    if (request->stage == PARSE_DONE) {
        REQUIRE(both[0].used == both[1].used && request->body.size == request->announced_size);
        REQUIRE(http_request_path(request).size <= request->target.size);
    }
    for (enum header header = 0; header < HEADER_COUNT; header++) {
        const struct str value = http_request_header(request, header);
        REQUIRE(strcspn(value.data, "\r\n") == value.size);
    }
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        http_request_free(&both[i].request);
        reply_free(&both[i].reply);
    }
    return 0;
}
