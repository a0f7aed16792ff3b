// Answers as a response body, with the choice, the score and the confidence that follow from the probabilities.
#include "protocol/protocol.h"

#include <math.h>

#include "protocol/distribution.h"
#include "protocol/images.h"
#include "protocol/labels.h"
#include "protocol/printing.h"

static void print_answer(struct bytes *out, const struct question *question, const struct answer *answer) {
    if (question->kind == QUESTION_NOUL) {
        print_number_after(out, STR("{\"type\":\"noul\",\"noul\":"), clamp_to_unit(answer->probabilities[1]));
        bytes_append_char(out, '}');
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
    bytes_append(out, STR(",\"probabilities\":"));
    for (size_t i = 0; i < p.count; i++) {
        json_print_key(out, i ? "," : "{", question->options[i].name);
        json_print_number(out, p.values[i], PRINTED_DIGITS);
    }
    bytes_append(out, STR("}}"));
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

void protocol_print_answers(struct bytes *out, const char *model, const struct request *request,
                            const struct answers *answers) {
    bytes_append(out, STR("{\"model\":"));
    json_print_string(out, str_of(model));
    bytes_append(out, STR(",\"answers\":"));
    for (size_t i = 0; i < request->question_count; i++) {
        if (question_has_labels(&request->questions[i])) {
            bytes_append_char(out, i == 0 ? '{' : ',');
            labels_print_nouls(out, &request->questions[i], &answers->items[i]);
            continue;
        }
        json_print_key(out, i ? "," : "{", request->questions[i].id);
        print_answer(out, &request->questions[i], &answers->items[i]);
        print_extras(out, answers->items[i].extras);
    }
    bytes_printf(out, "},\"usage\":{\"input_tokens\":%zu,\"output_tokens\":0}", answers->input_tokens);
    labels_print_details(out, request, answers);
    print_truncation(out, request, answers);
    images_print_scaled(out, answers);
    bytes_append_char(out, '}');
}
