// Fits and scores, so that no row is scored by a fit that saw it.
#include "dataset/eval/results.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "dataset/eval/fit.h"

enum { FOLD_PERCENT = 20 };

struct held_out {
    struct samples before;
    struct samples after;
};

static uint32_t bucket_of(struct str state) {
    struct sha256 hash = {0};
    char digest[SHA256_TEXT_SIZE] = "0";
    struct error ignored;
    sha256_add(&hash, state);
    sha256_peek(digest, &hash, &ignored);
    sha256_free(&hash);
    digest[8] = '\0';
    return (uint32_t)(strtoul(digest, NULL, 16) % 100);
}

bool results_place(struct sample *sample, struct results *results, const struct item *item, struct arena *arena,
                   struct error *error) {
    const struct json *told = json_get(item->response, "x_network");
    const struct str fingerprint =
        told ? json_string(json_get(told, "fingerprint")) : results->runner->answerer.fingerprint;
    unsigned index = 0;
    while (index < results->network_count && !str_equal(results->networks[index].fingerprint, fingerprint)) {
        index++;
    }
    if (index == MAX_VARIANTS) {
        return FAIL(error, ERROR_USAGE, "more than %d sets of weights answer the rows; fit through one model",
                    MAX_VARIANTS);
    }
    struct network *network = &results->networks[index];
    if (index == results->network_count) {
        const struct str variant = json_string(json_get(told, "variant"));
        *network = (struct network){.variant = {arena_copy(arena, variant), variant.size},
                                    .fingerprint = {arena_copy(arena, fingerprint), fingerprint.size}};
        if (!network->variant.data || !network->fingerprint.data) {
            return FAIL_MEMORY(error);
        }
        results->network_count++;
    }
    if (++network->answer_count > results->networks[results->main_network].answer_count) {
        results->main_network = index;
    }
    sample->network = index;
    sample->bucket = bucket_of(item->state);
    return true;
}

static bool refuse_count(const struct finding *finding, size_t count, const char *purpose, struct error *error) {
    return FAIL(error, ERROR_USAGE, "\"%.*s\" has %zu rows %s, and needs %d; label more rows",
                STR_SHOWN(finding->question->id), count, purpose, LEAST_ROWS);
}

// Leaves that fit in the finding. Where a network has too few rows for one, its held-out rows stay as they are.
static bool fit_network(struct held_out *held, struct finding *finding, struct fold fold, struct error *error) {
    const struct samples *samples = &finding->samples;
    struct fit *fit = &finding->fits[fold.network];
    fit->row_count = 0;
    for (size_t i = 0; i < samples->count; i++) {
        fit->row_count += is_fitted_on(sample_at(samples, i), fold);
    }
    if (has_adjustment(fit) && !fit_adjustment(&fit->adjustment, samples, fold, error)) {
        return false;
    }
    for (size_t i = 0; i < samples->count; i++) {
        if (!is_held_out(sample_at(samples, i), fold)) {
            continue;
        }
        struct sample *before = samples_add(&held->before);
        struct sample *after = samples_add(&held->after);
        if (!before || !after) {
            return FAIL_MEMORY(error);
        }
        memcpy(before, sample_at(samples, i), sample_size(samples));
        memcpy(after, before, sample_size(samples));
        if (has_adjustment(fit)) {
            adjustment_apply(after->probabilities, samples->option_count, &fit->adjustment);
        }
    }
    return true;
}

// Fits every network without the buckets from `start` to before `end`. At least one needs enough rows.
static bool fit_without(struct held_out *held, struct finding *finding, unsigned network_count, unsigned start,
                        unsigned end, struct error *error) {
    size_t most_rows = 0;
    for (unsigned network = 0; network < network_count; network++) {
        if (!fit_network(held, finding, (struct fold){network, start, end}, error)) {
            return false;
        }
        most_rows = max_size(most_rows, finding->fits[network].row_count);
    }
    return most_rows >= LEAST_ROWS ||
           refuse_count(finding, most_rows, network_count > 1 ? "of one set of weights to fit on" : "to fit on", error);
}

static bool fit(struct held_out *held, struct finding *finding, const struct results *results, struct error *error) {
    bool ok = true;
    for (unsigned start = 0; ok && !results->hold_out && start < 100; start += FOLD_PERCENT) {
        ok = fit_without(held, finding, results->network_count, start, start + FOLD_PERCENT, error);
    }
    return ok && fit_without(held, finding, results->network_count, 0, results->hold_out, error) &&
           (held->after.count >= LEAST_ROWS || refuse_count(finding, held->after.count, "held out", error));
}

static void warn_unless_better(const struct finding *finding) {
    const struct metrics *before = &finding->views[VIEW_BEFORE];
    const struct metrics *after = &finding->views[VIEW_AFTER];
    if (after->log_loss > before->log_loss) {
        say("the fit of \"%.*s\" does worse on the held-out rows than no fit; label more rows, or do without it",
            STR_SHOWN(finding->question->id));
    } else if (after->calibration_error > before->calibration_error) {
        say("the fit of \"%.*s\" does not lower the calibration error on the held-out rows",
            STR_SHOWN(finding->question->id));
    }
}

bool finding_measure(struct finding *finding, const struct results *results, struct arena *arena, struct error *error) {
    if (finding->samples.count == 0) {
        return FAIL(error, ERROR_USAGE, "no row could be scored for \"%.*s\"", STR_SHOWN(finding->question->id));
    }
    const struct samples none = {.option_count = finding->samples.option_count};
    struct held_out held = {none, none};
    const struct samples *const rows[VIEW_COUNT] = {&finding->samples, &held.before, &held.after};
    bool ok = !results->fit_path || fit(&held, finding, results, error);
    for (size_t view = 0; ok && view < view_count(results); view++) {
        ok = metrics_measure(&finding->views[view], rows[view], finding->question->kind == QUESTION_NOUL,
                             results->precision, arena, error);
    }
    if (ok && results->fit_path) {
        warn_unless_better(finding);
    }
    bytes_free(&held.before.data);
    bytes_free(&held.after.data);
    return ok;
}
