#include "server/http/answers/answers.h"
#include "json/print.h"

void answer_ready(struct exchange *exchange, onepass *session) {
    if (exchange_check_available(exchange, session)) {
        struct bytes *out = &exchange->reply.body;
        bytes_append(out, STR("{\"status\":\"ok\",\"model\":"));
        json_print_string(out, str_of(onepass_model_at(session, 0)->name));
        bytes_append_char(out, '}');
        exchange->reply.status = 200;
    }
}

void answer_health(struct exchange *exchange, onepass *session) {
    if (session) {
        answer_ready(exchange, session);
    } else { // a supervisor must not kill a long load
        bytes_append(&exchange->reply.body, STR("{\"status\":\"loading\"}"));
        exchange->reply.status = 200;
    }
}
