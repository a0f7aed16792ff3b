#include "cli/dataset_flags.h"

bool take_state_column(void *target, const char *value, struct error *error) {
    return state_add_column(target, value, error);
}

bool take_state_template(void *target, const char *value, struct error *error) {
    return state_set_template(target, value, error);
}

bool take_delimiter(void *target, const char *value, struct error *error) {
    const bool is_tab = strcmp(value, "tab") == 0 || strcmp(value, "\\t") == 0;
    const bool is_none = strcmp(value, "none") == 0;
    *(char *)target = (char)(is_tab ? '\t' : is_none ? '\n' : value[0]);
    return is_tab || is_none ||
           (strlen(value) == 1 && !strchr("\" \r\n", value[0]) && (unsigned char)value[0] < 0x80) ||
           FAIL(error, ERROR_USAGE, "\"%s\" is not tab, none, or one ASCII character other than a quote or a space",
                value);
}

bool take_quoting(void *target, const char *value, struct error *error) {
    const bool is_none = strcmp(value, "none") == 0;
    *(enum quoting *)target = is_none ? QUOTING_NONE : QUOTING_CSV;
    return is_none || strcmp(value, "csv") == 0 || FAIL(error, ERROR_USAGE, "\"%s\" is not csv or none", value);
}

bool take_url(void *target, const char *value, struct error *error) {
    struct remote *remote = target;
    if (remote->url_count == MAX_URLS) {
        return FAIL(error, ERROR_USAGE, "at most %d servers can be given", MAX_URLS);
    }
    remote->urls[remote->url_count++] = value;
    return str_starts_with(str_of(value), "http://") || str_starts_with(str_of(value), "https://") ||
           FAIL(error, ERROR_USAGE, "\"%s\" must start with http:// or https://", value);
}

bool open_questions(struct runner *runner, struct operands operands, struct error *error) {
    if (operands.count == 0 || !runner->dataset.questions_path) {
        return FAIL(error, ERROR_USAGE, "give --questions FILE and the input: a file, a folder of images, or -");
    }
    const onepass_options *options = &runner->options;
    if (runner->remote.url_count &&
        (options->device || options->threads || options->precision || options->isa || options->max_len ||
         options->truncate || options->cache_bytes || options->max_image_tokens || options->unmerged_adapters ||
         options->prepared_images || options->extras || options->calibrations || options->zero_shot)) {
        return FAIL(error, ERROR_USAGE,
                    "with --url the server runs the model, so give --calibration, --truncate, --max-len and the "
                    "device's flags to onepass serve");
    }
    runner->model = operands.count > 1 ? operands.items[0] : NULL;
    runner->dataset.input_path = operands.items[operands.count - 1];
    const bool is_remote = runner->remote.url_count > 0;
    // ONEPASS_API_KEY is never sent: it guards this machine's own server, and the URL may be somebody else's.
    return dataset_read_questions(&runner->dataset, is_remote ? runner->model : NULL, error) &&
           (!is_remote || default_api_key(&runner->remote.api_key, "ONEPASS_CLIENT_KEY", error));
}
