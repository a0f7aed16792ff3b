// The passes' logits become probabilities, thresholds and spans.
#include "models/vela/vela.h"

#include <math.h>

#include "models/common/softmax.h"

_Static_assert(VELA_MAX_WINDOWS <= UINT8_MAX, "pass_counts must hold the count");

static const double unread_word_logit = -30;

void vela_add_option_logits(struct asked *asked, const double *logits) {
    const bool takes_largest = asked->question->kind == QUESTION_SET && asked->pass_counts[0] > 0;
    for (size_t i = 0; i < asked->question->option_count; i++) {
        asked->logits[i] = takes_largest ? fmax(asked->logits[i], logits[i]) : asked->logits[i] + logits[i];
    }
    asked->pass_counts[0]++;
}

double *vela_word_logits(struct asked *asked, size_t word) {
    asked->pass_counts[word]++;
    return &asked->logits[word * asked->question->option_count];
}

static void answer_options(struct answer *answer, const struct asked *asked,
                           const struct vela_calibration *calibration) {
    const struct question *question = asked->question;
    const double temperature = calibration->temperatures[question->kind];
    double *probabilities = answer->probabilities;
    if (question->kind == QUESTION_SET) {
        for (size_t i = 0; i < question->option_count; i++) {
            probabilities[i] = sigmoid(asked->logits[i] / temperature);
        }
        answer->threshold = isnan(asked->threshold) ? listed_threshold(calibration, question) : asked->threshold;
        return;
    }
    memcpy(probabilities, asked->logits, question->option_count * sizeof *probabilities);
    softmax(probabilities, question->option_count, temperature * asked->pass_counts[0]);
    if (question->kind == QUESTION_NOUL && calibration->noul_temperature > 0) {
        const double yes = fmin(fmax(probabilities[1], 1e-12), 1 - 1e-12);
        probabilities[1] = sigmoid((log(yes) - log1p(-yes)) / calibration->noul_temperature + calibration->noul_bias);
        probabilities[0] = 1 - probabilities[1];
    }
}

// `spans` and `labels` are scratch.
static double choose_threshold(struct span *spans, int16_t *labels, const struct vela_run *run,
                               const struct asked *asked, struct labelling labelling) {
    const struct vela_calibration *calibration = &run->vela->calibration;
    if (!isnan(asked->threshold) || asked->is_broad) {
        return isnan(asked->threshold) ? calibration->broad_threshold : asked->threshold;
    }
    if (!asks_for_pii(calibration, asked->question)) {
        return listed_threshold(calibration, asked->question);
    }
    const double threshold = pii_threshold(calibration, run->state.parts[asked->target.first].tokens.count);
    const bool is_sparse =
        calibration->has_gate && threshold < calibration->sparse_threshold && labelling.word_count > 0 &&
        spans_decode(spans, labels, labelling, (float)calibration->probe_threshold) <= calibration->sparse_count;
    return is_sparse ? calibration->sparse_threshold : threshold;
}

static bool answer_span(struct answer *answer, const struct vela_run *run, const struct asked *asked) {
    const struct vela_calibration *calibration = &run->vela->calibration;
    const struct words *words = &run->state.parts[asked->target.first].words;
    const size_t label_count = asked->question->option_count;
    struct arena *arena = run->decision->arena;
    float *probabilities = ARENA_NEW(arena, float, asked->word_count *label_count);
    struct span *spans = ARENA_NEW(arena, struct span, asked->word_count);
    int16_t *labels = ARENA_NEW(arena, int16_t, asked->word_count);
    if (!probabilities || !spans || !labels) {
        return false;
    }
    const struct field *field = asked->target.field;
    const size_t start = field ? words_offset_of(words, field->start) : 0;
    const size_t end = field ? words_offset_of(words, field->end) : words->length;
    const double temperature =
        asked->is_broad ? calibration->broad_temperature : calibration->temperatures[QUESTION_SPAN];
    for (size_t word = 0, at = 0; word < asked->word_count; word++) {
        const bool is_inside = words->items[word].start >= start && words->items[word].end <= end;
        const size_t passes = asked->pass_counts[word];
        for (size_t label = 0; label < label_count; label++, at++) {
            const double probability =
                sigmoid((passes ? asked->logits[at] / (double)passes : unread_word_logit) / temperature);
            probabilities[at] = (float)probability;
            // Written so that a NaN is kept, and fails the request.
            if (is_inside && !isnan(answer->probabilities[label]) && !(probability <= answer->probabilities[label])) {
                answer->probabilities[label] = probability;
            }
        }
    }
    const struct labelling labelling = {words, asked->word_count, probabilities, label_count};
    answer->threshold = choose_threshold(spans, labels, run, asked, labelling);
    const size_t count = spans_decode(spans, labels, labelling, (float)answer->threshold);
    answer->spans = spans;
    answer->span_count = field ? spans_clip(spans, count, words, start, end) : count;
    answer->span_head = run->vela->form != &vela_decoder ? NULL : asked->is_broad ? "broad" : "router";
    return true;
}

bool vela_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error) {
    const struct vela *vela = layout->details;
    struct vela_run *run = decision->progress;
    const size_t count = decision->request->question_count;
    bool ok = true;
    for (struct asked *asked = run->questions; ok && asked < run->questions + count; asked++) {
        const size_t rows = asked->question->kind == QUESTION_SPAN ? asked->word_count : 1;
        asked->logits = ARENA_NEW(decision->arena, double, rows * asked->question->option_count);
        asked->pass_counts = ARENA_NEW(decision->arena, uint8_t, rows);
        ok = asked->logits && asked->pass_counts;
    }
    for (size_t i = 0; ok && i < run->pass_count; i++) {
        ok = (readouts = vela->form->read_pass(run, &run->passes[i], readouts));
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
