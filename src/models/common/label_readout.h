// The label readout: a decoder's prompt lists the options under labels such as "A" and "B", and the logits of those
// tokens are read at the prompt's last token. A choice with more options than labels runs as a tournament: first in
// groups, and then in a final between the groups' winners. A family supplies decoder_style.write_question.
#pragma once

#include "models/common/decoder.h"

// A suffix that is assembled from ids: `before`, then each option's lead, label and text, then `after`. Only such a
// question can have more options than the model has labels.
struct option_list {
    struct tokens before;
    struct tokens first_lead;
    struct tokens lead; // of the other options
    struct tokens after;
    struct tokens *options; // NULL if the question is given as `suffixes`
};

// One question as a family words it: the tokens after the state, and how their logits are read.
struct question_prompt {
    // Normally there is one suffix, read at one label for each option. With `is_per_option`, each option has its own
    // suffix, read at two labels that mean no and yes.
    struct tokens suffixes[QUESTION_MAX_LEVELS];
    bool is_per_option;
    bool says_yes_first; // a noul's first label is its "true"
    struct option_list list;
    size_t first_output; // of decoder->outputs; preset to first_label
    double temperature;  // preset to 1
};

// Allocates list->options. Returns false after an error.
bool option_list_start(struct option_list *list, struct writer *writer, const struct question *question);

// A family's `prepare` and `finish`. Chained questions follow each other in one prompt, with no heading.
bool label_readout_prepare(struct decision *decision, const struct layout *layout, struct error *error);
bool label_readout_prepare_chained(struct decision *decision, const struct layout *layout, struct error *error);
bool label_readout_finish(struct decision *decision, const struct layout *layout, const float *readouts,
                          struct error *error);

// After `finish`, returns the sum of the options' probabilities of "yes", or NaN unless the question is_per_option.
double label_readout_yes_mass(const struct decision *decision, size_t question);
