#include "protocol/single_question.h"

#include "protocol/distribution.h"
#include "protocol/faults.h"
#include "protocol/images.h"
#include "protocol/keys.h"
#include "protocol/printing.h"

enum { MIN_OPTIONS = 2, MAX_OPTIONS = 256, TRAINED_OPTIONS = 16, LEVELS = 6 };

#define VALIDATION "1 validation error:\n  "
#define KINDS "'noul', 'score' or 'choice'"

bool single_question_claims(const struct json *fields) {
    return json_get(fields, "kind") && !json_get(fields, "questions");
}

static bool read_kind(struct question *question, struct error *error) {
    const struct json *kind = json_get(question->fields, "kind");
    for (question->kind = QUESTION_CHOICE; question->kind <= QUESTION_NOUL; question->kind++) {
        if (str_is(json_string(kind), question_kind_name(question->kind))) {
            return true;
        }
    }
    const struct str given = kind->type == JSON_STRING ? json_string(kind) : str_of(json_type_name(kind));
    error_set(error, ERROR_INVALID,
              VALIDATION "{'type': 'literal_error', 'loc': 'body.kind', 'msg': \"Input should be " KINDS
                         "\", 'input': '%.*s', 'ctx': {'expected': \"" KINDS "\"}}",
              STR_SHOWN(given));
    return fault_at_field(error, "Bad Request", "kind");
}

static bool read_text(struct question *question, struct error *error) {
    question->instructions = json_get(question->fields, "question");
    if (!question->instructions) {
        error_set(error, ERROR_INVALID,
                  VALIDATION "{'type': 'missing', 'loc': 'body.question', 'msg': 'Field required', 'input': '<dict of "
                             "%u items>'}",
                  question->fields->count);
        return fault_at_field(error, "Bad Request", "question");
    }
    return question->instructions->type == JSON_STRING ||
           FAIL(error, ERROR_INVALID, "question must be a string, not %s", json_type_name(question->instructions));
}

static bool is_absent_or(const struct json *fields, const char *name, const char *first, const char *second) {
    const struct json *value = json_get_set(fields, name);
    return !value || str_is(json_string(value), first) || str_is(json_string(value), second);
}

// The dialect's other modes generate text or take several forward passes, so they are refused.
static bool check_modes(const struct question *question, struct error *error) {
    const struct json *fields = question->fields;
    if (!is_absent_or(fields, "thinking", "default", "off")) {
        return FAIL(error, ERROR_INVALID, "%s",
                    question->kind == QUESTION_SCORE
                        ? "thinking is supported for noul and choice"
                        : "thinking must be \"default\" or \"off\": this server answers in one pass");
    }
    const struct json *system2_only = json_get_set(fields, "system2_only");
    if (system2_only && system2_only->type != JSON_FALSE) {
        return FAIL(error, ERROR_INVALID, "system2_only must be false: this server answers in one pass");
    }
    return is_absent_or(fields, "strategy", "auto", "single") ||
           FAIL(error, ERROR_INVALID, "strategy must be \"auto\" or \"single\": this server answers in one pass");
}

static bool read_choice(struct question *question, struct arena *arena, struct error *error) {
    const struct json *list = json_get_set(question->fields, "options");
    bool are_strings = !list || list->type == JSON_ARRAY;
    const size_t count = json_is(list, JSON_ARRAY) ? list->count : 0;
    for (size_t i = 0; i < count; i++) {
        are_strings = are_strings && list->items[i].type == JSON_STRING;
    }
    if (!are_strings) {
        return FAIL(error, ERROR_INVALID, "options must be a list of strings");
    }
    if (count < MIN_OPTIONS || count > MAX_OPTIONS) {
        return FAIL(error, ERROR_INVALID, "choice needs %d-%d options, got %zu", MIN_OPTIONS, MAX_OPTIONS, count);
    }
    struct question_option *options = ARENA_NEW(arena, struct question_option, count);
    for (size_t i = 0; options && i < count; i++) {
        options[i].name = json_string(&list->items[i]);
    }
    question->options = options;
    question->option_count = count;
    return options || FAIL_MEMORY(error);
}

static bool read_options(struct question *question, struct arena *arena, struct error *error) {
    static const struct question_option sides[] = {{.name = {"false", 5}}, {.name = {"true", 4}}};
    static const struct question_option levels[LEVELS] = {{.name = {"0", 1}}, {.name = {"1", 1}}, {.name = {"2", 1}},
                                                          {.name = {"3", 1}}, {.name = {"4", 1}}, {.name = {"5", 1}}};
    if (question->kind == QUESTION_CHOICE) {
        return read_choice(question, arena, error);
    }
    question->options = question->kind == QUESTION_NOUL ? sides : levels;
    question->option_count = question->kind == QUESTION_NOUL ? 2 : LEVELS;
    const struct json *sent = json_get_set(question->fields, "options");
    bool is_same = !sent || (sent->type == JSON_ARRAY && (sent->count == 0 || sent->count == question->option_count));
    for (size_t i = 0; sent && is_same && i < sent->count; i++) {
        is_same = str_equal(json_string(&sent->items[i]), question->options[i].name);
    }
    return is_same || FAIL(error, ERROR_INVALID, "options of a %s are fixed: leave them out, or ask a choice",
                           question_kind_name(question->kind));
}

// The body is the question, and its state is optional, so a misspelt key would pass for an unknown one.
static bool check_keys(const struct json *fields, struct error *error) {
    static const char *const keys[] = {"state", "question", "options", NULL};
    for (size_t i = 0; keys[i]; i++) {
        const struct json_member *misspelt = json_get(fields, keys[i]) ? NULL : keys_find_misspelt(fields, keys[i]);
        if (misspelt) {
            keys_describe_unknown(error, misspelt->name, keys);
            error->code = UNKNOWN_KEY_CODE;
            error_at_name(error, misspelt->name);
            return false;
        }
    }
    if (json_get_set(fields, "max_len")) {
        error_set(error, ERROR_INVALID, "max_len is not read in this body: remove it, or send \"questions\"");
        return fault_at_field(error, UNKNOWN_KEY_CODE, "max_len");
    }
    return keys_check_body(fields, keys, error);
}

bool single_question_read(struct request *request, struct arena *arena, struct error *error) {
    const struct json *model = json_get(request->fields, "model");
    if (json_is(model, JSON_STRING)) {
        request->model = json_string(model);
    }
    struct question *question = ARENA_NEW(arena, struct question, 1);
    if (!question) {
        return FAIL_MEMORY(error);
    }
    *question = (struct question){.id = STR("question"), .fields = request->fields};
    request->state = json_get(request->fields, "state");
    request->questions = question;
    request->question_count = 1;
    return read_kind(question, error) && check_modes(question, error) && check_keys(request->fields, error) &&
           read_text(question, error) && read_options(question, arena, error) && images_read(request, arena, error);
}

// For a failed validation, "type" is the error's code and "param" is the first step of its path.
int single_question_print_error(struct bytes *out, const struct outcome *outcome) {
    const struct error *error = outcome->error;
    struct error shown = *error;
    int status = error->kind == ERROR_INVALID ? 400 : protocol_status_of(error);
    const char *type = status == 400 ? "BadRequestError" : "ServiceUnavailableError";
    struct str param = {0};
    if (status == 500) {
        bytes_append(out, STR("{\"error\":\"model inference failed\"}"));
        return status;
    }
    if (error->kind == ERROR_USAGE && !outcome->model) {
        status = 404;
        type = "NotFoundError";
        param = STR("model");
    } else if (error->kind == ERROR_TOO_MANY_TOKENS) {
        error_set(&shown, error->kind, "This model's maximum context length is %zu tokens. %s", outcome->max_len,
                  error->message);
    } else if (error->kind == ERROR_INVALID && error->code) {
        type = error->code;
        param = error->path[0].name;
    }
    bytes_append(out, STR("{\"error\":{\"message\":"));
    json_print_string(out, str_of(shown.message));
    bytes_printf(out, ",\"type\":\"%s\"", type);
    if (param.data) {
        bytes_append(out, STR(",\"param\":"));
        json_print_string(out, param);
    }
    bytes_printf(out, ",\"code\":%d}}", status);
    return status;
}

static void print_distribution(struct bytes *out, const struct question *question, const double *probabilities) {
    for (size_t i = 0; i < question->option_count; i++) {
        bytes_append(out, i == 0 ? STR(",\"options\":[") : STR(","));
        json_print_string(out, question->options[i].name);
    }
    for (size_t i = 0; i < question->option_count; i++) {
        print_number_after(out, i == 0 ? STR("],\"probabilities\":[") : STR(","), probabilities[i]);
    }
    bytes_append_char(out, ']');
}

void single_question_print_answer(struct bytes *out, const struct outcome *outcome) {
    const struct question *question = outcome->request->questions;
    const struct answer *answer = outcome->answers->items;
    const char *kind = question_kind_name(question->kind);
    bytes_printf(out, "{\"kind\":\"%s\",\"effective_kind\":\"%s\"", kind, kind);
    print_distribution(out, question, answer->probabilities);
    const size_t top = likeliest_option(answer->probabilities, question->option_count);
    bytes_printf(out, ",\"choice_index\":%zu,\"choice\":", top);
    json_print_string(out, question->options[top].name);
    bytes_printf(out, ",\"adaptation\":\"%s\",\"protocol\":\"jev27-bare-v1\",\"model\":",
                 question->option_count > TRAINED_OPTIONS ? "single" : "native");
    json_print_string(out, str_of(outcome->repository ? outcome->repository : outcome->model));
    const size_t tokens = outcome->answers->input_tokens;
    bytes_printf(out, ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":1,\"total_tokens\":%zu}", tokens,
                 tokens + 1);
    bytes_append(out, STR(",\"elapsed_seconds\":"));
    json_print_number(out, outcome->seconds, 6);
    bytes_append(out, STR(",\"num_model_requests\":1"));
    print_own_truncation(out, answer);
    print_scaled_images(out, outcome->answers);
    bytes_append_char(out, '}');
}
