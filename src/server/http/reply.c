#include "server/http/reply.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/numbers.h"
#include "protocol/envelope.h"
#include "protocol/headers.h"
#include "protocol/openai.h"

static const struct status {
    int code;
    const char *reason;
    const char *error_type; // of the errors that arise in this folder
    const char *headers;
} statuses[] = {
    {200, "OK", "", ""},
    {400, "Bad Request", "api_usage_error", ""},
    {401, "Unauthorized", "authentication_error", "WWW-Authenticate: Bearer\r\n"},
    {403, "Forbidden", "permission_error", ""},
    {404, "Not Found", "not_found", ""},
    {405, "Method Not Allowed", "method_not_allowed", ""},
    {408, "Request Timeout", "timeout", ""},
    {413, "Content Too Large", "request_too_large", ""},
    {415, "Unsupported Media Type", "unsupported_encoding", "Accept-Encoding: gzip, zstd\r\n"},
    {422, "Unprocessable Content", "", ""},
    {431, "Request Header Fields Too Large", "request_too_large", ""},
    {503, "Service Unavailable", "unavailable", "Retry-After: 1\r\n"},
    {504, "Gateway Timeout", "timeout", ""},
    {529, "Overloaded", "overloaded", ""},
    {500, "Internal Server Error", "internal_error", ""}, // last: it also stands for any status not listed
};

static const struct status *status_of(int code) {
    size_t i = 0;
    while (i + 1 < COUNT_OF(statuses) && statuses[i].code != code) {
        i++;
    }
    return &statuses[i];
}

bool reply_refuse(struct reply *reply, int status, const char *format, ...) {
    char message[ERROR_MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    struct error error;
    error_set(&error, ERROR_USAGE, "%s", message); // makes UTF-8 of what the client sent

    reply->status = status;
    reply->error_type = status_of(status)->error_type;
    bytes_clear(&reply->body);
    if (reply->style == REPLY_OPENAI) {
        openai_print_error(&reply->body, status, reply->error_type, error.message);
    } else {
        protocol_print_typed_error(&reply->body, reply->error_type, error.message);
    }
    return false;
}

bool reply_fail(struct reply *reply, const struct error *error) {
    const struct envelope envelope = {.kind = reply->style == REPLY_OPENAI ? ENVELOPE_OPENAI : ENVELOPE_NONE};
    bytes_clear(&reply->body);
    reply->status = envelope_print(&reply->body, &envelope, &(struct outcome){&envelope.first, .error = error});
    reply->error_type = protocol_error_type_of(error);
    return false;
}

bool reply_out_of_memory(struct reply *reply) {
    return reply_refuse(reply, 500, "The server is out of memory");
}

struct str reply_body(const struct reply *reply) {
    return reply->response ? (struct str){reply->response->json, reply->response->json_size} : bytes_str(&reply->body);
}

static const char *current_date(struct reply *reply) {
    const time_t now = time(NULL);
    struct tm fields;
    if (now != reply->date.time && gmtime_r(&now, &fields)) {
        reply->date.time = now;
        strftime(reply->date.text, sizeof reply->date.text, "%a, %d %b %Y %H:%M:%S GMT", &fields);
    }
    return reply->date.text;
}

static void print_timing(struct bytes *head, const onepass_response *response) {
    const struct stages stages = stages_of(response);
    bytes_append(head, STR("Server-Timing: inference;dur="));
    print_milliseconds(head, response->inference_seconds);
    for (size_t i = 0; i < STAGE_COUNT; i++) {
        bytes_printf(head, ", %s;dur=", stage_names[i]);
        print_milliseconds(head, stages.seconds[i]);
    }
    bytes_append(head, STR("\r\n"));
}

static void print_model(struct bytes *head, const onepass_model *model) {
    bytes_printf(head, FINGERPRINT_HEADER ": %s\r\n" SETUP_HEADER ": %s\r\n", model->fingerprint, model->setup);
    if (model->revision) {
        bytes_printf(head, "x-onepass-revision: %s\r\n", model->revision);
    }
}

bool reply_print_head(struct reply *reply, struct request_id id, const char *connection) {
    const struct status *status = status_of(reply->status);
    struct bytes *head = &reply->head;
    bytes_printf(head,
                 REPLY_OPENING "%d %s\r\nDate: %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\n"
                               "x-typesafe-request-id: " REQUEST_ID_FORMAT "\r\n%s%s",
                 reply->status, status->reason, current_date(reply),
                 reply->content_type ? reply->content_type : "application/json", reply_body(reply).size,
                 REQUEST_ID_PARTS(id), status->headers, reply->headers ? reply->headers : "");
    bytes_append(head, bytes_str(&reply->cors_headers));
    if (reply->style == REPLY_OPENAI) {
        bytes_printf(head, "x-request-id: " REQUEST_ID_FORMAT "\r\n", REQUEST_ID_PARTS(id));
    }
    if (reply->response && reply->status == 200) {
        print_timing(head, reply->response);
    }
    if (reply->response && reply->response->model_info) {
        print_model(head, reply->response->model_info);
    }
    if (reply->status == 529) {
        bytes_printf(head, "Retry-After: %u\r\n", reply->retry_seconds);
    }
    if (reply->allow) {
        bytes_printf(head, "Allow: %s\r\n", reply->allow);
    }
    if (connection) {
        bytes_printf(head, "Connection: %s\r\n", connection);
    }
    bytes_append(head, STR("\r\n"));
    return !head->failed && !reply->body.failed && !reply->cors_headers.failed;
}

void buffer_recycle(struct bytes *buffer) {
    if (buffer->capacity > SMALL_BUFFER_SIZE) {
        bytes_free(buffer);
    } else {
        bytes_clear(buffer);
    }
}

void reply_reset(struct reply *reply) {
    onepass_release(reply->call);
    buffer_recycle(&reply->body);
    buffer_recycle(&reply->head);
    bytes_free(&reply->cors_headers);
    *reply = (struct reply){.body = reply->body, .head = reply->head, .date = reply->date};
}

void reply_free(struct reply *reply) {
    reply_reset(reply);
    bytes_free(&reply->body);
    bytes_free(&reply->head);
}
