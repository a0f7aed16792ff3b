#include "dataset/eval/metrics.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "client/client.h"

struct outcome {
    double probability;
    bool is_right;
};

static int likeliest_first(const void *left, const void *right) {
    const double a = ((const struct outcome *)left)->probability;
    const double b = ((const struct outcome *)right)->probability;
    return (a < b) - (a > b);
}

// Sorts the outcomes, and also fills the curve if given `metrics`. A threshold cannot part equal probabilities.
static struct cutoff find_cutoff(struct outcome *outcomes, size_t count, double precision, struct metrics *metrics) {
    qsort(outcomes, count, sizeof *outcomes, likeliest_first);
    struct cutoff best = {0};
    struct cutoff cutoff = {0};
    for (size_t i = 0; i < count; i++) {
        cutoff = (struct cutoff){outcomes[i].probability, i + 1, cutoff.right + outcomes[i].is_right};
        if (i + 1 < count && outcomes[i + 1].probability == cutoff.threshold) {
            continue;
        }
        best = share_of(cutoff.right, cutoff.count) >= precision ? cutoff : best;
        if (metrics && cutoff.count * COVERAGE_POINTS >= metrics->curve_count * count) {
            metrics->curve[metrics->curve_count++] = cutoff;
        }
    }
    return best;
}

static bool is_surer(struct wrong_answer a, struct wrong_answer b) {
    return a.probability != b.probability ? a.probability > b.probability : a.record < b.record;
}

static void rank_wrong_answer(struct metrics *metrics, struct wrong_answer wrong) {
    size_t place = metrics->surest_count;
    while (place > 0 && is_surer(wrong, metrics->surest[place - 1])) {
        place--;
    }
    if (place < MAX_SURE_ERRORS) {
        metrics->surest_count = min_size(metrics->surest_count + 1, MAX_SURE_ERRORS);
        memmove(&metrics->surest[place + 1], &metrics->surest[place],
                (metrics->surest_count - place - 1) * sizeof wrong);
        metrics->surest[place] = wrong;
    }
}

static void add_sample(struct metrics *metrics, struct outcome *outcome, const struct sample *sample) {
    const double *p = sample->probabilities;
    const size_t top = likeliest_option(p, metrics->option_count);
    *outcome = (struct outcome){p[top], top == sample->label};
    metrics->right += outcome->is_right;
    if (!outcome->is_right) {
        rank_wrong_answer(metrics, (struct wrong_answer){sample->record, sample->label, top, p[top]});
    }
    metrics->confusion[sample->label * metrics->option_count + top]++;
    metrics->log_loss -= calibration_logit(p[sample->label]);
    for (size_t i = 0; i < metrics->option_count; i++) {
        const double miss = p[i] - (i == sample->label);
        metrics->brier += miss * miss;
    }
    struct bin *bin = &metrics->bins[min_size((size_t)(p[top] * RELIABILITY_BINS), RELIABILITY_BINS - 1)];
    bin->count++;
    bin->probability += p[top];
    bin->accuracy += outcome->is_right;
}

static void take_means(struct metrics *metrics, bool is_noul) {
    const double count = (double)max_size(metrics->count, 1);
    metrics->brier /= is_noul ? 2 * count : count;
    metrics->log_loss /= count;
    for (struct bin *bin = metrics->bins; bin < metrics->bins + RELIABILITY_BINS; bin++) {
        metrics->calibration_error += fabs(bin->probability - bin->accuracy) / count;
        bin->probability /= (double)max_size(bin->count, 1);
        bin->accuracy /= (double)max_size(bin->count, 1);
    }
    for (size_t option = 0; option < metrics->option_count; option++) {
        metrics->commonest = max_size(metrics->commonest, metrics_labelled(metrics, option));
    }
}

bool metrics_measure(struct metrics *metrics, const struct samples *samples, bool is_noul, double precision,
                     struct arena *arena, struct error *error) {
    const size_t options = samples->option_count;
    *metrics = (struct metrics){.count = samples->count,
                                .option_count = options,
                                .confusion = ARENA_NEW(arena, size_t, options * options),
                                .option_cutoffs = ARENA_NEW(arena, struct cutoff, options)};
    struct outcome *outcomes = calloc(samples->count + 1, sizeof *outcomes);
    const bool ok = (outcomes && metrics->confusion && metrics->option_cutoffs) || FAIL_MEMORY(error);
    for (size_t i = 0; ok && i < samples->count; i++) {
        add_sample(metrics, &outcomes[i], sample_at(samples, i));
    }
    if (ok) {
        take_means(metrics, is_noul);
        metrics->cutoff = find_cutoff(outcomes, samples->count, precision, metrics);
    }
    for (size_t option = 0; ok && option < options; option++) {
        for (size_t i = 0; i < samples->count; i++) {
            const struct sample *sample = sample_at(samples, i);
            outcomes[i] = (struct outcome){sample->probabilities[option], sample->label == option};
        }
        metrics->option_cutoffs[option] = find_cutoff(outcomes, samples->count, precision, NULL);
    }
    free(outcomes);
    return ok;
}

size_t metrics_labelled(const struct metrics *metrics, size_t option) {
    size_t sum = 0;
    for (size_t answer = 0; answer < metrics->option_count; answer++) {
        sum += metrics->confusion[option * metrics->option_count + answer];
    }
    return sum;
}

size_t metrics_answered(const struct metrics *metrics, size_t option) {
    size_t sum = 0;
    for (size_t label = 0; label < metrics->option_count; label++) {
        sum += metrics->confusion[label * metrics->option_count + option];
    }
    return sum;
}

size_t metrics_mistakes(struct mistake *mistakes, size_t most, const struct metrics *metrics) {
    size_t count = 0;
    for (size_t cell = 0; cell < metrics->option_count * metrics->option_count; cell++) {
        const struct mistake mistake = {cell / metrics->option_count, cell % metrics->option_count,
                                        metrics->confusion[cell]};
        size_t place = count;
        while (place > 0 && mistakes[place - 1].count < mistake.count) {
            place--;
        }
        if (mistake.count && mistake.label != mistake.answer && place < most) {
            count = min_size(count + 1, most);
            memmove(&mistakes[place + 1], &mistakes[place], (count - place - 1) * sizeof mistake);
            mistakes[place] = mistake;
        }
    }
    return count;
}

double wilson_bound(size_t right, size_t count, int side) {
    const double z = 1.959963985;
    const double n = (double)max_size(count, 1);
    const double p = share_of(right, count);
    const double bound =
        (p + z * z / (2 * n) + side * z * sqrt(p * (1 - p) / n + z * z / (4 * n * n))) / (1 + z * z / n);
    return fmin(fmax(bound, 0), 1);
}
