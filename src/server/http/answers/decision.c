#include "server/http/answers/answers.h"
#include "server/http/multipart.h"
#include "server/http/routes.h"

void answer_decision(struct exchange *exchange, onepass *session) {
    struct reply *reply = &exchange->reply;
    struct str body = bytes_str(&exchange->request.body);
    if (!decompress(&exchange->decompressor, &body, exchange->encoding, &exchange->allowance, reply)) {
        return;
    }
    onepass_request request = {.json = body.data, .json_size = body.size, .route = exchange->route->path};
    const struct str type = incoming_header(&exchange->request, HEADER_CONTENT_TYPE);
    struct multipart form;
    if (multipart_is_content_type(type)) {
        struct error error;
        if (!multipart_read(&form, type, body, &error)) {
            reply_fail(reply, &error);
            return;
        }
        request.json = form.json.data;
        request.json_size = form.json.size;
        request.attachments = form.attachments;
        request.attachment_count = form.attachment_count;
    }
    exchange_decide(exchange, session, request);
    if (reply->status >= 500 && onepass_fatal_error(session)) {
        service_stop(exchange->service);
    }
}
