#include "protocol/labels.h"

#include "base/numbers.h"
#include "protocol/distribution.h"
#include "protocol/faults.h"
#include "protocol/printing.h"

static bool name_noul(struct str *name, struct str id, struct str label, struct arena *arena) {
    char *text = arena_alloc(arena, id.size + 1 + label.size, 1);
    if (text) {
        memcpy(text, id.data, id.size);
        text[id.size] = '.';
        memcpy(text + id.size + 1, label.size ? label.data : "", label.size);
        *name = (struct str){text, id.size + 1 + label.size};
    }
    return text;
}

bool labels_check_names(const struct request *request, struct arena *arena, struct error *error) {
    const struct question *const end = request->questions + request->question_count;
    size_t count = 0;
    for (const struct question *question = request->questions; question < end; question++) {
        if (question->kind == QUESTION_SET && question->id.size > SET_MAX_ID_SIZE) {
            error_set(error, ERROR_INVALID, "A set's id may have at most %d bytes", SET_MAX_ID_SIZE);
            return fault_at_question(error, "too_long", question->id);
        }
        count += question->kind == QUESTION_SET ? question->option_count : 0;
    }
    if (count == 0) {
        return true;
    }
    struct str *names = ARENA_NEW(arena, struct str, count + request->question_count);
    if (!names) {
        return FAIL_MEMORY(error);
    }
    count = 0;
    for (const struct question *question = request->questions; question < end; question++) {
        names[count++] = question->id;
        for (size_t i = 0; question->kind == QUESTION_SET && i < question->option_count; i++) {
            if (!name_noul(&names[count++], question->id, question->options[i].name, arena)) {
                return FAIL_MEMORY(error);
            }
        }
    }
    const struct str *repeated = find_repeated_name(names, count);
    if (repeated) {
        error_set(error, ERROR_INVALID, "\"%.*s\" collides with the noul that answers a set's label; rename one",
                  STR_SHOWN(*repeated));
        return fault_at_question(error, "value_error", *repeated);
    }
    return true;
}

static void print_noul(struct bytes *out, double probability) {
    print_number_after(out, STR(":{\"type\":\"noul\",\"noul\":"), clamp_to_unit(probability));
    bytes_append_char(out, '}');
}

void labels_print_nouls(struct bytes *out, const struct question *question, const struct answer *answer) {
    struct bytes name = {0};
    double largest = 0;
    for (size_t i = 0; i < question->option_count; i++) {
        largest = answer->probabilities[i] > largest ? answer->probabilities[i] : largest;
        if (question->kind == QUESTION_SET) {
            bytes_clear(&name);
            bytes_append(&name, question->id);
            bytes_append_char(&name, '.');
            bytes_append(&name, question->options[i].name);
            bytes_append(out, i ? STR(",") : STR(""));
            json_print_string(out, bytes_str(&name));
            print_noul(out, answer->probabilities[i]);
        }
    }
    if (question->kind == QUESTION_SPAN) {
        json_print_string(out, question->id);
        print_noul(out, largest);
    }
    out->failed |= name.failed;
    bytes_free(&name);
}

static void print_spans(struct bytes *out, const struct question *question, const struct answer *answer) {
    bytes_append_char(out, '[');
    for (const struct span *span = answer->spans; span < answer->spans + answer->span_count; span++) {
        bytes_append(out, span > answer->spans ? STR(",{\"label\":") : STR("{\"label\":"));
        json_print_string(out, question->options[span->label].name);
        bytes_append(out, STR(",\"start\":"));
        json_print_count(out, span->start);
        bytes_append(out, STR(",\"end\":"));
        json_print_count(out, span->end);
        bytes_append(out, STR(",\"text\":"));
        json_print_string(out, span->text);
        print_number_after(out, STR(",\"probability\":"), clamp_to_unit(span->probability));
        bytes_append_char(out, '}');
    }
    bytes_append_char(out, ']');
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
    bytes_append(out, STR("],\"probabilities\":{"));
    for (size_t i = 0; i < p.count; i++) {
        bytes_append(out, i ? STR(",") : STR(""));
        json_print_string(out, question->options[i].name);
        print_number_after(out, STR(":"), p.values[i]);
    }
    bytes_append(out, STR("}}"));
}

static void print_threshold(struct bytes *out, const struct question *question, const struct answer *answer) {
    (void)question;
    json_print_number(out, answer->threshold, PRINTED_DIGITS);
}

void labels_print_details(struct bytes *out, const struct request *request, const struct answers *answers) {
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
