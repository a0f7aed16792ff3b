// A sequence classifier of Transformers on any encoder, which the entailment and classifier families share. The device
// pools each sequence and applies the head's first linear layer. The rest of the head is small, and runs on the host.
#pragma once

#include "models/common/encoder.h"

enum { CLASSIFIER_MAX_LABELS = 4096 };

struct classifier {
    struct encoder encoder;
    struct window window;
    struct str *labels;
    size_t label_count;
    size_t entailment; // these two are label_count unless the labels are those of natural language inference
    size_t contradiction;

    float (*activation)(float value);
    const char *output_prefix;
    const float *norm_weight; // only ModernBERT has this norm
    const float *norm_bias;   // may be NULL
    const float *weight;      // [label_count, width]
    const float *bias;        // [label_count]
};

enum classifier_kind { CLASSIFIER_NONE, CLASSIFIER_ENTAILMENT, CLASSIFIER_OTHER };

bool classifier_recognise(enum classifier_kind *kind, struct source *source, struct error *error);

// Sets layout->details to a struct classifier. An entailment model is opened for pairs of texts.
bool classifier_open(struct layout *layout, struct origin origin, struct layout_options options,
                     enum classifier_kind kind, struct settings *settings);

bool classifier_read_weights(struct layout *layout, const struct weights *weights, struct arena *arena,
                             struct error *error);

// Writes the vector that the output layer reads, of encoder.width, from one sequence's readouts.
void classifier_features(float *features, const struct layout *layout, const float *readouts);

double classifier_logit(const struct classifier *model, const float *features, size_t label);
