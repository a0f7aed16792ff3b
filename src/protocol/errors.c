// Errors as response bodies, in the contract's two shapes, and the HTTP status of each kind.
#include "protocol/protocol.h"

#include "base/numbers.h"
#include "json/print.h"

static const struct typed_error {
    enum error_kind kind;
    int status;
    const char *error_type;
} typed_errors[] = {
    {ERROR_USAGE, 400, "api_usage_error"}, {ERROR_TOO_MANY_TOKENS, 400, "max_tokens_exceeded"},
    {ERROR_CANCELLED, 499, "cancelled"},   {ERROR_UNAVAILABLE, 503, "unavailable"},
    {ERROR_DEADLINE, 504, "timeout"},      {ERROR_OVERLOADED, 529, "overloaded"},
};

void protocol_print_typed_error(struct bytes *out, const char *error_type, const char *message) {
    bytes_printf(out, "{\"detail\":{\"error_type\":\"%s\",\"message\":", error_type);
    json_print_string(out, str_of(message));
    bytes_append(out, STR("}}"));
}

static void print_validation_error(struct bytes *out, const struct error *error) {
    bytes_append(out, STR("{\"detail\":[{\"loc\":[\"body\""));
    for (size_t i = 0; i < error->path_depth; i++) {
        bytes_append_char(out, ',');
        if (error->path[i].name.data) {
            json_print_string(out, error->path[i].name);
        } else {
            bytes_printf(out, "%zu", error->path[i].index);
        }
    }
    bytes_append(out, STR("],\"msg\":"));
    json_print_string(out, str_of(error->message));
    bytes_printf(out, ",\"type\":\"%s\"}]}", protocol_error_type_of(error));
}

static const struct typed_error *typed_error_of(const struct error *error) {
    static const struct typed_error internal = {ERROR_INTERNAL, 500, "internal_error"};
    for (size_t i = 0; i < COUNT_OF(typed_errors); i++) {
        if (typed_errors[i].kind == error->kind) {
            return &typed_errors[i];
        }
    }
    return &internal;
}

const char *protocol_error_type_of(const struct error *error) {
    return error->kind != ERROR_INVALID ? typed_error_of(error)->error_type : error->code ? error->code : "value_error";
}

int protocol_status_of(const struct error *error) {
    return error->kind == ERROR_INVALID ? 422 : typed_error_of(error)->status;
}

int protocol_print_error(struct bytes *out, const struct error *error) {
    if (error->kind == ERROR_INVALID) {
        print_validation_error(out, error);
    } else {
        protocol_print_typed_error(out, typed_error_of(error)->error_type, error->message);
    }
    return protocol_status_of(error);
}
