// Logits become probabilities. Each reader takes one question's logits, and returns those after them.
#include "models/common/decoder/progress.h"
#include "models/common/softmax.h"

// Each option's share of the probabilities of "yes". Their logarithms cannot all vanish.
static const float *read_one_by_one(double *values, const float *logits, struct asked *asked, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const double against = ((double)logits[2 * i] - logits[2 * i + 1]) / asked->question_prompt.temperature;
        values[i] = -softplus(against);
        asked->fit_mass += exp(values[i]);
    }
    softmax(values, count, 1);
    return logits + 2 * count;
}

static const float *read_labels(double *values, const float *logits, const double *biases, const struct asked *asked,
                                size_t count) {
    for (size_t i = 0; i < count; i++) {
        values[asked->question_prompt.says_yes_first ? count - 1 - i : i] = logits[i] + biases[i];
    }
    softmax(values, count, asked->question_prompt.temperature);
    return logits + count;
}

// Leaves in `values` how far each option is behind its group's winner, the first of the largest.
static const float *read_groups(double *values, const float *logits, const double *biases, struct asked *asked,
                                const struct question *question) {
    for (size_t group = 0; group < asked->group_count; group++) {
        const size_t start = group_start(asked, question, group);
        const size_t end = group_start(asked, question, group + 1);
        size_t winner = start;
        for (size_t i = start; i < end; i++) {
            values[i] = logits[i] + biases[i - start];
            winner = values[i] > values[winner] ? i : winner;
        }
        const double best = values[winner];
        for (size_t i = start; i < end; i++) {
            values[i] -= best;
        }
        asked->winners[group] = (uint8_t)winner;
    }
    return logits + question->option_count;
}

// The winners keep their odds in the final, and every other option its odds against its winner.
static const float *read_final(double *values, const float *logits, const double *biases, const struct asked *asked,
                               const struct question *question) {
    for (size_t group = 0; group < asked->group_count; group++) {
        for (size_t i = group_start(asked, question, group); i < group_start(asked, question, group + 1); i++) {
            values[i] += logits[group] + biases[group];
        }
    }
    softmax(values, question->option_count, asked->question_prompt.temperature);
    return logits + asked->group_count;
}

bool decoder_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                    struct error *error) {
    const struct decoder *decoder = layout->details;
    const struct progress *progress = decision->progress;
    for (size_t i = 0; i < decision->request->question_count; i++) {
        const struct question *question = &decision->request->questions[i];
        struct asked *asked = &progress->questions[i];
        const double *biases = &decoder->biases[asked->question_prompt.first_output];
        double *values = decision->answers.items[i].probabilities;
        if (asked->stage == STAGE_GROUPS) {
            readouts = read_groups(values, readouts, biases, asked, question);
        } else if (asked->stage == STAGE_FINAL) {
            readouts = read_final(values, readouts, biases, asked, question);
        } else if (asked->stage == STAGE_ONLY) {
            readouts = asked->question_prompt.is_one_by_one
                           ? read_one_by_one(values, readouts, asked, question->option_count)
                           : read_labels(values, readouts, biases, asked, question->option_count);
        }
        asked->stage = asked->stage == STAGE_GROUPS ? STAGE_FINAL : STAGE_ANSWERED;
    }
    return decoder_plan(decision, error);
}
