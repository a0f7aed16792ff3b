// Findings as one HTML page, with no script and no outside file.
#include "cli/terminal.h"
#include "dataset/answer.h"
#include "dataset/eval/figures.h"
#include "dataset/eval/plots.h"

extern const struct str report_style;

enum { MOST_MISTAKES = 15, MOST_IN_ROOMY_MATRIX = 16 };

static void print_text(struct bytes *out, struct str text) {
    struct bytes harmless = {0};
    append_harmless(&harmless, text);
    for (size_t at = 0; at < harmless.size; at++) {
        if (strchr("<>&\"'", harmless.data[at])) {
            bytes_printf(out, "&#%d;", harmless.data[at]);
        } else {
            bytes_append_char(out, harmless.data[at]);
        }
    }
    out->failed |= harmless.failed;
    bytes_free(&harmless);
}

static void print_between(struct bytes *out, const char *before, struct str text, const char *after) {
    bytes_append(out, str_of(before));
    print_text(out, text);
    bytes_append(out, str_of(after));
}

static void print_share(struct bytes *out, size_t part, size_t whole) {
    char text[FIGURE_SIZE];
    share_text(text, part, whole);
    bytes_printf(out, "<td>%s", text);
}

static void print_verdict(struct bytes *out, const struct results *results, const struct metrics *metrics) {
    bytes_printf(out, "<p class=\"verdict\"><b>%.1f%%</b> of the %s are right. ",
                 100 * share_of(metrics->right, metrics->count),
                 results->fit_path ? "fitted answers on held-out rows" : "answers");
    if (metrics->cut.count) {
        char threshold[FIGURE_SIZE];
        threshold_text(threshold, metrics->cut);
        bytes_printf(out,
                     "A threshold of <b>%s</b> keeps <b>%.1f%%</b> of the rows, and %.1f%% of those are right.</p>\n",
                     threshold, 100 * share_of(metrics->cut.count, metrics->count),
                     100 * share_of(metrics->cut.right, metrics->cut.count));
    } else {
        bytes_printf(out, "No threshold reaches a precision of %g%%.</p>\n", 100 * results->precision);
    }
}

static void print_figures(struct bytes *out, const struct results *results, const struct finding *finding) {
    bytes_append(out, STR("<div class=\"wide\"><table class=\"figures\"><tr><td>"));
    for (size_t view = first_view_shown(results); view < view_count(results); view++) {
        bytes_printf(out, "<th scope=\"col\">%s", view_titles[view]);
    }
    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        char text[FIGURE_SIZE];
        figure_title(text, figure, results->precision);
        bytes_printf(out, "\n<tr%s><th scope=\"row\">%s", text[0] == ' ' ? " class=\"minor\"" : "", text);
        for (size_t view = first_view_shown(results); view < view_count(results); view++) {
            figure_text(text, figure, &finding->views[view]);
            print_between(out, "<td>", str_of(text), "");
        }
    }
    bytes_append(out, STR("</table></div>\n"));
}

static void print_mistakes(struct bytes *out, const struct question *question, const struct metrics *metrics) {
    struct mistake mistakes[MOST_MISTAKES];
    const size_t count = metrics_mistakes(mistakes, MOST_MISTAKES, metrics);
    bytes_append(out, STR("<h3>Commonest mistakes</h3><div class=\"wide\"><table><tr><th class=\"name\">Label<th "
                          "class=\"name\">Answer<th>Rows"));
    for (size_t i = 0; i < count; i++) {
        print_between(out, "\n<tr><td class=\"name\">", answer_name(question, mistakes[i].label), "");
        print_between(out, "<td class=\"name\">", answer_name(question, mistakes[i].answer), "");
        bytes_printf(out, "<td>%zu", mistakes[i].count);
    }
    bytes_append(out, STR("</table></div>\n"));
}

static void print_matrix(struct bytes *out, const struct question *question, const struct metrics *metrics) {
    const size_t count = question->option_count;
    bytes_printf(out,
                 "<h3>Confusion matrix</h3><p class=\"note\">A row for each label, a column for each answer. Colour "
                 "is the share of the row.</p><div class=\"wide\" tabindex=\"0\"><table class=\"matrix%s\"><tr><td>",
                 count > MOST_IN_ROOMY_MATRIX ? " dense" : "");
    for (size_t answer = 0; answer < count; answer++) {
        print_between(out, "<th scope=\"col\"><span>", answer_name(question, answer), "</span>");
    }
    for (size_t label = 0; label < count; label++) {
        print_between(out, "\n<tr><th scope=\"row\"><span>", answer_name(question, label), "</span>");
        for (size_t answer = 0; answer < count; answer++) {
            const size_t rows = metrics->confusion[label * count + answer];
            if (rows == 0) {
                bytes_append(out, STR("<td>"));
                continue;
            }
            bytes_printf(out, "<td class=\"%s\" style=\"--share:%.2f\"", label == answer ? "right" : "wrong",
                         share_of(rows, metrics_labelled(metrics, label)));
            print_between(out, " title=\"", answer_name(question, label), ", answered ");
            print_between(out, "", answer_name(question, answer), "\">");
            bytes_printf(out, "%zu", rows);
        }
    }
    bytes_append(out, STR("</table></div>\n"));
}

static void print_options(struct bytes *out, const struct results *results, const struct finding *finding) {
    const struct metrics *metrics = final_view(results, finding);
    bytes_printf(
        out,
        "<h3>Options</h3><p class=\"note\">The threshold is on the option's own probability, for %g%% "
        "precision.</p><div class=\"wide\"><table><tr><th class=\"name\">Option<th>Labelled<th>Answered<th>Precision"
        "<th>Recall<th>Threshold<th>Recall there",
        100 * results->precision);
    for (unsigned network = 0; network < results->network_count; network++) {
        const struct str variant = results->networks[network].variant;
        print_between(out, variant.size ? "<th>Bias, " : "<th>Bias", variant, "");
    }
    for (size_t option = 0; option < metrics->option_count; option++) {
        const size_t right = metrics->confusion[option * metrics->option_count + option];
        const size_t labelled = metrics_labelled(metrics, option);
        const size_t answered = metrics_answered(metrics, option);
        print_between(out, "\n<tr><th scope=\"row\">", answer_name(finding->question, option), "");
        bytes_printf(out, "<td>%zu<td>%zu", labelled, answered);
        print_share(out, right, answered);
        print_share(out, right, labelled);
        char threshold[FIGURE_SIZE];
        threshold_text(threshold, metrics->option_cuts[option]);
        bytes_printf(out, "<td>%s", threshold);
        print_share(out, metrics->option_cuts[option].right, labelled);
        for (const struct fit *fit = finding->fits; fit < finding->fits + results->network_count; fit++) {
            const bool is_fitted = has_adjustment(fit) && !fit->adjustment.is_unlabelled[option];
            bytes_printf(out, is_fitted ? "<td>%+.2f" : "<td>not fitted", fit->adjustment.biases[option]);
        }
    }
    bytes_append(out, STR("</table></div>\n"));
}

static void print_finding(struct bytes *out, const struct results *results, const struct finding *finding) {
    const struct question *question = finding->question;
    const struct metrics *metrics = final_view(results, finding);
    print_between(out, "<section><h2>", question->id, "</h2>");
    print_between(out, "<p class=\"note\">", json_string(question->instructions), " ");
    bytes_printf(out, "A %s of %zu options, against the column ", question_kind_name(question->kind),
                 question->option_count);
    print_between(out, "<code>", finding->column, "</code>.</p>\n");
    print_verdict(out, results, metrics);
    print_figures(out, results, finding);
    if (results->fit_path) {
        for (unsigned network = 0; network < results->network_count; network++) {
            struct bytes sentences = {0};
            describe_fit(&sentences, results, finding, network);
            print_between(out, "<p class=\"note\">", bytes_str(&sentences), "</p>\n");
            out->failed |= sentences.failed;
            bytes_free(&sentences);
        }
        bytes_printf(out, "<p class=\"note\">%s The fit was saved in ",
                     results->hold_out
                         ? "The held-out rows took no part in the fit."
                         : "Each fifth of the rows was held out in turn, and scored by a fit on the rest.");
        print_between(out, "<code>", str_of(results->fit_path),
                      "</code>. The tables below are of the held-out rows, fitted.</p>\n");
    }
    bytes_append(out, STR("<div class=\"plots\">"));
    plot_reliability(out, results, finding);
    plot_coverage(out, results, finding);
    bytes_append(out, STR("</div>"));
    if (question->option_count > MOST_IN_ROOMY_MATRIX && metrics->right < metrics->count) {
        print_mistakes(out, question, metrics);
    }
    print_matrix(out, question, metrics);
    print_options(out, results, finding);
    bytes_append(out, STR("</section>\n"));
}

void results_print_page(struct bytes *out, const struct results *results) {
    const struct runner *runner = results->runner;
    bytes_append(out, STR("<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">\n"
                          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                          "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src "
                          "'unsafe-inline'\">\n"));
    print_between(out, "<title>Evaluation of ", runner->answerer.name, "</title>\n<style>\n");
    bytes_append(out, report_style);
    print_between(out, "</style>\n<main><h1>Evaluation of ", runner->answerer.name, "</h1>\n");
    print_between(out, "<p class=\"note\"><code>", str_of(runner->input_path), "</code>: ");
    bytes_printf(out, "%zu rows answered, %zu refused, %zu cut.</p>\n", runner->counts.answered, runner->counts.refused,
                 runner->counts.cut);
    for (size_t i = 0; i < results->count; i++) {
        print_finding(out, results, &results->items[i]);
    }
    bytes_append(
        out, STR("<footer class=\"note\">Lower is better for the Brier score, the log loss and the calibration error, "
                 "which is the mean gap between probability and accuracy over ten bins. A threshold is chosen on "
                 "the rows that score it; the figure after &gt; is the low end of a 95% interval. Written by "
                 "onepass " ONEPASS_VERSION ".</footer></main></html>\n"));
}
