#include "dataset/eval/figures.h"

#include <math.h>

#include "client/client.h"

const char *const view_titles[VIEW_COUNT] = {"All rows", "Held out", "Held out, fitted"};

enum figure {
    RECORDS,
    ACCURACY,
    INTERVAL,
    BASELINE,
    BRIER,
    LOG_LOSS,
    CALIBRATION_ERROR,
    THRESHOLD,
    COVERAGE,
    AT_LEAST
};

struct short_text figure_title(size_t figure, double precision) {
    static const char *const titles[FIGURE_COUNT] = {
        "Rows",        "Accuracy",          "  95% interval",    "  commonest label alone",
        "Brier score", "Log loss",          "Calibration error", "",
        "  rows kept", "  right among them"};
    return figure == THRESHOLD ? short_text_of("Threshold for %g%% precision", 100 * precision)
                               : short_text_of("%s", titles[figure]);
}

struct short_text threshold_text(struct cutoff cutoff) {
    return short_text_of(cutoff.count ? "%.6f" : "none", floor(cutoff.threshold * 1e6) / 1e6);
}

struct short_text share_text(size_t part, size_t whole) {
    return short_text_of(whole ? "%.1f%%" : "-", 100 * share_of(part, whole));
}

struct short_text figure_text(size_t figure, const struct metrics *metrics) {
    const struct cutoff cutoff = metrics->cutoff;
    switch (figure) {
    case RECORDS:
        return short_text_of("%zu", metrics->count);
    case ACCURACY:
    case BASELINE:
        return share_text(figure == ACCURACY ? metrics->right : metrics->commonest, metrics->count);
    case INTERVAL:
        return short_text_of("%.1f%% to %.1f%%", 100 * wilson_bound(metrics->right, metrics->count, -1),
                             100 * wilson_bound(metrics->right, metrics->count, 1));
    case THRESHOLD:
        return threshold_text(cutoff);
    case COVERAGE:
        return short_text_of("%zu (%.1f%%)", cutoff.count, 100 * share_of(cutoff.count, metrics->count));
    case AT_LEAST:
        return short_text_of(cutoff.count ? "%.1f%% (>%.0f%%)" : "-", 100 * share_of(cutoff.right, cutoff.count),
                             floor(100 * wilson_bound(cutoff.right, cutoff.count, -1)));
    default:
        return short_text_of("%.4f", figure == BRIER      ? metrics->brier
                                     : figure == LOG_LOSS ? metrics->log_loss
                                                          : metrics->calibration_error);
    }
}

void describe_fit(struct bytes *out, const struct results *results, const struct question_result *result,
                  unsigned network) {
    const struct fit *fit = &result->fits[network];
    if (results->networks[network].variant.size > 0) {
        bytes_append(out, STR("The "));
        append_printable(out, results->networks[network].variant);
        bytes_append(out, STR(" weights: "));
    }
    if (!has_adjustment(fit)) {
        bytes_printf(out, "A fit needs %d rows and there were %zu, so these answers are left as they were.",
                     MIN_RECORDS, fit->record_count);
        return;
    }
    bytes_printf(out, "A temperature of %.3g and the options' biases were fitted on %zu rows.",
                 fit->adjustment.temperature, fit->record_count);
    size_t unlabelled = 0;
    for (size_t option = 0; option < result->question->option_count; option++) {
        if (fit->adjustment.is_unlabelled[option]) {
            bytes_append(out, unlabelled++ ? STR(", \"") : STR(" No labelled row among them has \""));
            append_printable(out, answer_name(result->question, option));
            bytes_append_char(out, '"');
        }
    }
    if (unlabelled > 0) {
        bytes_append(out, unlabelled == 1 ? STR(", so its probability is left as it was.")
                                          : STR(", so their probabilities are left as they were."));
    }
}
