#include "protocol/response.h"

#include <math.h>

#include "base/numbers.h"
#include "protocol/distribution.h"
#include "protocol/printing.h"

static void print_noul(struct bytes *out, double probability) {
    print_number_after(out, STR("{\"type\":\"noul\",\"noul\":"), clamp_to_unit(probability));
    bytes_append_char(out, '}');
}

static void end_with_probabilities(struct bytes *out, const struct question *question, const struct distribution *p) {
    for (size_t i = 0; i < p->count; i++) {
        json_print_key(out, i ? "," : ",\"probabilities\":{", question->options[i].name);
        json_print_number(out, p->values[i], PRINTED_DIGITS);
    }
    bytes_append(out, STR("}}"));
}

static void print_answer(struct bytes *out, const struct question *question, const struct answer *answer) {
    if (question->kind == QUESTION_NOUL) {
        print_noul(out, answer->probabilities[1]);
        return;
    }
    struct distribution p;
    distribution_round(&p, answer->probabilities, question->option_count);
    if (question->kind == QUESTION_CHOICE) {
        bytes_append(out, STR("{\"type\":\"choice\",\"choice\":"));
        json_print_string(out, question->options[p.top].name);
        print_number_after(out, STR(",\"confidence\":"), choice_confidence(&p));
    } else {
        print_number_after(out, STR("{\"type\":\"score\",\"score\":"), expected_level(&p));
        print_number_after(out, STR(",\"confidence\":"), score_confidence(&p));
        bytes_append(out, STR(",\"legend\":"));
        for (size_t i = 0; i < p.count; i++) {
            json_print_key(out, i ? "," : "{", question->options[i].name);
            json_print(out, question->options[i].description);
        }
        bytes_append_char(out, '}');
    }
    end_with_probabilities(out, question, &p);
}

// Prints the members of "answers" for a set or a span question, with commas between them.
static void print_label_nouls(struct bytes *out, const struct question *question, const struct answer *answer) {
    struct bytes name = {0};
    double largest = 0;
    for (size_t i = 0; i < question->option_count; i++) {
        largest = answer->probabilities[i] > largest ? answer->probabilities[i] : largest;
        if (question->kind == QUESTION_SET) {
            bytes_clear(&name);
            bytes_append(&name, question->id);
            bytes_append_char(&name, '.');
            bytes_append(&name, question->options[i].name);
            json_print_key(out, i ? "," : "", bytes_str(&name));
            print_noul(out, answer->probabilities[i]);
        }
    }
    if (question->kind == QUESTION_SPAN) {
        json_print_key(out, "", question->id);
        print_noul(out, largest);
    }
    out->failed |= name.failed;
    bytes_free(&name);
}

static void print_spans(struct bytes *out, const struct question *question, const struct answer *answer) {
    // A long text has thousands of spans, so what leads from one to the start of the next is printed once a label.
    struct bytes openings = {0};
    size_t bounds[QUESTION_MAX_OPTIONS + 1] = {0};
    for (size_t label = 0; label < question->option_count; label++) {
        bytes_append(&openings, STR("},{\"label\":"));
        json_print_string(&openings, question->options[label].name);
        bytes_append(&openings, STR(",\"start\":"));
        bounds[label + 1] = openings.size;
    }
    out->failed |= openings.failed;
    bytes_append_char(out, '[');
    for (const struct span *span = answer->spans; !out->failed && span < answer->spans + answer->span_count; span++) {
        const size_t first = bounds[span->label] + (span == answer->spans ? strlen("},") : 0);
        bytes_append(out, (struct str){bytes_str(&openings).data + first, bounds[span->label + 1] - first});
        json_print_count(out, span->start);
        bytes_append(out, STR(",\"end\":"));
        json_print_count(out, span->end);
        bytes_append(out, STR(",\"text\":"));
        json_print_string(out, span->text);
        print_number_after(out, STR(",\"probability\":"), clamp_to_unit(span->probability));
    }
    bytes_append(out, answer->span_count > 0 ? STR("}]") : STR("]"));
    bytes_free(&openings);
}

static void print_span_head(struct bytes *out, const struct question *question, const struct answer *answer) {
    (void)question;
    json_print_string(out, str_of(answer->span_head));
}

static void print_set(struct bytes *out, const struct question *question, const struct answer *answer) {
    struct distribution p;
    struct distribution threshold;
    distribution_round(&p, answer->probabilities, question->option_count);
    distribution_round(&threshold, &answer->threshold, 1);
    bytes_append(out, STR("{\"selected\":["));
    for (size_t i = 0, shown = 0; i < p.count; i++) {
        if (p.values[i] > threshold.values[0]) {
            bytes_append(out, shown++ ? STR(",") : STR(""));
            json_print_string(out, question->options[i].name);
        }
    }
    bytes_append_char(out, ']');
    end_with_probabilities(out, question, &p);
}

static void print_threshold(struct bytes *out, const struct question *question, const struct answer *answer) {
    (void)question;
    json_print_number(out, answer->threshold, PRINTED_DIGITS);
}

// Prints "spans", "span_heads", "sets" and "thresholds", each after a comma, if the response has any.
static void print_label_details(struct bytes *out, const struct request *request, const struct answers *answers) {
    static const struct {
        const char *name;
        bool of_sets;
        bool of_spans;
        void (*print)(struct bytes *out, const struct question *question, const struct answer *answer);
    } members[] = {
        {"spans", false, true, print_spans},
        {"span_heads", false, true, print_span_head},
        {"sets", true, false, print_set},
        {"thresholds", true, true, print_threshold},
    };
    for (size_t member = 0; member < COUNT_OF(members); member++) {
        size_t shown = 0;
        for (size_t i = 0; i < request->question_count; i++) {
            const struct question *question = &request->questions[i];
            const bool applies = question->kind == QUESTION_SET
                                     ? members[member].of_sets
                                     : question->kind == QUESTION_SPAN && members[member].of_spans;
            if (!applies || (members[member].print == print_span_head && !answers->items[i].span_head)) {
                continue;
            }
            bytes_append_char(out, ',');
            if (shown++ == 0) {
                bytes_printf(out, "\"%s\":{", members[member].name);
            }
            json_print_key(out, "", question->id);
            members[member].print(out, question, &answers->items[i]);
        }
        bytes_append(out, shown ? STR("}") : STR(""));
    }
}

void print_scaled_images(struct bytes *out, const struct answers *answers) {
    size_t count = 0;
    for (size_t i = 0; i < answers->image_count; i++) {
        const struct answer_image *image = &answers->images[i];
        if (image->unscaled_tokens > 0) {
            bytes_printf(out, "%s{\"index\":%zu,\"width\":%u,\"height\":%u,\"tokens\":%u,\"unscaled_tokens\":%u}",
                         count++ ? "," : ",\"x_scaled_images\":[", i, image->width, image->height, image->tokens,
                         image->unscaled_tokens);
        }
    }
    bytes_append(out, count > 0 ? STR("]") : STR(""));
}

static void print_truncation(struct bytes *out, const struct request *request, const struct answers *answers) {
    bool first = true;
    for (size_t i = 0; i < request->question_count; i++) {
        if (answers->items[i].dropped_state_tokens == 0) {
            continue;
        }
        json_print_key(out, first ? ",\"x_truncated\":{" : ",", request->questions[i].id);
        print_state_cut(out, &answers->items[i]);
        first = false;
    }
    if (!first) {
        bytes_append_char(out, '}');
    }
}

bool protocol_check_finite(const struct request *request, const struct answers *answers, struct error *error) {
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        for (size_t option = 0; option < question->option_count; option++) {
            if (!isfinite(answers->items[i].probabilities[option])) {
                return FAIL(error, ERROR_INTERNAL, "The model's answer to \"%.*s\" is not a finite number",
                            STR_SHOWN(question->id));
            }
        }
    }
    return true;
}

static size_t escaped_size(struct str text) {
    size_t size = text.size;
    for (size_t i = 0; i < text.size; i++) {
        const uint8_t byte = (uint8_t)text.data[i];
        if (json_needs_escape(byte)) {
            size += byte < ' ' ? strlen("u001f") : 1;
        }
    }
    return size;
}

size_t protocol_label_bytes(const struct request *request, const struct answers *answers) {
    enum { SET_LABEL_BYTES = 56, SPAN_BYTES = 84 }; // of keys, numbers and punctuation
    size_t size = 0;
    for (size_t i = 0; i < request->question_count; i++) {
        const struct question *question = &request->questions[i];
        const struct answer *answer = &answers->items[i];
        size_t name_sizes[QUESTION_MAX_OPTIONS];
        for (size_t label = 0; question_has_labels(question) && label < question->option_count; label++) {
            name_sizes[label] = escaped_size(question->options[label].name);
            size += question->kind == QUESTION_SET
                        ? SET_LABEL_BYTES + escaped_size(question->id) + 3 * name_sizes[label]
                        : 0;
        }
        for (size_t at = 0; at < answer->span_count; at++) {
            const struct span *span = &answer->spans[at];
            size += SPAN_BYTES + name_sizes[span->label] + escaped_size(span->text);
        }
    }
    return size;
}

void protocol_print_answers(struct bytes *out, const char *model, const struct request *request,
                            const struct answers *answers) {
    bytes_append(out, STR("{\"model\":"));
    json_print_string(out, str_of(model));
    bytes_append(out, STR(",\"answers\":"));
    for (size_t i = 0; i < request->question_count; i++) {
        if (question_has_labels(&request->questions[i])) {
            bytes_append_char(out, i == 0 ? '{' : ',');
            print_label_nouls(out, &request->questions[i], &answers->items[i]);
            continue;
        }
        json_print_key(out, i ? "," : "{", request->questions[i].id);
        print_answer(out, &request->questions[i], &answers->items[i]);
        print_extras(out, answers->items[i].extras);
    }
    bytes_printf(out, "},\"usage\":{\"input_tokens\":%zu,\"output_tokens\":0}", answers->input_tokens);
    print_label_details(out, request, answers);
    print_truncation(out, request, answers);
    print_scaled_images(out, answers);
    bytes_append_char(out, '}');
}

// ---- Errors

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
