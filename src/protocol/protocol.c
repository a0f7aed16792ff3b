#include "protocol/protocol.h"

#include "protocol/keys.h"
#include "protocol/printing.h"
#include "protocol/single_question.h"

const struct json *protocol_parse(struct str body, struct arena *arena, struct error *error) {
    const struct json *fields = json_parse(body, (struct json_rules){.max_values = PROTOCOL_MAX_VALUES}, arena, error);
    if (!fields) {
        error->code = "json_invalid";
    }
    return fields;
}

bool protocol_read_request(struct request *request, struct str body, unsigned dialects, struct arena *arena,
                           struct error *error) {
    const struct json *fields = protocol_parse(body, arena, error);
    *request = (struct request){.fields = fields};
    if (!fields) {
        return false;
    }
    if ((dialects & DIALECT_BIT(DIALECT_SINGLE_QUESTION)) && single_question_claims(fields)) {
        request->dialect = DIALECT_SINGLE_QUESTION;
        return single_question_read(request, arena, error);
    }
    return protocol_read_standard(request, arena, error) &&
           keys_check_body(fields, (const char *const[]){"state", "questions", NULL}, error);
}

bool protocol_refuse_model(const struct request *request, struct str loaded, struct error *error) {
    return FAIL(error, ERROR_USAGE,
                request->dialect == DIALECT_SINGLE_QUESTION
                    ? "The model `%.*s` does not exist. Loaded models that take this body: %.*s"
                    : "Unknown model: %.*s. Loaded models: %.*s",
                STR_SHOWN(request->model), (int)loaded.size, loaded.data);
}

bool protocol_is_hosted_model(struct str model) {
    const char *slash = memrchr(model.data, '/', model.size);
    const size_t start = slash ? (size_t)(slash - model.data) + 1 : 0;
    return str_starts_with((struct str){model.data + start, model.size - start}, "jev-");
}

static void add_calibrated(struct bytes *out, const struct request *request, const struct answers *answers) {
    reopen_object(out);
    for (size_t i = 0; i < request->question_count; i++) {
        json_print_key(out, i ? "," : ",\"x_calibrated\":{", request->questions[i].id);
        bytes_append(out, answers->items[i].is_calibrated ? STR("true") : STR("false"));
    }
    bytes_append(out, STR("}}"));
}

static void add_review(struct bytes *out, const struct request *request, const struct answers *answers) {
    reopen_object(out);
    for (size_t i = 0; i < request->question_count; i++) {
        json_print_key(out, i ? "," : ",\"x_review\":{", request->questions[i].id);
        bytes_append(out, answers->items[i].needs_review ? STR("true") : STR("false"));
    }
    bytes_append(out, STR("}}"));
}

int protocol_print_outcome(struct bytes *out, const struct outcome *outcome) {
    const bool is_single = outcome->request->dialect == DIALECT_SINGLE_QUESTION;
    if (outcome->error) {
        return is_single ? single_question_print_error(out, outcome) : protocol_print_error(out, outcome->error);
    }
    if (is_single) {
        single_question_print_answer(out, outcome);
    } else {
        protocol_print_answers(out, outcome->model, outcome->request, outcome->answers);
    }
    if (outcome->answers->has_calibration) {
        add_calibrated(out, outcome->request, outcome->answers);
    }
    if (outcome->answers->has_review) {
        add_review(out, outcome->request, outcome->answers);
    }
    print_extras(out, outcome->answers->extras);
    return 200;
}
