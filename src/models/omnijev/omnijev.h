// OmniJev: an adapter on Qwen3.5-4B that asks about one image. Each option continues its question in a row of its own:
//     <|im_start|>user\n{image}{instructions}<|im_end|>\n<|im_start|>assistant\n<think>\n<|opt|>{option}<|/opt|>
// Trained heads read the question's last token and each option's, and the likelihood of the option's own words.
#pragma once

#include "models/common/decoder/decoder.h"

// The head's projections. The first two serve a choice and a noul, and the others a score.
enum { PROJECTION_OPTION, PROJECTION_QUESTION, PROJECTION_POSITION, PROJECTION_CUT, PROJECTIONS };

enum { OPTION_FEATURES = 6, MAX_HEAD_WIDTH = 4096 };

// A decoder's `own`.
struct omnijev {
    int32_t option_start;
    int32_t option_end;
    double temperatures[QUESTION_NOUL + 1];
    double noul_bias;

    // An option's logit is (score . (option * gate) + feature_weights . features + bias) / tau.
    size_t width;
    const float *score;
    double feature_weights[OPTION_FEATURES];
    double bias;
    double taus[QUESTION_NOUL + 1];
    const float *abstain; // [width], on the gate
    double abstain_bias;
};

// A decision's progress has one for each question. Its readouts are the question's vector and the first word of each
// option that has any; then for each option the likelihoods of its words, and its vector. A score reads no words.
struct omnijev_question {
    struct tokens text;
    struct tokens *options; // without their markers
    size_t option_count;    // 1 for a noul
    double abstain;
};

bool omnijev_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool omnijev_finish(struct decision *decision, const struct layout *layout, const float *readouts, struct error *error);
