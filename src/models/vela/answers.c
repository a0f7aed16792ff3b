// Turns the passes' logits into probabilities, thresholds and spans.
#include "models/vela/vela.h"

#include <math.h>

#include "models/common/softmax.h"

_Static_assert(VELA_MAX_WINDOWS <= UINT8_MAX, "pass_counts must hold the count");

static const double unread_word_logit = -30;

void vela_add_option_logits(struct vela_question *item, const double *logits) {
    const bool takes_largest = item->question->kind == QUESTION_SET && item->pass_counts[0] > 0;
    for (size_t i = 0; i < item->question->option_count; i++) {
        item->logits[i] = takes_largest ? fmax(item->logits[i], logits[i]) : item->logits[i] + logits[i];
    }
    item->pass_counts[0]++;
}

double *vela_word_logits(struct vela_question *item, size_t word) {
    item->pass_counts[word]++;
    return &item->logits[word * item->question->option_count];
}

static void answer_options(struct answer *answer, const struct vela_question *item,
                           const struct vela_calibration *calibration) {
    const struct question *question = item->question;
    const double temperature = calibration->temperatures[question->kind];
    double *probabilities = answer->probabilities;
    if (question->kind == QUESTION_SET) {
        for (size_t i = 0; i < question->option_count; i++) {
            probabilities[i] = sigmoid(item->logits[i] / temperature);
        }
        answer->threshold = isnan(item->threshold) ? listed_threshold(calibration, question) : item->threshold;
        return;
    }
    memcpy(probabilities, item->logits, question->option_count * sizeof *probabilities);
    softmax(probabilities, question->option_count, temperature * item->pass_counts[0]);
    if (question->kind == QUESTION_NOUL && calibration->noul_temperature > 0) {
        const double yes = fmin(fmax(probabilities[1], 1e-12), 1 - 1e-12);
        probabilities[1] = sigmoid((log(yes) - log1p(-yes)) / calibration->noul_temperature + calibration->noul_bias);
        probabilities[0] = 1 - probabilities[1];
    }
}

// `spans` and `labels` are scratch.
static double choose_threshold(struct span *spans, int16_t *labels, const struct vela_run *run,
                               const struct vela_question *item, struct labelling labelling) {
    const struct vela_calibration *calibration = &run->vela->calibration;
    if (!isnan(item->threshold) || item->is_broad) {
        return isnan(item->threshold) ? calibration->broad_threshold : item->threshold;
    }
    if (!asks_for_pii(calibration, item->question)) {
        return listed_threshold(calibration, item->question);
    }
    const double threshold = pii_threshold(calibration, run->state.parts[item->target.first].tokens.count);
    const bool is_sparse = calibration->has_gate && threshold < calibration->sparse_threshold &&
                           labelling.word_count > 0 &&
                           spans_decode(spans, labels, labelling, (float)calibration->probe_threshold,
                                        calibration->sparse_count + 1) <= calibration->sparse_count;
    return is_sparse ? calibration->sparse_threshold : threshold;
}

// A word that is a unit by itself can only get its best label. Its other probabilities are then left at 0, unless they
// could tie with the best in FP32: because the logits are close, or because the sigmoid is flat there.
static void find_probabilities(float *probabilities, const double *logits, size_t count, bool is_own_unit) {
    static const double close = 1e-3, flat_above = 8, flat_below = -80;
    size_t best = 0;
    double top = logits[0];
    for (size_t label = 1; label < count; label++) {
        best += (label - best) * (logits[label] > top); // a branch here could not be predicted
        top = logits[label] > top ? logits[label] : top;
    }
    const double least = !is_own_unit || !(top > flat_below) ? -INFINITY
                         : top > flat_above                  ? flat_above - close
                                                             : top - close;
    probabilities[best] = (float)sigmoid(top);
    for (size_t label = 0; label < count; label++) {
        if ((label != best) & !(logits[label] < least)) {
            probabilities[label] = (float)sigmoid(logits[label]);
        }
    }
}

static bool answer_span(struct answer *answer, const struct vela_run *run, const struct vela_question *item) {
    const struct vela_calibration *calibration = &run->vela->calibration;
    const struct words *words = &run->state.parts[item->target.first].words;
    const size_t label_count = item->question->option_count;
    struct arena *arena = run->decision->arena;
    float *probabilities = ARENA_NEW(arena, float, item->word_count *label_count);
    struct span *spans = ARENA_NEW(arena, struct span, item->word_count);
    int16_t *labels = ARENA_NEW(arena, int16_t, item->word_count);
    if (!probabilities || !spans || !labels) {
        return false;
    }
    const struct field *field = item->target.field;
    const size_t start = field ? words_offset_of(words, field->start) : 0;
    const size_t end = field ? words_offset_of(words, field->end) : words->length;
    const double temperature =
        item->is_broad ? calibration->broad_temperature : calibration->temperatures[QUESTION_SPAN];
    double highest[QUESTION_MAX_OPTIONS];
    for (size_t label = 0; label < label_count; label++) {
        highest[label] = -INFINITY;
    }
    for (size_t word = 0; word < item->word_count; word++) {
        const bool is_inside = words->items[word].start >= start && words->items[word].end <= end;
        const size_t passes = item->pass_counts[word];
        double *logits = &item->logits[word * label_count];
        for (size_t label = 0; label < label_count; label++) {
            const double sum = passes > 0 ? logits[label] : unread_word_logit;
            logits[label] = (passes > 1 ? sum / (double)passes : sum) / temperature;
            // The comparison keeps a NaN, which then fails the request.
            if (is_inside && !(logits[label] <= highest[label]) && !isnan(highest[label])) {
                highest[label] = logits[label];
            }
        }
        find_probabilities(&probabilities[word * label_count], logits, label_count, words_is_own_unit(words, word));
    }
    for (size_t label = 0; label < label_count; label++) {
        answer->probabilities[label] = sigmoid(highest[label]);
    }
    const struct labelling labelling = {words, item->word_count, probabilities, label_count};
    answer->threshold = choose_threshold(spans, labels, run, item, labelling);
    const size_t count = spans_decode(spans, labels, labelling, (float)answer->threshold, SIZE_MAX);
    answer->spans = spans;
    answer->span_count = field ? spans_clip(spans, count, words, start, end) : count;
    answer->span_head = run->vela->ops != &vela_decoder ? NULL : item->is_broad ? "broad" : "router";
    return true;
}

bool vela_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error) {
    const struct vela *vela = layout->details;
    struct vela_run *run = decision->progress;
    const size_t count = decision->request->question_count;
    bool ok = true;
    for (struct vela_question *item = run->questions; ok && item < run->questions + count; item++) {
        const size_t rows = item->question->kind == QUESTION_SPAN ? item->word_count : 1;
        item->logits = ARENA_NEW(decision->arena, double, rows * item->question->option_count);
        item->pass_counts = ARENA_NEW(decision->arena, uint8_t, rows);
        ok = item->logits && item->pass_counts;
    }
    for (size_t i = 0; ok && i < run->pass_count; i++) {
        ok = (readouts = vela->ops->read_pass(run, &run->passes[i], readouts));
    }
    for (size_t i = 0; ok && i < count; i++) {
        if (run->questions[i].question->kind == QUESTION_SPAN) {
            ok = answer_span(&decision->answers.items[i], run, &run->questions[i]);
        } else {
            answer_options(&decision->answers.items[i], &run->questions[i], &vela->calibration);
        }
    }
    return ok || FAIL_MEMORY(error);
}
