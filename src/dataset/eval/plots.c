#include "dataset/eval/plots.h"

#include <math.h>

#include "dataset/eval/figures.h"

enum { LEFT = 56, TOP = 14, WIDTH = 360, HEIGHT = 280, RIGHT_MARGIN = 20, BOTTOM_MARGIN = 48, TICKS = 5 };

static double x_of(double share) {
    return LEFT + WIDTH * share;
}

static double y_of(double share) {
    return TOP + HEIGHT * (1 - share);
}

static void print_line(struct bytes *out, const char *style, double x1, double y1, double x2, double y2) {
    bytes_printf(out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>", style, x_of(x1), y_of(y1), x_of(x2), y_of(y2));
}

static void begin_plot(struct bytes *out, const char *title, const char *x_name) {
    bytes_printf(out, "<figure><h3>%s</h3><svg role=\"img\" aria-label=\"%s plot\" viewBox=\"0 0 %d %d\">", title,
                 title, LEFT + WIDTH + RIGHT_MARGIN, TOP + HEIGHT + BOTTOM_MARGIN);
    for (int tick = 0; tick <= TICKS; tick++) {
        const double share = (double)tick / TICKS;
        print_line(out, "grid", share, 0, share, 1);
        print_line(out, "grid", 0, share, 1, share);
        bytes_printf(out,
                     "<text x=\"%.0f\" y=\"%d\">%.0f%%</text><text class=\"end\" x=\"%d\" y=\"%.0f\">%.0f%%</text>",
                     x_of(share), TOP + HEIGHT + 18, 100 * share, LEFT - 6, y_of(share) + 4, 100 * share);
    }
    bytes_printf(
        out,
        "<text x=\"%.0f\" y=\"%d\">%s</text><text transform=\"translate(12 %.0f) rotate(-90)\">Right answers</text>",
        x_of(0.5), TOP + HEIGHT + 40, x_name, y_of(0.5));
}

// After a fit, the held-out rows without it and with it. Otherwise all rows.
static size_t first_view(const struct results *results) {
    return results->fit_path ? VIEW_BEFORE : VIEW_ALL;
}

static const char *style_of(size_t view) {
    return view == VIEW_BEFORE ? "before" : "after";
}

static void end_plot(struct bytes *out, const struct results *results, const char *caption) {
    bytes_append(out, STR("</svg><figcaption>"));
    for (size_t view = VIEW_BEFORE; view < view_count(results); view++) {
        bytes_printf(out, "<span class=\"key %s\">%s</span>", style_of(view), view_titles[view]);
    }
    bytes_printf(out, "<p>%s</p></figcaption></figure>\n", caption);
}

void plot_reliability(struct bytes *out, const struct results *results, const struct finding *finding) {
    begin_plot(out, "Reliability", "The answer's probability");
    print_line(out, "guide", 0, 0, 1, 1);
    for (size_t view = first_view(results); view < view_count(results); view++) {
        const struct metrics *metrics = &finding->views[view];
        bytes_printf(out, "<g class=\"%s\"><polyline points=\"", style_of(view));
        for (const struct bin *bin = metrics->bins; bin < metrics->bins + RELIABILITY_BINS; bin++) {
            if (bin->count) {
                bytes_printf(out, "%.1f,%.1f ", x_of(bin->probability), y_of(bin->accuracy));
            }
        }
        bytes_append(out, STR("\"/>"));
        for (const struct bin *bin = metrics->bins; bin < metrics->bins + RELIABILITY_BINS; bin++) {
            if (bin->count) {
                bytes_printf(out,
                             "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%.1f\"><title>%zu rows at a mean of %.1f%%: %.1f%% "
                             "right</title></circle>",
                             x_of(bin->probability), y_of(bin->accuracy),
                             2 + 9 * sqrt(share_of(bin->count, metrics->count)), bin->count, 100 * bin->probability,
                             100 * bin->accuracy);
            }
        }
        bytes_append(out, STR("</g>"));
    }
    end_plot(out, results,
             "On the dashed line a probability means what it says; below it the model is too sure. Larger dots hold "
             "more rows.");
}

void plot_coverage(struct bytes *out, const struct results *results, const struct finding *finding) {
    begin_plot(out, "Coverage", "Rows kept, surest first");
    print_line(out, "guide", 0, results->precision, 1, results->precision);
    for (size_t view = first_view(results); view < view_count(results); view++) {
        const struct metrics *metrics = &finding->views[view];
        bytes_printf(out, "<g class=\"%s\"><polyline points=\"", style_of(view));
        for (const struct cut *cut = metrics->curve; cut < metrics->curve + metrics->curve_count; cut++) {
            bytes_printf(out, "%.1f,%.1f ", x_of(share_of(cut->count, metrics->count)),
                         y_of(share_of(cut->right, cut->count)));
        }
        bytes_append(out, STR("\"/>"));
        const struct cut cut = metrics->cut;
        if (cut.count) {
            char threshold[FIGURE_SIZE];
            threshold_text(threshold, cut);
            bytes_printf(
                out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"5\"><title>Threshold %s keeps %zu rows</title></circle>",
                x_of(share_of(cut.count, metrics->count)), y_of(share_of(cut.right, cut.count)), threshold, cut.count);
        }
        bytes_append(out, STR("</g>"));
    }
    end_plot(out, results,
             "A higher threshold keeps fewer rows. The dashed line is the wanted precision, and a dot the lowest "
             "threshold that reaches it.");
}
