// The calibration files of a session, and which networks their fits belong to.
#pragma once

#include "onepass.h"
#include "runtime/calibration.h"
#include "runtime/registry.h"

enum { MAX_CALIBRATIONS = 64 };

// A zeroed one has no file.
struct calibrations {
    struct arena arena;
    struct calibration files[MAX_CALIBRATIONS];
    size_t count;
    // These two are by served model and variant.
    char fingerprints[MAX_MODELS][MAX_VARIANTS][SHA256_TEXT_SIZE];
    const struct network_fits *fits[MAX_MODELS][MAX_VARIANTS][MAX_CALIBRATIONS]; // in each file; or NULL
    bool has_file[MAX_MODELS];
};

bool calibrations_read(struct calibrations *calibrations, const onepass_options *options, struct error *error);

// While the weights are open. Refuses a file that is for none of the networks, and two fits of one question. Notes a
// variant that a model's file has no fit for.
bool calibrations_assign(struct calibrations *calibrations, const struct registry *registry, struct reporter reporter,
                         struct error *error);

// Adjusts the answers to the questions that have a fit for the variant that gave them, and marks every answer if the
// model has any file. `served` is the model's index in the lineup.
void calibrations_apply(struct answers *answers, const struct calibrations *calibrations, size_t served, size_t variant,
                        const struct request *request);

void calibrations_free(struct calibrations *calibrations);
