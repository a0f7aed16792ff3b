// Findings for a terminal.
#include "cli/terminal.h"
#include "dataset/answer.h"
#include "dataset/eval/figures.h"

enum { MOST_IN_MATRIX = 12, MOST_MISTAKES = 10 };

static void print_figures(struct bytes *out, const struct results *results, const struct finding *finding) {
    bytes_printf(out, "  %-29s", "");
    for (size_t view = first_view_shown(results); view < view_count(results); view++) {
        bytes_printf(out, "%18s", view_titles[view]);
    }
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        char text[FIGURE_SIZE];
        figure_title(text, figure, results->precision);
        bytes_printf(out, "\n  %-29s", text);
        for (size_t view = first_view_shown(results); view < view_count(results); view++) {
            figure_text(text, figure, &finding->views[view]);
            bytes_printf(out, "%18s", text);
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
        append_harmless(out, answer_name(question, label));
    }
    bytes_append_char(out, '\n');
}

static void print_mistakes(struct bytes *out, const struct question *question, const struct metrics *metrics) {
    struct mistake mistakes[MOST_MISTAKES];
    const size_t count = metrics_mistakes(mistakes, MOST_MISTAKES, metrics);
    bytes_append(out, STR("the commonest mistakes (--report and --json have the whole matrix)\n"));
    for (size_t i = 0; i < count; i++) {
        bytes_printf(out, "  %6zu  ", mistakes[i].count);
        append_harmless(out, answer_name(question, mistakes[i].label));
        bytes_append(out, STR(" taken for "));
        append_harmless(out, answer_name(question, mistakes[i].answer));
        bytes_append_char(out, '\n');
    }
}

void results_print_text(struct bytes *out, const struct results *results) {
    for (const struct finding *finding = results->items; finding < results->items + results->count; finding++) {
        const struct question *question = finding->question;
        const struct metrics *metrics = final_view(results, finding);
        bytes_append(out, finding > results->items ? STR("\n") : STR(""));
        append_harmless(out, question->id);
        bytes_printf(out, ": a %s, against the column ", question_kind_name(question->kind));
        append_harmless(out, finding->column);
        bytes_append(out, STR("\n\n"));
        print_figures(out, results, finding);
        for (unsigned network = 0; network < results->network_count; network++) {
            bytes_append(out, network ? STR("  ") : STR("\n  "));
            describe_fit(out, results, finding, network);
            bytes_append_char(out, '\n');
        }
        if (question->kind == QUESTION_NOUL && metrics->option_cuts[1].count) {
            const struct cut cut = metrics->option_cuts[1];
            char text[FIGURE_SIZE];
            threshold_text(text, cut);
            bytes_printf(out, "\n  Taking noul >= %s for yes is right for %.1f%%, and finds %.1f%% of the yeses.\n",
                         text, 100 * share_of(cut.right, cut.count),
                         100 * share_of(cut.right, metrics_labelled(metrics, 1)));
        }
        bytes_printf(out, "\n  %s: ", view_titles[view_count(results) - 1]);
        (question->option_count <= MOST_IN_MATRIX ? print_matrix : print_mistakes)(out, question, metrics);
    }
}
