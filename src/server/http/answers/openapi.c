#include "server/http/answers/answers.h"

extern const struct str openapi_file;

void answer_openapi(struct exchange *exchange, onepass *session) {
    (void)session;
    bytes_append(&exchange->reply.body, openapi_file);
    exchange->reply.status = 200;
}
