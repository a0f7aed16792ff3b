// Each line has its figure first and the user's text last, so that no text can shift or reorder a figure.
#include "cli/ask/bars.h"

#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "base/utf8.h"
#include "cli/terminal.h"
#include "dataset/answer.h"
#include "json/print.h"

enum { BAR_CELLS = 24, MOST_OPTIONS_SHOWN = 10, MOST_TEXT_SIZE = 160 };

struct canvas {
    struct bytes *out;
    bool has_blocks; // the terminal takes UTF-8
    const char *bold;
    const char *plain;
};

static struct canvas canvas_for(struct bytes *out) {
    const locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    const bool has_blocks = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale) {
        freelocale(locale);
    }
    const char *no_color = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    const bool styled = !(no_color && *no_color) && terminal && strcmp(terminal, "dumb") != 0;
    return (struct canvas){out, has_blocks, styled ? "\033[1m" : "", styled ? "\033[0m" : ""};
}

static void print_text(struct bytes *out, struct str text) {
    const size_t size = utf8_end(text, min_size(text.size, MOST_TEXT_SIZE));
    append_harmless(out, (struct str){text.data, size});
    bytes_append(out, size < text.size ? STR("...") : STR(""));
}

static void print_value(struct bytes *out, const struct json *value) {
    struct bytes json = {0};
    if (value->type != JSON_STRING) {
        json_print(&json, value);
    }
    print_text(out, value->type == JSON_STRING ? json_string(value) : bytes_str(&json));
    bytes_free(&json);
}

static void begin_line(const struct canvas *canvas, double probability, bool is_top) {
    static const char *const eighths[] = {" ", "▏", "▎", "▍", "▌", "▋", "▊", "▉", "█"};
    bytes_printf(canvas->out, "%s%7.1f%% ", is_top ? canvas->bold : "", 100 * probability);
    const size_t length = (size_t)lround(probability * BAR_CELLS * 8);
    for (size_t cell = 0; cell < BAR_CELLS; cell++) {
        const size_t filled = length > 8 * cell ? min_size(length - 8 * cell, 8) : 0;
        bytes_append(canvas->out, str_of(canvas->has_blocks ? eighths[filled] : filled >= 4 ? "#" : " "));
    }
    bytes_append_char(canvas->out, ' ');
}

static void end_line(const struct canvas *canvas, bool is_top) {
    bytes_printf(canvas->out, "%s\n", is_top ? canvas->plain : "");
}

static double number_of(const struct json *value) {
    double number = 0;
    return json_number(&number, value) ? number : 0;
}

static void print_noul(const struct canvas *canvas, double yes) {
    for (size_t side = 0; side < 2; side++) {
        const double probability = side ? 1 - yes : yes;
        begin_line(canvas, probability, probability > 0.5);
        bytes_append(canvas->out, side ? STR("no") : STR("yes"));
        end_line(canvas, probability > 0.5);
    }
}

// Likeliest first. Overwrites the probabilities.
static void print_choice(const struct canvas *canvas, const struct question *question, double *probabilities) {
    const size_t shown = min_size(question->option_count, MOST_OPTIONS_SHOWN);
    double rest = 1;
    for (size_t rank = 0; rank < shown; rank++) {
        const size_t top = likeliest_option(probabilities, question->option_count);
        begin_line(canvas, probabilities[top], rank == 0);
        print_text(canvas->out, question->options[top].name);
        end_line(canvas, rank == 0);
        rest -= probabilities[top];
        probabilities[top] = -1;
    }
    if (shown < question->option_count) {
        bytes_printf(canvas->out, "%7.1f%% for the other %zu\n", 100 * fmax(rest, 0), question->option_count - shown);
    }
}

static void print_levels(const struct canvas *canvas, const struct question *question, const double *probabilities) {
    const size_t top = likeliest_option(probabilities, question->option_count);
    for (size_t level = 0; level < question->option_count; level++) {
        begin_line(canvas, probabilities[level], level == top);
        bytes_printf(canvas->out, "%zu: ", level);
        print_value(canvas->out, question->options[level].description);
        end_line(canvas, level == top);
    }
}

// Those that pass the threshold are bold.
static void print_set(const struct canvas *canvas, const struct question *question, const struct json *response) {
    const double threshold = number_of(json_find(json_get(response, "thresholds"), question->id));
    const struct json *labels = json_get(json_find(json_get(response, "sets"), question->id), "probabilities");
    for (size_t i = 0; i < labels->count; i++) {
        const double probability = number_of(&labels->members[i].value);
        begin_line(canvas, probability, probability > threshold);
        print_text(canvas->out, labels->members[i].name);
        end_line(canvas, probability > threshold);
    }
    bytes_printf(canvas->out, "         threshold %.1f%%\n", 100 * threshold);
}

static void print_spans(const struct canvas *canvas, const struct json *spans) {
    for (const struct json *span = spans->items; span < spans->items + spans->count; span++) {
        begin_line(canvas, number_of(json_get(span, "probability")), false);
        bytes_printf(canvas->out, "%.0f-%.0f ", number_of(json_get(span, "start")), number_of(json_get(span, "end")));
        print_value(canvas->out, json_get(span, "label"));
        bytes_append(canvas->out, STR(": "));
        print_value(canvas->out, json_get(span, "text"));
        end_line(canvas, false);
    }
    bytes_append(canvas->out, spans->count ? STR("") : STR("         no spans\n"));
}

static void print_answer(const struct canvas *canvas, const struct question *question, const struct json *response) {
    if (question->instructions && question->instructions->count) {
        print_value(canvas->out, question->instructions);
    } else {
        print_text(canvas->out, question->id);
    }
    bytes_append_char(canvas->out, '\n');
    if (question->kind == QUESTION_SET) {
        print_set(canvas, question, response);
        return;
    }
    if (question->kind == QUESTION_SPAN) {
        print_spans(canvas, json_find(json_get(response, "spans"), question->id));
        return;
    }
    const struct json *answer = json_find(json_get(response, "answers"), question->id);
    if (question->kind == QUESTION_NOUL) {
        print_noul(canvas, number_of(json_get(answer, "noul")));
        return;
    }
    double probabilities[QUESTION_MAX_OPTIONS];
    answer_read(probabilities, response, question);
    if (question->kind == QUESTION_CHOICE) {
        print_choice(canvas, question, probabilities);
        bytes_append(canvas->out, STR("         "));
    } else {
        print_levels(canvas, question, probabilities);
        bytes_printf(canvas->out, "         score %.2f, ", number_of(json_get(answer, "score")));
    }
    bytes_printf(canvas->out, "confidence %.2f\n", number_of(json_get(answer, "confidence")));
}

void bars_print(struct bytes *out, const struct request *request, const struct json *response) {
    const struct canvas canvas = canvas_for(out);
    for (size_t i = 0; i < request->question_count; i++) {
        bytes_append(out, i ? STR("\n") : STR(""));
        print_answer(&canvas, &request->questions[i], response);
    }
    const struct json *cut = json_get(response, "x_truncated");
    for (size_t i = 0; cut && i < cut->count; i++) {
        const struct str end = json_string(json_get(&cut->members[i].value, "cut_from"));
        bytes_printf(out, "%sCut %.0f tokens from %s of the state for ", i ? "" : "\n",
                     number_of(json_get(&cut->members[i].value, "state_tokens_dropped")),
                     str_is(end, "start")  ? "the start"
                     : str_is(end, "both") ? "both ends"
                                           : "the end");
        print_text(out, cut->members[i].name);
        bytes_append_char(out, '\n');
    }
}
