#include "server/client/refusal.h"

#include "cli/cli.h"

static const struct json *fault_of(const struct json *response) {
    const struct json *detail = json_get(response, "detail");
    return json_is(detail, JSON_ARRAY) && detail->count ? &detail->items[0] : detail;
}

// Without the "body" that every place starts with.
static size_t step_count(const struct json *location) {
    return json_is(location, JSON_ARRAY) && location->count ? location->count - 1 : 0;
}

struct str refusal_step(const struct json *response, size_t index) {
    const struct json *location = json_get(fault_of(response), "loc");
    const size_t count = step_count(location);
    index = index == SIZE_MAX ? count - 1 : index;
    const struct json *step = index < count ? &location->items[index + 1] : NULL;
    return json_is(step, JSON_STRING) || json_is(step, JSON_NUMBER) ? (struct str){step->text, step->count} : STR("");
}

void append_refusal(struct bytes *out, const struct json *response) {
    const struct json *fault = fault_of(response);
    const struct json *location = json_get(fault, "loc");
    const size_t count = step_count(location);
    for (size_t i = 0; i < count; i++) {
        bytes_append(out, refusal_step(response, i));
        bytes_append(out, i + 1 < count ? STR(".") : STR(": "));
    }
    const struct json *other = json_get(response, "error"); // a model's own dialect
    const struct json *holder = other ? other : fault;
    const struct json *message = json_get(holder, location ? "msg" : "message");
    bytes_append(out, json_string(message ? message : holder));
}

bool say_uncalibrated(const struct json *response) {
    bool has_said = false;
    const struct json *marks = json_get(response, "x_calibrated");
    for (size_t i = 0; json_is(marks, JSON_OBJECT) && i < marks->count; i++) {
        if (marks->members[i].value.type == JSON_FALSE) {
            say("\"%.*s\" is not calibrated: no fit for the weights that answered has its type, instructions and "
                "options",
                STR_SHOWN(marks->members[i].name));
            has_said = true;
        }
    }
    return has_said;
}
