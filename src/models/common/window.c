#include "models/common/window.h"

#include <stdio.h>

#include "base/numbers.h"

static bool open_up_to(struct window *window, struct layout_options options, size_t limit, struct settings_scope config,
                       const char *key, size_t fallback) {
    struct settings *settings = config.settings;
    *window = (struct window){
        .max_len = options.max_len,
        .limit = limit,
        .truncate = options.truncate,
    };
    if (options.max_len > window->limit) {
        return FAIL(settings->error, ERROR_USAGE, "--max-len is %zu, but this model takes at most %zu tokens in a row",
                    options.max_len, window->limit);
    }
    fallback = min_size(fallback, window->limit);
    if (options.max_len > 0) {
        settings_record(settings, "max_len", "--max-len", "%zu", options.max_len);
    } else if (key) {
        window->max_len = settings_size(config, key, (int64_t)fallback, 1, window->limit);
    } else {
        window->max_len = fallback;
        settings_record(settings, "max_len", "default", "%zu", fallback);
    }
    settings_record(settings, "truncate", options.truncate ? "--truncate" : "default", "%s",
                    options.truncate ? "true" : "false");
    return !settings->failed;
}

bool window_open(struct window *window, struct layout_options options, size_t positions, struct settings_scope config,
                 const char *key, size_t fallback) {
    return open_up_to(window, options, min_size(positions, SEGMENT_MAX_TOKENS), config, key, fallback);
}

bool window_open_decoder(struct window *window, struct layout_options options, size_t positions,
                         struct settings_scope config, size_t fallback) {
    const bool ok = open_up_to(window, options, min_size(positions, PATH_MAX_TOKENS), config, NULL, fallback);
    window->planned = window->max_len;
    return ok;
}

bool window_read_length(size_t *length, const struct request *request, const char *field, size_t most,
                        struct error *error) {
    const struct json *value = json_get_set(request->fields, field);
    if (!value) {
        return true;
    }
    int64_t number = 0;
    if (!json_integer(&number, value) || number < 1 || (uint64_t)number > most) {
        error_set(error, ERROR_INVALID, "%s must be a whole number from 1 to %zu", field, most);
        error_at_name(error, str_of(field));
        return false;
    }
    *length = (size_t)number;
    return true;
}

bool window_follow_request(struct window *window, const struct request *request, struct error *error) {
    const size_t most = window->planned > 0 ? window->planned : window->limit;
    return window_read_length(&window->max_len, request, "max_len", most, error);
}

bool window_check(const struct window *window, const struct question *question, struct row_need need,
                  struct error *error) {
    const size_t total = need.state + need.question;
    const bool question_fits = need.question <= window->max_len;
    if (total <= window->max_len || (window->truncate && question_fits)) {
        return true;
    }
    const bool needs_flag = window->planned > 0 && total > window->planned;
    char longer_row[160];
    if (total <= window->limit) {
        snprintf(longer_row, sizeof longer_row, "Raise max_len to %zu (%s--max-len, up to %zu)", total,
                 needs_flag ? "" : "the request's \"max_len\" field or ", window->limit);
    } else {
        snprintf(longer_row, sizeof longer_row, "Shorten the input (%s up to %zu)",
                 needs_flag ? "--max-len goes" : "the request's \"max_len\" field and --max-len go", window->limit);
    }
    char images[80] = "";
    if (window->image_tokens > 0) {
        snprintf(images, sizeof images, ", %zu for images, which --max-image-tokens scales", window->image_tokens);
    }
    return FAIL(
        error, ERROR_TOO_MANY_TOKENS,
        "Question \"%.*s\" needs a row of %s%zu tokens (%zu for the state, %zu for the question%s), and max_len "
        "is %zu. %s%s",
        STR_SHOWN(question->id), need.at_least ? "at least " : "", total, need.state,
        need.question - window->image_tokens, images, window->max_len, longer_row,
        question_fits              ? ", or run onepass with --truncate to cut the state."
        : window->image_tokens > 0 ? ". --truncate cuts only the state after its last image."
                                   : ". --truncate cuts only the state, and the question alone is too long.");
}

bool window_spend(struct window *window, size_t tokens, struct error *error) {
    window->spent += tokens;
    return window->spent <= REQUEST_MAX_TOKENS ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The request's rows may come to more than %d tokens, the limit for one request. %s fewer questions at "
                "a time.",
                REQUEST_MAX_TOKENS, window->planned > 0 ? "Send" : "The state is repeated in each row: send");
}
