// Prints an evaluation's results for a terminal.
#include "base/option_names.h"
#include "client/client.h"
#include "dataset/eval/figures.h"

enum { MAX_IN_MATRIX = 12, MAX_MISTAKES = 10 };

static void print_figures(struct bytes *out, const struct results *results, const struct question_result *result) {
    bytes_printf(out, "  %-29s", "");
    for (size_t view = first_view_shown(results); view < view_count(results); view++) {
        bytes_printf(out, "%18s", view_titles[view]);
    }
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        bytes_printf(out, "\n  %-29s", figure_title(figure, results->precision).text);
        for (size_t view = first_view_shown(results); view < view_count(results); view++) {
            bytes_printf(out, "%18s", figure_text(figure, &result->views[view]).text);
        }
    }
    bytes_append_char(out, '\n');
}

// Figures come first and names last, so that no name can shift a figure.
static void print_matrix(struct bytes *out, const struct question *question, const struct metrics *metrics) {
    bytes_append(out, STR("a row for each label, a column for each answer\n "));
    for (size_t answer = 0; answer < question->option_count; answer++) {
        bytes_printf(out, "%7c", (char)('A' + answer));
    }
    for (size_t label = 0; label < question->option_count; label++) {
        bytes_append(out, STR("\n "));
        for (size_t answer = 0; answer < question->option_count; answer++) {
            bytes_printf(out, " %6zu", metrics->confusion[label * question->option_count + answer]);
        }
        bytes_printf(out, "   %c: ", (char)('A' + label));
        append_printable(out, answer_name(question, label));
    }
    bytes_append_char(out, '\n');
}

static void print_mistakes(struct bytes *out, const struct question *question, const struct metrics *metrics) {
    struct mistake mistakes[MAX_MISTAKES];
    const size_t count = metrics_mistakes(mistakes, MAX_MISTAKES, metrics);
    bytes_printf(out, "the commonest mistakes (%s and %s have the whole matrix)\n", option_name("report"),
                 option_name("json"));
    for (size_t i = 0; i < count; i++) {
        bytes_printf(out, "  %6zu  ", mistakes[i].count);
        append_printable(out, answer_name(question, mistakes[i].label));
        bytes_append(out, STR(" taken for "));
        append_printable(out, answer_name(question, mistakes[i].answer));
        bytes_append_char(out, '\n');
    }
}

void results_print_text(struct bytes *out, const struct results *results) {
    for (const struct question_result *result = results->items; result < results->items + results->count; result++) {
        const struct question *question = result->question;
        const struct metrics *metrics = final_view(results, result);
        bytes_append(out, result > results->items ? STR("\n") : STR(""));
        append_printable(out, question->id);
        bytes_printf(out, ": a %s, against the column ", question_kind_name(question->kind));
        append_printable(out, result->column);
        bytes_append(out, STR("\n\n"));
        print_figures(out, results, result);
        for (unsigned network = 0; network < results->network_count; network++) {
            bytes_append(out, network ? STR("  ") : STR("\n  "));
            describe_fit(out, results, result, network);
            bytes_append_char(out, '\n');
        }
        if (question->kind == QUESTION_NOUL && metrics->option_cutoffs[1].count) {
            const struct cutoff cutoff = metrics->option_cutoffs[1];
            bytes_printf(out, "\n  Taking noul >= %s for yes is right for %.1f%%, and finds %.1f%% of the yeses.\n",
                         threshold_text(cutoff).text, 100 * share_of(cutoff.right, cutoff.count),
                         100 * share_of(cutoff.right, metrics_labelled(metrics, 1)));
        }
        bytes_printf(out, "\n  %s: ", view_titles[view_count(results) - 1]);
        (question->option_count <= MAX_IN_MATRIX ? print_matrix : print_mistakes)(out, question, metrics);
    }
}
