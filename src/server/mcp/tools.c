#include "server/mcp/tools.h"

#include "client/client.h"
#include "types/request.h"

extern const struct str mcp_tools;

bool is_tool(struct str name) {
    return str_is(name, "decide") || str_is(name, "list_models");
}

void tools_print_list(struct bytes *out) {
    struct arena arena = {0};
    struct error error;
    const struct json *tools = json_parse(mcp_tools, (struct json_rules){0}, &arena, &error);
    bytes_append(out, STR("\"tools\":"));
    if (tools) {
        json_print(out, tools); // on one line
    }
    out->failed |= !tools;
    arena_free(&arena);
}

static void print_content(struct bytes *out, struct str text) {
    print_string_after(out, "\"content\":[{\"type\":\"text\",\"text\":", text);
    bytes_append(out, STR("}]"));
}

// A failure is a result and not a protocol error, so that the agent reads it and can correct its call.
void tool_print_failure(struct bytes *out, const char *message) {
    print_content(out, str_of(message));
    bytes_append(out, STR(",\"isError\":true"));
}

static void print_success(struct bytes *out, struct str json) {
    print_content(out, json);
    bytes_append(out, STR(",\"isError\":false,\"structuredContent\":"));
    bytes_append(out, json);
}

static bool print_images(struct bytes *body, const struct json *images, struct arena *arena, struct error *error) {
    if (images->count > REQUEST_MAX_IMAGES) {
        return FAIL(error, ERROR_USAGE, "images: At most %d are allowed", REQUEST_MAX_IMAGES);
    }
    bool ok = true;
    bytes_append_char(body, '[');
    for (size_t i = 0; ok && i < images->count; i++) {
        const struct str text = json_string(&images->items[i]);
        bytes_append(body, i ? STR(",") : STR(""));
        if (text.size == 0 || str_starts_with(text, "data:")) {
            json_print(body, &images->items[i]);
        } else {
            const char *path = arena_copy(arena, text);
            ok = (path || FAIL_MEMORY(error)) && append_image_file(body, path, error);
        }
    }
    bytes_append_char(body, ']');
    return ok;
}

static bool print_request(struct bytes *body, const struct json *arguments, struct arena *arena, struct error *error) {
    bool ok = true;
    bytes_append_char(body, '{');
    for (size_t i = 0; ok && json_is(arguments, JSON_OBJECT) && i < arguments->count; i++) {
        const struct json_member *member = &arguments->members[i];
        json_print_key(body, i ? "," : "", member->name);
        if (str_is(member->name, "images") && member->value.type == JSON_ARRAY) {
            ok = print_images(body, &member->value, arena, error);
        } else {
            json_print(body, &member->value);
        }
    }
    bytes_append_char(body, '}');
    return ok && (!body->failed || FAIL_MEMORY(error));
}

static void print_refusal(struct bytes *out, struct str json, struct arena *arena) {
    struct error ignored;
    struct bytes message = {0};
    append_refusal(&message, json_parse(json, (struct json_rules){0}, arena, &ignored));
    tool_print_failure(out, message.size ? message.data : json.data);
    bytes_free(&message);
}

static void decide(struct bytes *out, onepass *session, const struct json *arguments, const atomic_bool *is_cancelled) {
    struct arena arena = {0};
    struct bytes body = {0};
    struct bytes response = {0};
    struct error error;
    const int status = print_request(&body, arguments, &arena, &error)
                           ? local_post(&response, session, bytes_str(&body), is_cancelled, &error)
                           : 0;
    if (status == 200) {
        print_success(out, bytes_str(&response));
    } else if (status) {
        print_refusal(out, bytes_str(&response), &arena);
    } else {
        tool_print_failure(out, error.message);
    }
    bytes_free(&response);
    bytes_free(&body);
    arena_free(&arena);
}

static void list_models(struct bytes *out, const onepass *session) {
    struct bytes json = {0};
    for (size_t i = 0; onepass_model_at(session, i); i++) {
        print_string_after(&json,
                           i ? "},{\"name\":" : "{\"models\":[{\"name\":", str_of(onepass_model_at(session, i)->name));
        print_string_after(&json, ",\"description\":", str_of(onepass_model_at(session, i)->description));
    }
    bytes_append(&json, STR("}]}"));
    print_success(out, bytes_str(&json));
    out->failed |= json.failed;
    bytes_free(&json);
}

void tool_run(struct bytes *out, onepass *session, struct str name, const struct json *arguments,
              const atomic_bool *is_cancelled) {
    if (str_is(name, "decide")) {
        decide(out, session, arguments, is_cancelled);
    } else {
        list_models(out, session);
    }
}
