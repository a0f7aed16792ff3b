#include "client/client.h"

#include "base/base64.h"
#include "base/file.h"

enum { MAX_IMAGE_FILE_SIZE = 16 << 20 };

struct str endpoint_base(struct str url) {
    while (url.size && url.data[url.size - 1] == '/') {
        url.size--;
    }
    if (str_ends_with(url, ENDPOINT_ROUTE)) {
        url.size -= strlen(ENDPOINT_ROUTE);
    }
    return url;
}

void print_string_after(struct bytes *out, const char *before, struct str text) {
    bytes_append(out, str_of(before));
    json_print_string(out, text);
}

static const char *format_of(struct str file) {
    const bool is_webp = file.size >= 12 && str_starts_with(file, "RIFF") && memcmp(file.data + 8, "WEBP", 4) == 0;
    return str_starts_with(file, "\x89PNG")        ? "png"
           : str_starts_with(file, "\xFF\xD8\xFF") ? "jpeg"
           : is_webp                               ? "webp"
                                                   : NULL;
}

bool append_image_file(struct bytes *out, const char *path, struct error *error) {
    struct arena arena = {0};
    struct str file;
    const bool ok = file_read(&file, path, MAX_IMAGE_FILE_SIZE, &arena, error) &&
                    (format_of(file) || FAIL(error, ERROR_USAGE, "%s is not a PNG, JPEG or WebP image", path));
    if (ok) {
        bytes_printf(out, "\"data:image/%s;base64,", format_of(file));
        base64_append(out, file);
        bytes_append_char(out, '"');
    }
    arena_free(&arena);
    return ok;
}

static const double stop_check_seconds = 0.1;

static bool is_set(void *flag) {
    return flag && *(const atomic_bool *)flag;
}

int local_post(struct bytes *response, onepass *session, struct str body, const atomic_bool *is_stopping,
               struct error *error) {
    const onepass_request request = {.size = sizeof request,
                                     .json = body.data,
                                     .json_size = body.size,
                                     .should_stop = is_set,
                                     .context = (void *)is_stopping};
    onepass_call *call = onepass_submit(session, &request);
    if (!call) {
        return FAIL_MEMORY(error);
    }
    const onepass_response *ended = NULL;
    while (!ended && !(is_stopping && *is_stopping)) {
        ended = onepass_wait(call, stop_check_seconds);
    }
    int status = 0;
    if (ended) {
        bytes_clear(response);
        bytes_append(response, (struct str){ended->json, ended->json_size});
        status = response->failed ? FAIL_MEMORY(error) : ended->status;
    } else {
        error_set(error, ERROR_CANCELLED, "the request was cancelled");
    }
    onepass_release(call);
    return status;
}

static bool read_probability(double *probability, const struct json *value) {
    return json_number(probability, value) && *probability >= 0 && *probability <= 1;
}

bool answer_read(double *probabilities, const struct json *response, const struct question *question) {
    const struct json *answer = json_find(json_get(response, "answers"), question->id);
    if (question->kind == QUESTION_NOUL) {
        const bool ok = read_probability(&probabilities[1], json_get(answer, "noul"));
        probabilities[0] = ok ? 1 - probabilities[1] : 0;
        return ok;
    }
    const struct json *given = json_get(answer, "probabilities");
    bool ok = json_is(given, JSON_OBJECT) && given->count == question->option_count;
    for (size_t i = 0; ok && i < question->option_count; i++) {
        const struct str name = question->options[i].name;
        const bool is_in_place = str_equal(given->members[i].name, name);
        ok = read_probability(&probabilities[i], is_in_place ? &given->members[i].value : json_find(given, name));
    }
    return ok;
}

struct str answer_name(const struct question *question, size_t option) {
    const struct question_option *named = &question->options[option];
    if (question->kind == QUESTION_NOUL) {
        return option ? STR("yes") : STR("no");
    }
    return question->kind == QUESTION_SCORE && json_is(named->description, JSON_STRING)
               ? json_string(named->description)
               : named->name;
}

static const struct json *fault_of(const struct json *response) {
    const struct json *detail = json_get(response, "detail");
    return json_is(detail, JSON_ARRAY) && detail->count ? &detail->items[0] : detail;
}

// The count leaves out "body", which starts every path.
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

bool report_uncalibrated(const struct reporter *reporter, const struct json *response) {
    bool has_said = false;
    const struct json *marks = json_get(response, "x_calibrated");
    for (size_t i = 0; json_is(marks, JSON_OBJECT) && i < marks->count; i++) {
        if (marks->members[i].value.type == JSON_FALSE) {
            report_note(reporter,
                        "\"%.*s\" is not calibrated: no fit for the weights that answered has its type, instructions "
                        "and options",
                        STR_SHOWN(marks->members[i].name));
            has_said = true;
        }
    }
    return has_said;
}
