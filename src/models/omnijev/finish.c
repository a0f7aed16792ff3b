// The heads' last layers, and the authors' calibration. Each reader takes one question's readouts, which are a piece
// for each pick, and returns those after them.
#include "base/numbers.h"
#include "models/common/softmax.h"
#include "models/common/vectors.h"
#include "models/omnijev/omnijev.h"

static const double least_probability = 1e-9;
static const double least_level = 1e-8;
static const double wordless_likelihood = -1e4;

// p^(1 / temperature), normalised.
static void calibrate(double *probabilities, size_t count, double temperature) {
    for (size_t i = 0; i < count; i++) {
        probabilities[i] = log(fmax(probabilities[i], least_probability));
    }
    softmax(probabilities, count, temperature);
}

// The levels' cuts rise along one axis, on which the question has a position.
static const float *read_levels(double *probabilities, const float *readouts, size_t count, double temperature) {
    double cut = 0;
    double below = 0;
    double total = 0;
    for (size_t i = 0; i < count; i++) {
        const double step = readouts[(1 + i) * PIECE_VALUES];
        cut += i == 0 ? step : softplus(step);
        const double up_to = i + 1 == count ? 1 : sigmoid(cut - readouts[0]);
        total += probabilities[i] = fmax(up_to - below, least_level);
        below = up_to;
    }
    for (size_t i = 0; i < count; i++) {
        probabilities[i] /= total;
    }
    calibrate(probabilities, count, temperature);
    return readouts + (1 + count) * PIECE_VALUES;
}

static double log_sum_exp(const double *values, size_t count) {
    double most = -INFINITY;
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        most = fmax(most, values[i]);
    }
    for (size_t i = 0; i < count; i++) {
        sum += exp(values[i] - most);
    }
    return most + log(sum);
}

// logits: one for each option, and then the one for abstaining. They are not yet divided by tau.
static const float *read_logits(double *logits, const float *readouts, const struct omnijev *omnijev,
                                const struct omnijev_question *asked) {
    const size_t vector_size = round_up(omnijev->width, PIECE_VALUES);
    float gated[MAX_HEAD_WIDTH];
    logits[asked->option_count] = omnijev->abstain_bias;
    for (size_t j = 0; j < omnijev->width; j++) {
        const float gate = tanhf(readouts[j]);
        logits[asked->option_count] += (double)gate * omnijev->abstain[j];
        gated[j] = gate * omnijev->score[j];
    }
    const float *first_word = readouts + vector_size;
    readouts = first_word;
    for (size_t i = 0; i < asked->option_count; i++) {
        readouts += asked->options[i].count > 0 ? PIECE_VALUES : 0;
    }
    const double *weights = omnijev->feature_weights;
    double likelihoods[QUESTION_MAX_OPTIONS];
    for (size_t i = 0; i < asked->option_count; i++) {
        const double words = (double)asked->options[i].count;
        double sum = 0;
        for (size_t word = 0; word < asked->options[i].count; word++, readouts += PIECE_VALUES) {
            sum += *readouts;
        }
        likelihoods[i] = words > 0 ? sum : wordless_likelihood;
        logits[i] = vector_dot(gated, readouts, omnijev->width) + omnijev->bias;
        readouts += vector_size;
        if (words > 0) {
            logits[i] += weights[0] * sum / 10 + weights[1] * sum / words + weights[2] * words / 10 +
                         weights[4] * *first_word + weights[5];
            first_word += PIECE_VALUES;
        }
    }
    const double all = log_sum_exp(likelihoods, asked->option_count);
    for (size_t i = 0; i < asked->option_count; i++) {
        logits[i] += weights[3] * (likelihoods[i] - all);
    }
    return readouts;
}

// An answer's probabilities sum to 1, so they are those given that the model does not abstain.
static void share_out(double *probabilities, double *logits, struct omnijev_question *asked,
                      const struct omnijev *omnijev) {
    const size_t count = asked->option_count;
    softmax(logits, count + 1, omnijev->taus[QUESTION_CHOICE]);
    memcpy(probabilities, logits, count * sizeof *logits);
    calibrate(probabilities, count, omnijev->temperatures[QUESTION_CHOICE]);
    calibrate(logits, count + 1, omnijev->temperatures[QUESTION_CHOICE]);
    asked->abstain = logits[count];
}

bool omnijev_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                    struct error *error) {
    (void)error;
    const struct omnijev *omnijev = ((const struct decoder *)layout->details)->own;
    for (size_t i = 0; i < decision->request->question_count; i++) {
        const enum question_kind kind = decision->request->questions[i].kind;
        struct omnijev_question *asked = (struct omnijev_question *)decision->progress + i;
        double *probabilities = decision->answers.items[i].probabilities;
        double logits[QUESTION_MAX_OPTIONS + 1];
        if (kind == QUESTION_SCORE) {
            readouts = read_levels(probabilities, readouts, asked->option_count, omnijev->temperatures[kind]);
            continue;
        }
        readouts = read_logits(logits, readouts, omnijev, asked);
        if (kind == QUESTION_CHOICE) {
            share_out(probabilities, logits, asked, omnijev);
        } else {
            probabilities[1] =
                sigmoid((logits[0] / omnijev->taus[kind] + omnijev->noul_bias) / omnijev->temperatures[kind]);
            probabilities[0] = 1 - probabilities[1];
        }
    }
    return true;
}
