// Answers and errors as /v1/decisions gives them.
#include "protocol/distribution.h"
#include "protocol/images.h"
#include "protocol/openai.h"
#include "protocol/printing.h"

static void print_error_with(struct bytes *out, int status, const char *code, const char *message, struct str param) {
    bytes_append(out, STR("{\"error\":{\"message\":"));
    json_print_string(out, str_of(message));
    bytes_printf(out, ",\"type\":\"%s\",\"param\":", status < 500 ? "invalid_request_error" : "server_error");
    if (param.size > 0) {
        json_print_string(out, param);
    } else {
        bytes_append(out, STR("null"));
    }
    bytes_printf(out, ",\"code\":\"%s\"}}", code);
}

void openai_print_error(struct bytes *out, int status, const char *code, const char *message) {
    print_error_with(out, status, status == 401 ? "invalid_api_key" : code, message, STR(""));
}

// Such as questions[2].choices[0].value
static int print_validation_error(struct bytes *out, const struct error *error) {
    struct bytes param = {0};
    for (size_t i = 0; i < error->path_depth; i++) {
        if (error->path[i].name.data) {
            bytes_append(&param, i > 0 ? STR(".") : STR(""));
            bytes_append(&param, error->path[i].name);
        } else {
            bytes_printf(&param, "[%zu]", error->path[i].index);
        }
    }
    print_error_with(out, 400, protocol_error_type_of(error), error->message, bytes_str(&param));
    bytes_free(&param);
    return 400;
}

// The statuses and codes that OpenAI's clients act on are OpenAI's.
static int print_error(struct bytes *out, const struct outcome *outcome) {
    const struct error *error = outcome->error;
    if (error->kind == ERROR_INVALID) {
        return print_validation_error(out, error);
    }
    if (error->kind == ERROR_USAGE && !outcome->model && outcome->request->model.data) {
        print_error_with(out, 404, "model_not_found", error->message, STR("model"));
        return 404;
    }
    const int status = protocol_status_of(error);
    openai_print_error(out, status,
                       error->kind == ERROR_TOO_MANY_TOKENS ? "context_length_exceeded" : protocol_error_type_of(error),
                       error->message);
    return status;
}

static void print_probabilities(struct bytes *out, const struct distribution *p, const struct json *choices,
                                const struct json *levels) {
    for (size_t i = 0; i < p->count; i++) {
        bytes_append(out, i == 0 ? STR(",\"probabilities\":[{\"value\":") : STR("},{\"value\":"));
        if (choices) {
            json_print(out, json_get(&choices->items[i], "value"));
        } else {
            bytes_printf(out, "%zu,\"label\":", i);
            const struct json *label = json_get(&levels->items[i], "label");
            const struct str quote = label->type == JSON_NUMBER ? STR("\"") : STR(""); // clients expect a string
            bytes_append(out, quote);
            json_print_python(out, label);
            bytes_append(out, quote);
        }
        print_number_after(out, STR(",\"probability\":"), p->values[i]);
    }
    bytes_append(out, STR("}]"));
}

// `sent` is the question as the body has it.
static void print_answer(struct bytes *out, const struct json *sent, const struct question *question,
                         const struct answers *answers, const struct answer *answer) {
    bytes_append(out, STR("{\"type\":"));
    json_print(out, json_get(sent, "type"));
    bytes_append(out, STR(",\"name\":"));
    json_print(out, json_get(sent, "name"));
    struct distribution p;
    distribution_round(&p, answer->probabilities, question->option_count);
    if (question->kind == QUESTION_NOUL) {
        print_number_after(out, STR(",\"probability\":"), p.values[1]);
    } else if (question->kind == QUESTION_CHOICE) {
        const struct json *choices = json_get(sent, "choices");
        bytes_append(out, STR(",\"choice\":"));
        json_print(out, json_get(&choices->items[p.top], "value"));
        print_number_after(out, STR(",\"confidence\":"), choice_confidence(&p));
        print_probabilities(out, &p, choices, NULL);
    } else {
        print_number_after(out, STR(",\"score\":"), expected_level(&p));
        print_number_after(out, STR(",\"confidence\":"), score_confidence(&p));
        print_probabilities(out, &p, NULL, json_get(sent, "levels"));
    }
    print_own_truncation(out, answer);
    if (answers->has_calibration) {
        bytes_append(out, answer->is_calibrated ? STR(",\"x_calibrated\":true") : STR(",\"x_calibrated\":false"));
    }
    bytes_append_char(out, '}');
    print_extras(out, answer->extras);
}

int openai_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcome) {
    if (outcome->error) {
        return print_error(out, outcome);
    }
    const struct request *request = outcome->request;
    const struct json *sent = json_get(envelope->fields, "questions");
    bytes_append(out, STR("{\"model\":"));
    json_print_string(out, str_of(outcome->model));
    for (size_t i = 0; i < request->question_count; i++) {
        bytes_append(out, i == 0 ? STR(",\"answers\":[") : STR(","));
        print_answer(out, &sent->items[i], &request->questions[i], outcome->answers, &outcome->answers->items[i]);
    }
    // No cached tokens are reported, since a response never depends on the cache.
    const size_t tokens = outcome->answers->input_tokens;
    bytes_printf(out,
                 "],\"usage\":{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":0,"
                 "\"cache_write_tokens\":0},\"output_tokens\":0,\"output_tokens_details\":{\"reasoning_tokens\":0},"
                 "\"total_tokens\":%zu}",
                 tokens, tokens);
    images_print_scaled(out, outcome->answers);
    bytes_append_char(out, '}');
    print_extras(out, outcome->answers->extras);
    return 200;
}
